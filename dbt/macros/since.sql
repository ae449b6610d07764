{# The versions that were added, changed or removed after a run, which is SQL. #}

{% macro since(relation, run_id) %}
  {{ return(scd2.read('scd2_since', [relation], [run_id])) }}
{% endmacro %}
