-- Keys of every kind of type are found by their type's equality.
CREATE SCHEMA lookup_keys;
SET search_path = lookup_keys, public;
SET client_min_messages = warning;
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TYPE pair AS (x int, y text);
CREATE DOMAIN code AS varchar(3);

-- Snapshots one key twice, and looks for it by `wanted`.
CREATE FUNCTION try(stored text, wanted text, OUT lookup text, OUT history bigint, OUT diff jsonb, OUT joined bigint)
LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..2 LOOP
        PERFORM scd2_snapshot(format('SELECT %s AS k, %s AS n', stored, n), 'h', 'k', as_of => date '2026-03-01' + n);
    END LOOP;
    EXECUTE format($f$SELECT scd2_lookup('h', %1$s) ->> 'n', (SELECT count(*) FROM scd2_history('h', %1$s)),
                             (SELECT key FROM scd2_diff(NULL::h, '2026-03-02')),
                             (SELECT count(b) FROM scd2_join(NULL::h, NULL::h, 'a.k = b.k'))$f$, wanted)
    INTO lookup, history, diff, joined;
    DROP TABLE h;
END $$;

SET TimeZone = 'UTC';
SET IntervalStyle = 'postgres';
SELECT stored, wanted, found.* FROM (VALUES
    ($$5000000000$$, $$'5000000000'$$),
    ($$7::smallint$$, $$7$$),
    ($$7::smallint$$, $$65543$$),
    ($$7$$, $$4294967303$$),
    ($$7$$, $$7.00$$),
    ($$7$$, $$'{7}'$$),
    ($$7$$, $$'{"k": 7}'$$),
    ($$7$$, $$json '[7]'$$),
    ($$1.50$$, $$1.5::float8$$),
    ($$'{a}'::text$$, $$'{a}'$$),
    ($$'ab'::char(5)$$, $$'ab'$$),
    ($$'ab'::text COLLATE "C"$$, $$'ab'::char(5)$$),
    ($$'ab'::code$$, $$'ab'::code$$),
    ($$'glad'::mood$$, $$'glad'$$),
    ($$date '2026-01-02'$$, $$'2026-01-02'$$),
    ($$timestamptz '2026-01-02'$$, $$date '2026-01-02'$$),
    ($$interval '1 day'$$, $$'24 hours'$$),
    ($$ARRAY[1, 2]$$, $$ARRAY[1, 2]::bigint[]$$),
    ($$ROW(1, NULL)::pair$$, $$ROW(1, NULL)$$),
    ($$jsonb '{"a": 1}'$$, $$'{"a": 1.0}'$$),
    ($$int4range(1, 3)$$, $$'[1,2]'$$),
    ($$'\x01'::bytea$$, $$'\x01'$$),
    ($$'7'::xid$$, $$7$$)
) AS keys (stored, wanted), try(stored, wanted) AS found;

DROP SCHEMA lookup_keys CASCADE;
