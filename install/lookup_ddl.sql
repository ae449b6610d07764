-- Statements and views name a lookup's table only by its row type: see src/lookup/replan.cpp.

CREATE FUNCTION scd2_internal.scd2_before_ddl() RETURNS event_trigger LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_before_ddl IS 'lets lookups follow a history table that is altered or replaced';

CREATE EVENT TRIGGER scd2_before_ddl ON ddl_command_start WHEN TAG IN ('ALTER TABLE', 'ALTER INDEX', 'DROP TABLE')
    EXECUTE FUNCTION scd2_internal.scd2_before_ddl();
ALTER EVENT TRIGGER scd2_before_ddl ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER scd2_before_ddl IS 'lets lookups follow a history table that is altered or replaced';
