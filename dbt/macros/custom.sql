{# A project's own snapshot logic, which scd2 would silently ignore. #}

{# Says why, if dbt has to take the snapshot. #}
{% macro is_left_to_dbt(relation, options) %}
  {% set custom = scd2.custom_snapshot_logic(config.get('strategy')) %}
  {% set clock = not custom and scd2.custom_clock(relation, options) %}
  {% if not (custom or clock) %}
    {{ return(false) }}
  {% endif %}
  {% set reason = model.name ~ ' relies on ' ~ (custom or clock) ~ ', so dbt takes this snapshot without scd2.' %}
  {% set way_out = ' Set time_zone to the zone of that clock, and scd2 will take it.' if clock else '' %}

  {# Without the others, dbt writes the history that it always did. #}
  {% set harmless = ['max_delete_ratio', 'max_change_ratio', 'max_future', 'time_zone', 'force', 'keep_enums'] %}
  {% set ignored = [] %}
  {% for name, value in options.items() if value and name not in harmless %}
    {% do ignored.append(name) %}
  {% endfor %}
  {% if ignored %}
    {% do exceptions.raise_compiler_error(
      reason ~ ' But dbt would ignore ' ~ ignored | join(', ') ~ '.' ~ (way_out or ' Remove one or the other.')) %}
  {% endif %}
  {% do log(reason ~ way_out, info=true) %}
  {{ return(true) }}
{% endmacro %}


{% macro custom_snapshot_logic(strategy) %}
  {% if strategy not in ['check', 'timestamp'] %}
    {{ return('the custom strategy "' ~ strategy ~ '"') }}
  {% endif %}
  {{ return(scd2.custom_macro([
    'snapshot_' ~ strategy ~ '_strategy', 'strategy_dispatch', 'snapshot_get_time', 'snapshot_hash_arguments',
    'snapshot_merge_sql', 'snapshot_staging_table', 'build_snapshot_table', 'build_snapshot_staging_table',
    'snapshot_check_all_get_existing_columns', 'get_snapshot_table_column_names', 'get_dbt_valid_to_current',
    'unique_key_fields', 'unique_key_join_on', 'unique_key_is_null', 'unique_key_is_not_null',
  ])) }}
{% endmacro %}


{# dbt's times are readings of this clock, whose zone need not be the session's. Our own zoned times are not. #}
{% macro custom_clock(relation, options) %}
  {% set clock = not options.get('time_zone') and scd2.custom_macro(['current_timestamp']) %}
  {% if not clock %}
    {{ return(none) }}
  {% endif %}
  {% set server = scd2.inspect(relation) %}
  {% set is_zoned = server.adopted and scd2.meta_column_names().dbt_valid_from in server.zoned_columns %}
  {{ return(none if is_zoned else clock) }}
{% endmacro %}


{# Describes the first of these that is overridden, directly or by dispatch. Not every dbt has them all. #}
{% macro custom_macro(names) %}
  {# Called by its own name, it would have to be given a literal. #}
  {% set dispatch = adapter.dispatch %}
  {% for name in names if name in context %}
    {% set dispatched = [dispatch(name, 'dbt')] if 'default__' ~ name in context else [] %}
    {% for found in [context[name]] + dispatched if found.macro.package_name not in ['dbt', 'dbt_postgres'] %}
      {{ return('the custom macro "' ~ found.macro.name ~ '"') }}
    {% endfor %}
  {% endfor %}
  {{ return(none) }}
{% endmacro %}
