\echo Use "ALTER EXTENSION scd2 UPDATE" to load this file. \quit

\ir schema.sql

-- The internals move. Tables keep their identity and their rows, so a subscription to them goes on.

ALTER TYPE @extschema@.scd2_quoted_table SET SCHEMA scd2_internal;
ALTER TABLE @extschema@.scd2_run_log SET SCHEMA scd2_internal;
ALTER TABLE @extschema@.scd2_undo_marks SET SCHEMA scd2_internal;
ALTER TABLE @extschema@.scd2_tables SET SCHEMA scd2_internal;
COMMENT ON TYPE scd2_internal.scd2_quoted_table IS 'catches a name in quotes where NULL::t belongs';

SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
DECLARE
    member record;
BEGIN
    FOR member IN
        SELECT p.oid::regprocedure AS function, proname AS name,
               proname IN ('scd2_snapshot', 'scd2_repair', 'scd2_undo', 'scd2_prune', 'scd2_alter') AS replaced,
               pg_catalog.obj_description(p.oid, 'pg_proc') AS comment
        FROM pg_catalog.pg_proc p
        JOIN pg_catalog.pg_depend ON (classid, objid, deptype) = ('pg_proc'::regclass, p.oid, 'e')
        JOIN pg_catalog.pg_extension e ON e.oid = refobjid AND extname = 'scd2' AND pronamespace = extnamespace
        WHERE proname NOT IN ('scd2_current', 'scd2_as_of', 'scd2_between', 'scd2_diff', 'scd2_changes', 'scd2_join',
                              'scd2_lookup', 'scd2_history', 'scd2_stats', 'scd2_validate')
    LOOP
        IF member.replaced THEN
            EXECUTE pg_catalog.format('ALTER FUNCTION %s RENAME TO %s_0_1_0', member.function, member.name);
        ELSE
            EXECUTE pg_catalog.format('COMMENT ON FUNCTION %s IS %L', member.function,
                                      pg_catalog.replace(member.comment, 'internal: ', ''));
            EXECUTE pg_catalog.format('ALTER FUNCTION %s SET SCHEMA scd2_internal', member.function);
        END IF;
    END LOOP;

    -- The views must let go of a column whose type changes. Dropping them would take users' views along.
    FOR member IN
        SELECT attrelid::regclass AS view,
               pg_catalog.string_agg(
                   pg_catalog.format('NULL::%s AS %I', atttypid::regtype, attname), ', ' ORDER BY attnum) AS columns
        FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_class c ON c.oid = attrelid
        JOIN pg_catalog.pg_extension ON extname = 'scd2' AND relnamespace = extnamespace
        WHERE relname IN ('scd2_runs', 'scd2_status') GROUP BY attrelid
    LOOP
        EXECUTE pg_catalog.format('CREATE OR REPLACE VIEW %s AS SELECT %s', member.view, member.columns);
    END LOOP;
END $$;

ALTER TABLE scd2_internal.scd2_tables
    ALTER target TYPE scd2_internal.table_reference USING target::oid,
    ADD observed_at timestamptz,
    ADD source_origins bigint[],
    ADD key_types bigint,
    ADD observed_since timestamptz,
    ADD pruned_until bigint,
    ADD events_kind bigint,
    ADD inherited_until bigint,
    ADD forgotten_until bigint,
    ADD had_rows boolean;

ALTER TABLE scd2_internal.scd2_run_log ADD late bigint, ADD boundaries bigint, ADD undoes bigint;

SET LOCAL search_path = @extschema@, pg_temp;

\ir snapshot.sql
\ir more_lookups.sql
\ir lookup_ddl.sql
\ir history_views.sql
\ir portable_result.sql
\ir editing.sql
\ir kept.sql
\ir jobs.sql
\ir capture.sql
\ir protection.sql
\ir views.sql

-- A function with more arguments is another function. It inherits the grants on the old one, and its users.

SET LOCAL search_path = pg_catalog, pg_temp;

DO $$
DECLARE
    pair record;
    item record;
BEGIN
    FOR pair IN
        SELECT old.oid::regprocedure AS old, old.proname AS old_name, old.proacl AS old_acl,
               new.oid::regprocedure AS new, new.proname AS new_name,
               coalesce(new.proacl, pg_catalog.acldefault('f', new.proowner)) AS new_acl
        FROM pg_catalog.pg_proc old
        JOIN pg_catalog.pg_proc new ON old.proname = new.proname || '_0_1_0' AND new.pronamespace = old.pronamespace
        JOIN pg_catalog.pg_depend ON (classid, objid, deptype) = ('pg_proc'::regclass, new.oid, 'e')
        JOIN pg_catalog.pg_extension e ON e.oid = refobjid AND extname = 'scd2'
    LOOP
        FOR item IN
            SELECT 'REVOKE ALL ON FUNCTION %s FROM %s' AS statement, grantee
            FROM pg_catalog.aclexplode(pair.new_acl) WHERE pair.old_acl IS NOT NULL
            UNION ALL
            SELECT 'GRANT EXECUTE ON FUNCTION %s TO %s' || CASE WHEN is_grantable THEN ' WITH GRANT OPTION' ELSE '' END,
                   grantee
            FROM pg_catalog.aclexplode(pair.old_acl) ORDER BY statement DESC
        LOOP
            EXECUTE pg_catalog.format(item.statement, pair.new,
                                      CASE item.grantee WHEN 0 THEN 'PUBLIC' ELSE item.grantee::regrole::text END);
        END LOOP;
        -- Grants made here count as the extension's own, which pg_dump would leave out.
        DELETE FROM pg_catalog.pg_init_privs WHERE (classoid, objoid) = ('pg_proc'::regclass, pair.new::oid);

        FOR item IN
            SELECT 'VIEW ' || c.oid::regclass AS object,
                   pg_catalog.format('CREATE OR REPLACE VIEW %s %s AS %s', c.oid::regclass,
                                     'WITH (' || pg_catalog.array_to_string(reloptions, ', ') || ')',
                                     pg_catalog.pg_get_viewdef(c.oid)) AS definition
            FROM pg_catalog.pg_depend
            JOIN pg_catalog.pg_rewrite r ON (classid, objid) = ('pg_rewrite'::regclass, r.oid)
            JOIN pg_catalog.pg_class c ON c.oid = ev_class AND relkind = 'v'
            WHERE (refclassid, refobjid) = ('pg_proc'::regclass, pair.old::oid)
            UNION
            SELECT 'ROUTINE ' || objid::regprocedure, pg_catalog.pg_get_functiondef(objid)
            FROM pg_catalog.pg_depend
            WHERE (classid, refclassid, refobjid) = ('pg_proc'::regclass, 'pg_proc'::regclass, pair.old::oid)
        LOOP
            -- A script may replace only its extension's members.
            EXECUTE pg_catalog.format('ALTER EXTENSION scd2 ADD %s', item.object);
            EXECUTE pg_catalog.replace(item.definition, pair.old_name || '(', pair.new_name || '(');
            EXECUTE pg_catalog.format('ALTER EXTENSION scd2 DROP %s', item.object);
        END LOOP;
        EXECUTE pg_catalog.format('DROP FUNCTION %s', pair.old);
    END LOOP;
END $$;

SET LOCAL search_path = @extschema@, pg_temp;
