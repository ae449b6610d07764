-- What a run has Citus's workers do

CREATE FUNCTION scd2_internal.scd2_row_text(record) RETURNS text
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_row_text IS 'a row as text that does not depend on settings';

CREATE FUNCTION scd2_internal.scd2_text_rows(text[]) RETURNS SETOF record
    LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_text_rows IS 'the rows that such texts stand for';

CREATE FUNCTION scd2_internal.scd2_on_scale(value "any", scale anyelement, zone text, what text) RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_on_scale IS 'a time in the type of a history table''s time columns';

CREATE FUNCTION scd2_internal.scd2_first_valid_from(run_time anyelement, believable_until anyelement, updated_at anyelement,
                                      first_valid_from anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_first_valid_from IS 'the dbt_valid_from of a key''s first version';

CREATE FUNCTION scd2_internal.scd2_first_updated_at(run_time anyelement, believable_until anyelement, updated_at anyelement,
                                      first_valid_from anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_first_updated_at IS 'the dbt_updated_at of a key''s first version';

CREATE FUNCTION scd2_internal.scd2_version_id(valid_from anyelement, VARIADIC key "any") RETURNS text
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_version_id IS 'the dbt_scd_id of a version';

CREATE FUNCTION scd2_internal.scd2_undo_mark(valid_from anyelement, VARIADIC key "any") RETURNS bigint
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_undo_mark IS 'what the run log keeps of a version, for scd2_undo';

CREATE FUNCTION scd2_internal.scd2_shard_id(shard oid) RETURNS oid
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_shard_id IS 'the id that Citus gave a shard, from its tableoid';

CREATE FUNCTION scd2_internal.scd2_refuse_in_doubt(target text, shards text[]) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_refuse_in_doubt
    IS 'fails if a prepared transaction has written these shards';

-- A lookup whose planning loads the library is planned too late for Citus to see the table: see
-- src/citus/planner.h. It becomes a call of this function, which plans it again.
CREATE FUNCTION scd2_internal.scd2_plan_again(target anyelement, VARIADIC times scd2_time[]) RETURNS SETOF anyelement
    LANGUAGE plpgsql STABLE AS $$
BEGIN
    CASE
    WHEN pg_catalog.cardinality(times) OPERATOR(pg_catalog.=) 0 THEN
        RETURN QUERY SELECT * FROM @extschema@.scd2_current($1);
    WHEN pg_catalog.cardinality(times) OPERATOR(pg_catalog.=) 1 THEN
        RETURN QUERY SELECT * FROM @extschema@.scd2_as_of($1, $2[1]);
    ELSE
        RETURN QUERY SELECT * FROM @extschema@.scd2_between($1, $2[1], $2[2]);
    END CASE;
END $$;
COMMENT ON FUNCTION scd2_internal.scd2_plan_again
    IS 'a lookup on a table in shards, in a connection''s first query';
