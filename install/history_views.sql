-- Views of history for people and BI tools: see src/table/views

CREATE FUNCTION @extschema@.scd2_create_views(history_schema text, view_schema text, source_schema text DEFAULT NULL)
    RETURNS TABLE (view text, outcome text, message text) LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_create_views IS 'make ordinary views of a schema''s history tables, and of its reports';

CREATE FUNCTION scd2_internal.scd2_view_time(type anyelement, zone text) RETURNS anyelement
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_view_time IS 'the moment that scd2.as_of gives, or now';

CREATE FUNCTION scd2_internal.scd2_suspended_view() RETURNS boolean LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_suspended_view IS 'fails, in a view that must be made again';

CREATE FUNCTION scd2_internal.scd2_after_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_after_ddl IS 'keeps views in step with a history table''s columns';

CREATE EVENT TRIGGER scd2_after_ddl ON ddl_command_end WHEN TAG IN ('ALTER TABLE')
    EXECUTE FUNCTION scd2_internal.scd2_after_ddl();
ALTER EVENT TRIGGER scd2_after_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER scd2_after_ddl IS 'keeps views in step with a history table''s columns';
