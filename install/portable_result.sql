CREATE FUNCTION scd2_internal.scd2_portable_result() RETURNS boolean
    LANGUAGE c STABLE PARALLEL RESTRICTED AS 'MODULE_PATHNAME';
COMMENT ON FUNCTION scd2_internal.scd2_portable_result
    IS 'has a worker print its result in formats that cannot be misread';
