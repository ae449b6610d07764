# A run, caught in mid-scan or before its commit, holds up no reader, no writer of the source and no vacuum.

setup {
    CREATE TABLE src AS SELECT id, 'a' AS v FROM generate_series(1, 3) AS id;
    CREATE VIEW gated AS SELECT * FROM src WHERE id <> 2 OR pg_advisory_xact_lock_shared(1) IS NOT NULL;
    SELECT FROM scd2_snapshot('gated', 'snap', 'id');
    UPDATE src SET v = 'b';
}
teardown { DROP VIEW gated; DROP TABLE src, snap; }

session runner
setup { SET client_min_messages = warning; }
step begin { BEGIN; }
step run { SELECT updated, deleted FROM scd2_snapshot('gated', 'snap', 'id', hard_deletes => 'invalidate'); }
step commit { COMMIT; }

session others
step shut { SELECT FROM pg_advisory_lock(1); }
step open { SELECT FROM pg_advisory_unlock(1); }
step read { SELECT string_agg(v, '' ORDER BY id) AS current FROM snap WHERE dbt_valid_to IS NULL; }
step write_source { UPDATE src SET v = 'c'; DELETE FROM src WHERE id = 3; }
step vacuum { VACUUM (ANALYZE, TRUNCATE false) src, snap; }

permutation shut begin run read write_source vacuum open read vacuum commit read run read
