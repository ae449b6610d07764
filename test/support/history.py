"""Shorthands for tests that snapshot table src into table snap by key id."""

from contextlib import contextmanager

import psycopg
import pytest

from harness.database import rows, snapshot, value

META = "dbt_scd_id text, dbt_updated_at timestamptz, dbt_valid_from timestamptz, dbt_valid_to timestamptz"
COUNTS = ("inserted", "updated", "deleted", "overwritten", "unchanged", "stale", "late")


def run(conn, source="src", target="snap", key="id", **options):
    """One run's counts, without those that are zero."""
    result = snapshot(conn, source, target, key, **options)
    return {name: getattr(result, name) for name in COUNTS if getattr(result, name)}


def need_caseless_collation(conn):
    """Makes collation caseless, or skips the test."""
    try:
        conn.execute("""
            CREATE COLLATION IF NOT EXISTS caseless
            (provider = icu, locale = 'und-u-ks-level2', deterministic = false)
        """)
    except psycopg.errors.FeatureNotSupported:
        pytest.skip("this server has no ICU")


def column_types(conn, table="snap"):
    return dict(
        rows(
            conn,
            """SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
               WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped""",
            table,
        )
    )


def digest(conn, query):
    """Stands for the query's rows, in any order."""
    return rows(conn, f"SELECT count(*), sum(hashtextextended(q::text, 0)) FROM ({query}) AS q")[0]


def state(conn, table="snap"):
    """All that a refused or interrupted run must leave alone."""
    columns = column_types(conn, table)
    return columns, columns and digest(conn, f"TABLE {table}"), value(conn, "SELECT count(*) FROM scd2_runs")


def refused(conn, sqlstate, *mentions, **call):
    """Checks that the run is refused with a hint, names `mentions` and writes nothing. Returns the error."""
    target = call.get("target", "snap")
    before = state(conn, target)
    with pytest.raises(psycopg.Error) as raised:
        run(conn, **call)
    error = raised.value.diag
    said = f"{error.message_primary}\n{error.message_detail}\n{error.message_hint}"
    assert error.sqlstate == sqlstate, said
    assert error.message_hint, said
    assert [mention for mention in mentions if mention not in said] == [], said
    assert state(conn, target) == before
    return error


@contextmanager
def warnings_of(conn):
    """Collects each warning with its hint."""
    seen = []

    def note(notice):
        if notice.severity_nonlocalized == "WARNING":
            seen.append(f"{notice.message_primary}\n{notice.message_hint}")

    conn.add_notice_handler(note)
    yield seen
    conn.remove_notice_handler(note)


def timeline(conn, columns="id, v", table="snap"):
    """Each version as text: the columns, then the days of the month on which it starts and ends."""
    query = f"""
        SELECT array_to_string(ARRAY[{", ".join(f"{column}::text" for column in columns.split(","))},
                                     extract(day FROM dbt_valid_from) || '-'
                                     || coalesce(extract(day FROM dbt_valid_to)::text, '')], ' ', 'NULL')
        FROM {table} ORDER BY {columns.split(",")[0]}, dbt_valid_from"""
    return [line for (line,) in rows(conn, query)]


def day(number):
    return f"2024-01-{number:02}"


def assert_sound(conn, key="id", table="snap"):
    """No empty period, no overlap, no second open version and no repeated id."""
    faults = f"""
        SELECT count(*) FILTER (WHERE dbt_valid_from >= dbt_valid_to),
               count(*) FILTER (WHERE next_from < coalesce(dbt_valid_to, 'infinity')),
               count(*) - count(DISTINCT dbt_scd_id COLLATE "C")
        FROM (SELECT dbt_scd_id, dbt_valid_from, dbt_valid_to,
                     lead(dbt_valid_from) OVER (PARTITION BY {key} ORDER BY dbt_valid_from) AS next_from
              FROM {table}) AS versions"""
    assert rows(conn, faults) == [(0, 0, 0)]


def assert_current(conn, columns="id, v", source="src", table="snap"):
    """The open versions are exactly the source's rows."""
    assert digest(conn, f"SELECT {columns} FROM {table} WHERE dbt_valid_to IS NULL") == digest(
        conn, f"SELECT {columns} FROM {source}"
    )


def make_source(conn, size=3):
    conn.execute(f"CREATE TABLE src AS SELECT id, 'v' || id AS v FROM generate_series(1, {size}) AS id")


def live_through_changes(conn, source="src", target="snap", edit=None, **options):
    """Takes the three rows of make_source() through an idle run, each kind of change and a return."""

    def step(number, statement):
        if statement:
            (edit or conn.execute)(statement)
        return run(conn, source, target, hard_deletes="invalidate", as_of=day(number), **options)

    assert step(1, None) == {"inserted": 3}
    assert step(2, None) == {"unchanged": 3}
    assert step(
        3,
        "UPDATE src SET v = 'new' WHERE id = 1; UPDATE src SET id = 4, v = 'v4' WHERE id = 2",
    ) == {"inserted": 1, "updated": 1, "deleted": 1, "unchanged": 1}
    assert step(4, "INSERT INTO src VALUES (2, 'back')") == {"inserted": 1, "unchanged": 3}
    assert step(5, None) == {"unchanged": 4}


LIFE = ["1 v1 1-3", "1 new 3-", "2 v2 1-3", "2 back 4-", "3 v3 1-", "4 v4 3-"]
