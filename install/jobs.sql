-- Jobs

CREATE FUNCTION scd2_track(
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
    keep_enums boolean DEFAULT NULL,
    exclude_cols scd2_list DEFAULT NULL,
    job text DEFAULT NULL,
    exclude scd2_list DEFAULT NULL,
    publication text DEFAULT NULL)
    RETURNS TABLE (source text, target text, key text, message text)
    LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_track IS 'add a table, a query or a whole schema to a job';

CREATE FUNCTION scd2_untrack(target text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_untrack IS 'take a table or a pattern out of its job, and keep its history';

CREATE FUNCTION scd2_run(
    job text DEFAULT NULL,
    target text DEFAULT NULL,
    force boolean DEFAULT NULL,
    dry_run boolean DEFAULT NULL,
    on_error text DEFAULT NULL)
    RETURNS TABLE (target text, outcome text, run_id bigint, inserted bigint, updated bigint, deleted bigint,
                   overwritten bigint, unchanged bigint, stale bigint, late bigint, message text)
    LANGUAGE c ROWS 20 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_run IS 'take a snapshot of all tables of a job, as they are at one moment';

CREATE FUNCTION scd2_schedule(every interval, job text DEFAULT NULL, cron boolean DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_schedule IS 'say how often a job must run, and have pg_cron run it';

-- Like table_reference. On another server, a role's number would be another role's, and its name may be missing.
CREATE TYPE scd2_internal.role_reference;
CREATE FUNCTION scd2_internal.scd2_role_reference_in(cstring) RETURNS scd2_internal.role_reference
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE FUNCTION scd2_internal.scd2_role_reference_out(scd2_internal.role_reference) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE TYPE scd2_internal.role_reference (
    INPUT = scd2_internal.scd2_role_reference_in, OUTPUT = scd2_internal.scd2_role_reference_out,
    LIKE = pg_catalog.regrole, CATEGORY = 'N');
CREATE CAST (scd2_internal.role_reference AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS scd2_internal.role_reference) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON TYPE scd2_internal.role_reference IS 'a role, or none';
COMMENT ON FUNCTION scd2_internal.scd2_role_reference_in IS 'input';
COMMENT ON FUNCTION scd2_internal.scd2_role_reference_out IS 'output';
COMMENT ON CAST (scd2_internal.role_reference AS oid) IS 'the same role';
COMMENT ON CAST (oid AS scd2_internal.role_reference) IS 'the same role';

-- src/runlog/jobs.h explains the columns.

CREATE TABLE scd2_internal.job_definitions (
    id uuid PRIMARY KEY,
    owner scd2_internal.role_reference NOT NULL,
    job text NOT NULL,
    source text NOT NULL,
    target text NOT NULL,
    options jsonb NOT NULL,
    publication text,
    search_path text NOT NULL,
    time_zone text NOT NULL,
    tracked_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON scd2_internal.job_definitions (owner, target) WHERE owner::pg_catalog.oid OPERATOR(pg_catalog.<>) 0::pg_catalog.oid;
COMMENT ON TABLE scd2_internal.job_definitions IS 'the rows behind scd2_jobs';

CREATE TABLE scd2_internal.job_tables (
    id uuid PRIMARY KEY,
    owner scd2_internal.role_reference NOT NULL,
    definition uuid NOT NULL,
    target text NOT NULL,
    history scd2_internal.table_reference NOT NULL,
    source_name text,
    source scd2_internal.table_reference NOT NULL,
    excluded_as text[] NOT NULL,
    excluded_names text[] NOT NULL,
    excluded_origins bigint[] NOT NULL,
    excluded_places text[] NOT NULL,
    call_hash bigint,
    lacks_key boolean NOT NULL,
    missing_since timestamptz,
    failed_run bigint,
    tracked_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON scd2_internal.job_tables (target, owner) WHERE owner::pg_catalog.oid OPERATOR(pg_catalog.<>) 0::pg_catalog.oid;
COMMENT ON TABLE scd2_internal.job_tables IS 'the tables that each definition covers';

CREATE TABLE scd2_internal.job_omissions (
    id uuid PRIMARY KEY,
    owner scd2_internal.role_reference NOT NULL,
    definition uuid NOT NULL,
    source_name text NOT NULL,
    source scd2_internal.table_reference NOT NULL,
    excluded_as text
);
COMMENT ON TABLE scd2_internal.job_omissions IS 'the tables that each pattern leaves out';

CREATE TABLE scd2_internal.job_schedules (
    id uuid PRIMARY KEY,
    owner scd2_internal.role_reference NOT NULL,
    job text NOT NULL,
    every interval NOT NULL,
    cron boolean NOT NULL,
    scheduled_at timestamptz NOT NULL
);
CREATE UNIQUE INDEX ON scd2_internal.job_schedules (owner, job) WHERE owner::pg_catalog.oid OPERATOR(pg_catalog.<>) 0::pg_catalog.oid;
COMMENT ON TABLE scd2_internal.job_schedules IS 'how often each job must run';

CREATE TABLE scd2_internal.job_failures (
    table_id uuid, -- in job_tables: a table that fails may have no history yet
    run_id bigint,
    owner scd2_internal.role_reference NOT NULL,
    job text NOT NULL,
    target text NOT NULL,
    started_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL,
    message text,
    PRIMARY KEY (table_id, run_id)
);
CREATE INDEX ON scd2_internal.job_failures (finished_at);
COMMENT ON TABLE scd2_internal.job_failures IS 'the failed runs in scd2_runs';
