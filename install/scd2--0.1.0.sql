\echo Use "CREATE EXTENSION scd2" to load this file. \quit

-- Argument types
--
-- Overloads for text and text[] would be ambiguous once they have defaults. So a list, and likewise a time,
-- has a type that is stored as text and that each natural spelling casts to.

CREATE TYPE @extschema@.scd2_list;
CREATE FUNCTION scd2_list_in(cstring) RETURNS scd2_list LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
CREATE FUNCTION scd2_list_out(scd2_list) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION scd2_list_recv(internal) RETURNS scd2_list LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE TYPE @extschema@.scd2_list (
    INPUT = scd2_list_in, OUTPUT = scd2_list_out, RECEIVE = scd2_list_recv, LIKE = pg_catalog.text);

CREATE FUNCTION scd2_to_list(text[]) RETURNS scd2_list
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_to_list(varchar[]) RETURNS scd2_list
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_to_list(name[]) RETURNS scd2_list
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE CAST (text AS scd2_list) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (varchar AS scd2_list) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (name AS scd2_list) WITH INOUT AS IMPLICIT;
CREATE CAST (text[] AS scd2_list) WITH FUNCTION scd2_to_list(text[]) AS IMPLICIT;
CREATE CAST (varchar[] AS scd2_list) WITH FUNCTION scd2_to_list(varchar[]) AS IMPLICIT;
CREATE CAST (name[] AS scd2_list) WITH FUNCTION scd2_to_list(name[]) AS IMPLICIT;
COMMENT ON TYPE scd2_list IS 'a list of columns or expressions: ARRAY[''a'', ''b''], ''{a,b}'' or ''a, b''';
COMMENT ON FUNCTION scd2_list_in IS 'internal: input';
COMMENT ON FUNCTION scd2_list_out IS 'internal: output';
COMMENT ON FUNCTION scd2_list_recv IS 'internal: binary input';
COMMENT ON FUNCTION scd2_to_list(text[]) IS 'internal: cast';
COMMENT ON FUNCTION scd2_to_list(varchar[]) IS 'internal: cast';
COMMENT ON FUNCTION scd2_to_list(name[]) IS 'internal: cast';
COMMENT ON CAST (text AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (varchar AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (name AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (text[] AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (varchar[] AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (name[] AS scd2_list) IS 'a spelling of a list';

CREATE TYPE @extschema@.scd2_time;
CREATE FUNCTION scd2_time_in(cstring) RETURNS scd2_time LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE FUNCTION scd2_time_out(scd2_time) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION scd2_time_recv(internal) RETURNS scd2_time LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE TYPE @extschema@.scd2_time (
    INPUT = scd2_time_in, OUTPUT = scd2_time_out, RECEIVE = scd2_time_recv, LIKE = pg_catalog.text);

CREATE FUNCTION scd2_to_time(timestamptz) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_to_time(timestamp) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_to_time(date) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE CAST (text AS scd2_time) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (varchar AS scd2_time) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (name AS scd2_time) WITH INOUT AS IMPLICIT;
CREATE CAST (timestamptz AS scd2_time) WITH FUNCTION scd2_to_time(timestamptz) AS IMPLICIT;
CREATE CAST (timestamp AS scd2_time) WITH FUNCTION scd2_to_time(timestamp) AS IMPLICIT;
CREATE CAST (date AS scd2_time) WITH FUNCTION scd2_to_time(date) AS IMPLICIT;
COMMENT ON TYPE scd2_time IS 'a timestamptz, timestamp, date or text; without a zone, it is in the history table''s';
COMMENT ON FUNCTION scd2_time_in IS 'internal: input';
COMMENT ON FUNCTION scd2_time_out IS 'internal: output';
COMMENT ON FUNCTION scd2_time_recv IS 'internal: binary input';
COMMENT ON FUNCTION scd2_to_time(timestamptz) IS 'internal: cast';
COMMENT ON FUNCTION scd2_to_time(timestamp) IS 'internal: cast';
COMMENT ON FUNCTION scd2_to_time(date) IS 'internal: cast';
COMMENT ON CAST (text AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (varchar AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (name AS scd2_time) IS 'a column''s name, for first_valid_from';
COMMENT ON CAST (timestamptz AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (timestamp AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (date AS scd2_time) IS 'a spelling of a time';

-- Taking a snapshot

CREATE FUNCTION scd2_snapshot(
    source text,
    target text,
    key scd2_list DEFAULT NULL,
    strategy text DEFAULT NULL,
    cols scd2_list DEFAULT NULL,
    hard_deletes text DEFAULT NULL,
    updated_at text DEFAULT NULL,
    untracked_cols scd2_list DEFAULT NULL,
    overwrite_untracked boolean DEFAULT NULL,
    delete_scope text DEFAULT NULL,
    deleted_when text DEFAULT NULL,
    on_duplicate text DEFAULT NULL,
    order_by scd2_list DEFAULT NULL,
    on_new_column text DEFAULT NULL,
    first_valid_from scd2_time DEFAULT NULL,
    max_delete_ratio double precision DEFAULT NULL,
    max_change_ratio double precision DEFAULT NULL,
    max_future interval DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL,
    as_of scd2_time DEFAULT NULL,
    dry_run boolean DEFAULT NULL,
    force boolean DEFAULT NULL,
    OUT run_id bigint,
    OUT run_at timestamptz,
    OUT created boolean,
    OUT inserted bigint,
    OUT updated bigint,
    OUT deleted bigint,
    OUT overwritten bigint,
    OUT unchanged bigint,
    OUT stale bigint,
    OUT duration interval)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_snapshot IS 'record the changes in a table or query as versions in a history table';

-- Reading history
--
-- The bodies in SQL are placeholders: see src/lookup/inline.h. They are PARALLEL RESTRICTED so that the planner
-- judges the query that replaces them, which may read a temporary table or call a policy's functions.

CREATE FUNCTION scd2_inline_support(internal) RETURNS internal LANGUAGE c STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_inline_support IS 'internal: loads the library before a lookup is inlined';

CREATE FUNCTION scd2_current(target anyelement) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS versions';
COMMENT ON FUNCTION scd2_current IS 'the open versions: scd2_current(NULL::t)';

CREATE FUNCTION scd2_as_of(target anyelement, at scd2_time) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS versions, $2';
COMMENT ON FUNCTION scd2_as_of IS 'the rows that were valid at a moment: scd2_as_of(NULL::t, at)';

CREATE FUNCTION scd2_between(target anyelement, since scd2_time, until scd2_time) RETURNS SETOF anyelement
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS versions, $2, $3';
COMMENT ON FUNCTION scd2_between IS 'the versions valid at any moment of [since, until): scd2_between(NULL::t, since, until)';

CREATE FUNCTION scd2_diff(target anyelement, since scd2_time, until scd2_time DEFAULT NULL)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement)
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS scd2_diff_rows, $2, $3';
COMMENT ON FUNCTION scd2_diff IS 'the net difference between two moments: scd2_diff(NULL::t, since, until)';

CREATE FUNCTION scd2_changes(target anyelement, since scd2_time DEFAULT NULL, until scd2_time DEFAULT NULL)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement,
                   changed_at timestamptz)
    LANGUAGE sql STABLE PARALLEL RESTRICTED SUPPORT scd2_inline_support
    AS '/* scd2 replaces this */ SELECT $1 AS scd2_changes_rows, $2, $3';
COMMENT ON FUNCTION scd2_changes IS 'every change in (since, until]: scd2_changes(NULL::t, since, until)';

-- The condition may call any function, so this one is not safe in a parallel query. Its own queries can be parallel.
CREATE FUNCTION scd2_join(a anyelement, b anycompatible, condition text)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, a anyelement, b anycompatible)
    LANGUAGE sql STABLE SUPPORT scd2_inline_support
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

CREATE TYPE @extschema@.scd2_quoted_table;
CREATE FUNCTION scd2_quoted_table_in(cstring) RETURNS scd2_quoted_table LANGUAGE c IMMUTABLE AS 'MODULE_PATHNAME';
CREATE FUNCTION scd2_quoted_table_out(scd2_quoted_table) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
CREATE TYPE @extschema@.scd2_quoted_table (
    INPUT = scd2_quoted_table_in, OUTPUT = scd2_quoted_table_out, LIKE = pg_catalog.text, CATEGORY = 'S');
COMMENT ON TYPE scd2_quoted_table IS 'internal: catches a name in quotes where NULL::t belongs';
COMMENT ON FUNCTION scd2_quoted_table_in IS 'internal: input, which always fails';
COMMENT ON FUNCTION scd2_quoted_table_out IS 'internal: output';

DO $$
DECLARE
    call record;
BEGIN
    FOR call IN VALUES
        ('scd2_current', 'target scd2_quoted_table'),
        ('scd2_as_of', 'target scd2_quoted_table, at scd2_time'),
        ('scd2_between', 'target scd2_quoted_table, since scd2_time, until scd2_time'),
        ('scd2_diff', 'target scd2_quoted_table, since scd2_time, until scd2_time DEFAULT NULL'),
        ('scd2_changes', 'target scd2_quoted_table, since scd2_time DEFAULT NULL, until scd2_time DEFAULT NULL'),
        ('scd2_join', 'a scd2_quoted_table, b scd2_quoted_table, condition text'),
        ('scd2_join', 'a scd2_quoted_table, b anycompatible, condition text'),
        ('scd2_join', 'a anyelement, b scd2_quoted_table, condition text')
    LOOP
        EXECUTE pg_catalog.format($f$CREATE FUNCTION %I(%s) RETURNS void LANGUAGE c
                                     AS 'MODULE_PATHNAME', 'scd2_quoted_table_call'$f$, call.column1, call.column2);
        EXECUTE pg_catalog.format($f$COMMENT ON FUNCTION %I(%s) IS 'internal: tells the caller to write NULL::t'$f$,
                                  call.column1, pg_catalog.replace(call.column2, ' DEFAULT NULL', ''));
    END LOOP;
END $$;

-- What the generated queries call.

CREATE FUNCTION scd2_diff_rows(anyelement, scd2_time, scd2_time)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_diff_rows IS 'internal: the rows of scd2_diff';

CREATE FUNCTION scd2_changes_rows(anyelement, scd2_time, scd2_time)
    RETURNS TABLE (change text, key jsonb, changed_columns text[], before anyelement, after anyelement,
                   changed_at timestamptz)
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_changes_rows IS 'internal: the rows of scd2_changes';

CREATE FUNCTION scd2_join_rows(anyelement, anycompatible, text)
    RETURNS TABLE (valid_from timestamptz, valid_to timestamptz, a anyelement, b anycompatible)
    LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_join_rows IS 'internal: the rows of scd2_join';

CREATE FUNCTION scd2_convert_time_support(internal) RETURNS internal LANGUAGE c STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_convert_time_support IS 'internal: removes needless conversions of times';

CREATE FUNCTION scd2_zoned(anyelement, zone text) RETURNS timestamptz
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT scd2_convert_time_support AS 'MODULE_PATHNAME', 'scd2_convert_time';
COMMENT ON FUNCTION scd2_zoned IS 'internal: a time as a timestamptz; a NULL zone is the session''s';

CREATE FUNCTION scd2_zoneless(anyelement, zone text) RETURNS timestamp
    LANGUAGE c STABLE PARALLEL SAFE SUPPORT scd2_convert_time_support AS 'MODULE_PATHNAME', 'scd2_convert_time';
COMMENT ON FUNCTION scd2_zoneless IS 'internal: a time as a timestamp; a NULL zone is the session''s';

-- Its cost puts it after the caller's own conditions on the bounds.
CREATE FUNCTION scd2_check_period(since anyelement, until anyelement) RETURNS boolean
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE COST 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_check_period IS 'internal: whether a period holds any moment; fails if it is inverted';

CREATE FUNCTION scd2_check_snapshot(regclass) RETURNS boolean
    LANGUAGE c STABLE STRICT PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_check_snapshot IS 'internal: fails if the table was rewritten after the snapshot was taken';

CREATE FUNCTION scd2_key_part(version anyelement, part integer, type anycompatible) RETURNS anycompatible
    LANGUAGE c STABLE PARALLEL SAFE COST 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_key_part IS 'internal: a part of a version''s key, the same under any settings';

CREATE FUNCTION scd2_denied(anyelement, regclass) RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_denied IS 'internal: stands for a column that the caller may not read';

-- What a run has Citus's workers do

CREATE FUNCTION scd2_row_text(record) RETURNS text LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_row_text IS 'internal: a row as text that does not depend on settings';

CREATE FUNCTION scd2_text_rows(text[]) RETURNS SETOF record LANGUAGE c IMMUTABLE STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_text_rows IS 'internal: the rows that such texts stand for';

CREATE FUNCTION scd2_on_scale(value "any", scale anyelement, zone text, what text) RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_on_scale IS 'internal: a time in the type of a history table''s time columns';

CREATE FUNCTION scd2_first_valid_from(run_time anyelement, believable_until anyelement, updated_at anyelement,
                                      first_valid_from anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_first_valid_from IS 'internal: the dbt_valid_from of a key''s first version';

CREATE FUNCTION scd2_first_updated_at(run_time anyelement, believable_until anyelement, updated_at anyelement,
                                      first_valid_from anyelement) RETURNS anyelement
    LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_first_updated_at IS 'internal: the dbt_updated_at of a key''s first version';

CREATE FUNCTION scd2_version_id(valid_from anyelement, VARIADIC key "any") RETURNS text
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_version_id IS 'internal: the dbt_scd_id of a version';

CREATE FUNCTION scd2_undo_mark(valid_from anyelement, VARIADIC key "any") RETURNS bigint
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_undo_mark IS 'internal: what the run log keeps of a version, for scd2_undo';

CREATE FUNCTION scd2_shard_id(shard oid) RETURNS oid LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_shard_id IS 'internal: the id that Citus gave a shard, from its tableoid';

CREATE FUNCTION scd2_refuse_in_doubt(target text, shards text[]) RETURNS boolean
    LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_refuse_in_doubt IS 'internal: fails if a prepared transaction has written these shards';

-- A lookup whose planning loads the library is planned too late for Citus to see the table: see
-- src/lookup/shards.h. It becomes a call of this function, which plans it again.
CREATE FUNCTION scd2_plan_again(target anyelement, VARIADIC times scd2_time[]) RETURNS SETOF anyelement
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
COMMENT ON FUNCTION scd2_plan_again IS 'internal: a lookup on a table in shards, in a connection''s first query';

-- The run log
--
-- Only the extension's owner may touch these tables. The views show each role what concerns the history
-- tables that it may read in full.

CREATE TABLE @extschema@.scd2_run_log (
    run_id bigserial,
    table_id uuid NOT NULL,
    target_name text NOT NULL,
    action text NOT NULL,
    role text NOT NULL,
    started_at timestamptz NOT NULL,
    run_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    created boolean NOT NULL,
    inserted bigint NOT NULL,
    updated bigint NOT NULL,
    deleted bigint NOT NULL,
    overwritten bigint NOT NULL,
    unchanged bigint NOT NULL,
    stale bigint NOT NULL,
    finder text,
    schema_changes text[] NOT NULL,
    alerts text[] NOT NULL,
    arguments jsonb,
    in_effect boolean NOT NULL, -- a snapshot that wrote, and has not been undone
    undone_by bigint,
    clock_time bigint,          -- these two belong to the undo record: see src/table/undo_record.h
    compared_columns text[],
    PRIMARY KEY (table_id, run_id)
);
COMMENT ON TABLE scd2_run_log IS 'the rows behind scd2_runs';
COMMENT ON SEQUENCE scd2_run_log_run_id_seq IS 'numbers the runs';

CREATE TABLE @extschema@.scd2_undo_marks (
    table_id uuid,
    run_id bigint,
    part bigint,
    logged_at timestamptz NOT NULL,
    marks bytea NOT NULL,
    PRIMARY KEY (table_id, run_id, part)
);
ALTER TABLE @extschema@.scd2_undo_marks ALTER marks SET STORAGE EXTERNAL; -- hashes do not compress
CREATE INDEX ON @extschema@.scd2_undo_marks (logged_at);
COMMENT ON TABLE scd2_undo_marks IS 'hashes by which scd2_undo() recognizes what a run wrote';

CREATE TABLE @extschema@.scd2_tables (
    table_id uuid PRIMARY KEY,
    target regclass,
    target_name text NOT NULL,
    last_run_id bigint NOT NULL,
    logged_at timestamptz NOT NULL,
    written_at timestamptz,
    source_columns text[] NOT NULL,
    definition bigint,
    bookmark bytea,
    snapshot_id bigint, -- the rest is the trend: see src/table/trend.h
    snapshot_at timestamptz,
    usual_interval bigint,
    intervals bigint[] NOT NULL,
    changes bigint[] NOT NULL,
    updates bigint[] NOT NULL,
    deletes bigint[] NOT NULL,
    alerts text[] NOT NULL,
    alerted_at timestamptz[] NOT NULL
);
CREATE INDEX ON @extschema@.scd2_tables (target);
COMMENT ON TABLE scd2_tables IS 'what the last run on each history table left for the next';

CREATE FUNCTION scd2_may_read(regclass) RETURNS boolean LANGUAGE c STABLE STRICT COST 10 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_may_read IS 'whether you may read all rows and columns of a table; NULL if it is gone';

CREATE FUNCTION scd2_chart(bigint[]) RETURNS text LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_chart IS 'draw counts as a line of bars';

-- The views' target is a regclass in all but name. With a real one, target = 'snapshots.customers' would read
-- the literal as a number. Nothing casts to this type, so its operators capture nobody else's comparisons.

CREATE TYPE @extschema@.scd2_target;
CREATE FUNCTION scd2_target_in(cstring) RETURNS scd2_target LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regclassin';
CREATE FUNCTION scd2_target_out(scd2_target) RETURNS cstring LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'regclassout';
CREATE FUNCTION scd2_target_recv(internal) RETURNS scd2_target LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'regclassrecv';
CREATE FUNCTION scd2_target_send(scd2_target) RETURNS bytea LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'regclasssend';
CREATE TYPE @extschema@.scd2_target (
    INPUT = scd2_target_in, OUTPUT = scd2_target_out, RECEIVE = scd2_target_recv, SEND = scd2_target_send,
    LIKE = pg_catalog.regclass, CATEGORY = 'N');
CREATE CAST (scd2_target AS regclass) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (scd2_target AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS scd2_target) WITHOUT FUNCTION;

-- Inlined, so that the planner sees the comparison of two oids.
CREATE FUNCTION scd2_target_eq(scd2_target, scd2_target) RETURNS boolean LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    AS 'SELECT $1::pg_catalog.oid OPERATOR(pg_catalog.=) $2::pg_catalog.oid';
CREATE FUNCTION scd2_target_ne(scd2_target, scd2_target) RETURNS boolean LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE
    AS 'SELECT $1::pg_catalog.oid OPERATOR(pg_catalog.<>) $2::pg_catalog.oid';
CREATE OPERATOR @extschema@.= (LEFTARG = scd2_target, RIGHTARG = scd2_target, FUNCTION = scd2_target_eq);
CREATE OPERATOR @extschema@.<> (LEFTARG = scd2_target, RIGHTARG = scd2_target, FUNCTION = scd2_target_ne);
COMMENT ON TYPE scd2_target IS 'a history table: a regclass that can be compared with a name in quotes';
COMMENT ON FUNCTION scd2_target_in IS 'internal: input';
COMMENT ON FUNCTION scd2_target_out IS 'internal: output';
COMMENT ON FUNCTION scd2_target_recv IS 'internal: binary input';
COMMENT ON FUNCTION scd2_target_send IS 'internal: binary output';
COMMENT ON FUNCTION scd2_target_eq IS 'internal: operator';
COMMENT ON FUNCTION scd2_target_ne IS 'internal: operator';
COMMENT ON OPERATOR = (scd2_target, scd2_target) IS 'the same table';
COMMENT ON OPERATOR <> (scd2_target, scd2_target) IS 'another table';
COMMENT ON CAST (scd2_target AS regclass) IS 'the same table';
COMMENT ON CAST (scd2_target AS oid) IS 'the same table';
COMMENT ON CAST (oid AS scd2_target) IS 'the same table';

-- Whoever may create objects in the extension's schema could otherwise slip their own function or operator
-- into a view, as a closer match than the server's.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE VIEW @extschema@.scd2_runs WITH (security_barrier) AS
SELECT r.run_id, c.oid::@extschema@.scd2_target AS target, r.action, r.run_at, r.created, r.inserted, r.updated, r.deleted,
       r.overwritten, r.unchanged, r.stale, r.schema_changes, r.role, r.started_at, r.finished_at,
       r.finished_at - r.started_at AS duration, r.finder, r.alerts, r.undone_by, r.target_name,
       CASE WHEN r.role = CURRENT_USER OR pg_has_role(coalesce(c.relowner, e.extowner), 'USAGE')
            THEN r.arguments END AS arguments
FROM @extschema@.scd2_run_log r
JOIN @extschema@.scd2_tables t USING (table_id)
LEFT JOIN pg_class c ON c.oid = t.target::oid
JOIN pg_extension e ON e.extname = 'scd2'
WHERE @extschema@.scd2_may_read(t.target) IS NOT FALSE
  AND (c.oid IS NOT NULL OR r.role = CURRENT_USER OR pg_has_role(e.extowner, 'USAGE'));
GRANT SELECT ON @extschema@.scd2_runs TO PUBLIC;
COMMENT ON VIEW @extschema@.scd2_runs IS 'a row per committed run on a history table that you may read';

CREATE VIEW @extschema@.scd2_status WITH (security_barrier) AS
SELECT c.conrelid::@extschema@.scd2_target AS target, t.snapshot_id AS last_run_id, t.snapshot_at AS last_run_at, age,
       usual.usual_interval, t.changes[cardinality(t.changes)] AS last_changes,
       @extschema@.scd2_chart(t.changes) AS chart,
       CASE WHEN age > 3::float8 * usual.usual_interval THEN '{overdue}'::text[] ELSE '{}' END
       || CASE WHEN cardinality(t.alerts) > 0 THEN ARRAY(
              SELECT alert FROM unnest(t.alerts, t.alerted_at) AS raised (alert, raised_at)
              WHERE raised_at = t.snapshot_at OR raised_at > statement_timestamp() - interval '24 hours')
          END AS alerts
FROM pg_constraint c
-- A table that was taken over anew has a row for each of its layouts.
LEFT JOIN LATERAL (SELECT * FROM @extschema@.scd2_tables WHERE target::oid = c.conrelid
                   ORDER BY last_run_id DESC LIMIT 1) t ON true,
LATERAL (SELECT clock_timestamp() - t.snapshot_at AS age,
                justify_hours(t.usual_interval::float8 * interval '1 microsecond') AS usual_interval) usual
WHERE c.conname = 'scd2_layout' AND c.coninhcount = 0::smallint AND @extschema@.scd2_may_read(c.conrelid);
GRANT SELECT ON @extschema@.scd2_status TO PUBLIC;
COMMENT ON VIEW @extschema@.scd2_status IS 'a row per history table that you may read: its last run and recent alerts';

-- Dumping the run log
--
-- pg_dump must be able to read each table that it dumps, but most roles may see only part of the log. So the
-- table that it dumps is an empty gate: on the way out it yields what the role may see, and on the way in it
-- hands each entry on. The gate has a schema of its own, whose name pg_dump can rely on.

CREATE SCHEMA scd2_dump;
COMMENT ON SCHEMA scd2_dump IS 'how pg_dump and pg_restore reach the run log of scd2';

CREATE TABLE scd2_dump.gate (kind text, entry jsonb, CONSTRAINT needs_its_trigger CHECK (false));
COMMENT ON TABLE scd2_dump.gate IS 'always empty: pg_dump reads and restores the run log through it';

CREATE FUNCTION scd2_dump.entries(OUT kind text, OUT entry jsonb) RETURNS SETOF record
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'scd2_dump_entries';
COMMENT ON FUNCTION scd2_dump.entries IS 'the part of the run log that you may see, for pg_dump';

CREATE FUNCTION scd2_dump.restore_entry() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'scd2_restore_entry';
COMMENT ON FUNCTION scd2_dump.restore_entry IS 'put a dumped entry back into the run log';

CREATE TRIGGER restore_entry BEFORE INSERT ON scd2_dump.gate
    FOR EACH ROW EXECUTE FUNCTION scd2_dump.restore_entry();
ALTER TABLE scd2_dump.gate ENABLE ALWAYS TRIGGER restore_entry;

GRANT USAGE ON SCHEMA scd2_dump TO PUBLIC;
GRANT SELECT, INSERT ON scd2_dump.gate TO PUBLIC;
SELECT pg_extension_config_dump('scd2_dump.gate', 'UNION ALL SELECT * FROM scd2_dump.entries()');

SET LOCAL search_path = @extschema@, pg_temp;

-- Operating

CREATE FUNCTION scd2_stats(
    target regclass,
    key scd2_list DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL)
    RETURNS TABLE (total_rows bigint, unique_keys bigint, active_rows bigint, historical_rows bigint,
                   avg_version_lifetime interval, busiest_keys jsonb, busiest_columns jsonb)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_stats IS 'count the versions in a history table, and show what causes them';

CREATE FUNCTION scd2_validate(
    target regclass,
    key scd2_list DEFAULT NULL,
    gaps boolean DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL)
    RETURNS TABLE (problem text, key jsonb, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_validate IS 'list the broken invariants of a history table; no rows means sound';

CREATE FUNCTION scd2_repair(
    target regclass,
    key scd2_list DEFAULT NULL,
    dry_run boolean DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL)
    RETURNS TABLE (action text, key jsonb, detail text, saved_in text)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_repair IS 'mend what scd2_validate() finds, saving each row before it is edited';

CREATE FUNCTION scd2_undo(target regclass, run_id bigint DEFAULT NULL, dry_run boolean DEFAULT NULL)
    RETURNS TABLE (run_id bigint, removed bigint, extended bigint, reopened bigint, merged bigint)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_undo IS 'take back one run of the last 30 days, and keep the later ones';

CREATE FUNCTION scd2_prune(target regclass, before scd2_time, dry_run boolean DEFAULT NULL, OUT removed bigint)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_prune IS 'remove the versions that ended at or before a time';

CREATE FUNCTION scd2_alter(
    target regclass,
    key scd2_list DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL,
    first_valid_from scd2_time DEFAULT NULL)
    RETURNS TABLE (option text, detail text, changed_rows bigint)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_alter IS 'change the layout of a history table, or backdate its first versions';
