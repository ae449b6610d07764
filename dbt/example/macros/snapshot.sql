{% materialization snapshot, adapter='postgres' %}
  {{ return(scd2.materialization_snapshot_postgres()) }}
{% endmaterialization %}
