-- Inspecting a history table

CREATE FUNCTION scd2_stats(
    target regclass,
    key scd2_list DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL)
    RETURNS TABLE (total_rows bigint, unique_keys bigint, active_rows bigint, historical_rows bigint,
                   avg_version_lifetime interval, busiest_keys jsonb, busiest_columns jsonb)
    LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_stats IS 'count the versions in a history table, and show what causes them';

CREATE FUNCTION scd2_validate(
    target regclass,
    key scd2_list DEFAULT NULL,
    gaps boolean DEFAULT NULL,
    valid_to_current scd2_time DEFAULT NULL,
    meta_columns jsonb DEFAULT NULL,
    time_zone text DEFAULT NULL)
    RETURNS TABLE (problem text, key jsonb, detail text)
    LANGUAGE c AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_validate IS 'list the broken invariants of a history table; no rows means sound';
