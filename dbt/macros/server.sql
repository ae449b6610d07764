{# Talking to the server. #}

{#
  All that the package needs to know before a call, in one round trip: the extension's schema and, for a
  relation, its column names (none if it is missing), those of type timestamptz, and whether scd2 has taken it over.
#}
{% macro inspect(relation=none, auto_begin=false) %}
  {% if not execute %}
    {{ return({'schema': 'public'}) }}
  {% endif %}
  {% set query %}
    select (select extnamespace::regnamespace::text from pg_catalog.pg_extension where extname = 'scd2'),
           (select array_agg(attname::text) from pg_catalog.pg_attribute
            where attrelid = target and attnum > 0 and not attisdropped),
           array(select attname::text from pg_catalog.pg_attribute
                 where attrelid = target and atttypid = 'pg_catalog.timestamptz'::regtype),
           exists (select from pg_catalog.pg_constraint where conrelid = target and conname = 'scd2_layout')
    from pg_catalog.to_regclass({{ scd2.literal(relation) if relation else 'null' }}) as target
  {% endset %}
  {% set connection, cursor = adapter.add_query(query, auto_begin=auto_begin) %}
  {% set schema, columns, zoned_columns, adopted = cursor.fetchone() %}
  {% if schema is none %}
    {% do exceptions.raise_compiler_error(
      'The scd2 extension is missing from database "' ~ target.database ~ '". '
      ~ 'Have a superuser run CREATE EXTENSION scd2 there.') %}
  {% endif %}
  {{ return({
    'schema': schema, 'columns': columns, 'zoned_columns': zoned_columns, 'adopted': adopted,
    'notices': connection.handle.notices,
  }) }}
{% endmacro %}


{# Calls scd2_snapshot as the statement `name`, inside dbt's transaction. `server` is from inspect(). #}
{% macro take_snapshot(name, server, values, expressions={}) %}
  {% set counts = ['inserted', 'updated', 'deleted', 'overwritten', 'unchanged', 'stale', 'late'] %}
  {% if values.get('as_of') == 'run_started_at' %}
    {% do values.update(as_of=run_started_at) %}
  {% endif %}
  {% do server.notices.clear() %}
  {% call statement(name, fetch_result=true) -%}
select {{ counts | join(', ') }}
from {{ server.schema }}.scd2_snapshot({{ scd2.named_arguments(values, expressions) }})
  {%- endcall %}
  {% set row = load_result(name).table.rows[0] %}

  {# dbt would drop the server's warnings, which include a dry run's verdict. #}
  {% for notice in server.notices %}
    {% if notice.startswith('WARNING:') %}
      {% do exceptions.warn(values.target ~ ': ' ~ notice | trim) %}
    {% else %}
      {% do log(values.target ~ ': ' ~ notice | trim, info=true) %}
    {% endif %}
  {% endfor %}

  {% set dry_run = values.get('dry_run') | string | trim | lower in ['true', 't', 'yes', 'y', 'on', '1'] %}
  {% set summary = ['dry run'] if dry_run else [] %}
  {% for count in counts if row[count] or count not in ['overwritten', 'stale', 'late'] %}
    {% do summary.append(row[count] | int ~ ' ' ~ count) %}
  {% endfor %}
  {{ return({
    'dry_run': dry_run,
    'summary': summary | join(', '),
    'changed': 0 if dry_run else (row.inserted + row.updated + row.deleted + row.overwritten + row.late) | int,
  }) }}
{% endmacro %}
