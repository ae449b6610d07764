-- What a source and a target may be.
\pset tuples_only on
\pset format unaligned
CREATE SCHEMA sources;
SET search_path = sources, public;

CREATE TABLE src (id int, v text);
INSERT INTO src VALUES (1, 'a'), (2, 'b');
SELECT created, inserted FROM scd2_snapshot('src', 'snap', 'id');

CREATE TABLE "Odd Name" AS TABLE src;
CREATE VIEW a_view AS TABLE src;
CREATE MATERIALIZED VIEW materialized AS TABLE src;
CREATE TEMP TABLE temporary AS TABLE src;
CREATE TABLE partitioned (id int, v text) PARTITION BY LIST (id);
CREATE TABLE partition_1 PARTITION OF partitioned FOR VALUES IN (1);
CREATE TABLE partition_2 PARTITION OF partitioned DEFAULT;
INSERT INTO partitioned TABLE src;

-- Each of these holds the same two rows, so each leaves 2 unchanged.
SET client_min_messages = warning;
SELECT run.unchanged, source
FROM unnest(ARRAY[
    ' SRC ', 'sources.src', '"Odd Name"', 'a_view', 'materialized', 'temporary', 'partitioned',
    'SELECT * FROM src',
    'select v, id from src order by id desc;',
    'TABLE src',
    '(SELECT * FROM src)',
    '((SELECT * FROM src)) ; ',
    '/* before; */ SELECT * FROM src -- after;',
    'SELECT * FROM src; -- after',
    'WITH s AS (TABLE src) SELECT * FROM s',
    'SELECT * FROM partition_1 UNION ALL SELECT * FROM partition_2',
    $$SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS t (id, v) WHERE v <> ';'$$
]) AS source, scd2_snapshot(source, 'snap', 'id', hard_deletes => 'invalidate') AS run;
SELECT count(*) FROM snap;

-- A source is evaluated once per run: two runs of two rows draw 4 numbers.
CREATE SEQUENCE draws;
SELECT inserted FROM scd2_snapshot($$SELECT id, nextval('draws') AS n FROM src$$, 'drawn', 'id');
SELECT updated FROM scd2_snapshot($$SELECT id, nextval('draws') AS n FROM src$$, 'drawn', 'id');
SELECT last_value FROM draws;
SELECT n FROM drawn ORDER BY n;

-- An empty source makes an empty table.
SELECT created, inserted FROM scd2_snapshot('SELECT * FROM src WHERE false', 'empty', 'id');

-- A target's schema is created with it, and its name may start with the current database's.
SELECT created FROM scd2_snapshot('src', '"New Schema"."New Table"', 'id');
SELECT created, unchanged
FROM scd2_snapshot('src', format('%I."New Schema"."New Table"', current_database()), 'id');
SELECT id, v FROM "New Schema"."New Table" ORDER BY id;

DROP SCHEMA sources, "New Schema" CASCADE;
