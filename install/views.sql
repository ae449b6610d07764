-- scd2_runs and scd2_status

-- Whoever may create objects in the extension's schema could otherwise slip their own function or operator
-- into a view, as a closer match than the server's.
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE VIEW @extschema@.scd2_runs WITH (security_barrier) AS
SELECT r.run_id, c.oid::@extschema@.scd2_target AS target, r.action, r.run_at, r.created, r.inserted, r.updated, r.deleted,
       r.overwritten, r.unchanged, r.stale, r.schema_changes, r.role, r.started_at, r.finished_at,
       r.finished_at - r.started_at AS duration, r.finder, r.alerts, r.undone_by, r.target_name,
       CASE WHEN r.role = CURRENT_USER OR pg_has_role(coalesce(c.relowner, e.extowner), 'USAGE')
            THEN r.arguments END AS arguments
FROM scd2_internal.scd2_run_log r
JOIN scd2_internal.scd2_tables t USING (table_id)
LEFT JOIN pg_class c ON c.oid = t.target::oid
JOIN pg_extension e ON e.extname = 'scd2'
WHERE scd2_internal.scd2_may_read(t.target::oid) IS NOT FALSE
  AND (c.oid IS NOT NULL OR r.role = CURRENT_USER OR pg_has_role(e.extowner, 'USAGE'));
COMMENT ON VIEW @extschema@.scd2_runs IS 'a row per committed run on a history table that you may read';

CREATE VIEW @extschema@.scd2_status WITH (security_barrier) AS
SELECT h.relid::@extschema@.scd2_target AS target, t.snapshot_id AS last_run_id, t.snapshot_at AS last_run_at, age,
       usual.usual_interval, t.changes[cardinality(t.changes)] AS last_changes,
       scd2_internal.scd2_chart(t.changes) AS chart,
       CASE WHEN age > 3::float8 * usual.usual_interval THEN '{overdue}'::text[] ELSE '{}' END
       || CASE WHEN cardinality(t.alerts) > 0 THEN ARRAY(
              SELECT alert FROM unnest(t.alerts, t.alerted_at) AS raised (alert, raised_at)
              WHERE raised_at = t.snapshot_at OR raised_at > statement_timestamp() - interval '24 hours')
          END AS alerts
FROM scd2_internal.history_tables h
-- A table that was taken over anew has a row for each of its layouts.
LEFT JOIN LATERAL (SELECT * FROM scd2_internal.scd2_tables WHERE target::oid = h.relid
                   ORDER BY last_run_id DESC LIMIT 1) t ON true,
LATERAL (SELECT clock_timestamp() - t.snapshot_at AS age,
                justify_hours(t.usual_interval::float8 * interval '1 microsecond') AS usual_interval) usual
WHERE scd2_internal.scd2_may_read(h.relid);
COMMENT ON VIEW @extschema@.scd2_status IS 'a row per history table that you may read: its last run and recent alerts';

SET LOCAL search_path = @extschema@, pg_temp;
