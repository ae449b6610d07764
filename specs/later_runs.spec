# Runs on one table take turns. The one that waited sees what the other wrote, or fails with 40001.

setup {
    CREATE TABLE src AS SELECT 1 AS id, 'a' AS v;
    CREATE FUNCTION run(target text, dry_run boolean DEFAULT false) RETURNS text LANGUAGE plpgsql AS $$
    BEGIN
        RETURN (SELECT 'updated ' || updated FROM scd2_snapshot('src', target, 'id', dry_run => dry_run));
    EXCEPTION WHEN serialization_failure THEN
        RETURN '40001: ' || SQLERRM;
    END $$;
    SELECT FROM run('snap') AS a, run('other') AS b;
    UPDATE src SET v = 'b';
}
teardown { DROP TABLE src, snap, other; DROP FUNCTION run; }

session first
step begin_first { BEGIN; }
step serializable_first { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step run_first { SELECT run('snap'); }
step edit_source { UPDATE src SET v = 'c'; }
step add_column { ALTER TABLE src ADD w int DEFAULT 1; }
step commit_first { COMMIT; }
step abort_first { ROLLBACK; }

session second
step read_committed { BEGIN; SELECT FROM pg_class LIMIT 0; }
step repeatable_read { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 0; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM pg_class LIMIT 0; }
step run_second { SELECT run('snap'); }
step run_dry { SELECT run('snap', true); }
step run_on_other_table { SELECT run('other'); }
step end_second { COMMIT; }
step versions {
    SELECT v, dbt_valid_from < dbt_valid_to AS forward,
           dbt_valid_to = lead(dbt_valid_from) OVER (ORDER BY dbt_valid_from) AS joined
    FROM snap ORDER BY dbt_valid_from;
}

permutation begin_first run_first run_second commit_first versions
permutation begin_first run_first run_second abort_first versions

# The source and the clock are read after the wait, though the transaction began before the other.
permutation read_committed begin_first run_first run_second edit_source run_first commit_first end_second versions
permutation read_committed begin_first run_first run_second edit_source commit_first end_second versions
permutation begin_first run_first run_second add_column run_first commit_first versions

permutation begin_first run_first repeatable_read run_second commit_first end_second versions
permutation begin_first run_first serializable run_second commit_first end_second versions
permutation begin_first run_first repeatable_read run_second abort_first end_second versions
permutation repeatable_read edit_source run_first run_second end_second versions

permutation begin_first run_first run_on_other_table run_dry commit_first
permutation serializable_first serializable run_first run_on_other_table commit_first end_second
