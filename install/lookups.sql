-- Reading history
--
-- The bodies in SQL are placeholders: see src/lookup/inline/inline.h. They are PARALLEL RESTRICTED so that the planner
-- judges the query that replaces them, which may read a temporary table or call a policy's functions.

CREATE FUNCTION scd2_internal.scd2_inline_support(internal) RETURNS internal LANGUAGE c STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_inline_support IS 'loads the library before a lookup is inlined';

CREATE FUNCTION scd2_current(target anyelement) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS versions';
COMMENT ON FUNCTION scd2_current IS 'the open versions: scd2_current(NULL::t)';

CREATE FUNCTION scd2_as_of(target anyelement, at scd2_time) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS versions, $2';
COMMENT ON FUNCTION scd2_as_of IS 'the rows that were valid at a moment: scd2_as_of(NULL::t, at)';

CREATE FUNCTION scd2_between(target anyelement, since scd2_time, until scd2_time) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS versions, $2, $3';
COMMENT ON FUNCTION scd2_between
    IS 'the versions valid at any moment of [since, until): scd2_between(NULL::t, since, until)';

CREATE FUNCTION scd2_diff(target anyelement, since scd2_time, until scd2_time DEFAULT NULL)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement)
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS scd2_diff_rows, $2, $3';
COMMENT ON FUNCTION scd2_diff IS 'the net difference between two moments: scd2_diff(NULL::t, since, until)';

CREATE FUNCTION scd2_changes(target anyelement, since scd2_time DEFAULT NULL, until scd2_time DEFAULT NULL)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement,
                   changed_at timestamptz)
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS scd2_changes_rows, $2, $3';
COMMENT ON FUNCTION scd2_changes IS 'every change in (since, until]: scd2_changes(NULL::t, since, until)';

-- The condition may call any function, so this one is not safe in a parallel query. Its own queries can be parallel.
CREATE FUNCTION scd2_join(a anyelement, b anycompatible, condition text)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, a anyelement, b anycompatible)
    LANGUAGE sql STABLE SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS scd2_join_rows, $2, $3';
COMMENT ON FUNCTION scd2_join IS 'two histories on one timeline: scd2_join(NULL::a, NULL::b, ''a.x = b.y'')';

-- An untyped key is taken as text. A NULL time finds nothing, so the default time needs overloads of its own.
CREATE FUNCTION scd2_lookup(target regclass, key anyelement) RETURNS jsonb
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_lookup(regclass, anyelement) IS 'one key''s row now, or NULL';
CREATE FUNCTION scd2_lookup(target regclass, key anyelement, at scd2_time) RETURNS jsonb
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_lookup(regclass, anyelement, scd2_time) IS 'one key''s row at a moment, or NULL';
CREATE FUNCTION scd2_lookup(target regclass, key text) RETURNS jsonb
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_lookup(regclass, text) IS 'one key''s row now, or NULL';
CREATE FUNCTION scd2_lookup(target regclass, key text, at scd2_time) RETURNS jsonb
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_lookup(regclass, text, scd2_time) IS 'one key''s row at a moment, or NULL';

CREATE FUNCTION scd2_history(target regclass, key anyelement)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, change text, changes jsonb)
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_history(regclass, anyelement) IS 'one key''s life, a row per version or deletion';
CREATE FUNCTION scd2_history(target regclass, key text)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, change text, changes jsonb)
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED COST 100 ROWS 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_history(regclass, text) IS 'one key''s life, a row per version or deletion';

-- A table's name in quotes, where NULL::t belongs, selects one of these overloads. None is ever run: reading
-- the argument fails with a hint.

CREATE TYPE scd2_internal.scd2_quoted_table;
CREATE FUNCTION scd2_internal.scd2_quoted_table_in(cstring) RETURNS scd2_internal.scd2_quoted_table
    LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME';
CREATE FUNCTION scd2_internal.scd2_quoted_table_out(scd2_internal.scd2_quoted_table) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT AS 'textout';
CREATE TYPE scd2_internal.scd2_quoted_table (
    INPUT = scd2_internal.scd2_quoted_table_in, OUTPUT = scd2_internal.scd2_quoted_table_out, LIKE = pg_catalog.text, CATEGORY = 'S');
