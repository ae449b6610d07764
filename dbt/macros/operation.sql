{# dbt run-operation scd2_snapshot --args '{source: ..., target: ..., key: [...], ...}' #}

{% macro scd2_snapshot() %}
  {% do scd2.check_option_names(kwargs, [
    'source', 'target', 'key', 'strategy', 'cols', 'hard_deletes', 'updated_at', 'valid_to_current', 'meta_columns',
  ] + scd2.own_options()) %}
  {% for name in ['source', 'target'] if not kwargs.get(name) %}
    {% do exceptions.raise_compiler_error('scd2_snapshot needs the argument "' ~ name ~ '".') %}
  {% endfor %}

  {% if execute %}
    {% set result = scd2.take_snapshot('scd2_snapshot', scd2.inspect(auto_begin=true), kwargs) %}
    {# run-operation itself never commits. #}
    {% do adapter.commit() %}
    {% do log(kwargs.target ~ ': ' ~ result.summary, info=true) %}
  {% endif %}
  {{ return('') }}
{% endmacro %}
