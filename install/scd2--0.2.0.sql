\echo Use "CREATE EXTENSION scd2" to load this file. \quit

\ir schema.sql
\ir arguments.sql
\ir snapshot.sql
\ir lookups.sql
\ir more_lookups.sql
\ir lookup_ddl.sql
\ir history_views.sql
\ir citus.sql
\ir portable_result.sql
\ir inspecting.sql
\ir editing.sql
\ir run_log.sql
\ir kept.sql
\ir jobs.sql
\ir capture.sql
\ir protection.sql
\ir view_support.sql
\ir views.sql
GRANT SELECT ON @extschema@.scd2_runs, @extschema@.scd2_status TO PUBLIC;

\ir dump.sql
