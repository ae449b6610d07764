{# --empty and --sample withhold rows. Nothing may be written that the whole source would not lead to. #}

{% macro allow_for_partial_source(values, server) %}
  {% set on_duplicate = (values.get('on_duplicate') or 'error') | trim | lower %}
  {% set fills = values.get('on_new_column') | string | trim | lower == 'fill' %}
  {# A withheld row is not a deleted one. #}
  {% if server.columns and values.hard_deletes != 'ignore' and on_duplicate != 'sequence' %}
    {% do values.update(delete_scope='false') %}
  {% endif %}
  {% if fills %}
    {% do values.update(on_new_column=none) %}
  {% endif %}

  {# Emptying the refs is not enough: an outer join or an aggregate over them still returns rows, wrong ones. #}
  {% set no_rows = 'select * from (\n' ~ values.source ~ '\n) as source where false' %}
  {% set columns = get_columns_in_query(no_rows) if server.columns else [] %}
  {% set added = columns | reject('in', server.columns) | list %}
  {% set gone = (server.columns or []) | reject('in', columns + scd2.meta_column_names().values() | list) | list %}
  {# It takes every row to fill a new column, or to tell whether it is an old one renamed. #}
  {% set column_waits = added and (fills or gone) %}

  {# A part of an extract would pass for the whole, and count as loaded. #}
  {% set loads_extracts = values.get('extracted_at') or (values.get('backfill') and on_duplicate != 'sequence') %}
  {# Where a key has several rows, a withheld one may be the latest. #}
  {% if not flags.EMPTY and on_duplicate == 'error' and not loads_extracts and scd2.copies_its_input() and not column_waits %}
    {{ return(none) }}
  {% endif %}
  {% if not flags.EMPTY %}
    {% do log(model.name ~ ' records no rows under --sample, because they depend on those withheld.', info=true) %}
  {% endif %}
  {% do values.update(source=no_rows, backfill=none) %}
  {# Only a new column is worth writing, for the models downstream. #}
  {% if loads_extracts %}
    {% do values.update(dry_run=true, extracted_at=none, as_of=none) %}
  {% elif server.columns and (column_waits or not added) %}
    {% do values.update(dry_run=true) %}
  {% endif %}
{% endmacro %}


{# Whether the query only lists columns of a source or a seed. A model may itself be built from the sample. #}
{% macro copies_its_input() %}
  {% set inputs = model.depends_on.nodes %}
  {% set name = '("[^"]+"[.]?)+' %}
  {% set sampled = '[(]select [*] from ' ~ name ~ ' where [^()]+[)]( \\w+)?' %}
  {% set plain = '(?i)\\s*select\\s((?!\\bfrom\\b)[\\w\\s",*])+from\\s+(' ~ name ~ '|' ~ sampled ~ ')\\s*' %}
  {{ return(inputs | length == 1 and inputs[0].split('.')[0] in ['source', 'seed']
            and modules.re.fullmatch(plain, model.compiled_code) is not none) }}
{% endmacro %}
