"""scd2_spells, and what the reading functions make of a column that the source has dropped."""

import random
from itertools import groupby

import pytest

from harness.database import rows, snapshot, value
from support.admin import refused

DAYS = range(1, 10)


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
def test_spells_are_the_unbroken_runs_of_each_days_values(conn, hard_deletes):
    rng = random.Random(0)
    choices = ["absent", ("new", 1), ("new", 2), ("paid", 1), (None, 1)]
    lives = {key: rng.choices(choices, k=len(DAYS)) for key in range(40)}
    conn.execute("CREATE TABLE s (id int, status text, size int, day int)")
    for day in DAYS:
        conn.execute("TRUNCATE s")
        present = [(key, *life[day - 1], day) for key, life in lives.items() if life[day - 1] != "absent"]
        conn.cursor().executemany("INSERT INTO s VALUES (%s, %s, %s, %s)", present)
        snapshot(conn, "s", "h", "id", hard_deletes=hard_deletes, as_of=f"2026-03-0{day}", force=True)

    query = """SELECT (version).id, (version).day, extract(day FROM valid_from), extract(day FROM valid_to)
               FROM scd2_spells(NULL::h, %s::text[])"""
    for cols in (["status"], ["status", "size"]):
        expected = []
        for key, life in lives.items():
            states = [state != "absent" and state[: len(cols)] for state in life]
            for state, spell in groupby(zip(DAYS, states, strict=True), key=lambda pair: pair[1]):
                days = [day for day, _ in spell]
                if state:
                    expected.append((key, days[0], days[0], days[-1] + 1 if days[-1] < DAYS[-1] else None))
        for method in ("sort", "query"):
            conn.execute(f"SET scd2.lookup_method = {method}")
            assert rows(conn, query, cols) == expected


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        ("NULL::h, NULL", "22023"),
        ("NULL::h, '{}'", "22023"),
        ("NULL::h, 'v + 1'", "22023"),
        ("NULL::h, 'w'", "42703"),
        ("'h', 'v'", "42809"),
    ],
)
def test_refusals(conn, arguments, sqlstate):
    snapshot(conn, "SELECT 1 AS id, 1 AS v", "h", "id")
    with refused(sqlstate):
        conn.execute(f"SELECT * FROM scd2_spells({arguments})")


def test_a_dropped_source_column_is_not_a_change(conn):
    conn.execute("""CREATE TABLE s (id, v, "Fax") AS VALUES (1, 0, 'a'), (2, 0, 'b'), (3, 0, 'c')""")
    edits = [
        "SELECT",
        'UPDATE s SET "Fax" = NULL WHERE id = 1',
        'ALTER TABLE s DROP "Fax"; UPDATE s SET v = 1 WHERE id = 2',
        "UPDATE s SET v = 0",
    ]
    for day, edit in enumerate(edits, 1):
        conn.execute(edit)
        snapshot(conn, "s", "h", "id", as_of=f"2026-03-0{day}")

    query = "SELECT (after).id, changed_columns FROM {}(NULL::h, '2026-03-01')"
    assert rows(conn, query.format("scd2_changes")) == [(1, ["Fax"]), (2, ["v"]), (2, ["v"])]
    assert rows(conn, query.format("scd2_diff")) == [(1, ["Fax"])]
    assert value(conn, "SELECT count(*) FROM scd2_history('h', 2) WHERE changes ? 'Fax'") == 1
    assert value(conn, "SELECT count(*) FROM scd2_spells(NULL::h, 'Fax') WHERE (version).id = 2") == 1
    current = 'SELECT "Fax" FROM scd2_current(NULL::h) ORDER BY id'
    assert rows(conn, current) == [(None,), (None,), ("c",)]
