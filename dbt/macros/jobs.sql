{# dbt run-operation scd2_run --args '{job: shop}' #}

{% macro scd2_run() %}
  {% do scd2.check_option_names(kwargs, ['job', 'target', 'force', 'dry_run', 'on_error']) %}
  {% if execute %}
    {% set server = scd2.inspect(auto_begin=true) %}
    {# Inside a call block, kwargs would be that block's own. #}
    {% set arguments = scd2.named_arguments(kwargs) %}
    {% do server.notices.clear() %}
    {% call statement('scd2_run', fetch_result=true) -%}
select * from {{ server.schema }}.scd2_run({{ arguments }})
    {%- endcall %}
    {% set tables = load_result('scd2_run').table.rows %}
    {# Before anything can raise: under --warn-error, a warning does. #}
    {% do adapter.commit() %}

    {% set failed = [] %}
    {% for row in tables %}
      {% set counts = [] %}
      {% for count in ['inserted', 'updated', 'deleted', 'unchanged'] if row.outcome == 'done' %}
        {% do counts.append(row[count] | int ~ ' ' ~ count) %}
      {% endfor %}
      {% do log(row.target ~ ': ' ~ (counts | join(', ') or row.outcome ~ ': ' ~ row.message), info=true) %}
      {% do failed.append(row.target) if row.outcome == 'failed' %}
    {% endfor %}
    {% for notice in server.notices if notice.startswith('WARNING:') and ' failed: ' not in notice %}
      {% do exceptions.warn(notice | trim) %}
    {% endfor %}
    {% if failed %}
      {% do exceptions.raise_compiler_error('scd2_run failed for ' ~ failed | join(', ') ~ '.') %}
    {% endif %}
  {% endif %}
  {{ return('') }}
{% endmacro %}
