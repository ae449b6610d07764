"""The SQL in a hint runs as it stands, removes the cause, and leaves the past reading as it did."""

import re

import pytest

from harness.database import rows
from harness.system import CHECKOUT
from support.history import day, refused, run

STATEMENT = r"\b(?:ALTER (?:TABLE|EXTENSION)|SELECT|CREATE|DROP|UPDATE|DELETE FROM) "
# Each file whose hints have a statement, and a test that runs it.
FOLLOWED = {
    "install/protection.sql": "test_no_cascade_takes_a_column",
    "src/capture/requirements.cpp": "test_each_hint_leads_to_capture",
    "src/citus/readiness.cpp": "test_an_extension_that_is_older_than_citus_needs_creating_again",
    "src/jobs/schedule.cpp": "test_each_hint_of_scd2_schedule_leads_to_a_job",
    "src/snapshot/tracked.cpp": "test_a_plain_call_with_another_definition_is_refused",
    "src/snapshot/renames.cpp": "test_columns_that_seem_renamed",
    "src/table/extension.cpp": "test_until_the_update_calls_fail_with_its_statement",
    "src/table/history.cpp": "test_following_the_hint_keeps_the_past_of_tables_that_dbt_wrote",
    "src/table/retype.cpp": "test_a_column_of_another_type",
    "src/citus/citus.cpp": "test_a_target_distributed_outside_its_key_is_refused",
}


def follow(conn, error):
    """In a session whose settings are not the run's."""
    statements = error.message_hint[re.search(STATEMENT, error.message_hint).start() :]
    with conn.transaction():
        conn.execute(f"SET LOCAL TimeZone = 'Asia/Tokyo'; SET LOCAL search_path = ''; {statements}")


def past(conn, column):
    return rows(
        conn, f"SELECT id, {column}, dbt_scd_id FROM scd2_as_of(NULL::snap, '2024-01-01') ORDER BY id"
    )


@pytest.mark.parametrize(
    ("old", "new", "obstacle", "kept_in"),
    [
        ("7", "'7'::text", "", "v::int"),
        ("7.50", "7.5::float8", "", "v::numeric"),
        ("timestamp '2024-01-01 12:00'", "timestamptz '2024-01-01 12:00Z'", "", "v AT TIME ZONE 'UTC'"),
        ("timestamptz '2024-01-01 23:00Z'", "timestamp '2024-01-01 23:00'", "", "v AT TIME ZONE 'UTC'"),
        ("ROW(7)::pair", "'(7)'::text", "", "v::pair"),
        ("7", "'7'::text", "CREATE VIEW report AS SELECT v FROM snap", "v_old"),
        ("7.5::float8", "8", "", "v_old"),
        ("5", "true", "", "v_old"),
        ("'007'::text", "7", "", "v_old"),
        ("'seven'::text", "7", "ALTER TABLE snap ADD v_old int", "v_old2"),
        ("timestamptz '2024-01-01 12:00Z'", "date '2024-01-01'", "", "v_old"),
        ("""'{"a": 1, "a": 2}'::json""", """'{"a": 2}'::jsonb""", "", "v_old"),
    ],
)
def test_a_column_of_another_type(conn, old, new, obstacle, kept_in):
    conn.execute("CREATE TYPE pair AS (a int)")
    run(conn, f"SELECT 1 AS id, {old} AS v", as_of=day(1))
    conn.execute(obstacle or "SELECT")
    before = past(conn, "v")
    follow(conn, refused(conn, "42804", source=f"SELECT 1 AS id, {new} AS v"))
    counts = run(conn, f"SELECT 1 AS id, {new} AS v")
    assert counts == {"updated" if "old" in kept_in else "unchanged": 1}
    assert past(conn, kept_in) == before


def test_a_key_is_converted_only_if_it_stays_the_same(conn):
    run(conn, "SELECT '007' AS id")
    assert not re.search(STATEMENT, refused(conn, "42804", source="SELECT 7 AS id").message_hint)
    conn.execute("UPDATE snap SET id = '7'")
    follow(conn, refused(conn, "42804", source="SELECT 7 AS id"))
    assert run(conn, "SELECT 7 AS id") == {"unchanged": 1}


def test_columns_that_seem_renamed(conn):
    source = "SELECT id, 'e' || id AS {}, -id AS {} FROM generate_series(1, 50) AS id"
    run(conn, source.format("email", "n"), as_of=day(1))
    before = past(conn, "email, n")
    follow(conn, refused(conn, "23000", source=source.format('"E-mail"', "number")))
    assert run(conn, source.format('"E-mail"', "number")) == {"unchanged": 50}
    assert past(conn, '"E-mail", number') == before


def test_every_hint_with_a_statement_is_followed_by_a_test():
    in_prose = re.compile(rf"(?:[a-z]: |\brun ){STATEMENT}|do: ")
    sources = [*CHECKOUT.glob("src/**/*.cpp"), *CHECKOUT.glob("install/[!s]*.sql")]
    found = {str(path.relative_to(CHECKOUT)) for path in sources if in_prose.search(path.read_text())}
    assert found == FOLLOWED.keys()
    tests = "".join(path.read_text() for path in CHECKOUT.glob("test/**/*.py"))
    assert [name for name in FOLLOWED.values() if f"def {name}(" not in tests] == []
