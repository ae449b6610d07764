{# Takes the place of dbt's snapshot materialization once the root project wraps it in its own. #}

{% materialization snapshot, adapter='postgres' %}
  {% set relation = this.incorporate(type='table') %}
  {% set options = scd2.configured_options(model.config) %}
  {% if scd2.is_left_to_dbt(relation, options) %}
    {{ return(dbt.materialization_snapshot_default()) }}
  {% endif %}
  {% do scd2.check_not_frozen(dict(options, updated_at=config.get('updated_at'))) %}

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
  {% if result.changed %}
    {% do scd2.check_as_of_moved(options.get('as_of'), relation, server) %}
  {% endif %}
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


{# dbt's own check gives the message that its users know, but is slow, so it runs only when it will fail. #}
{% macro check_meta_columns(relation, columns) %}
  {% set names = scd2.meta_column_names() %}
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
  {# dbt cannot compare text with an enum, and must be able to take the table back. #}
  {% if values.get('keep_enums') is none %}
    {% do values.update(keep_enums=true) %}
  {% endif %}
  {% do values.update(source=model.compiled_code) %}
  {% if var('scd2_force', false) %}
    {% do values.update(force=var('scd2_force')) %}
  {% endif %}
  {% if flags.EMPTY or invocation_args_dict.get('sample') %}
    {% do scd2.allow_for_partial_source(values, server) %}
  {% endif %}
  {{ return([values, expressions]) }}
{% endmacro %}
