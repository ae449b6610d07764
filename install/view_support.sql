-- What scd2_runs and scd2_status are made of

CREATE FUNCTION scd2_internal.scd2_may_read(regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT COST 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_may_read
    IS 'whether you may read all rows and columns of a table; NULL if it is gone';

CREATE FUNCTION scd2_internal.scd2_chart(bigint[]) RETURNS text
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_chart IS 'draw counts as a line of bars';

-- The views' target is a regclass in all but name. With a real one, target = 'snapshots.customers' would read
-- the literal as a number. Nothing casts to this type, so its operators capture nobody else's comparisons.

CREATE TYPE @extschema@.scd2_target;
CREATE FUNCTION scd2_internal.scd2_target_in(cstring) RETURNS scd2_target
    LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regclassin';
CREATE FUNCTION scd2_internal.scd2_target_out(scd2_target) RETURNS cstring
    LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regclassout';
CREATE FUNCTION scd2_internal.scd2_target_recv(internal) RETURNS scd2_target
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'regclassrecv';
CREATE FUNCTION scd2_internal.scd2_target_send(scd2_target) RETURNS bytea
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'regclasssend';
CREATE TYPE @extschema@.scd2_target (
    INPUT = scd2_internal.scd2_target_in, OUTPUT = scd2_internal.scd2_target_out, RECEIVE = scd2_internal.scd2_target_recv, SEND = scd2_internal.scd2_target_send,
    LIKE = pg_catalog.regclass, CATEGORY = 'N');
CREATE CAST (scd2_target AS regclass) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (scd2_target AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS scd2_target) WITHOUT FUNCTION;

-- Inlined, so that the planner sees the comparison of two oids.
CREATE FUNCTION scd2_internal.scd2_target_eq(scd2_target, scd2_target) RETURNS boolean
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    AS 'SELECT $1::pg_catalog.oid OPERATOR(pg_catalog.=) $2::pg_catalog.oid';
CREATE FUNCTION scd2_internal.scd2_target_ne(scd2_target, scd2_target) RETURNS boolean
    LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    AS 'SELECT $1::pg_catalog.oid OPERATOR(pg_catalog.<>) $2::pg_catalog.oid';
CREATE OPERATOR @extschema@.= (LEFTARG = scd2_target, RIGHTARG = scd2_target, FUNCTION = scd2_internal.scd2_target_eq);
CREATE OPERATOR @extschema@.<> (LEFTARG = scd2_target, RIGHTARG = scd2_target, FUNCTION = scd2_internal.scd2_target_ne);
COMMENT ON TYPE scd2_target IS 'a history table: a regclass that can be compared with a name in quotes';
COMMENT ON FUNCTION scd2_internal.scd2_target_in IS 'input';
COMMENT ON FUNCTION scd2_internal.scd2_target_out IS 'output';
COMMENT ON FUNCTION scd2_internal.scd2_target_recv IS 'binary input';
COMMENT ON FUNCTION scd2_internal.scd2_target_send IS 'binary output';
COMMENT ON FUNCTION scd2_internal.scd2_target_eq IS 'operator';
COMMENT ON FUNCTION scd2_internal.scd2_target_ne IS 'operator';
COMMENT ON OPERATOR = (scd2_target, scd2_target) IS 'the same table';
COMMENT ON OPERATOR <> (scd2_target, scd2_target) IS 'another table';
COMMENT ON CAST (scd2_target AS regclass) IS 'the same table';
COMMENT ON CAST (scd2_target AS oid) IS 'the same table';
COMMENT ON CAST (oid AS scd2_target) IS 'the same table';
