# Runs that would both create a table, or its schema, take turns.

setup { CREATE TABLE src AS SELECT 1 AS id, 'a' AS v; }
teardown { DROP TABLE src; SET client_min_messages = warning; DROP SCHEMA IF EXISTS history CASCADE; }

session first
step begin_first { BEGIN; }
step run_first { SELECT created, inserted, unchanged FROM scd2_snapshot('src', 'history.snap', 'id'); }
step commit_first { COMMIT; }
step abort_first { ROLLBACK; }

session second
step repeatable_read { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step run_second { SELECT created, inserted, unchanged FROM scd2_snapshot('src', 'history.snap', 'id'); }
step run_with_other_key { SELECT created FROM scd2_snapshot('src', 'history.snap', 'v'); }
step run_on_other_table { SELECT created FROM scd2_snapshot('src', 'history.other', 'id'); }
step end_second { COMMIT; }
step versions { SELECT count(*) FROM history.snap; }

permutation begin_first run_first run_second commit_first versions
permutation begin_first run_first run_second abort_first versions
permutation begin_first run_first run_with_other_key commit_first versions
permutation begin_first run_first run_on_other_table commit_first versions
permutation begin_first run_first repeatable_read run_second commit_first end_second versions
permutation begin_first run_first serializable run_second commit_first end_second versions
