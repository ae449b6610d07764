-- A tour of scd2. `make demo` runs it in a throwaway cluster that already has the extension.
\pset footer off
\pset null '(null)'

-- Every day takes the same snapshot. as_of only gives the demo readable dates: a real job leaves it out.
PREPARE snapshot(timestamptz) AS
SELECT inserted, updated, deleted, unchanged
FROM scd2_snapshot('customers', 'snapshots.customers', 'id', hard_deletes => 'invalidate', as_of => $1);

\echo
\echo 'Each day runs:'
\echo '  SELECT * FROM scd2_snapshot(''customers'', ''snapshots.customers'', ''id'', hard_deletes => ''invalidate'');'

\echo
\echo '1 March: three customers. The first run creates the history table.'
CREATE TABLE customers (id int PRIMARY KEY, name text, city text);
INSERT INTO customers VALUES (1, 'Ada', 'London'), (2, 'Grace', 'New York'), (3, 'Edsger', 'Eindhoven');
EXECUTE snapshot('2026-03-01');

\echo '2 March: Ada moves to Paris.'
UPDATE customers SET city = 'Paris' WHERE id = 1;
EXECUTE snapshot('2026-03-02');

\echo '3 March: Grace is deleted.'
DELETE FROM customers WHERE id = 2;
EXECUTE snapshot('2026-03-03');

\echo '4 March: Grace returns.'
INSERT INTO customers VALUES (2, 'Grace', 'Arlington');
EXECUTE snapshot('2026-03-04');

\echo 'The history is an ordinary table, in the format of a dbt snapshot:'
SELECT id, name, city, dbt_valid_from, dbt_valid_to FROM snapshots.customers ORDER BY id, dbt_valid_from;

\echo 'Who lived where on 3 March?'
\echo '  SELECT id, name, city FROM scd2_as_of(NULL::snapshots.customers, ''2026-03-03'');'
SELECT id, name, city FROM scd2_as_of(NULL::snapshots.customers, '2026-03-03') ORDER BY id;

\echo 'What changed between 1 and 3 March?'
\echo '  SELECT ... FROM scd2_diff(NULL::snapshots.customers, ''2026-03-01'', ''2026-03-03'');'
SELECT change, key, changed_columns, (before).city AS old_city, (after).city AS new_city
FROM scd2_diff(NULL::snapshots.customers, '2026-03-01', '2026-03-03');

\echo '5 March: the load fails and leaves the source empty. The snapshot refuses to delete everybody.'
CREATE TABLE good_load AS TABLE customers;
TRUNCATE customers;
\set ON_ERROR_STOP off
EXECUTE snapshot('2026-03-05');
\set ON_ERROR_STOP on

\echo
\echo 'Someone adds force => true to get past that.'
SELECT run_id AS bad_run, deleted
FROM scd2_snapshot('customers', 'snapshots.customers', 'id', hard_deletes => 'invalidate', as_of => '2026-03-05',
                   force => true) \gset
\echo '  Run' :bad_run 'deleted' :deleted 'customers.'

\echo
\echo '6 March: the load works again, and Edsger has moved. Everybody now has a hole in their history.'
INSERT INTO customers TABLE good_load;
UPDATE customers SET city = 'Austin' WHERE id = 3;
EXECUTE snapshot('2026-03-06');
\echo '  SELECT target, chart, alerts FROM scd2_status;'
SELECT target, chart, alerts FROM scd2_status;

\echo 'Take that one run back, and keep the later one:'
\echo '  SELECT * FROM scd2_undo(''snapshots.customers'',' :bad_run');'
SELECT * FROM scd2_undo('snapshots.customers', :bad_run);
SELECT id, name, city, dbt_valid_from, dbt_valid_to FROM snapshots.customers ORDER BY id, dbt_valid_from;

\echo 'A whole schema takes one call. Here is a shop with two tables:'
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id int PRIMARY KEY, status text);
CREATE TABLE shop.lines (order_id int REFERENCES shop.orders, item text, quantity int, PRIMARY KEY (order_id, item));
INSERT INTO shop.orders VALUES (1, 'open');
INSERT INTO shop.lines VALUES (1, 'tea', 2);
\echo '  SELECT * FROM scd2_track(''shop.*'', ''history.*'');'
SELECT source, target, key FROM scd2_track('shop.*', 'history.*');
\echo '  SELECT * FROM scd2_run();'
SELECT target, outcome, inserted, updated FROM scd2_run();
SELECT clock_timestamp() AS earlier \gset

\echo 'The order grows and is paid. The next run reads both tables at one moment:'
UPDATE shop.orders SET status = 'paid';
INSERT INTO shop.lines VALUES (1, 'milk', 1);
SELECT target, outcome, inserted, updated FROM scd2_run();

\echo 'So a join of the two, as of any time, shows the order as it really was. Between the runs:'
SELECT o.id, o.status, l.item, l.quantity
FROM scd2_as_of(NULL::history.orders, :'earlier') o JOIN scd2_as_of(NULL::history.lines, :'earlier') l ON l.order_id = o.id;

\echo 'A comparison misses a value that changes twice between runs. The write-ahead log does not:'
\echo '  CREATE PUBLICATION shop FOR TABLES IN SCHEMA shop;'
\echo '  SELECT * FROM scd2_track(''shop.*'', ''history.*'', publication => ''shop'');'
CREATE PUBLICATION shop FOR TABLES IN SCHEMA shop;
SELECT source, target FROM scd2_track('shop.*', 'history.*', publication => 'shop');
SELECT count(*) AS tables FROM scd2_run() \gset

\echo 'The order is packed and then shipped before the next run. Each change is dated at its commit:'
UPDATE shop.orders SET status = 'packed';
UPDATE shop.orders SET status = 'shipped';
SELECT target, outcome, inserted, updated FROM scd2_run();
SELECT id, status, dbt_valid_from, dbt_valid_to FROM history.orders ORDER BY dbt_valid_from;
