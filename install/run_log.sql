-- The run log
--
-- Only the extension's owner may touch these tables. The views show each role what concerns the history
-- tables that it may read in full.

CREATE TABLE scd2_internal.scd2_run_log (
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
    in_effect boolean NOT NULL, -- it wrote what an undo can take back, and none has
    undone_by bigint,
    clock_time bigint,          -- these two belong to the undo record: see src/runlog/undo_record.h
    compared_columns text[],
    late bigint,                -- NULL in the runs of 0.1.0
    boundaries bigint,          -- how many an undo should find
    undoes bigint,
    PRIMARY KEY (table_id, run_id)
);
COMMENT ON TABLE scd2_internal.scd2_run_log IS 'the rows behind scd2_runs';
COMMENT ON SEQUENCE scd2_internal.scd2_run_log_run_id_seq IS 'numbers the runs';

CREATE TABLE scd2_internal.scd2_undo_marks (
    table_id uuid,
    run_id bigint,
    part bigint,
    logged_at timestamptz NOT NULL,
    marks bytea NOT NULL,
    PRIMARY KEY (table_id, run_id, part)
);
ALTER TABLE scd2_internal.scd2_undo_marks ALTER marks SET STORAGE EXTERNAL; -- hashes do not compress
CREATE INDEX ON scd2_internal.scd2_undo_marks (logged_at);
COMMENT ON TABLE scd2_internal.scd2_undo_marks IS 'hashes by which scd2_undo() recognizes what a run wrote';

CREATE TABLE scd2_internal.scd2_tables (
    table_id uuid PRIMARY KEY,
    target scd2_internal.table_reference,
    target_name text NOT NULL,
    last_run_id bigint NOT NULL,
    logged_at timestamptz NOT NULL,
    written_at timestamptz,
    source_columns text[] NOT NULL,
    definition bigint,
    bookmark bytea,
    snapshot_id bigint, -- from here to alerted_at is the trend: see src/runlog/trend.h
    snapshot_at timestamptz,
    usual_interval bigint,
    intervals bigint[] NOT NULL,
    changes bigint[] NOT NULL,
    updates bigint[] NOT NULL,
    deletes bigint[] NOT NULL,
    alerts text[] NOT NULL,
    alerted_at timestamptz[] NOT NULL,
    observed_at timestamptz,
    source_origins bigint[],
    key_types bigint,
    observed_since timestamptz,
    pruned_until bigint,
    events_kind bigint,
    inherited_until bigint,
    forgotten_until bigint,
    had_rows boolean
);
CREATE INDEX ON scd2_internal.scd2_tables (target);
COMMENT ON TABLE scd2_internal.scd2_tables IS 'what the last run on each history table left for the next';
