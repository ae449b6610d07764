-- Changing history

CREATE FUNCTION scd2_repair(
    target regclass,
    key scd2_list DEFAULT NULL,
    dry_run boolean DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL,
    force boolean DEFAULT NULL)
    RETURNS TABLE (action text, key jsonb, detail text, saved_in text)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_repair IS 'mend what scd2_validate() finds, saving each row before it is edited';

CREATE FUNCTION scd2_undo(
    target regclass,
    run_id bigint DEFAULT NULL,
    dry_run boolean DEFAULT NULL,
    changes scd2_list DEFAULT NULL,
    force boolean DEFAULT NULL)
    RETURNS TABLE (run_id bigint, removed bigint, extended bigint, reopened bigint, merged bigint)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_undo IS 'take back one call of the last 30 days, and keep the later ones';

CREATE FUNCTION scd2_correct(
    target regclass,
    condition text,
    since scd2_time DEFAULT NULL,
    until scd2_time DEFAULT NULL,
    set text DEFAULT NULL,
    remove boolean DEFAULT NULL,
    dry_run boolean DEFAULT NULL)
    RETURNS TABLE (run_id bigint, matched bigint, inserted bigint, changed bigint, removed bigint)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_correct IS 'change or remove the versions that meet a condition, for a part of their time';

CREATE FUNCTION scd2_erase(target regclass, condition text, columns scd2_list DEFAULT NULL)
    RETURNS TABLE (run_id bigint, keys bigint, versions bigint)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_erase IS 'remove keys, or their values in some columns, from history and from every copy';

CREATE FUNCTION scd2_since(target anyelement, run_id bigint, OUT removed boolean, OUT version anyelement)
    RETURNS SETOF record LANGUAGE c STABLE AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_since IS 'the versions that were added, changed or removed after a run';

CREATE FUNCTION scd2_prune(target regclass, before scd2_time, dry_run boolean DEFAULT NULL, OUT removed bigint)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_prune IS 'remove the versions that ended at or before a time';

CREATE FUNCTION scd2_alter(
    target regclass,
    key scd2_list DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL,
    first_valid_from scd2_time DEFAULT NULL,
    fill_from text DEFAULT NULL)
    RETURNS TABLE (option text, detail text, changed_rows bigint)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_alter IS 'change the layout of a history table, or backdate its first versions';
