-- The lookups that 0.1.0 lacked. See lookups.sql for how they work.

CREATE FUNCTION @extschema@.scd2_as_of(target anyelement, at scd2_time, key anycompatible) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED ROWS 1 SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS version, $2, $3';
COMMENT ON FUNCTION scd2_as_of(anyelement, scd2_time, anycompatible)
    IS 'one key''s row at a moment: scd2_as_of(NULL::t, at, key)';

CREATE FUNCTION @extschema@.scd2_spells(target anyelement, cols scd2_list)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, version anyelement)
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_internal.scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS scd2_spells_rows, $2';
COMMENT ON FUNCTION scd2_spells IS 'the periods in which a key kept its values in cols: scd2_spells(NULL::t, cols)';

CREATE FUNCTION @extschema@.scd2_as_of(target scd2_internal.scd2_quoted_table, at scd2_time, key anycompatible)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'scd2_quoted_table_call';
COMMENT ON FUNCTION scd2_as_of(scd2_internal.scd2_quoted_table, scd2_time, anycompatible)
    IS 'internal: tells the caller to write NULL::t';
CREATE FUNCTION @extschema@.scd2_spells(target scd2_internal.scd2_quoted_table, cols scd2_list)
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'scd2_quoted_table_call';
COMMENT ON FUNCTION scd2_spells(scd2_internal.scd2_quoted_table, scd2_list)
    IS 'internal: tells the caller to write NULL::t';

-- What the generated queries call.

CREATE FUNCTION scd2_internal.scd2_spells_rows(anyelement, scd2_list)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, version anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_spells_rows IS 'the rows of scd2_spells';

CREATE FUNCTION scd2_internal.scd2_version_rows(anyelement, scd2_time, "any") RETURNS SETOF anyelement
    LANGUAGE c STABLE PARALLEL RESTRICTED ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_version_rows IS 'the row of scd2_as_of with a key';

CREATE FUNCTION scd2_internal.scd2_given_part_support(internal) RETURNS internal
    LANGUAGE c STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_given_part_support IS 'removes needless conversions of keys';

CREATE FUNCTION scd2_internal.scd2_given_part(target regclass, part integer, key "any", type anyelement)
    RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT scd2_internal.scd2_given_part_support AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_given_part IS 'a part of a key argument, in the type that the table has for it';
