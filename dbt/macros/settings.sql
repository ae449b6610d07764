{# From a snapshot's config, as a dict, to scd2's arguments. #}

{# The arguments of scd2_snapshot that dbt has no setting for. #}
{% macro own_options() %}
  {{ return([
    'untracked_cols', 'overwrite_untracked', 'delete_scope', 'deleted_when', 'on_duplicate', 'order_by',
    'on_new_column', 'first_valid_from', 'max_delete_ratio', 'max_change_ratio', 'max_future', 'time_zone',
    'as_of', 'dry_run', 'force', 'keep_enums', 'backfill', 'extracted_at', 'exclude_cols',
  ]) }}
{% endmacro %}


{# Names go into the statement as they are, so only known ones may pass. #}
{% macro check_option_names(given, known) %}
  {% for name in given if name not in known %}
    {% do exceptions.raise_compiler_error(
      'scd2 has no option "' ~ name ~ '" here. The options are: ' ~ known | join(', ') ~ '.') %}
  {% endfor %}
{% endmacro %}


{# Each stands beside dbt's settings, or in a group named scd2, there or under `meta`. #}
{% macro configured_options(settings) %}
  {% set options = {} %}
  {% for name in scd2.own_options() if name in settings %}
    {% do options.update({name: settings[name]}) %}
  {% endfor %}
  {% for group in [settings.get('scd2'), (settings.get('meta') or {}).get('scd2')] if group is mapping %}
    {% do scd2.check_option_names(group, scd2.own_options()) %}
    {% do options.update(group) %}
  {% endfor %}
  {{ return(options) }}
{% endmacro %}


{# dbt pastes these names into SQL, where they fold to lower case unless quoted. scd2 takes exact names. #}
{% macro renamed_meta_columns(settings) %}
  {% set names = {} %}
  {% for column, sql in (settings.get('snapshot_meta_column_names') or {}).items() if sql %}
    {% set sql = sql | trim %}
    {% do names.update({column: sql[1:-1] | replace('""', '"') if sql.startswith('"') else sql | lower}) %}
  {% endfor %}
  {{ return(names) }}
{% endmacro %}


{# All of them, for the snapshot that is being taken. #}
{% macro meta_column_names() %}
  {{ return(dict(get_snapshot_table_column_names(), **scd2.renamed_meta_columns(model.config))) }}
{% endmacro %}


{# The layout, in the two parts that named_arguments() takes. #}
{% macro configured_layout(settings, server) %}
  {{ return([
    {
      'key': settings.get('unique_key'),
      'meta_columns': scd2.renamed_meta_columns(settings) or none,
      'time_zone': scd2.configured_options(settings).get('time_zone'),
    },
    {
      'valid_to_current': settings.get('dbt_valid_to_current'),
      'time_zone': none if server.adopted else "current_setting('TimeZone')",
    },
  ]) }}
{% endmacro %}
