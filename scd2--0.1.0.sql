\echo Use "CREATE EXTENSION scd2" to load this file. \quit

-- Argument types
--
-- Overloads for text and text[] would be ambiguous once they have defaults. So a list, and likewise a time,
-- has a type that is stored as text and that each natural spelling casts to.

SET client_min_messages = warning;

CREATE TYPE scd2_list;
CREATE FUNCTION scd2_list_in(cstring) RETURNS scd2_list LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
CREATE FUNCTION scd2_list_out(scd2_list) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION scd2_list_recv(internal) RETURNS scd2_list LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE TYPE scd2_list (INPUT = scd2_list_in, OUTPUT = scd2_list_out, RECEIVE = scd2_list_recv, LIKE = pg_catalog.text);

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

CREATE TYPE scd2_time;
CREATE FUNCTION scd2_time_in(cstring) RETURNS scd2_time LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
CREATE FUNCTION scd2_time_out(scd2_time) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION scd2_time_recv(internal) RETURNS scd2_time LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE TYPE scd2_time (INPUT = scd2_time_in, OUTPUT = scd2_time_out, RECEIVE = scd2_time_recv, LIKE = pg_catalog.text);

CREATE FUNCTION scd2_to_time(timestamptz) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_to_time(timestamp) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_to_time(date) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE CAST (text AS scd2_time) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (varchar AS scd2_time) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (timestamptz AS scd2_time) WITH FUNCTION scd2_to_time(timestamptz) AS IMPLICIT;
CREATE CAST (timestamp AS scd2_time) WITH FUNCTION scd2_to_time(timestamp) AS IMPLICIT;
CREATE CAST (date AS scd2_time) WITH FUNCTION scd2_to_time(date) AS IMPLICIT;
COMMENT ON TYPE scd2_time IS 'a timestamptz, timestamp, date or text; without a zone, it is in the history table''s';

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
    first_valid_from text DEFAULT NULL,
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

-- The run log

CREATE TABLE scd2_run_log (
    run_id bigserial PRIMARY KEY,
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
    arguments jsonb
);
CREATE INDEX ON scd2_run_log (table_id, run_id);
COMMENT ON TABLE scd2_run_log IS 'the rows behind scd2_runs';

CREATE TABLE scd2_tables (
    table_id uuid PRIMARY KEY,
    target regclass NOT NULL,
    target_name text NOT NULL,
    last_run_id bigint NOT NULL,
    written_at timestamptz,
    source_columns text[] NOT NULL,
    definition bigint,
    bookmark bytea
);
COMMENT ON TABLE scd2_tables IS 'what the last run on each history table left for the next';

SELECT pg_catalog.pg_extension_config_dump('scd2_run_log', '');
SELECT pg_catalog.pg_extension_config_dump('scd2_run_log_run_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('scd2_tables', '');

CREATE VIEW scd2_runs WITH (security_barrier) AS
SELECT r.run_id, t.target, r.action, r.run_at, r.created, r.inserted, r.updated, r.deleted, r.overwritten,
       r.unchanged, r.stale, r.schema_changes, r.role, r.started_at, r.finished_at, r.finder, r.alerts,
       CASE WHEN r.role OPERATOR(pg_catalog.=) CURRENT_USER OR pg_catalog.pg_has_role(c.relowner, 'USAGE')
            THEN r.arguments END AS arguments
FROM scd2_run_log r
JOIN scd2_tables t USING (table_id)
JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) t.target::pg_catalog.oid
WHERE pg_catalog.has_table_privilege(c.oid, 'SELECT');
GRANT SELECT ON scd2_runs TO PUBLIC;
COMMENT ON VIEW scd2_runs IS 'a row per committed run on a history table that you may read';
