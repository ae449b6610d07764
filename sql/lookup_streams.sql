-- scd2_diff, scd2_changes and scd2_join return rows as they make them, so they can be paused and abandoned.
CREATE SCHEMA lookup_streams;
SET search_path = lookup_streams, public;
CREATE TABLE source AS SELECT id, 0 AS n FROM generate_series(1, 10000) AS id;
SELECT inserted FROM scd2_snapshot('source', 'h', 'id', as_of => '2026-03-01');
UPDATE source SET n = 1;
SELECT updated FROM scd2_snapshot('source', 'h', 'id', as_of => '2026-03-02');
SELECT inserted FROM scd2_snapshot('SELECT 0 AS n', 'small', 'n', as_of => '2026-03-01');
ANALYZE h, small;

-- Results far larger than work_mem need no temporary file.
BEGIN;
SET LOCAL work_mem = 64;
SET LOCAL temp_file_limit = 0;
SET LOCAL enable_sort = off;
SELECT count(*), count(before) FROM scd2_changes(NULL::h);
SELECT count(*), count(b) FROM scd2_join(NULL::h, NULL::small, 'a.n = b.n');
SELECT count(*), count(b) FROM scd2_join(NULL::h, NULL::small, 'a.n <= b.n');
ROLLBACK;

-- A parallel plan's rows are set aside, and keep their order.
BEGIN;
SET LOCAL work_mem = 64;
SET LOCAL parallel_setup_cost = 0;
SET LOCAL parallel_tuple_cost = 0;
SET LOCAL min_parallel_table_scan_size = 0;
SELECT count(*), bool_and((after).id * 2 - 1 + (after).n = ordinality) AS in_order
FROM scd2_changes(NULL::h) WITH ORDINALITY;
ROLLBACK;

-- A table that proves too large for the hash join is joined the other way.
BEGIN;
SET LOCAL work_mem = 1500;
SELECT count(*), count(b) FROM scd2_join(NULL::h, NULL::h, 'a.id = b.id + 1');
ROLLBACK;

-- Stopping early, and starting over.
SELECT change, key FROM scd2_changes(NULL::h) LIMIT 2;
SELECT since, c.change FROM unnest('{2026-02-01, 2026-03-01, 2026-03-02}'::text[]) AS since
LEFT JOIN LATERAL (SELECT * FROM scd2_diff(NULL::h, since) LIMIT 1) AS c ON true;
SELECT n, EXISTS (SELECT FROM scd2_join(NULL::h, NULL::small, 'a.n < b.n + ' || n) WHERE (b).n = 0)
FROM generate_series(0, 2) AS n;

-- A cursor keeps its snapshot, through a savepoint and past its transaction.
BEGIN;
DECLARE changes NO SCROLL CURSOR WITH HOLD FOR SELECT change, key FROM scd2_changes(NULL::h);
DECLARE unfinished CURSOR FOR SELECT (a).n >= 0 AS joined FROM scd2_join(NULL::h, NULL::h, 'a.id - b.id = 0');
SAVEPOINT first;
FETCH changes;
FETCH unfinished;
ROLLBACK TO first;
DELETE FROM h WHERE id > 5000;
MOVE 15000 changes;
FETCH changes;
COMMIT;
FETCH changes;
CLOSE changes;

-- A table cannot change under the rows that a paused call still holds.
BEGIN;
DECLARE diff CURSOR FOR SELECT (after).n FROM scd2_diff(NULL::h, '2026-03-01');
DECLARE joined CURSOR FOR SELECT (b).n FROM scd2_join(NULL::small, NULL::small, 'a.n = b.n');
FETCH diff;
FETCH joined;
SAVEPOINT paused;
ALTER TABLE h ALTER n TYPE text;
ROLLBACK TO paused;
ALTER TABLE small ALTER n TYPE text;
ROLLBACK;

-- A query does not see its own writes.
WITH copied AS (
    INSERT INTO h SELECT (after).id + 5000, (after).n, '', now(), changed_at, (after).dbt_valid_to
    FROM scd2_changes(NULL::h) RETURNING 1)
SELECT count(*) FROM copied;

DO $$
DECLARE
    change record;
    seen int := 0;
BEGIN
    FOR change IN SELECT * FROM scd2_diff(NULL::h, '2026-03-01') LOOP
        seen := seen + 1;
        IF seen % 4000 = 0 THEN
            COMMIT;
        END IF;
    END LOOP;
    RAISE NOTICE '% rows', seen;
END $$;

SET client_min_messages = warning;
DROP SCHEMA lookup_streams CASCADE;
