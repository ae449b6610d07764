-- dry_run gives a real run's counts, and writes nothing.
\pset footer off
SET client_min_messages = warning;
CREATE SCHEMA dry_run;
SET search_path = dry_run, public;
\set counts 'SELECT created, inserted, updated, deleted, unchanged FROM scd2_snapshot'

CREATE TABLE src (id int, v text);
INSERT INTO src VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');

-- No table and no schema.
:counts('src', 'dry_run_missing.snap', 'id', dry_run => true);
SELECT to_regnamespace('dry_run_missing');

-- No row, no added column and no tombstone column.
:counts('src', 'snap', 'id');
CREATE TABLE before AS SELECT xmin::text AS written_by, to_jsonb(snap) AS version FROM snap;
ALTER TABLE src ADD COLUMN extra int;
UPDATE src SET v = 'x' WHERE id = 1;
UPDATE src SET extra = 1 WHERE id = 2;
UPDATE src SET id = 5 WHERE id = 3;
:counts('src', 'snap', 'id', hard_deletes => 'new_record', dry_run => true);
SELECT count(*) AS differences
FROM before NATURAL FULL JOIN (SELECT xmin::text AS written_by, to_jsonb(snap) AS version, true AS kept FROM snap) s
WHERE kept IS NULL OR before IS NULL;
:counts('src', 'snap', 'id', hard_deletes => 'new_record');

-- No takeover: the table gains no index, and the next run still has to be told the zone (55000).
CREATE TABLE by_dbt AS
SELECT *, 'id-' || id AS dbt_scd_id, timestamp '2024-01-01' AS dbt_updated_at,
       timestamp '2024-01-01' AS dbt_valid_from, NULL::timestamp AS dbt_valid_to
FROM src WHERE id > 1;
:counts('src', 'by_dbt', 'id', time_zone => 'UTC', dry_run => true);
SELECT count(*) AS indexes FROM pg_index WHERE indrelid = 'by_dbt'::regclass;
\set VERBOSITY sqlstate
:counts('src', 'by_dbt', 'id');

-- Bad input is still an error (23505).
INSERT INTO src VALUES (1, 'again');
:counts('src', 'snap', 'id', dry_run => true);
:counts('src', 'fresh', 'id', dry_run => true);
\set VERBOSITY default

-- A guard that would refuse only warns.
TRUNCATE src;
:counts('src', 'snap', 'id', hard_deletes => 'invalidate', dry_run => true);

DROP SCHEMA dry_run CASCADE;
