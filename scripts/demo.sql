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
