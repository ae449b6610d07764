-- The first run on a table that dbt wrote adopts it in place, and never guesses.
\pset footer off
\set failed '\\echo :LAST_ERROR_SQLSTATE'
\set SHOW_CONTEXT never
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
CREATE SCHEMA takeover;
SET search_path = takeover, public;

CREATE TABLE src (id int, v text);
INSERT INTO src VALUES (1, 'c'), (2, 'x');

-- The closed versions have old faults, which are tolerated: a copy, and a period that ends before it starts.
CREATE TABLE by_dbt (id int, v text, dbt_scd_id text, dbt_updated_at timestamp, dbt_valid_from timestamp,
                     dbt_valid_to timestamp);
INSERT INTO by_dbt VALUES
    (1, 'a', 'id-1', '2024-01-01', '2024-01-01', '2024-01-02'),
    (1, 'a', 'id-1', '2024-01-01', '2024-01-01', '2024-01-02'),
    (1, 'b', 'id-2', '2024-01-02', '2024-01-02', NULL),
    (2, 'w', 'id-3', '2024-01-01', '2024-01-01', '2023-12-01'),
    (2, 'x', 'id-4', '2024-01-02', '2024-01-02', NULL);

-- Zoneless times need time_zone (55000), but only once.
CREATE TABLE snap AS TABLE by_dbt;
SELECT FROM scd2_snapshot('src', 'snap', 'id'); :failed
SELECT created, inserted, updated, unchanged
FROM scd2_snapshot('src', 'snap', 'id', time_zone => 'Europe/Berlin', as_of => '2024-02-01Z');
SELECT id, v, dbt_valid_from, dbt_valid_to FROM snap ORDER BY id, dbt_valid_from;
SELECT unchanged FROM scd2_snapshot('src', 'snap', 'id');

-- Zoned times need nothing.
CREATE TABLE zoned AS
SELECT id, v, dbt_scd_id, dbt_updated_at::timestamptz, dbt_valid_from::timestamptz, dbt_valid_to::timestamptz
FROM by_dbt;
SELECT updated, unchanged FROM scd2_snapshot('src', 'zoned', 'id');

-- Far-future ends need valid_to_current (55000).
CREATE TABLE far AS TABLE by_dbt;
UPDATE far SET dbt_valid_to = '9999-12-31' WHERE dbt_valid_to IS NULL;
SELECT FROM scd2_snapshot('src', 'far', 'id', time_zone => 'UTC'); :failed
SELECT updated, unchanged
FROM scd2_snapshot('src', 'far', 'id', time_zone => 'UTC', valid_to_current => '9999-12-31');
SELECT id, v FROM far WHERE dbt_valid_to = '9999-12-31' ORDER BY id;

-- Dates become timestamps, so that a key can change twice in a day.
CREATE TABLE dated AS
SELECT id, v, dbt_scd_id, dbt_updated_at::date, dbt_valid_from::date, dbt_valid_to::date FROM by_dbt;
SELECT updated FROM scd2_snapshot('src', 'dated', 'id', time_zone => 'UTC', as_of => '2024-02-01 12:30');
SELECT dbt_updated_at, dbt_valid_from, pg_typeof(dbt_valid_to) FROM dated WHERE v = 'c';

-- Renamed meta columns must be named (42809).
CREATE TABLE renamed AS TABLE by_dbt;
ALTER TABLE renamed RENAME dbt_valid_to TO valid_to;
SELECT FROM scd2_snapshot('src', 'renamed', 'id', time_zone => 'UTC'); :failed
SELECT updated
FROM scd2_snapshot('src', 'renamed', 'id', time_zone => 'UTC', meta_columns => '{"dbt_valid_to": "valid_to"}');

-- Several open versions of a key (23505).
CREATE TABLE doubled AS TABLE by_dbt;
UPDATE doubled SET dbt_valid_to = NULL WHERE v = 'w';
SELECT FROM scd2_snapshot('src', 'doubled', 'id', time_zone => 'UTC'); :failed

-- An empty table that the user made is adopted too.
CREATE TABLE own (LIKE by_dbt);
SELECT created, inserted FROM scd2_snapshot('src', 'own', 'id', time_zone => 'UTC');

-- Only the owner adopts (42501).
CREATE ROLE regress_scd2_writer;
GRANT USAGE ON SCHEMA takeover TO regress_scd2_writer;
GRANT ALL ON src, by_dbt TO regress_scd2_writer;
SET ROLE regress_scd2_writer;
SELECT FROM scd2_snapshot('src', 'by_dbt', 'id', time_zone => 'UTC'); :failed
RESET ROLE;

SET client_min_messages = warning;
DROP SCHEMA takeover CASCADE;
DROP ROLE regress_scd2_writer;
