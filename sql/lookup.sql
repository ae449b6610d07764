-- What each lookup returns.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
\pset null '-'
CREATE SCHEMA lookup;
SET search_path = lookup, public;

-- Ada moves away and back, Grace leaves and returns, and Edsger leaves for good.
CREATE TABLE people (id int, name text, city text);
CREATE PROCEDURE snap(at date) LANGUAGE sql AS $$
    SELECT FROM scd2_snapshot('people', 'h', 'id', hard_deletes => 'new_record', as_of => at,
                              valid_to_current => '9999-12-31', meta_columns => '{"dbt_valid_to": "Valid To"}') $$;
INSERT INTO people VALUES (1, 'Ada', 'London'), (2, 'Grace', 'New York'), (3, 'Edsger', NULL);
CALL snap('2026-03-01');
UPDATE people SET city = 'Paris' WHERE id = 1;
DELETE FROM people WHERE id = 2;
CALL snap('2026-03-02');
UPDATE people SET city = 'London' WHERE id = 1;
DELETE FROM people WHERE id = 3;
CALL snap('2026-03-03');
INSERT INTO people VALUES (2, 'Grace H', 'Arlington');
CALL snap('2026-03-04');

-- A boundary belongs to the version that starts there.
SELECT at, (SELECT string_agg(concat_ws(' ', name, city), ', ' ORDER BY id) FROM scd2_as_of(NULL::h, at))
FROM unnest('{NULL, -infinity, 2026-03-01, 2026-03-01 23:59:59.999999, 2026-03-02, 2026-03-03, 2026-03-04,
              9999-12-31, infinity}'::timestamptz[]) AS at;
SELECT id, city FROM scd2_current(NULL::h) ORDER BY id;
SELECT since, until, (SELECT string_agg(concat_ws(' ', name, city), ', ' ORDER BY id, dbt_valid_from)
                      FROM scd2_between(NULL::h, since, until))
FROM (VALUES ('2026-03-02'::date, '2026-03-03'::date), ('2026-03-02', '2026-03-04'), ('2026-03-02', '2026-03-02'),
             (NULL, '2026-03-02'), ('2026-03-04', NULL)) AS periods (since, until);

-- Ada's round trip is no net difference.
SELECT change, key, changed_columns, (before).city, (after).city
FROM scd2_diff(NULL::h, '2026-03-01', '2026-03-04');
SELECT change, key, changed_columns, (before).city, (after).city
FROM scd2_diff(NULL::h, '2026-03-01', '2026-03-02');
SELECT change, key FROM scd2_diff(NULL::h, '2026-03-03');
SELECT change, key FROM scd2_diff(NULL::h, NULL, '2026-03-02');
SELECT count(*) FROM scd2_diff(NULL::h, '2026-03-02', '2026-03-02');

SELECT changed_at, change, key, changed_columns, (before).city, (after).city FROM scd2_changes(NULL::h);
SELECT changed_at, change, key FROM scd2_changes(NULL::h, '2026-03-02', '2026-03-03');
SELECT changed_at, change, key FROM scd2_changes(NULL::h, since => '2026-03-03');

SELECT scd2_lookup('h', 1, '2026-03-02') - 'dbt_scd_id';
SELECT scd2_lookup('h', 2) ->> 'city' AS now, scd2_lookup('h', 2, '2026-03-02') AS deleted,
       scd2_lookup('h', 9) AS unknown, scd2_lookup('h', NULL) AS no_key, scd2_lookup('h', 1, NULL) AS no_time;
SELECT * FROM scd2_history('h', 2);
SELECT * FROM scd2_history('h', 3);
SELECT * FROM scd2_history('h', 1) WHERE change = 'update';

-- A lookup sees a run of its own transaction.
BEGIN;
UPDATE people SET city = 'Rome' WHERE id = 1;
CALL snap(NULL);
SELECT scd2_lookup('h', 1) ->> 'city';
ROLLBACK;

-- London has a gap in its history, and Paris has two matches for a while. Both ways of joining agree.
CREATE TABLE offices (city text, office text, dbt_scd_id text, dbt_updated_at timestamptz,
                      dbt_valid_from timestamptz, dbt_valid_to timestamptz);
