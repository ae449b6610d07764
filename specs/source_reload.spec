# A source that is reloaded or swapped in one transaction never looks empty.

setup {
    CREATE TABLE src (id int, v text) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF src FOR VALUES FROM (0) TO (9);
    INSERT INTO src VALUES (1, 'a'), (2, 'a');
    CREATE VIEW over_src AS TABLE src;
    CREATE FUNCTION run(source text) RETURNS text LANGUAGE plpgsql SET client_min_messages = warning AS $$
    BEGIN
        RETURN (SELECT format('updated %s, deleted %s, unchanged %s', updated, deleted, unchanged)
                FROM scd2_snapshot(source, 'snap', 'id', hard_deletes => 'invalidate', force => true));
    EXCEPTION WHEN serialization_failure THEN
        RETURN '40001';
    END $$;
    SELECT FROM run('src');
}
teardown { SET client_min_messages = warning; DROP TABLE IF EXISTS src, old, snap CASCADE; DROP FUNCTION run; }

session loader
setup { BEGIN; }
step truncate { TRUNCATE src; }
step truncate_partition { TRUNCATE part; }
step delete { DELETE FROM src; }
step swap { ALTER TABLE src RENAME TO old; TRUNCATE old; CREATE TABLE src (v text, id int); }
step swap_partition { DROP TABLE part; CREATE TABLE part PARTITION OF src DEFAULT; }
step load { INSERT INTO src (id, v) VALUES (1, 'a'), (2, 'b'); }
step commit { COMMIT; }

session runner
step old_snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class LIMIT 0; }
step run { SELECT run('src'); }
step run_view { SELECT run('over_src'); }
step run_query { SELECT run('SELECT * FROM src WHERE id > 0'); }
step end { COMMIT; }

permutation truncate run load commit
permutation truncate run_view load commit
permutation truncate_partition run load commit
permutation truncate_partition run_query load commit
permutation swap run load commit
permutation swap run_query load commit
permutation swap_partition run load commit

# Rows that were uncommitted during one run are news to the next.
permutation delete load run commit run

permutation old_snapshot truncate load commit run end run
permutation old_snapshot truncate_partition load commit run_view end run
permutation old_snapshot swap load commit run end run
permutation old_snapshot swap_partition load commit run end run
permutation old_snapshot delete load commit run end run
