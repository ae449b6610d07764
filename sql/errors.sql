-- Bad input gets its SQLSTATE, its cause and a hint, at the first run, and nothing is written.
\set failed '\\echo :LAST_ERROR_SQLSTATE'
\set SHOW_CONTEXT never
SET TimeZone = 'UTC';
CREATE SCHEMA errors;
SET search_path = errors, public;

CREATE TABLE src (id int, email text, n int, updated_at timestamp);
INSERT INTO src VALUES (1, 'a@', 7, '2024-01-01'), (2, NULL, 7, NULL);

-- 23505: a duplicate key.
SELECT FROM scd2_snapshot('src', 'snap', 'n'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'n, id / 10'); :failed

-- 23502: a NULL key, a NULL updated_at.
SELECT FROM scd2_snapshot('src', 'snap', 'email'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'email, updated_at'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'timestamp'); :failed

-- 42703: an unknown column, wherever it is named.
SELECT FROM scd2_snapshot('src', 'snap', 'idd'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'check', 'emial'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', untracked_cols => 'e_mail'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', updated_at => 'update_at'); :failed
SELECT FROM scd2_snapshot('SELECT id FROM src', 'snap', 'id', 'timestamp'); :failed
SELECT FROM scd2_snapshot('SELECT id, updated_at AS "changedAt" FROM src', 'snap', 'id', 'timestamp'); :failed

-- 42701: a name twice, or a meta column's name.
SELECT FROM scd2_snapshot('SELECT id, n, n FROM src', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('SELECT id, n AS dbt_valid_to FROM src', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', meta_columns => '{"dbt_updated_at": "updated_at"}'); :failed

-- An updated_at that is no time, or whose reading would depend on DateStyle.
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', 'n'); :failed
SELECT FROM scd2_snapshot($$SELECT 1 AS id, '01/02/2024'::text AS u$$, 'snap', 'id', 'timestamp', 'u'); :failed

-- 22023: a bad option.
SELECT FROM scd2_snapshot(NULL, 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('src', NULL, 'id'); :failed
SELECT FROM scd2_snapshot('src', 'snap', NULL); :failed
SELECT FROM scd2_snapshot('src', 'snap', ''); :failed
SELECT FROM scd2_snapshot('src', 'snap', ARRAY['id', NULL]); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'chek'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', hard_deletes => 'true'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', time_zone => 'Mars/Olympus'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', valid_to_current => '2001-01-01'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', as_of => 'infinity'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', meta_columns => '{"valid_to": "until"}'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', meta_columns => '["until"]'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', meta_columns => '{"dbt_valid_to": "dbt_valid_from"}'); :failed

-- 22023: a bad combination.
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'timestamp', 'updated_at, n'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id', 'check', 'email', untracked_cols => 'email'); :failed

-- 22023: a source that is not exactly one read-only query.
SELECT FROM scd2_snapshot('', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('TABLE src; DELETE FROM src', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('DELETE FROM src RETURNING *', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('WITH d AS (DELETE FROM src RETURNING *) TABLE d', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('SELECT * INTO copy FROM src', 'snap', 'id'); :failed

-- 22023: a key that is not exactly one expression, or that could come out differently next time.
SELECT FROM scd2_snapshot('src', 'snap', 'id; DELETE FROM src'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id FROM src'); :failed
SELECT FROM scd2_snapshot('src', 'snap', 'id + random()'); :failed

-- A source that is not there, and relations in another database.
SELECT FROM scd2_snapshot('scr', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('src', 'elsewhere.errors.snap', 'id'); :failed
SELECT FROM scd2_snapshot('elsewhere.errors.src', 'snap', 'id'); :failed
SELECT FROM scd2_snapshot('TABLE elsewhere.errors.src', 'snap', 'id'); :failed

-- 42809: a target that is no history table.
CREATE VIEW a_view AS TABLE src;
SELECT FROM scd2_snapshot('src', 'src', 'id'); :failed
SELECT FROM scd2_snapshot('src', 'a_view', 'id'); :failed

SELECT relname FROM pg_class WHERE relnamespace = 'errors'::regnamespace ORDER BY relname;
SELECT count(*) FROM src;

SET client_min_messages = warning;
DROP SCHEMA errors CASCADE;
