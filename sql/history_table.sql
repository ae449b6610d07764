-- The table that a run creates, and its life as an ordinary table.
\pset footer off
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
CREATE SCHEMA history_table;
SET search_path = history_table, public;

CREATE FUNCTION columns_of(regclass) RETURNS TABLE (name name, type text, "collation" text, restricted bool)
LANGUAGE sql AS $$
    SELECT attname, format_type(atttypid, atttypmod),
           nullif(nullif(attcollation, 0)::regcollation::text, '"default"'), attnotnull OR atthasdef
    FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped ORDER BY attnum
$$;

-- Columns keep their types and collations, but nothing that could reject a later value.
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE src (id serial PRIMARY KEY, code varchar(3) COLLATE "C" NOT NULL, price numeric(5, 2) DEFAULT 1,
                  stock positive, day date, zoneless timestamp(0), zoned timestamptz);
INSERT INTO src VALUES (1, 'a', 1.5, 1, '2024-01-01', '2024-01-01 10:00', '2024-01-01 10:00+02'),
                       (2, 'b', 2.5, 2, '2024-01-02', '2024-01-02 10:00', '2024-01-02 10:00+02');
SELECT run_at, created, inserted, updated, deleted, overwritten, unchanged, stale,
       run_id IS NOT NULL AS has_id, duration > '0' AS took_time
FROM scd2_snapshot('src', 'snap', 'id', hard_deletes => 'new_record', as_of => '2024-02-01');
SELECT * FROM columns_of('snap');

-- The time columns are zoneless when updated_at is.
SELECT updated_at, type
FROM unnest(ARRAY['day', 'zoneless', 'zoned', 'day::text']) WITH ORDINALITY AS t (updated_at, n),
     scd2_snapshot('src', 'dated_' || n, 'id', 'timestamp', updated_at) AS run,
     columns_of(CASE WHEN run.created THEN 'dated_' || n END::regclass)
WHERE name = 'dbt_valid_from';

-- Ids follow dbt's formula, whatever the session's output settings.
SET TimeZone = 'Asia/Tokyo';
SET DateStyle = 'German';
SELECT inserted FROM scd2_snapshot('src', 'composite', 'code, day', 'timestamp', 'zoned', time_zone => 'UTC');
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SELECT code, dbt_scd_id = md5(code || '|' || day || '|' || dbt_valid_from) AS id_is_dbts
FROM composite ORDER BY code;

-- The database itself refuses a second open version.
\set VERBOSITY sqlstate
INSERT INTO snap SELECT * FROM snap WHERE id = 1;
\set VERBOSITY default

-- After a rename, an added column and an erased key, the next run starts from what is there.
ALTER TABLE snap RENAME TO renamed;
ALTER TABLE renamed ADD COLUMN reviewed bool;
DELETE FROM renamed WHERE id = 1;
UPDATE renamed SET reviewed = true;
SELECT created, inserted, updated, unchanged
FROM scd2_snapshot('src', 'renamed', 'id', hard_deletes => 'new_record', as_of => '2024-02-02');
SELECT id, reviewed, dbt_valid_from, dbt_valid_to FROM renamed ORDER BY id;

-- A run belongs to its caller's transaction.
BEGIN;
UPDATE src SET stock = 9;
SELECT updated FROM scd2_snapshot('src', 'renamed', 'id', hard_deletes => 'new_record');
SELECT created FROM scd2_snapshot('src', 'never', 'id');
ROLLBACK;
SELECT count(*), to_regclass('never') FROM renamed;

-- Nothing outside the table depends on it.
DROP TABLE renamed;

SET client_min_messages = warning;
DROP SCHEMA history_table CASCADE;
