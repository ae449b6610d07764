-- A table remembers its layout, and refuses another. No other option outlives its call.
\pset footer off
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SET client_min_messages = warning;
CREATE SCHEMA layout;
SET search_path = layout, public;

CREATE TABLE src (id int, v text, updated_at timestamp);
INSERT INTO src VALUES (1, 'a', '2024-01-01'), (2, 'x', '2024-01-01'), (3, 'm', '2024-01-01');
SELECT inserted FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', hard_deletes => 'invalidate',
    valid_to_current => '9999-12-31', time_zone => 'Asia/Tokyo',
    meta_columns => '{"dbt_valid_from": "since", "dbt_valid_to": "Valid To"}', as_of => '2024-01-02');

-- Omitted, it stays: the new version ends in 9999, and the deletion at midnight UTC is dated 09:00.
UPDATE src SET v = 'b', updated_at = '2024-01-03' WHERE id = 1;
DELETE FROM src WHERE id = 2;
SELECT updated, deleted
FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', hard_deletes => 'invalidate', as_of => '2024-01-04Z');
SELECT id, v, since, "Valid To" FROM snap ORDER BY id, since;

-- hard_deletes is not part of it.
DELETE FROM src WHERE id = 3;
SELECT deleted FROM scd2_snapshot('src', 'snap', 'id', 'timestamp');

-- The key is.
SELECT unchanged FROM scd2_snapshot('src', 'snap', strategy => 'timestamp');

-- Another spelling of the same layout is the same layout.
SELECT unchanged FROM scd2_snapshot('src', 'snap', ARRAY['"id"'], 'timestamp',
    valid_to_current => '9999-12-31 00:00:00', time_zone => 'asia/tokyo',
    meta_columns => '{"dbt_valid_to": "Valid To", "dbt_valid_from": "since", "dbt_scd_id": "dbt_scd_id"}');

-- Given differently, each part is refused (55000).
\set failed '\\echo :LAST_ERROR_SQLSTATE'
SELECT FROM scd2_snapshot('src', 'snap', 'id, v', 'timestamp'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', valid_to_current => 'infinity'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', time_zone => 'UTC'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', meta_columns => '{"dbt_valid_to": "until"}'); :failed

-- It follows renamed columns.
ALTER TABLE src RENAME id TO customer_id;
ALTER TABLE snap RENAME id TO customer_id;
ALTER TABLE snap RENAME "Valid To" TO until;
UPDATE src SET v = 'c', updated_at = '2024-01-05';
SELECT updated FROM scd2_snapshot('src', 'snap', 'customer_id', 'timestamp');

-- A NULL end means open too.
UPDATE snap SET until = NULL WHERE v = 'c';
UPDATE src SET v = 'd', updated_at = '2024-01-06';
SELECT inserted, updated FROM scd2_snapshot('src', 'snap', 'customer_id', 'timestamp');
SELECT v, since, until FROM snap WHERE customer_id = 1 ORDER BY since;

-- An expression key is compared by meaning, not by spelling.
SELECT inserted FROM scd2_snapshot('src', 'by_expression', $$customer_id || '-' || v$$);
SELECT unchanged FROM scd2_snapshot('src', 'by_expression', $$ (CUSTOMER_ID||'-')||"v" $$);
SELECT FROM scd2_snapshot('src', 'by_expression', $$customer_id || '+' || v$$); :failed

-- The default zone is the first run's: midnight UTC is 16:00 of the day before in Los Angeles.
SET TimeZone = 'America/Los_Angeles';
SELECT inserted FROM scd2_snapshot('src', 'zoned', 'customer_id', 'timestamp', as_of => '2024-01-07');
SET TimeZone = 'UTC';
TRUNCATE src;
SELECT deleted FROM scd2_snapshot('src', 'zoned', 'customer_id', 'timestamp', hard_deletes => 'invalidate',
                                  as_of => '2024-01-09Z', force => true);
SELECT dbt_valid_from, dbt_valid_to FROM zoned;

-- An as_of without a zone is in the table's, not the session's: 08:00 UTC.
SELECT run_at FROM scd2_snapshot('src', 'zoned', 'customer_id', 'timestamp', as_of => '2024-01-10');

DROP SCHEMA layout CASCADE;
