{#
  dbt renders a config when it parses the file, and partial parsing keeps the result for later invocations.
  A time that came from the clock then stands still. Its spelling is lost by now, so only its value can tell.
#}

{# Whether the value was rendered by an earlier invocation, and is not one that this one was given. #}
{% macro may_be_frozen(value) %}
  {% set given = (invocation_args_dict.get('vars') or {}).values() | join(' ') %}
  {{ return(value and value != 'run_started_at' and model.created_at < run_started_at.timestamp()
            and (value | string)[:10] not in given) }}
{% endmacro %}


{# Looks for a time near that of the parse. Outside as_of constants are usual, so it must look like the clock's. #}
{% macro check_not_frozen(options) %}
  {% set parsed = modules.datetime.datetime.fromtimestamp(model.created_at, modules.pytz.utc) %}
  {% for name, value in options.items() %}
    {% for days in [-2, -1, 0, 1] %}
      {% set day = (parsed + modules.datetime.timedelta(days=days)).date() %}
      {% set found = modules.re.search(day ~ ('' if name == 'as_of' else '[ T][0-9:]{8}[.][0-9]{6}'), value | string) %}
      {% if found and scd2.may_be_frozen(found.group()) %}
        {% do scd2.refuse_frozen(name, value) %}
      {% endif %}
    {% endfor %}
  {% endfor %}
{% endmacro %}


{# After a run that wrote. However far as_of is from the clock, it is frozen if an earlier run had it too. #}
{% macro check_as_of_moved(as_of, relation, server) %}
  {% if scd2.may_be_frozen(as_of) %}
    {% set query %}
      select run_at = lead(run_at) over (order by run_id desc) from {{ server.schema }}.scd2_runs
      where target::oid = {{ scd2.literal(relation) }}::regclass and action = 'snapshot'
      order by run_id desc limit 1
    {% endset %}
    {% if adapter.add_query(query)[1].fetchall() == [(true,)] %}
      {% do scd2.refuse_frozen('as_of', as_of) %}
    {% endif %}
  {% endif %}
{% endmacro %}


{% macro refuse_frozen(name, value) %}
  {% do exceptions.raise_compiler_error(
    name ~ ' is "' ~ value ~ '", which dbt rendered in an earlier invocation and has kept since. '
    ~ 'To date a run at the start of the invocation, write as_of: run_started_at, without braces. '
    ~ 'In other options, use now(). If the value is the one you mean, run with --no-partial-parse.') %}
{% endmacro %}
