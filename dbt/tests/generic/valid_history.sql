{# Fails with a row per broken invariant. A snapshot's layout comes from its config, any other table's from the arguments. #}

{% test valid_history(model, gaps=false, key=none, meta_columns=none, valid_to_current=none, time_zone=none) %}
  {% if model is string %}
    {% do exceptions.raise_compiler_error('scd2.valid_history checks a whole table, so it takes no "where" config.') %}
  {% endif %}
  {% set server = scd2.inspect(model) %}
  {% set tested = graph.nodes.get(context.model.attached_node) if execute else none %}
  {% set values, expressions = [{}, {}] %}
  {% if tested and tested.resource_type == 'snapshot' %}
    {% set values, expressions = scd2.configured_layout(tested.config, server) %}
  {% endif %}
  {% set given = {
    'target': model, 'gaps': gaps, 'key': key, 'meta_columns': meta_columns,
    'valid_to_current': valid_to_current, 'time_zone': time_zone,
  } %}
  {% for name, value in given.items() if value is not none %}
    {% do values.update({name: value}) %}
  {% endfor %}

  select * from {{ server.schema }}.scd2_validate({{ scd2.named_arguments(values, expressions) }})
{% endtest %}
