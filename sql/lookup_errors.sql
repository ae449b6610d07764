-- A newcomer's likely mistakes.
SET TimeZone = 'UTC';
CREATE SCHEMA lookup_errors;
SET search_path = lookup_errors, public;
\set SHOW_CONTEXT never
CREATE TABLE source AS SELECT 1 AS id, 'north' AS shop;
SELECT inserted FROM scd2_snapshot('source', 'h', 'id');
SELECT inserted FROM scd2_snapshot('source', 'pairs', 'id, shop');
CREATE TABLE dbt AS TABLE h;

-- A name where the row type belongs.
SELECT * FROM scd2_as_of('lookup_errors.h', '2026-03-01') WHERE id = 1;
SELECT * FROM scd2_current(NULL);
SELECT * FROM scd2_current('h'::regclass);
\set VERBOSITY terse
SELECT * FROM scd2_current('h');
SELECT * FROM scd2_between('h', now(), now());
SELECT change FROM scd2_diff('h', '2026-03-01', '2026-03-02');
SELECT * FROM scd2_changes('h');
SELECT * FROM scd2_changes('h'::text);
SELECT * FROM scd2_join('h', 'h', 'true');
SELECT * FROM scd2_join(NULL::h, 'h', 'true');
SELECT * FROM scd2_join('h', NULL::h, 'true');
\set VERBOSITY default

-- No history table, or none with a known key.
SELECT * FROM scd2_current(NULL::source);
CREATE VIEW v AS TABLE h;
SELECT * FROM scd2_diff(NULL::v, NULL);
SELECT scd2_lookup('dbt', 1);
SELECT * FROM scd2_changes(NULL::dbt);

-- Keys.
SELECT scd2_lookup('pairs', 1);
SELECT scd2_lookup('pairs', '1, north');
SELECT * FROM scd2_history('h', ARRAY[1, 2]);
SELECT scd2_lookup('pairs', '{"id": 1, "store": "north"}'::jsonb);
SELECT scd2_lookup('pairs', '{"id": 1, "store": "north"}');
SELECT scd2_lookup('pairs', '{1, north');
SELECT scd2_lookup('pairs', ARRAY['north', '1']);
SELECT scd2_lookup('h', 1.4);

-- Times.
SELECT * FROM scd2_between(NULL::h, '2026-03-02', '2026-03-01');
SELECT * FROM (VALUES (date '2026-03-02'), ('2026-03-03')) v (since), scd2_between(NULL::h, since, '2026-03-01');
SELECT * FROM scd2_diff(NULL::h, '2026-03-02', '2026-03-01');
SELECT * FROM scd2_changes(NULL::h, '2026-03-02', '2026-03-01');
SELECT * FROM scd2_as_of(NULL::h, '01/03/2026');
SELECT scd2_lookup('h', 1, 'soon');

-- Conditions.
SELECT * FROM scd2_join(NULL::h, NULL::h, NULL);
SELECT * FROM scd2_join(NULL::h, NULL::h, 'a.id = b.idd');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'h.id = b.id');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'a.id');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'id');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'to_jsonb(a) @> to_jsonb(b)');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'EXISTS (SELECT WHERE a.ctid = b.ctid)');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'true) OR (true');
SELECT * FROM scd2_join(NULL::h, NULL::h, 'true; DROP TABLE h');

-- The functions that generated queries call take nothing else.
SELECT scd2_internal.scd2_zoned(1, 'UTC');
SELECT scd2_internal.scd2_zoneless(now(), 'Atlantis');
SELECT scd2_internal.scd2_check_period('b'::text, 'a');

SET client_min_messages = warning;
DROP SCHEMA lookup_errors CASCADE;
