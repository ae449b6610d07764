-- The planner sees through the first three lookups, and they stay right when it cannot or the table changes.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SET client_min_messages = warning;
CREATE SCHEMA lookup_plans;
SET search_path = lookup_plans, public;

CREATE TABLE source AS SELECT id, 0 AS n FROM generate_series(1, 5000) AS id;
SELECT inserted FROM scd2_snapshot('source', 'h', 'id', as_of => '2026-03-01');
UPDATE source SET n = 1;
SELECT updated FROM scd2_snapshot('source', 'h', 'id', as_of => '2026-03-02');
CREATE TABLE facts AS SELECT id, timestamptz '2026-03-01' + id % 2 * interval '1 day' AS at
FROM generate_series(1, 5000) AS id;
ANALYZE h, facts;
SET enable_bitmapscan = off;

EXPLAIN (COSTS OFF) SELECT * FROM scd2_as_of(NULL::h, '2026-03-01') WHERE id = 7;
EXPLAIN (COSTS OFF) SELECT * FROM scd2_as_of(NULL::h, now()) WHERE id = 7;
EXPLAIN (COSTS OFF) SELECT * FROM scd2_current(NULL::h) WHERE id = 7;
EXPLAIN (COSTS OFF) SELECT * FROM scd2_between(NULL::h, '2026-03-01', date '2026-03-02') WHERE id = 7;
SET enable_mergejoin = off;
EXPLAIN (COSTS OFF) SELECT f.id, c.n FROM facts f LEFT JOIN LATERAL scd2_as_of(NULL::h, f.at) c ON c.id = f.id;
RESET enable_mergejoin;
SELECT count(*), sum(c.n) FROM facts f LEFT JOIN LATERAL scd2_as_of(NULL::h, f.at) c ON c.id = f.id;

SET plan_cache_mode = force_generic_plan;
PREPARE typed(int, timestamptz) AS SELECT n FROM scd2_as_of(NULL::h, $2) WHERE id = $1;
PREPARE untyped AS SELECT n FROM scd2_as_of(NULL::h, $2) WHERE id = $1;
EXPLAIN (COSTS OFF) EXECUTE typed(7, '2026-03-01');
EXECUTE untyped(7, '2026-03-01');
EXECUTE untyped(7, now());

-- A word for a time is read at each execution.
PREPARE latest AS SELECT n FROM scd2_as_of(NULL::h, 'now') WHERE id = 1;
EXECUTE latest;
UPDATE source SET n = 2 WHERE id = 1;
SELECT updated FROM scd2_snapshot('source', 'h', 'id');
EXECUTE latest;

-- Calls that cannot be inlined.
SELECT n FROM scd2_as_of(NULL::h, (SELECT min(at) FROM facts)) WHERE id = 7;
SELECT n FROM scd2_as_of(NULL::h, clock_timestamp()) WHERE id = 7;
SELECT count(*), max(ordinality) FROM scd2_between(NULL::h, NULL, '2026-03-03') WITH ORDINALITY;
SELECT count(c) FROM (SELECT scd2_current(NULL::h) AS c) AS calls;

-- A view, a prepared statement, a function and the kept plans all follow the table.
CREATE VIEW now AS SELECT id, n FROM scd2_current(NULL::h);
CREATE FUNCTION n_of(wanted int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT n FROM scd2_as_of(NULL::h, now()) WHERE id = wanted);
END $$;
PREPARE everywhere(int) AS
SELECT (SELECT n::int FROM now WHERE id = $1) AS view, (SELECT n::int FROM scd2_as_of(NULL::h, now()) WHERE id = $1) AS prepared,
       n_of($1) AS function, scd2_lookup('h', $1) - '{dbt_scd_id, dbt_updated_at, dbt_valid_from}'::text[] AS lookup;
EXECUTE everywhere(7);
DELETE FROM source WHERE id = 7;
ALTER TABLE source ADD extra text;
SELECT deleted FROM scd2_snapshot('source', 'h', 'id', hard_deletes => 'new_record');
EXECUTE everywhere(7);
SELECT dbt_is_deleted, count(*) FROM h GROUP BY 1 ORDER BY 1;
-- A column that the view does not use is widened. One that it uses is not, and runs go on.
DROP VIEW now;
CREATE VIEW now AS SELECT id FROM scd2_current(NULL::h);
ALTER TABLE source ALTER id TYPE bigint, ALTER n TYPE bigint;
SELECT unchanged FROM scd2_snapshot('source', 'h', 'id', hard_deletes => 'new_record');
SELECT pg_typeof(id) AS id, pg_typeof(n) AS n FROM h LIMIT 1;
CREATE OR REPLACE VIEW now AS SELECT id, n FROM scd2_current(NULL::h);
ALTER TABLE h RENAME dbt_valid_to TO ends;
EXECUTE everywhere(8);
ALTER TABLE h RENAME TO renamed;
ALTER SCHEMA lookup_plans RENAME TO lookup_moved;
SET search_path = lookup_moved, public;
SELECT n, scd2_lookup('renamed', 8) -> 'n' AS lookup FROM now WHERE id = 8;

-- A takeover settles what an open end is.
CREATE TABLE dbt AS SELECT 1 AS id, 'x' AS dbt_scd_id, now() AS dbt_updated_at, timestamptz '2020-01-01' AS dbt_valid_from,
                           now() + interval '1 month' AS dbt_valid_to;
SELECT dbt_valid_to AS far FROM dbt \gset
PREPARE open AS SELECT count(*) FROM scd2_current(NULL::dbt);
EXECUTE open;
BEGIN;
SELECT unchanged FROM scd2_snapshot('SELECT 1 AS id', 'dbt', 'id', valid_to_current => :'far');
EXECUTE open;
ROLLBACK;
EXECUTE open;
RESET plan_cache_mode;

-- Workers scan the table, unless it is temporary.
SET parallel_setup_cost = 0;
SET parallel_tuple_cost = 0;
SET min_parallel_table_scan_size = 0;
SET enable_indexscan = off;
EXPLAIN (COSTS OFF) SELECT count(*) FROM scd2_as_of(NULL::renamed, current_date);
SELECT count(*) FROM scd2_as_of(NULL::renamed, 'tomorrow');
SELECT count(*) FROM scd2_diff(NULL::renamed, '2026-03-01', '2026-03-02');
CREATE TEMP TABLE scratch AS TABLE renamed;
ALTER TABLE scratch RENAME ends TO dbt_valid_to;
SELECT count(*) FROM facts f JOIN scd2_current(NULL::scratch) WITH ORDINALITY c USING (id);

-- Partitions that start later are pruned.
CREATE TABLE parted (id int, dbt_scd_id text, dbt_updated_at timestamptz, dbt_valid_from timestamptz,
                     dbt_valid_to timestamptz) PARTITION BY RANGE (dbt_valid_from);
CREATE TABLE parted_old PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2026-01-01');
CREATE TABLE parted_new PARTITION OF parted FOR VALUES FROM ('2026-01-01') TO (MAXVALUE);
SELECT inserted FROM scd2_snapshot('SELECT 1 AS id', 'parted', 'id', as_of => '2025-06-01');
SELECT deleted FROM scd2_snapshot('SELECT 2 AS id', 'parted', 'id', hard_deletes => 'invalidate', as_of => '2026-06-01');
SET max_parallel_workers_per_gather = 0;
EXPLAIN (COSTS OFF) SELECT * FROM scd2_as_of(NULL::parted, '2025-07-01');
SELECT change, (before).id, (after).id FROM scd2_changes(NULL::parted);

DROP SCHEMA lookup_moved CASCADE;
