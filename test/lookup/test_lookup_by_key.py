"""scd2_as_of with a key gives the row of scd2_lookup, and neither reads a key's whole past."""

import pytest

from harness.database import rows, snapshot, value
from support.admin import refused

DEEP = """
    SELECT 1 AS id, NULL::text AS shop, n, timestamptz '2020-01-01' + n * interval '1 min' AS at
    FROM generate_series(1, 5000) AS n
    UNION ALL SELECT id, 'north', 0, '2020-01-01' FROM generate_series(2, 3000) AS id
"""


def make_history(conn, columns, key):
    for day in (1, 2):
        snapshot(conn, f"SELECT *, {day} AS v FROM {columns}", "h", key, as_of=f"2026-03-0{day}")


def found(conn, key, at="'2026-03-01 12:00'"):
    """The same when the call is inlined, when it is not, and from scd2_lookup."""
    call = f"scd2_as_of(NULL::h, {at}, {key})"
    result = rows(conn, f"SELECT to_jsonb(r) FROM {call} AS r")
    assert rows(conn, f"SELECT to_jsonb(r) - 'ordinality' FROM {call} WITH ORDINALITY AS r") == result
    assert rows(conn, f"SELECT scd2_lookup('h', {key}, {at})") == (result or [(None,)])
    return [row["v"] for (row,) in result]


@pytest.mark.parametrize(
    ("columns", "key", "present", "absent"),
    [
        (
            "(VALUES (7)) AS s (id)",
            "id",
            ["7", "'7'", "7::bigint", "7.0", "ARRAY[7]", "'{7}'", """'{"id": 7}'::jsonb"""],
            ["8", "ARRAY[NULL::int]", "NULL::int", "NULL::text", "5000000000"],
        ),
        ("(VALUES (-7::bigint)) AS s (id)", "id", ["-7", "(-7)::smallint"], ["7"]),
        ("(VALUES ('a'::varchar)) AS s (id)", "id", ["'a'", "'a'::varchar", "ARRAY['a']"], ["'A'"]),
        (
            "(VALUES (7, 'north'), (7, NULL)) AS s (id, shop)",
            "id, shop",
            [
                "ROW(7, 'north')",
                "ROW(7, 'north'::text)",
                "ARRAY['7', 'north']",
                "'{7,north}'",
                "ROW(7, NULL)",
            ],
            ["ROW(7, 'south')", "ROW(8, NULL)", "ROW(NULL, NULL)"],
        ),
        ("(VALUES (7, 'north')) AS s (id, shop)", "id || '-' || shop", ["'7-north'"], ["'7'"]),
        ("(VALUES (7, date '2026-01-02')) AS s (id, day)", "concat(id, day)", ["'72026-01-02'"], ["'7'"]),
        ("(VALUES (ARRAY[1, 2])) AS s (id)", "id", ["ARRAY[1, 2]", "'{1,2}'"], ["ARRAY[1]"]),
    ],
)
def test_each_way_to_write_a_key(conn, columns, key, present, absent):
    make_history(conn, columns, key)
    conn.execute("ALTER TABLE h ADD gone int; ALTER TABLE h DROP gone; ALTER TABLE h ADD t int")
    for spelling in present:
        assert found(conn, spelling) == [1]
        assert found(conn, spelling, "date '2026-03-02'") == [2]
        assert found(conn, spelling, "'2026-02-28'") == found(conn, spelling, "NULL::date") == []
    for spelling in absent:
        assert found(conn, spelling) == []


def test_a_fact_join_on_two_parts(conn):
    make_history(conn, "(VALUES (7, 'north'), (7, NULL), (8, 'south')) AS s (id, shop)", "id, shop")
    conn.execute("""
        CREATE TABLE facts (n, id, shop, day) AS
        VALUES (1, 7, 'north', date '2026-03-01'), (2, 7, NULL, '2026-03-02'), (3, 8, 'north', '2026-03-02');
        CREATE VIEW joined AS SELECT n, v FROM facts AS f
        LEFT JOIN LATERAL scd2_as_of(NULL::h, f.day, ROW(f.id, f.shop)) ON true""")
    assert rows(conn, "TABLE joined ORDER BY n") == [(1, 1), (2, 2), (3, None)]
    assert "scd2_given_part" not in str(rows(conn, "EXPLAIN TABLE joined"))


@pytest.mark.parametrize(("key", "given"), [("id", "1"), ("id, shop", "ROW(1, NULL)")])
@pytest.mark.parametrize("statistics", ["SELECT", "ANALYZE h"])
def test_a_deep_key_costs_a_few_index_entries(conn, key, given, statistics):
    snapshot(conn, DEEP, "h", key, strategy="timestamp", updated_at="at", on_duplicate="sequence")
    conn.execute(f"UPDATE h SET dbt_valid_to = '2021-01-01' WHERE n = 5000; {statistics}")
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'h'"
    with conn.transaction():
        before = value(conn, read)
        for at, expected in {"2020-01-03": [(2880,)], "2022-01-01": []}.items():
            assert rows(conn, f"SELECT n FROM scd2_as_of(NULL::h, '{at}', {given})") == expected
            assert (value(conn, f"SELECT scd2_lookup('h', {given}, '{at}')") is None) == (not expected)
        assert value(conn, read) - before < 50


def test_an_older_version_that_outlasts_a_newer_one_counts_again(conn):
    snapshot(conn, "SELECT 1 AS id, 1 AS v", "h", "id", as_of="2026-03-01")
    conn.execute("INSERT INTO h VALUES (1, 2, '', NULL, '2026-03-02', '2026-03-03')")
    assert [found(conn, "1", f"'2026-03-0{day}'") for day in (1, 2, 3)] == [[1], [2], [1]]


def test_a_prepared_call_follows_the_table(conn):
    make_history(conn, "(VALUES (7)) AS s (id)", "id")
    conn.execute("PREPARE q AS SELECT v::text FROM scd2_as_of(NULL::h, 'infinity', 7); EXECUTE q")
    snapshot(conn, "SELECT 7::bigint AS id, 2.5 AS v", "h", "id")
    assert rows(conn, "EXECUTE q") == [("2.5",)]


def test_refusals(conn):
    make_history(conn, "(VALUES (7, 'north')) AS s (id, shop)", "id, shop")
    with refused("22023", "2 parts"):
        conn.execute("SELECT * FROM scd2_as_of(NULL::h, now(), 7)")
    with refused("42809", "row type"):
        conn.execute("SELECT * FROM scd2_as_of('h', now(), 7)")
    conn.execute("GRANT SELECT (v, dbt_valid_from, dbt_valid_to) ON h TO pg_monitor; SET ROLE pg_monitor")
    with refused("42501"):
        conn.execute("SELECT v FROM scd2_as_of(NULL::h, now(), ROW(7, 'north'))")
