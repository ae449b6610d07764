-- What calls keep beside the run log: see src/runlog/kept.h

CREATE TABLE scd2_internal.scd2_kept (
    table_id uuid,
    kind text,
    run_id bigint,
    part bigint,
    logged_at timestamptz NOT NULL, -- for kind 'observed', the run time
    latest bigint,      -- the greatest time in it
    relid oid,          -- these three say which columns the kept versions have
    attnums smallint[],
    names text[],
    data bytea,
    PRIMARY KEY (table_id, kind, run_id, part)
);
ALTER TABLE scd2_internal.scd2_kept ALTER data SET STORAGE EXTERNAL;
CREATE INDEX ON scd2_internal.scd2_kept (table_id, latest) WHERE kind OPERATOR(pg_catalog.=) 'events';
CREATE INDEX ON scd2_internal.scd2_kept (logged_at)
    WHERE kind OPERATOR(pg_catalog.<>) ALL ('{events,observed}'::pg_catalog.text[]);
COMMENT ON TABLE scd2_internal.scd2_kept IS 'replaced versions, changed ids, the events of logs, and old run times';
