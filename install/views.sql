-- scd2_runs, scd2_status and scd2_jobs

-- Whoever may create objects in the extension's schema could otherwise slip their own function or operator
-- into a view, as a closer match than the server's.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE VIEW @extschema@.scd2_runs WITH (security_barrier) AS
SELECT r.run_id, c.oid::@extschema@.scd2_target AS target, r.action, r.run_at, r.created, r.inserted, r.updated, r.deleted,
       r.overwritten, r.unchanged, r.stale, r.schema_changes, r.role, r.started_at, r.finished_at,
       r.finished_at - r.started_at AS duration, r.finder, r.alerts, r.undone_by, r.target_name,
       CASE WHEN r.role = CURRENT_USER OR pg_has_role(coalesce(c.relowner, e.extowner), 'USAGE')
            THEN r.arguments END AS arguments,
       coalesce(r.late, 0) AS late,
       NULL::text AS message
FROM scd2_internal.scd2_run_log r
JOIN scd2_internal.scd2_tables t USING (table_id)
LEFT JOIN pg_class c ON c.oid = t.target::oid
JOIN pg_extension e ON e.extname = 'scd2'
WHERE scd2_internal.scd2_may_read(t.target::oid) IS NOT FALSE
  AND (c.oid IS NOT NULL OR r.role = CURRENT_USER OR pg_has_role(e.extowner, 'USAGE'))
UNION ALL
SELECT f.run_id, c.oid::@extschema@.scd2_target, 'failed', f.started_at, false, 0, 0, 0,
       0, 0, 0, '{}', o.rolname::text COLLATE "default", f.started_at, f.finished_at,
       f.finished_at - f.started_at, NULL, '{failed}', NULL, f.target,
       CASE WHEN pg_has_role(o.oid, 'USAGE') THEN jsonb_build_object('job', f.job) END,
       0,
       CASE WHEN pg_has_role(o.oid, 'USAGE') THEN f.message END
FROM scd2_internal.job_failures f
JOIN pg_roles o ON o.oid = f.owner::oid
LEFT JOIN pg_class c ON c.oid = f.target::scd2_internal.table_reference::oid
WHERE pg_has_role(o.oid, 'USAGE') OR scd2_internal.scd2_may_read(c.oid);
COMMENT ON VIEW @extschema@.scd2_runs IS 'a row per committed or failed run on a history table that you may read';

CREATE VIEW @extschema@.scd2_status WITH (security_barrier) AS
WITH tracked AS (
    SELECT c.oid AS relid, m.target, d.job, pg_has_role(o.oid, 'USAGE') AS is_mine, m.failed_run, f.message,
           m.missing_since, s.every, greatest(m.tracked_at, s.scheduled_at) AS due_from,
           CASE WHEN d.publication IS NOT NULL THEN
               format('scd2_%s_%s_%s', (SELECT oid FROM pg_database WHERE datname = current_database()), o.oid,
                      to_hex(hashtextextended(d.job COLLATE "C", 0)))
           END AS slot
    FROM scd2_internal.job_tables m
    JOIN pg_roles o ON o.oid = m.owner::oid
    JOIN scd2_internal.job_definitions d ON d.id = m.definition AND d.owner::oid = o.oid
    LEFT JOIN scd2_internal.job_schedules s ON s.owner::oid = o.oid AND s.job = d.job
    LEFT JOIN scd2_internal.job_failures f ON f.table_id = m.id AND f.run_id = m.failed_run AND f.owner::oid = o.oid
    LEFT JOIN pg_class c ON c.oid = m.target::scd2_internal.table_reference::oid
    WHERE NOT m.lacks_key)
