{# Table expressions for models. `relation` is a ref() or source(). Times, keys and conditions are SQL. #}

{% macro as_of(relation, at, key=none) %}
  {{ return(scd2.read('scd2_as_of', [relation], [at] if key is none else [at, key])) }}
{% endmacro %}


{% macro current(relation) %}
  {{ return(scd2.read('scd2_current', [relation], [])) }}
{% endmacro %}


{% macro between(relation, since, until) %}
  {{ return(scd2.read('scd2_between', [relation], [since, until])) }}
{% endmacro %}


{% macro diff(relation, since, until) %}
  {{ return(scd2.read('scd2_diff', [relation], [since, until])) }}
{% endmacro %}


{% macro changes(relation, since="'-infinity'", until="'infinity'") %}
  {{ return(scd2.read('scd2_changes', [relation], [since, until])) }}
{% endmacro %}


{% macro spells(relation, cols) %}
  {{ return(scd2.read('scd2_spells', [relation], [scd2.literal(cols)])) }}
{% endmacro %}


{% macro join(a, b, condition) %}
  {{ return(scd2.read('scd2_join', [a, b], [scd2.literal(condition)])) }}
{% endmacro %}


{% macro read(function, relations, arguments) %}
  {% set row_types = [] %}
  {% for relation in relations %}
    {# Under --empty and --sample a ref prints as a subquery. render() is always its name. #}
    {% do row_types.append('null::' ~ (relation if relation is string else relation.render())) %}
  {% endfor %}
  {{ return(scd2.inspect().schema ~ '.' ~ function ~ '(' ~ (row_types + arguments) | join(', ') ~ ')') }}
{% endmacro %}
