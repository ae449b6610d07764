-- The functions that Citus's workers call. They need no Citus, and must agree with a plain first load.
SET search_path = public, scd2_internal;
SET TimeZone = 'Asia/Tokyo';
CREATE TABLE src (id int, shop text, changed text, born date);
INSERT INTO src VALUES (1, 'north', '2024-01-02 10:00+00', NULL), (2, 'a|b', '2024-01-02', '2020-05-06'),
                       (3, NULL, NULL, '2030-01-01'), (4, 'south', '2204-01-01', NULL);
SET client_min_messages = error;
SELECT inserted FROM scd2_snapshot('src', 'snap', 'id, shop', updated_at => 'changed', first_valid_from => 'born',
                                   time_zone => 'Europe/Paris', as_of => '2025-01-01 00:00+00');
RESET client_min_messages;

SELECT id,
       dbt_valid_from = scd2_first_valid_from(run_time, now(), updated_at, first_valid_from) AS same_start,
       dbt_updated_at = scd2_first_updated_at(run_time, now(), updated_at, first_valid_from) AS same_updated_at,
       dbt_scd_id = scd2_version_id(dbt_valid_from, id, shop) AS same_id
FROM snap, CAST('2025-01-01 00:00+00' AS timestamptz) AS run_time,
     scd2_on_scale(changed, NULL::timestamptz, 'Europe/Paris', 'changed') AS updated_at,
     scd2_on_scale(born, NULL::timestamptz, 'Europe/Paris', 'born') AS first_valid_from
ORDER BY id;

-- A row's text does not depend on the session.
SET DateStyle = German;
SET extra_float_digits = -5;
SELECT scd2_row_text(ROW(0.1::float8 + 0.2, timestamptz '2024-01-02 03:04+00', NULL::int, 'a,"b"'::text)) AS text \gset
RESET DateStyle;
RESET extra_float_digits;
SELECT :'text' AS text, f = 0.1::float8 + 0.2 AND t = '2024-01-02 03:04+00' AND n IS NULL AND s = 'a,"b"' AS returns
FROM scd2_text_rows(ARRAY[:'text', NULL]) AS (f float8, t timestamptz, n int, s text);

-- Anyone may call them, with anything.
SELECT scd2_version_id(1, 2);
SELECT scd2_version_id(NULL::timestamp, 2);
SELECT scd2_undo_mark(now(), VARIADIC ARRAY[1, 2]);
SELECT scd2_version_id(timestamp '2024-01-02', 'a') = md5('a|2024-01-02 00:00:00') AS untyped;
SELECT scd2_first_valid_from('a'::text, 'b', 'c', 'd');
SELECT scd2_first_updated_at(NULL, now(), now(), now());
SELECT scd2_on_scale(1, now(), 'UTC', 'one');
SELECT scd2_on_scale(now(), 1, 'UTC', 'now');
SELECT scd2_on_scale(now(), now(), NULL, 'now');
SELECT scd2_text_rows('{"(1)"}');
SELECT * FROM scd2_text_rows('{"(1,2)"}') AS (a int);
SELECT scd2_shard_id(0), scd2_refuse_in_doubt('snap', '{NULL,1}');

DROP TABLE src, snap;