SELECT relid::@extschema@.scd2_target AS target, t.snapshot_id AS last_run_id, t.snapshot_at AS last_run_at, age,
       usual.usual_interval, t.changes[cardinality(t.changes)] AS last_changes,
       scd2_internal.scd2_chart(t.changes) AS chart,
       CASE WHEN j.failed_run IS NOT NULL THEN '{failed}'::text[] ELSE '{}' END
       || CASE WHEN j.missing_since > statement_timestamp() - interval '24 hours' THEN '{source_missing}'::text[] END
       || CASE WHEN CASE WHEN j.missing_since IS NOT NULL THEN false
                         WHEN j.every IS NOT NULL
                         THEN clock_timestamp() - greatest(t.snapshot_at, j.due_from) > 2::float8 * j.every
                         WHEN (age > 3::float8 * usual.usual_interval) IS NOT TRUE THEN false
                         -- Runs by hand come in bursts. A scheduler has kept its rhythm for an hour.
                         ELSE 2::float8 * usual.usual_interval >= interval '1 hour' OR (
                             SELECT t.snapshot_at - finished_at < interval '1 hour' + 3::float8 * usual.usual_interval
                             FROM scd2_internal.scd2_run_log
                             WHERE table_id = t.table_id AND action = 'snapshot'
                               AND finished_at <= t.snapshot_at - interval '1 hour'
                             ORDER BY run_id DESC LIMIT 1)
                    END THEN '{overdue}'::text[] END
       || CASE WHEN cardinality(t.alerts) > 0 THEN ARRAY(
              SELECT alert FROM unnest(t.alerts, t.alerted_at) AS raised (alert, raised_at)
              WHERE raised_at = t.snapshot_at AND j.missing_since IS NULL
                 OR raised_at > statement_timestamp() - interval '24 hours')
          END AS alerts,
       j.job, CASE WHEN j.is_mine THEN j.message END AS last_error,
       coalesce(j.target, (pg_identify_object('pg_class'::regclass, relid, 0)).identity) AS target_name,
       (SELECT slot_name FROM pg_replication_slots WHERE slot_name::text = j.slot) AS slot,
       (SELECT (pg_current_wal_insert_lsn() - restart_lsn)::bigint FROM pg_replication_slots
        WHERE slot_name::text = j.slot AND NOT pg_is_in_recovery()) AS retained_wal
FROM scd2_internal.history_tables h FULL JOIN tracked j USING (relid)
CROSS JOIN LATERAL (SELECT pg_has_role('pg_monitor', 'USAGE') OR scd2_internal.scd2_may_read(relid)) AS may (may_see)
-- A table that was taken over anew has a row for each of its layouts.
LEFT JOIN LATERAL (SELECT * FROM scd2_internal.scd2_tables WHERE target::oid = relid AND may_see
                   ORDER BY last_run_id DESC LIMIT 1) t ON true,
LATERAL (SELECT clock_timestamp() - t.snapshot_at AS age,
                justify_hours(t.usual_interval::float8 * interval '1 microsecond') AS usual_interval) usual
WHERE may_see OR j.is_mine;
COMMENT ON VIEW @extschema@.scd2_status IS 'a row per history table or tracked table: its last run and recent alerts';

CREATE VIEW @extschema@.scd2_jobs WITH (security_barrier) AS
SELECT d.job, o.rolname AS role, d.source, d.target, d.options,
       ARRAY(SELECT DISTINCT source_name FROM scd2_internal.job_omissions
             WHERE definition = d.id AND owner::oid = o.oid ORDER BY 1) AS left_out,
       d.publication, s.every, s.cron, d.search_path, d.time_zone, d.tracked_at
FROM scd2_internal.job_definitions d
JOIN pg_roles o ON o.oid = d.owner::oid
LEFT JOIN scd2_internal.job_schedules s ON s.owner::oid = o.oid AND s.job = d.job
WHERE pg_has_role(o.oid, 'USAGE');
COMMENT ON VIEW @extschema@.scd2_jobs IS 'a row per definition that scd2_track() has stored for you';
GRANT SELECT ON @extschema@.scd2_jobs TO PUBLIC;

SET LOCAL search_path = @extschema@, pg_temp;
