-- Dumping the run log
--
-- pg_dump must be able to read each table that it dumps, but most roles may see only part of the log. So the
-- table that it dumps is an empty gate: on the way out it yields what the role may see, and on the way in it
-- hands each entry on. The gate has a schema of its own, whose name pg_dump can rely on.

CREATE SCHEMA scd2_dump;
COMMENT ON SCHEMA scd2_dump IS 'how pg_dump and pg_restore reach the run log of scd2';

CREATE TABLE scd2_dump.gate (kind text, entry jsonb, CONSTRAINT needs_its_trigger CHECK (false));
COMMENT ON TABLE scd2_dump.gate IS 'always empty: pg_dump reads and restores the run log through it';

CREATE FUNCTION scd2_dump.entries(OUT kind text, OUT entry jsonb) RETURNS SETOF record
    LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'scd2_dump_entries';
COMMENT ON FUNCTION scd2_dump.entries IS 'the part of the run log that you may see, for pg_dump';

CREATE FUNCTION scd2_dump.restore_entry() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'scd2_restore_entry';
COMMENT ON FUNCTION scd2_dump.restore_entry IS 'put a dumped entry back into the run log';

CREATE TRIGGER restore_entry BEFORE INSERT ON scd2_dump.gate
    FOR EACH ROW EXECUTE FUNCTION scd2_dump.restore_entry();
ALTER TABLE scd2_dump.gate ENABLE ALWAYS TRIGGER restore_entry;

GRANT USAGE ON SCHEMA scd2_dump TO PUBLIC;
GRANT SELECT, INSERT ON scd2_dump.gate TO PUBLIC;
SELECT pg_catalog.pg_extension_config_dump('scd2_dump.gate', 'UNION ALL SELECT * FROM scd2_dump.entries()');
