-- Argument types
--
-- Overloads for text and text[] would be ambiguous once they have defaults. So a list, and likewise a time,
-- has a type that is stored as text and that each natural spelling casts to.

CREATE TYPE @extschema@.scd2_list;
CREATE FUNCTION scd2_internal.scd2_list_in(cstring) RETURNS scd2_list
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textin';
CREATE FUNCTION scd2_internal.scd2_list_out(scd2_list) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION scd2_internal.scd2_list_recv(internal) RETURNS scd2_list
    LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE TYPE @extschema@.scd2_list (
    INPUT = scd2_internal.scd2_list_in, OUTPUT = scd2_internal.scd2_list_out, RECEIVE = scd2_internal.scd2_list_recv, LIKE = pg_catalog.text);

CREATE FUNCTION scd2_internal.scd2_to_list(text[]) RETURNS scd2_list
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_internal.scd2_to_list(varchar[]) RETURNS scd2_list
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_internal.scd2_to_list(name[]) RETURNS scd2_list
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE CAST (text AS scd2_list) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (varchar AS scd2_list) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (name AS scd2_list) WITH INOUT AS IMPLICIT;
CREATE CAST (text[] AS scd2_list) WITH FUNCTION scd2_internal.scd2_to_list(text[]) AS IMPLICIT;
CREATE CAST (varchar[] AS scd2_list) WITH FUNCTION scd2_internal.scd2_to_list(varchar[]) AS IMPLICIT;
CREATE CAST (name[] AS scd2_list) WITH FUNCTION scd2_internal.scd2_to_list(name[]) AS IMPLICIT;
COMMENT ON TYPE scd2_list IS 'a list of columns or expressions: ARRAY[''a'', ''b''], ''{a,b}'' or ''a, b''';
COMMENT ON FUNCTION scd2_internal.scd2_list_in IS 'input';
COMMENT ON FUNCTION scd2_internal.scd2_list_out IS 'output';
COMMENT ON FUNCTION scd2_internal.scd2_list_recv IS 'binary input';
COMMENT ON FUNCTION scd2_internal.scd2_to_list(text[]) IS 'cast';
COMMENT ON FUNCTION scd2_internal.scd2_to_list(varchar[]) IS 'cast';
COMMENT ON FUNCTION scd2_internal.scd2_to_list(name[]) IS 'cast';
COMMENT ON CAST (text AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (varchar AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (name AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (text[] AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (varchar[] AS scd2_list) IS 'a spelling of a list';
COMMENT ON CAST (name[] AS scd2_list) IS 'a spelling of a list';

CREATE TYPE @extschema@.scd2_time;
CREATE FUNCTION scd2_internal.scd2_time_in(cstring) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME';
CREATE FUNCTION scd2_internal.scd2_time_out(scd2_time) RETURNS cstring
    LANGUAGE internal IMMUTABLE STRICT PARALLEL SAFE AS 'textout';
CREATE FUNCTION scd2_internal.scd2_time_recv(internal) RETURNS scd2_time
    LANGUAGE internal STABLE STRICT PARALLEL SAFE AS 'textrecv';
CREATE TYPE @extschema@.scd2_time (
    INPUT = scd2_internal.scd2_time_in, OUTPUT = scd2_internal.scd2_time_out, RECEIVE = scd2_internal.scd2_time_recv, LIKE = pg_catalog.text);

CREATE FUNCTION scd2_internal.scd2_to_time(timestamptz) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_internal.scd2_to_time(timestamp) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE FUNCTION scd2_internal.scd2_to_time(date) RETURNS scd2_time
    LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'scd2_argument_text';
CREATE CAST (text AS scd2_time) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (varchar AS scd2_time) WITHOUT FUNCTION AS IMPLICIT;
CREATE CAST (name AS scd2_time) WITH INOUT AS IMPLICIT;
CREATE CAST (timestamptz AS scd2_time) WITH FUNCTION scd2_internal.scd2_to_time(timestamptz) AS IMPLICIT;
CREATE CAST (timestamp AS scd2_time) WITH FUNCTION scd2_internal.scd2_to_time(timestamp) AS IMPLICIT;
CREATE CAST (date AS scd2_time) WITH FUNCTION scd2_internal.scd2_to_time(date) AS IMPLICIT;
COMMENT ON TYPE scd2_time IS 'a timestamptz, timestamp, date or text; without a zone, it is in the history table''s';
COMMENT ON FUNCTION scd2_internal.scd2_time_in IS 'input';
COMMENT ON FUNCTION scd2_internal.scd2_time_out IS 'output';
COMMENT ON FUNCTION scd2_internal.scd2_time_recv IS 'binary input';
COMMENT ON FUNCTION scd2_internal.scd2_to_time(timestamptz) IS 'cast';
COMMENT ON FUNCTION scd2_internal.scd2_to_time(timestamp) IS 'cast';
COMMENT ON FUNCTION scd2_internal.scd2_to_time(date) IS 'cast';
COMMENT ON CAST (text AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (varchar AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (name AS scd2_time) IS 'a column''s name, for first_valid_from';
COMMENT ON CAST (timestamptz AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (timestamp AS scd2_time) IS 'a spelling of a time';
COMMENT ON CAST (date AS scd2_time) IS 'a spelling of a time';
