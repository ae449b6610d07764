-- Protecting history tables and the run log

SET LOCAL search_path = pg_catalog, pg_temp;

-- src/table/layout.h explains the two places.
CREATE VIEW scd2_internal.history_tables (relid) AS
SELECT conrelid FROM pg_constraint WHERE conname = 'scd2_layout' AND coninhcount = 0::smallint
UNION
SELECT indrelid FROM pg_index JOIN pg_class c ON c.oid = indexrelid
WHERE indpred IS NOT NULL AND relkind = 'I' AND relname ~ '_scd2_layout\d*$';
COMMENT ON VIEW scd2_internal.history_tables IS 'the tables that have a layout';

CREATE FUNCTION scd2_internal.keep_columns() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lost record;
BEGIN
    FOR lost IN
        WITH dropped AS (SELECT * FROM pg_event_trigger_dropped_objects()),
             columns AS (SELECT * FROM dropped WHERE object_type = 'table column')
        SELECT c.objid::regclass AS history, c.address_names[3] AS name
        FROM columns c JOIN pg_class ON pg_class.oid = c.objid
        WHERE c.objid NOT IN (SELECT objid FROM columns WHERE original)
          -- A key's column takes the layout with it.
          AND (EXISTS (SELECT FROM scd2_internal.history_tables WHERE relid = c.objid)
               OR EXISTS (SELECT FROM scd2_internal.scd2_tables WHERE target::oid = c.objid)
               OR c.address_names[1:2] || 'scd2_layout'::text IN (SELECT address_names FROM dropped))
    LOOP
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('this would drop column %I of history table %s', lost.name, lost.history),
            DETAIL = 'Its past values cannot be rebuilt.',
            HINT = format('Have its owner keep them as text first: ALTER TABLE %s ALTER COLUMN %I TYPE text;',
                          lost.history, lost.name);
    END LOOP;
END $$;
COMMENT ON FUNCTION scd2_internal.keep_columns IS 'refuses a cascade that takes a column out of a history table';

CREATE EVENT TRIGGER scd2_keep_columns ON sql_drop EXECUTE FUNCTION scd2_internal.keep_columns();
ALTER EVENT TRIGGER scd2_keep_columns ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER scd2_keep_columns IS 'keeps DROP ... CASCADE from erasing a column of history';

-- Default privileges, or a grant on the schema that these tables came from, may have opened them.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN
        SELECT DISTINCT c.oid::regclass AS relation,
               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_catalog.pg_class c, pg_catalog.aclexplode(relacl)
        WHERE relnamespace = 'scd2_internal'::regnamespace AND grantee <> relowner
    LOOP
        EXECUTE pg_catalog.format('REVOKE ALL ON %s FROM %s CASCADE', granted.relation, granted.role);
    END LOOP;
END $$;

SET LOCAL search_path = @extschema@, pg_temp;
