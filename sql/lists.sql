-- Every spelling of a list means the same.
\pset tuples_only on
\pset format unaligned
SET client_min_messages = warning;
CREATE SCHEMA lists;
SET search_path = lists, public;

CREATE TABLE src (shop text, id int, name text, email text, seen int);
INSERT INTO src VALUES ('n', 1, 'a', 'a@', 0), ('s', 1, 'b', 'b@', 0), ('s', 2, 'c', 'c@', 0);
SELECT inserted FROM scd2_snapshot('src', 'snap', 'shop, id');

-- One name, one email and every "seen" change, so tracking name and email gives 2 updated and 1 unchanged.
UPDATE src SET seen = 1, name = replace(name, 'a', 'x'), email = replace(email, 'b', 'x');
\set counts 'SELECT updated, unchanged FROM scd2_snapshot'

:counts('src', 'snap', ARRAY['shop', 'id'], 'check', ARRAY['name', 'email'], dry_run => true);
:counts('src', 'snap', '{shop,id}', 'check', '{name,email}', dry_run => true);
:counts('src', 'snap', 'shop, id', 'check', 'name, email', dry_run => true);
:counts('src', 'snap', ' SHOP ,Id ', ' Check ', '"name" , EMAIL', dry_run => true);
:counts('src', 'snap', ' { shop , "id" } ', cols => ARRAY[' name', 'email '], dry_run => true);
:counts('src', 'snap', 'shop, id'::text, cols => 'name, email'::varchar, dry_run => true);
:counts('src', 'snap', '{shop,id}'::text[], cols => '{name,email}'::varchar[], dry_run => true);
:counts('src', 'snap', 'shop, id', untracked_cols => 'seen', dry_run => true);
:counts('src', 'snap', 'shop, id', cols => 'all', untracked_cols => ARRAY['seen'], dry_run => true);

-- Commas inside an expression do not split it.
:counts('src', 'snap', 'shop, id', cols => $$concat(name, ',', email)$$, dry_run => true);
:counts('src', 'snap', 'shop, id', cols => $$coalesce(name, ''), ARRAY[email, 'x,y']$$, dry_run => true);

-- As column values and as parameters.
CREATE TABLE jobs AS SELECT 'shop, id'::text AS key, ARRAY['name', 'email'] AS cols;
SELECT updated, unchanged FROM jobs, scd2_snapshot('src', 'snap', key, cols => cols, dry_run => true);
PREPARE untyped AS :counts('src', 'snap', $1, cols => $2, dry_run => true);
EXECUTE untyped('shop, id', '{name,email}');
EXECUTE untyped(ARRAY['shop', 'id'], ARRAY['name', 'email']);
PREPARE typed(text[], text) AS :counts('src', 'snap', $1, cols => $2, dry_run => true);
EXECUTE typed('{shop,id}', 'name, email');

-- No list, or "all", tracks every column: 3 updated.
:counts('src', 'snap', 'shop, id', dry_run => true);
:counts('src', 'snap', 'shop, id', cols => ' ALL ', dry_run => true);
:counts('src', 'snap', 'shop, id', cols => NULL, dry_run => true);

-- An entry that is exactly a column's name is that column, however it would read as SQL.
CREATE TABLE odd ("Order ID" int, "userId" int, "a-b" int, a int, b int);
INSERT INTO odd VALUES (1, 1, 0, 0, 0), (1, 2, 0, 0, 0), (1, 3, 0, 0, 0);
SELECT inserted FROM scd2_snapshot('odd', 'odd_snap', 'Order ID, userId');
UPDATE odd SET "a-b" = 1 WHERE "userId" = 1;
UPDATE odd SET a = 1 WHERE "userId" > 1;
-- The column gives 1 updated, the subtraction 2.
:counts('odd', 'odd_snap', ARRAY['Order ID', 'userId'], cols => 'a-b', dry_run => true);
:counts('odd', 'odd_snap', '"Order ID", "userId"', cols => 'a - b', dry_run => true);

DROP SCHEMA lists CASCADE;