INSERT INTO offices (city, office, dbt_valid_from, dbt_valid_to) VALUES
    ('London', 'Soho', '2026-01-01', '2026-03-01 06:00'), ('London', 'Bank', '2026-03-01 18:00', NULL),
    ('Paris', 'Opera', '2026-03-02 06:00', '2026-03-02 18:00'), ('Paris', 'Louvre', '2026-03-02 12:00', NULL),
    (NULL, 'Nowhere', '2026-01-01', NULL);
SELECT (a).name, valid_from, valid_to, (a).city, (b).office
FROM scd2_join(NULL::h, NULL::offices, 'a.city = b.city') ORDER BY 1, 2, 5;
SELECT (SELECT array_agg(j ORDER BY j) FROM scd2_join(NULL::h, NULL::offices, 'b.city = a.city') AS j) =
       (SELECT array_agg(j ORDER BY j) FROM scd2_join(NULL::h, NULL::offices, 'a.city LIKE b.city -- same') AS j);

-- Every spelling of a key. A NULL part matches NULL.
SELECT inserted FROM scd2_snapshot($$SELECT * FROM (VALUES (1, 'north'::varchar, 10), (1, NULL, 20)) v (id, shop, t)$$,
                                   'pairs', 'id, shop', first_valid_from => $$timestamptz '-infinity'$$);
SELECT scd2_lookup('pairs', ARRAY['1', 'north']) -> 't' AS array, scd2_lookup('pairs', ' {1,north}') -> 't' AS text,
       scd2_lookup('pairs', ROW(1, 'north')) -> 't' AS row, scd2_lookup('pairs', '[1, "north"]'::jsonb) -> 't' AS json,
       scd2_lookup('pairs', ARRAY[1, NULL]) -> 't' AS null_part;
SELECT key, changed_at, scd2_lookup('pairs', key) -> 't' AS t FROM scd2_changes(NULL::pairs);
SELECT scd2_lookup('h', '1') -> 'id' AS text, scd2_lookup('h', 1::bigint) -> 'id' AS bigint,
       scd2_lookup('h', ARRAY[1]) -> 'id' AS array, scd2_lookup('h'::varchar, '1'::varchar) -> 'id' AS varchar;

-- An expression key, and one whose text would follow the session's settings.
SELECT inserted FROM scd2_snapshot('people', 'named', $$id || '-' || name$$);
SELECT inserted FROM scd2_snapshot($$SELECT 1 AS id, date '2026-01-02' AS day$$, 'dated', $$id || '/' || day$$);
SET DateStyle = 'German';
SELECT scd2_lookup('named', '1-Ada') ->> 'city' AS city, scd2_lookup('dated', '1/2026-01-02') ->> 'day' AS day;
SELECT key FROM scd2_changes(NULL::dated);
SET DateStyle = 'ISO';

-- No operator on the search_path can redirect a kept plan.
CREATE FUNCTION wrong(int, text) RETURNS text LANGUAGE sql AS $$ SELECT 'wrong' $$;
CREATE FUNCTION never(timestamptz, timestamptz) RETURNS boolean LANGUAGE sql AS $$ SELECT false $$;
CREATE OPERATOR || (FUNCTION = wrong, LEFTARG = int, RIGHTARG = text);
CREATE OPERATOR <= (FUNCTION = never, LEFTARG = timestamptz, RIGHTARG = timestamptz);
SET search_path = lookup, pg_catalog, public;
SELECT scd2_lookup('named', '1-Ada') ->> 'city' AS city, (SELECT count(*) FROM scd2_as_of(NULL::h, now())) AS rows,
       (SELECT count(*) FROM scd2_changes(NULL::h)) AS changes;
SET search_path = lookup, public;

-- Zoneless times are in the layout's zone, whatever the session's. The zone CET has summer time, unlike the
-- abbreviation: noon there is 10:00 UTC.
SELECT inserted FROM scd2_snapshot($$SELECT 1 AS id, timestamp '2026-07-01 12:00' AS updated_at$$, 'local', 'id',
                                   'timestamp', time_zone => 'CET');
