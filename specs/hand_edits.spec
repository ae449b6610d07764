# A run never acts on a version that someone has edited since the run read it.
# Table by_heap is written directly, and by_sql, which has a rule, through the executor.

setup {
    CREATE TABLE src AS SELECT id, 'a' AS v FROM generate_series(1, 2) AS id;
    CREATE FUNCTION run(target text) RETURNS text LANGUAGE plpgsql SET client_min_messages = warning AS $$
    BEGIN
        RETURN (SELECT format('inserted %s, updated %s', inserted, updated) FROM scd2_snapshot('src', target, 'id'));
    EXCEPTION WHEN serialization_failure THEN
        RETURN '40001';
    END $$;
    SELECT FROM run('by_heap') AS a, run('by_sql') AS b;
    CREATE RULE idle AS ON DELETE TO by_sql DO ALSO NOTHING;
    UPDATE src SET v = 'b' WHERE id = 1;
    INSERT INTO src VALUES (3, 'b');
}
teardown { DROP TABLE src, by_heap, by_sql; DROP FUNCTION run; }

session editor
setup { BEGIN; }
step update_changed { UPDATE by_heap SET v = 'b' WHERE id = 1; UPDATE by_sql SET v = 'b' WHERE id = 1; }
step delete_changed { DELETE FROM by_heap WHERE id = 1; DELETE FROM by_sql WHERE id = 1; }
step update_unchanged { UPDATE by_heap SET v = 'x' WHERE id = 2; UPDATE by_sql SET v = 'x' WHERE id = 2; }
step insert_new { INSERT INTO by_heap (id, v) VALUES (3, 'b'); INSERT INTO by_sql (id, v) VALUES (3, 'b'); }
step truncate { TRUNCATE by_heap, by_sql; }
step commit { COMMIT; }
step abort { ROLLBACK; }

session heap
step old_heap { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 0; }
step run_heap { SELECT run('by_heap'); }
step end_heap { COMMIT; }
step again { SELECT run('by_heap') AS by_heap, run('by_sql') AS by_sql; }

session sql
step old_sql { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 0; }
step run_sql { SELECT run('by_sql'); }
step end_sql { COMMIT; }

permutation update_changed run_heap run_sql(run_heap) commit again
permutation update_changed run_heap run_sql(run_heap) abort again
permutation delete_changed run_heap run_sql(run_heap) commit again
permutation insert_new run_heap run_sql(run_heap) commit again
permutation truncate run_heap run_sql(run_heap) commit again

# This edit comes after the run, and the next run sees it.
permutation update_unchanged run_heap run_sql commit again

permutation old_heap old_sql update_changed commit run_heap run_sql end_heap end_sql again
permutation old_heap old_sql insert_new commit run_heap run_sql end_heap end_sql again
permutation old_heap old_sql truncate commit run_heap run_sql end_heap end_sql again
