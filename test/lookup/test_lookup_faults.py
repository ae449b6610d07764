"""Lookups on histories with the faults that dbt and hand edits leave."""

import random
from datetime import UTC, datetime, timedelta
from itertools import combinations, pairwise
from math import inf

import pytest

from harness.database import rows, snapshot, value

DAYS = range(8)
METHODS = ["sort", "query"]


def moment(day):
    return None if day is None else datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=day)


def make_faulty_history(conn, seed):
    """Returns each key's versions as (start, end, n). No two of a key have the same period."""
    rng = random.Random(seed)
    periods = [(start, end) for start in (*DAYS, None) for end in DAYS]
    versions = {}
    for key in range(300):
        chosen = rng.sample(periods, rng.randrange(5)) + [(rng.choice(DAYS), None)] * rng.randrange(2)
        versions[key] = [(*period, key * 10 + n) for n, period in enumerate(chosen)]
    stored = [(key, *version) for key, life in versions.items() for version in life]
    rng.shuffle(stored)

    snapshot(conn, "SELECT 0 AS id, 0 AS part, 0 AS n WHERE false", "h", "id, part")
    with conn.cursor().copy("COPY h (id, part, n, dbt_valid_from, dbt_valid_to) FROM STDIN") as copy:
        for key, start, end, n in stored:
            copy.write_row((key, key % 2 or None, n, moment(start), moment(end)))
    return versions


def state(life, day):
    """The valid version that started last, and of those the one that lasts longest."""
    dated = [(start, inf if end is None else end, n) for start, end, n in life if start is not None]
    valid = [(start, end, n) for start, end, n in dated if start <= day < end]
    return max(valid)[2] if valid else None


def steps(versions, days):
    return [
        (key, moment(later), state(life, earlier), state(life, later))
        for key, life in versions.items()
        for earlier, later in pairwise(days)
        if state(life, earlier) != state(life, later)
    ]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(2))
def test_overlaps_make_no_false_inserts_or_deletes(conn, seed, method):
    versions = make_faulty_history(conn, seed)
    conn.execute(f"SET scd2.lookup_method = {method}")
    for since, until in combinations((-1, *DAYS), 2):
        bounds = (moment(since) if since >= 0 else None, moment(until))
        columns = "SELECT (key -> 'id')::int, {}, (before).n, (after).n FROM {}(NULL::h, %s::timestamptz, %s)"
        changes = rows(conn, columns.format("changed_at", "scd2_changes"), *bounds)
        assert changes == steps(versions, range(since, until + 1))
        diff = rows(conn, columns.format(f"timestamptz '{bounds[1]}'", "scd2_diff"), *bounds)
        assert diff == steps(versions, (since, until))


def test_a_key_has_the_life_that_its_changes_tell(conn):
    versions = make_faulty_history(conn, 0)
    life = "SELECT valid_from, (changes -> 'n' ->> 'new')::int FROM scd2_history('h', ROW(%s::int, %s::int))"
    for key in range(60):
        expected = [(time, after) for _, time, _, after in steps({key: versions[key]}, (-1, *DAYS))]
        assert rows(conn, life, key, key % 2 or None) == expected


def test_one_overlap_among_many_live_keys(conn):
    snapshot(conn, "SELECT generate_series(1, 20000) AS id, 0 AS n", "h", "id", as_of="2026-03-01")
    conn.execute("INSERT INTO h VALUES (7, 1, '', NULL, '2026-02-01', '2026-03-05'); SET work_mem = 64")
    assert rows(conn, "SELECT * FROM scd2_diff(NULL::h, '2026-03-04')") == []


@pytest.mark.parametrize("condition", ["a.id = b.id", "a.id - b.id = 0"])
def test_a_version_without_a_start_joins_nothing(conn, condition):
    snapshot(conn, "SELECT 1 AS id", "h", "id")
    conn.execute("INSERT INTO h (id) VALUES (2)")
    assert rows(conn, "SELECT (a).id, (b).id FROM scd2_join(NULL::h, NULL::h, %s)", condition) == [(1, 1)]


@pytest.mark.parametrize("columns", [["dbt_valid_from"], ["dbt_valid_from", "dbt_valid_to"]])
def test_time_columns_that_were_turned_into_dates(conn, columns):
    for day in (1, 2):
        snapshot(conn, f"SELECT 1 AS id, {day} AS n", "h", "id", as_of=moment(day))
    for column in columns:
        conn.execute(f"ALTER TABLE h ALTER {column} TYPE date")
    life = [(moment(1), "insert"), (moment(2), "update")]
    assert rows(conn, "SELECT changed_at, change FROM scd2_changes(NULL::h)") == life
    assert rows(conn, "SELECT valid_from, change FROM scd2_history('h', 1)") == life
    assert value(conn, "SELECT change FROM scd2_diff(NULL::h, %s)", moment(1)) == "update"
