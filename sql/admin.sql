-- The operating functions as a user meets them. test/test_admin_*.py go deeper.
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SET IntervalStyle = 'postgres';
\set SHOW_CONTEXT never

CREATE TABLE src (id int, v text);
PREPARE run(date) AS
SELECT inserted, updated, deleted FROM scd2_snapshot('src', 'snap', 'id', hard_deletes => 'new_record', as_of => $1);

INSERT INTO src VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd');
EXECUTE run('2024-01-01');
PREPARE show AS
SELECT id, v, dbt_valid_from::date, dbt_valid_to::date, dbt_is_deleted FROM snap ORDER BY id, dbt_valid_from;
-- A bad load loses 1, garbles 2 to 4 and invents 5. The next one is good, but 3 has changed and 4 has gone.
DELETE FROM src;
INSERT INTO src VALUES (2, '?'), (3, '?'), (4, '?'), (5, '?');
EXECUTE run('2024-01-02');
SELECT max(run_id) AS bad FROM scd2_runs WHERE target = 'snap'::regclass \gset
DELETE FROM src;
INSERT INTO src VALUES (1, 'a'), (2, 'b'), (3, 'C');
EXECUTE run('2024-01-03');

\x on
SELECT * FROM scd2_stats('snap');
\x off
SELECT * FROM scd2_validate('snap', gaps => true);

SELECT removed, extended, reopened, merged FROM scd2_undo('snap', :bad, dry_run => true);
SELECT count(*) FROM snap;
SELECT removed, extended, reopened, merged FROM scd2_undo('snap', :bad);
EXECUTE show;
EXECUTE run('2024-01-04');

SELECT * FROM scd2_prune('snap', '2024-01-02 23:59');
SELECT * FROM scd2_prune('snap', date '2024-01-03', dry_run => true);
SELECT * FROM scd2_prune('snap', 'infinity');
EXECUTE show;

SELECT * FROM scd2_alter('snap', key => 'id, v', valid_to_current => '9999-12-31', time_zone => 'Asia/Tokyo',
                         meta_columns => '{"dbt_scd_id": "version_id"}', first_valid_from => '-infinity');
EXECUTE show;
SELECT indexdef FROM pg_indexes WHERE tablename = 'snap' ORDER BY indexname;

SELECT action, inserted, updated, deleted, undone_by IS NOT NULL AS undone, cardinality(schema_changes) AS changes
FROM scd2_runs WHERE target = 'snap'::regclass ORDER BY run_id;
SELECT target, last_changes, length(chart) FROM scd2_status WHERE target = 'snap'::regclass;

-- A table that only dbt wrote, with every kind of fault
CREATE TABLE dbt (id int, v text, dbt_scd_id text, dbt_updated_at date, dbt_valid_from date, dbt_valid_to date);
INSERT INTO dbt VALUES
    (1, 'copy', 'a', '2024-01-01', '2024-01-01', NULL),
    (1, 'copy', 'a', '2024-01-01', '2024-01-01', NULL),
    (2, 'left open', 'b', '2024-01-01', '2024-01-01', NULL),
    (2, 'current', 'c', '2024-01-02', '2024-01-02', '9999-12-31'),
    (3, 'too long', 'd', '2024-01-01', '2024-01-01', '2024-01-05'),
    (3, 'current', 'e', '2024-01-02', '2024-01-02', NULL),
    (4, 'deleted', 'f', '2024-01-01', '2024-01-01', '2024-01-03'),
    (4, 'returned', 'f', '2024-01-01', '2024-01-01', NULL),
    (5, 'empty', 'g', '2024-01-02', '2024-01-02', '2024-01-02'),
    (5, 'inverted', 'h', '2024-01-02', '2024-01-02', '2024-01-01'),
    (6, 'no start', 'i', '2024-01-02', NULL, NULL),
    (7, 'no id', NULL, '2024-01-01', '2024-01-01', '2024-01-02'),
    (7, 'after a gap', 'j', '2024-01-03', '2024-01-03', NULL),
    (8, 'id of 7', 'j', '2024-01-01', '2024-01-01', NULL),
    (NULL, 'no key', 'k', '2024-01-01', '2024-01-01', NULL);
SELECT * FROM scd2_validate('dbt', 'id', gaps => true) ORDER BY key, problem, detail COLLATE "C";
SELECT count(*), count(saved_in) FROM scd2_repair('dbt', 'id', dry_run => true);
SELECT * FROM scd2_repair('dbt', 'id') ORDER BY key, detail COLLATE "C";
SELECT id, v, dbt_valid_from, dbt_valid_to FROM dbt ORDER BY id, dbt_valid_from;
SELECT id, v FROM dbt_before_repair ORDER BY id, v;
SELECT * FROM scd2_validate('dbt', 'id');
SELECT * FROM scd2_repair('dbt', 'id');

-- Refusals
SELECT * FROM scd2_validate(NULL);
SELECT * FROM scd2_validate('src', 'id');
SELECT * FROM scd2_validate('dbt');
SELECT * FROM scd2_validate('dbt', 'idd');
SELECT * FROM scd2_stats('snap', 'id');
SELECT * FROM scd2_prune('dbt', '2024-01-01');
SELECT * FROM scd2_prune('snap', NULL);
SELECT * FROM scd2_prune('snap', '01/02/2024');
SELECT * FROM scd2_undo('snap', -1);
SELECT * FROM scd2_alter('snap');
SELECT * FROM scd2_alter('snap', key => 'id / 10');
SELECT * FROM scd2_alter('snap', key => 'nullif(id, 1)');
SELECT * FROM scd2_alter('snap', meta_columns => '{"dbt_valid_to": "v"}');
SELECT * FROM scd2_alter('snap', valid_to_current => '2020-01-01');
SELECT * FROM scd2_alter('snap', first_valid_from => 'id');
SET default_transaction_read_only = on;
SELECT * FROM scd2_prune('snap', '2024-01-01');
SELECT * FROM scd2_snapshot('src', 'new_snap', 'id');
RESET default_transaction_read_only;

DROP TABLE src, snap, dbt, dbt_before_repair;