COMMENT ON TYPE scd2_internal.scd2_quoted_table IS 'catches a name in quotes where NULL::t belongs';
COMMENT ON FUNCTION scd2_internal.scd2_quoted_table_in IS 'input, which always fails';
COMMENT ON FUNCTION scd2_internal.scd2_quoted_table_out IS 'output';

DO $$
DECLARE
    call record;
BEGIN
    FOR call IN VALUES
        ('scd2_current', 'target scd2_internal.scd2_quoted_table'),
        ('scd2_as_of', 'target scd2_internal.scd2_quoted_table, at scd2_time'),
        ('scd2_between', 'target scd2_internal.scd2_quoted_table, since scd2_time, until scd2_time'),
        ('scd2_diff', 'target scd2_internal.scd2_quoted_table, since scd2_time, until scd2_time DEFAULT NULL'),
        ('scd2_changes', 'target scd2_internal.scd2_quoted_table, since scd2_time DEFAULT NULL, until scd2_time DEFAULT NULL'),
        ('scd2_join', 'a scd2_internal.scd2_quoted_table, b scd2_internal.scd2_quoted_table, condition text'),
        ('scd2_join', 'a scd2_internal.scd2_quoted_table, b anycompatible, condition text'),
        ('scd2_join', 'a anyelement, b scd2_internal.scd2_quoted_table, condition text')
    LOOP
        EXECUTE pg_catalog.format($f$CREATE FUNCTION %I(%s) RETURNS void LANGUAGE c
                                     AS 'MODULE_PATHNAME', 'scd2_quoted_table_call'$f$, call.column1, call.column2);
        EXECUTE pg_catalog.format($f$COMMENT ON FUNCTION %I(%s) IS 'internal: tells the caller to write NULL::t'$f$,
                                  call.column1, pg_catalog.replace(call.column2, ' DEFAULT NULL', ''));
    END LOOP;
END $$;

-- What the generated queries call.

CREATE FUNCTION scd2_internal.scd2_diff_rows(anyelement, scd2_time, scd2_time)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_diff_rows IS 'the rows of scd2_diff';

CREATE FUNCTION scd2_internal.scd2_changes_rows(anyelement, scd2_time, scd2_time)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement,
                   changed_at timestamptz)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_changes_rows IS 'the rows of scd2_changes';

CREATE FUNCTION scd2_internal.scd2_join_rows(anyelement, anycompatible, text)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, a anyelement, b anycompatible)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_join_rows IS 'the rows of scd2_join';

CREATE FUNCTION scd2_internal.scd2_convert_time_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_convert_time_support IS 'removes needless conversions of times';

CREATE FUNCTION scd2_internal.scd2_zoned(anyelement, zone text) RETURNS timestamptz
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT scd2_internal.scd2_convert_time_support AS 'MODULE_PATHNAME', 'scd2_convert_time';
COMMENT ON FUNCTION scd2_internal.scd2_zoned IS 'a time as a timestamptz; a NULL zone is the session''s';

CREATE FUNCTION scd2_internal.scd2_zoneless(anyelement, zone text) RETURNS timestamp
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT scd2_internal.scd2_convert_time_support AS 'MODULE_PATHNAME', 'scd2_convert_time';
COMMENT ON FUNCTION scd2_internal.scd2_zoneless IS 'a time as a timestamp; a NULL zone is the session''s';

-- Its cost puts it after the caller's own conditions on the bounds.
CREATE FUNCTION scd2_internal.scd2_check_period(since anyelement, until anyelement) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_check_period
    IS 'whether a period holds any moment; fails if it is inverted';

CREATE FUNCTION scd2_internal.scd2_check_snapshot(regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_check_snapshot
    IS 'fails if the table was rewritten after the snapshot was taken';

CREATE FUNCTION scd2_internal.scd2_key_part(version anyelement, part integer, type anycompatible) RETURNS anycompatible
    LANGUAGE c STABLE PARALLEL SAFE COST 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_key_part IS 'a part of a version''s key, the same under any settings';

CREATE FUNCTION scd2_internal.scd2_denied(anyelement, regclass) RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_denied IS 'stands for a column that the caller may not read';