SELECT inserted FROM scd2_snapshot('SELECT 1 AS id', 'zoned', 'id', time_zone => 'CET', as_of => '2026-07-02');
SET TimeZone = 'Asia/Tokyo';
SELECT at, (SELECT count(*) FROM scd2_as_of(NULL::local, at)), scd2_lookup('local', 1, at) -> 'id' AS id
FROM unnest('{2026-07-01 09:59+00, 2026-07-01 10:00+00}'::timestamptz[]) AS at;
SELECT at, (SELECT count(*) FROM scd2_as_of(NULL::local, at))
FROM unnest('{2026-07-01 11:59, 2026-07-01 12:00, 2026-07-01T09:59Z, 2026-07-01T10:00Z}'::text[]) AS at;
SELECT at, (SELECT count(*) FROM scd2_as_of(NULL::zoned, at)) AS at_timestamp,
       (SELECT count(*) FROM scd2_as_of(NULL::zoned, at::date)) AS at_date
FROM unnest('{2026-07-01 23:59, 2026-07-02 00:00}'::timestamp[]) AS at;
SET TimeZone = 'UTC';
SELECT changed_at FROM scd2_changes(NULL::local);
SELECT valid_from, valid_to, (b).id FROM scd2_join(NULL::local, NULL::zoned, 'a.id = b.id') ORDER BY 1;
SELECT valid_from, valid_to, (b).id FROM scd2_join(NULL::zoned, NULL::local, 'a.id >= b.id') ORDER BY 1;
-- Half past two never came that night.
SELECT updated FROM scd2_snapshot($$SELECT 1 AS id, unnest('{2026-03-29 02:30, 2026-03-29 03:00}'::timestamp[]) AS at$$,
                                  'skipped', 'id', 'timestamp', 'at', on_duplicate => 'sequence', time_zone => 'CET');
SELECT valid_from, valid_to FROM scd2_join(NULL::skipped, NULL::skipped, 'a.id = b.id');

-- A table that only dbt has written: dates, a far end, a tombstone and an empty period.
CREATE TABLE dbt (id int, dbt_scd_id text, dbt_updated_at date, dbt_valid_from date, dbt_valid_to date,
                  dbt_is_deleted text);
INSERT INTO dbt (id, dbt_valid_from, dbt_valid_to, dbt_is_deleted) VALUES
    (1, '2020-01-01', '2020-02-01', 'False'), (2, '2020-01-01', '2999-01-01', NULL),
    (3, '2020-01-01', NULL, 'True'), (4, '2020-01-15', '2020-01-15', 'False'), (5, '2020-02-01', NULL, 'False');
SELECT (SELECT array_agg(id) FROM scd2_current(NULL::dbt)) AS current,
       (SELECT array_agg(id) FROM scd2_as_of(NULL::dbt, '2020-01-15')) AS january,
       (SELECT array_agg(id) FROM scd2_as_of(NULL::dbt, 'infinity')) AS ever_after,
       (SELECT array_agg(id) FROM scd2_between(NULL::dbt, '2020-01-01', '2020-02-01')) AS between;

-- Values out of line, a type without equality, and a dropped column.
CREATE TABLE notes AS SELECT 1 AS id, 0 AS gone, '{"a": 1}'::json AS tags, string_agg(md5(n::text), '') AS body
FROM generate_series(1, 1000) AS n;
SELECT inserted FROM scd2_snapshot('notes', 'big', 'id', as_of => '2026-03-01');
ALTER TABLE notes DROP gone;
ALTER TABLE big DROP gone;
UPDATE notes SET tags = '{"a": 2}';
SELECT updated FROM scd2_snapshot('notes', 'big', 'id', as_of => '2026-03-02');
SELECT changed_columns, length((before).body), (after).tags FROM scd2_diff(NULL::big, '2026-03-01');
SELECT changes FROM scd2_history('big', 1) WHERE change = 'update';
SELECT id, tags, length(body) FROM scd2_current(NULL::big);

SET client_min_messages = warning;
DROP SCHEMA lookup CASCADE;
