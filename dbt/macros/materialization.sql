{# Takes the place of dbt's snapshot materialization once the root project wraps it in its own. #}

{% materialization snapshot, adapter='postgres' %}
  {% set custom = scd2.custom_snapshot_macro(config.get('strategy')) %}
  {% if custom %}
    {% do log(model.name ~ ' relies on ' ~ custom ~ ', so dbt takes this snapshot without scd2.', info=true) %}
    {{ return(dbt.materialization_snapshot_default()) }}
  {% endif %}

  {% set relation = this.incorporate(type='table') %}
  {% set existing = load_cached_relation(relation) %}
  {% if existing and not existing.is_table %}
    {% do exceptions.relation_wrong_type(existing, 'table') %}
  {% endif %}

  {% do run_hooks(pre_hooks, inside_transaction=false) %}
  {% do run_hooks(pre_hooks, inside_transaction=true) %}
  {% if config.get('sql_header') %}
    {% call statement() %}{{ config.get('sql_header') }}{% endcall %}
  {% endif %}

  {% set server = scd2.inspect(relation, auto_begin=true) %}
  {% set is_new = server.columns is none %}
  {% if not is_new %}
    {% do scd2.check_meta_columns(relation, server.columns) %}
  {% endif %}

  {% set values, expressions = scd2.snapshot_arguments(relation, server) %}
  {% set result = scd2.take_snapshot('main', server, values, expressions) %}
  {% do store_raw_result('main', message=result.summary, code='SCD2', rows_affected=result.changed) %}

  {% set exists = not (is_new and result.dry_run) %}
  {% if exists %}
    {% if is_new and config.get('unlogged') %}
      {% call statement() %}alter table {{ relation }} set unlogged{% endcall %}
    {% endif %}
    {% do apply_grants(relation, config.get('grants'), should_revoke=not is_new) %}
    {% do persist_docs(relation, model) %}
    {% if is_new %}
      {% do create_indexes(relation) %}
    {% endif %}
    {% do run_hooks(post_hooks, inside_transaction=true) %}
  {% endif %}
  {% do adapter.commit() %}
  {% if exists %}
    {% do run_hooks(post_hooks, inside_transaction=false) %}
  {% endif %}

  {{ return({'relations': [relation] if exists else []}) }}
{% endmaterialization %}


{# Describes the project's own snapshot logic, if it has any. scd2 would silently ignore it. #}
{% macro custom_snapshot_macro(strategy) %}
  {% if strategy not in ['check', 'timestamp'] %}
    {{ return('the custom strategy "' ~ strategy ~ '"') }}
  {% endif %}
  {% set in_use = [
    context['snapshot_' ~ strategy ~ '_strategy'],
    snapshot_get_time, adapter.dispatch('snapshot_get_time', 'dbt'),
    snapshot_hash_arguments, adapter.dispatch('snapshot_hash_arguments', 'dbt'),
    snapshot_merge_sql, adapter.dispatch('snapshot_merge_sql', 'dbt'),
    snapshot_staging_table, adapter.dispatch('snapshot_staging_table', 'dbt'),
    build_snapshot_table, adapter.dispatch('build_snapshot_table', 'dbt'),
  ] %}
  {% for found in in_use if found.macro.package_name not in ['dbt', 'dbt_postgres'] %}
    {{ return('the custom macro "' ~ found.macro.name ~ '"') }}
  {% endfor %}
  {{ return(none) }}
{% endmacro %}


{# dbt's own check gives the message that its users know, but is slow, so it runs only when it will fail. #}
{% macro check_meta_columns(relation, columns) %}
  {% set names = dict(get_snapshot_table_column_names(), **scd2.renamed_meta_columns(model.config)) %}
  {% if [names.dbt_scd_id, names.dbt_valid_from, names.dbt_valid_to] | reject('in', columns) | list %}
    {% do adapter.valid_snapshot_target(relation, names) %}
  {% endif %}
{% endmacro %}


{% macro snapshot_arguments(relation, server) %}
  {% set layout, expressions = scd2.configured_layout(model.config, server) %}
  {% set is_check = config.get('strategy') == 'check' %}
  {% set values = {
    'target': relation,
    'strategy': config.get('strategy'),
    'cols': config.get('check_cols') if is_check else [config.get('updated_at')],
    'updated_at': config.get('updated_at') or none if is_check else none,
    'hard_deletes': adapter.get_hard_deletes_behavior(config),
  } %}
  {% do values.update(layout) %}
  {% do values.update(scd2.configured_options(model.config)) %}
  {% do values.update(source=model.compiled_code) %}
  {% if var('scd2_force', false) %}
    {% do values.update(force=var('scd2_force')) %}
  {% endif %}
  {% if flags.EMPTY or invocation_args_dict.get('sample') %}
    {% do scd2.allow_for_partial_source(values, server) %}
  {% endif %}
  {{ return([values, expressions]) }}
{% endmacro %}


{# --empty and --sample withhold rows, and a withheld row is not a deleted one. #}
{% macro allow_for_partial_source(values, server) %}
  {% set is_log = values.get('on_duplicate') | string | trim | lower == 'sequence' %}
  {% if server.columns and values.hard_deletes != 'ignore' and not is_log %}
    {% do values.update(delete_scope='false') %}
  {% endif %}
  {% if not flags.EMPTY %}
    {{ return(none) }}
  {% endif %}

  {# Emptying the refs is not enough: an outer join or an aggregate over them still returns rows, wrong ones. #}
  {% do values.update(source='select * from (\n' ~ values.source ~ '\n) as source where false') %}
  {% if server.columns %}
    {# Only a new column is worth writing, for the models downstream. One to be filled waits for its values. #}
    {% set added = get_columns_in_query(values.source) | reject('in', server.columns) | list %}
    {% if values.get('on_new_column') | string | trim | lower == 'fill' %}
      {% do values.update(on_new_column=none, dry_run=true) %}
    {% elif not added %}
      {% do values.update(dry_run=true) %}
    {% endif %}
  {% endif %}
{% endmacro %}
