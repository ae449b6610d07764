{# dbt run-operation scd2_create_views --args '{history_schema: ..., view_schema: ..., source_schema: ...}' #}

{% macro scd2_create_views(history_schema, view_schema, source_schema=none) %}
  {% if execute %}
    {% set schemas = {'history_schema': history_schema, 'view_schema': view_schema, 'source_schema': source_schema} %}
    {% set function = scd2.inspect(auto_begin=true).schema ~ '.scd2_create_views' %}
    {% set views = run_query('select * from ' ~ function ~ '(' ~ scd2.named_arguments(schemas) ~ ')') %}
    {# run-operation itself never commits. #}
    {% do adapter.commit() %}
    {% for view in views %}
      {% do log(view.view ~ ': ' ~ view.outcome ~ (', ' ~ view.message if view.message else ''), info=true) %}
    {% endfor %}
  {% endif %}
  {{ return('') }}
{% endmacro %}
