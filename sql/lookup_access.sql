-- Lookups show a role what a query on the table would, and no more.
CREATE SCHEMA lookup_access;
SET search_path = lookup_access, public;
CREATE ROLE regress_lookup_reader;
GRANT USAGE ON SCHEMA lookup_access TO regress_lookup_reader;
\set SHOW_CONTEXT never

SELECT inserted FROM scd2_snapshot($$SELECT * FROM (VALUES (1, 'red', 100), (2, 'blue', 200)) v (id, team, salary)$$,
                                   'h', 'id', as_of => '2026-03-01');
-- Plans that the owner has made must not serve the reader.
SET plan_cache_mode = force_generic_plan;
PREPARE teams AS SELECT id, team FROM scd2_as_of(NULL::h, now()) ORDER BY id;
PREPARE all_lookups AS
SELECT (SELECT array_agg(id) FROM scd2_current(NULL::h)) AS current,
       (SELECT array_agg(id) FROM scd2_between(NULL::h, NULL, NULL) WITH ORDINALITY) AS between,
       (SELECT array_agg((after).id) FROM scd2_diff(NULL::h, NULL)) AS diff,
       (SELECT array_agg((after).id) FROM scd2_changes(NULL::h)) AS changes,
       (SELECT count(b) FROM scd2_join(NULL::h, NULL::h, 'a.id = b.id')) AS hash_join,
       (SELECT count(b) FROM scd2_join(NULL::h, NULL::h, 'true')) AS other_join,
       scd2_lookup('h', 2) -> 'id' AS lookup, (SELECT count(*) FROM scd2_history('h', 2)) AS history;
EXECUTE teams;
EXECUTE all_lookups;

SET ROLE regress_lookup_reader;
EXECUTE teams;
SELECT scd2_lookup('h', ARRAY[1, 2]);
SELECT * FROM scd2_diff(NULL::h, NULL);
RESET ROLE;

-- With some columns, the first three work until another is used. The rest return whole rows.
GRANT SELECT (id, team, dbt_valid_from, dbt_valid_to) ON h TO regress_lookup_reader;
EXECUTE teams;
SET ROLE regress_lookup_reader;
EXECUTE teams;
SELECT salary FROM scd2_current(NULL::h);
SELECT id FROM scd2_current(NULL::h) WHERE salary > 150;
SELECT c FROM scd2_current(NULL::h) AS c;
SELECT scd2_lookup('h', 1);
SELECT change FROM scd2_history('h', 1);
SELECT changed_columns FROM scd2_changes(NULL::h);
SELECT valid_from FROM scd2_join(NULL::h, NULL::h, 'a.salary = b.salary');
RESET ROLE;

-- A policy runs under the caller's own settings.
GRANT SELECT ON h TO regress_lookup_reader;
CREATE TABLE my_teams AS SELECT 'red' AS team;
GRANT SELECT ON my_teams TO regress_lookup_reader;
CREATE FUNCTION is_mine(wanted text) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN wanted IN (SELECT team FROM my_teams);
END $$;
CREATE POLICY own_team ON h USING (is_mine(team));
ALTER TABLE h ENABLE ROW LEVEL SECURITY;
EXECUTE all_lookups;
SET ROLE regress_lookup_reader;
EXECUTE all_lookups;
RESET ROLE;
EXECUTE all_lookups;

SET client_min_messages = warning;
DROP SCHEMA lookup_access CASCADE;
DROP ROLE regress_lookup_reader;
