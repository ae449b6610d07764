{# SQL for calls to the extension's functions. #}

{# Left untyped, so that the server converts it to the parameter's type. #}
{% macro literal(value) %}
  {# A relation is a mapping too. #}
  {% if value.render is defined %}
    {{ return(scd2.literal(value.render())) }}
  {% elif value is mapping %}
    {{ return(scd2.literal(tojson(value))) }}
  {% elif value is sequence and value is not string %}
    {% set entries = [] %}
    {% for entry in value %}
      {% do entries.append(scd2.literal(entry)) %}
    {% endfor %}
    {{ return('array[' ~ entries | join(', ') ~ ']::text[]') }}
  {% endif %}
  {% set text = value | string | replace("'", "''") %}
  {# An escape string reads the same whatever standard_conforming_strings is. #}
  {{ return("E'" ~ text | replace('\\', '\\\\') ~ "'" if '\\' in text else "'" ~ text ~ "'") }}
{% endmacro %}


{# `name => ...` for each entry that is not none. `values` are data. `expressions` are SQL, and yield to them. #}
{% macro named_arguments(values, expressions={}) %}
  {% set arguments = [] %}
  {% for name, value in values.items() if value is not none %}
    {% do arguments.append(name ~ ' => ' ~ scd2.literal(value)) %}
  {% endfor %}
  {% for name, sql in expressions.items() if sql and values.get(name) is none %}
    {% do arguments.append(name ~ ' => (' ~ sql ~ ')') %}
  {% endfor %}
  {{ return('\n  ' ~ arguments | join(',\n  ')) }}
{% endmacro %}
