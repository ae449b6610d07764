# A job takes turns with other runs, and gives way to migrations.

setup {
    CREATE SCHEMA shop;
    CREATE TABLE shop.a (id int PRIMARY KEY, v text);
    CREATE TABLE shop.b (id int PRIMARY KEY, v text);
    INSERT INTO shop.a VALUES (1, 'x');
    INSERT INTO shop.b VALUES (1, 'x');
    CREATE VIEW shop.run AS SELECT target, outcome, inserted, updated, deleted, message FROM scd2_run();
}
setup { DO $$ BEGIN PERFORM scd2_track('shop.*', 'history.*'); PERFORM scd2_run(); END $$; }
teardown {
    SET client_min_messages = warning;
    DO $$ BEGIN PERFORM scd2_untrack('history.*'); END $$;
    DROP SCHEMA shop, history CASCADE;
}

session other
setup { BEGIN; }
step change { UPDATE shop.a SET v = 'y'; UPDATE shop.b SET v = 'y'; }
step create { CREATE TABLE shop.c (id int PRIMARY KEY); INSERT INTO shop.c VALUES (1); }
step other_run { TABLE shop.run; }
step plain_a { SELECT updated FROM scd2_snapshot('shop.a', 'history.a', hard_deletes => 'invalidate'); }
step plain_b { SELECT updated FROM scd2_snapshot('shop.b', 'history.b', hard_deletes => 'invalidate'); }
step alter_b { ALTER TABLE shop.b ADD note text DEFAULT 'n'; }
step alter_a { ALTER TABLE shop.a ADD note text DEFAULT 'n'; }
step reload_b { TRUNCATE shop.b; INSERT INTO shop.b VALUES (1, 'x'); }
step swap_b { ALTER TABLE shop.b RENAME TO old; CREATE TABLE shop.b (LIKE shop.old); INSERT INTO shop.b VALUES (1, 'z'); }
step reindex_b { REINDEX TABLE shop.b; }
step read_history { SELECT count(*) FROM history.b; }
step untrack { SELECT scd2_untrack('history.b'); }
step commit { COMMIT; }

session runner
step widen_b { ALTER TABLE shop.b ADD wide text; }
step begin { BEGIN; }
step run { TABLE shop.run; }
step end { COMMIT; }
step one_time {
    SELECT count(DISTINCT run_at) AS times, bool_and(run_at > (SELECT max(dbt_valid_from) FROM history.a)) AS later
    FROM (SELECT run_at FROM scd2_runs ORDER BY run_id DESC LIMIT 2) AS last_run;
}

# Two runs of one job. The second sees what the first wrote, and the table that it found.
permutation change create other_run run commit

# A job beside plain calls, which take its tables in the opposite order.
permutation change plain_b run plain_a commit one_time
permutation begin run change plain_b end commit

# A migration locks two tables in the opposite order, and must succeed. The run sees all of it.
permutation alter_b run alter_a commit
permutation reindex_b run alter_a commit

# So does one that takes a snapshot itself, or that has read the table which the run must alter.
permutation alter_b run other_run commit
permutation widen_b read_history run alter_a commit

permutation reload_b run change commit
permutation swap_b run commit
permutation untrack run commit
