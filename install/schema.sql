-- What users do not call has a schema of its own, out of the way of \df and of grants on a whole schema.

CREATE SCHEMA scd2_internal;
GRANT USAGE ON SCHEMA scd2_internal TO PUBLIC; -- generated queries call its functions as the user
COMMENT ON SCHEMA scd2_internal IS 'the internals of scd2, which may change in any release';

-- A regclass whose input takes a name that means no table. A subscriber gets the run log of tables that it lacks.
CREATE TYPE scd2_internal.table_reference;
CREATE FUNCTION scd2_internal.scd2_table_reference_in(cstring) RETURNS scd2_internal.table_reference
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE FUNCTION scd2_internal.scd2_table_reference_out(scd2_internal.table_reference) RETURNS cstring
    LANGUAGE c STABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE TYPE scd2_internal.table_reference (
    INPUT = scd2_internal.scd2_table_reference_in, OUTPUT = scd2_internal.scd2_table_reference_out,
    LIKE = pg_catalog.regclass, CATEGORY = 'N');
CREATE CAST (scd2_internal.table_reference AS oid) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (oid AS scd2_internal.table_reference) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON TYPE scd2_internal.table_reference IS 'a table, or none';
COMMENT ON FUNCTION scd2_internal.scd2_table_reference_in IS 'input';
COMMENT ON FUNCTION scd2_internal.scd2_table_reference_out IS 'output';
COMMENT ON CAST (scd2_internal.table_reference AS oid) IS 'the same table';
COMMENT ON CAST (oid AS scd2_internal.table_reference) IS 'the same table';
