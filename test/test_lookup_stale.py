"""Lookups whose table changes after their statement is prepared, or while it waits for a lock."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import psycopg
import pytest

from harness.database import rows, snapshot, value
from support.waiting import wait_for

SUMS = [
    "SELECT sum(v) FROM scd2_current(NULL::h)",
    "SELECT sum(v) FROM scd2_as_of(NULL::h, 'infinity') WHERE v > 0",
    "SELECT sum(v) FROM (SELECT * FROM scd2_current(NULL::h)) AS inner_query",
    "SELECT sum((SELECT c.v)) FROM scd2_current(NULL::h) AS c",
    "SELECT sum(v) FROM scd2_current(NULL::h) WITH ORDINALITY",
    "SELECT sum((after).v) FROM scd2_diff(NULL::h, NULL)",
    "SELECT sum((a).v) FROM scd2_join(NULL::h, NULL::h, 'a.id = b.id') WHERE valid_to IS NULL",
]
COUNTS = [
    "SELECT count(*) FROM scd2_as_of(NULL::h, '2026-03-01')",
    "SELECT count(*) FROM scd2_diff(NULL::h, NULL)",
    "SELECT count(*) FROM scd2_changes(NULL::h, until => '2026-03-01')",
    "SELECT count(*) FROM scd2_join(NULL::h, NULL::h, 'a.id = b.id') WHERE valid_from = '2026-03-01'",
    "SELECT count(*) FROM scd2_history('h', 1) WHERE change = 'insert'",
    "SELECT count(scd2_lookup('h', 1))",
]
WIDE = 5_000_000_000


def run(conn, v, **options):
    snapshot(conn, f"SELECT 1 AS id, {v} AS v", "h", "id", **options)


@pytest.mark.parametrize("query", SUMS)
def test_a_kept_statement_follows_a_column_that_changes_type(database, conn, query):
    run(conn, 1)
    conn.execute(
        f"CREATE FUNCTION total() RETURNS text LANGUAGE plpgsql AS $$ BEGIN RETURN ({query}); END $$"
    )
    with database.connect() as reader:
        reader.execute(f"PREPARE q AS SELECT ({query})::text")

        def check(expected):
            assert [value(reader, "EXECUTE q"), value(reader, "SELECT total()")] == [str(expected)] * 2

        check(1)
        for v in (WIDE, Decimal("2.5")):
            # This makes the session forget its descriptions of tables.
            conn.execute("CREATE OR REPLACE FUNCTION anything() RETURNS int RETURN 1")
            reader.execute("SELECT")
            run(conn, v)
            check(v)
        conn.execute("ALTER TABLE h ALTER v TYPE int USING v::bigint % 10")
        check(3)


@pytest.mark.parametrize("query", SUMS[:4])
@pytest.mark.parametrize("change", ["ALTER v TYPE int", "DROP v, ADD v int DEFAULT 3"])
def test_a_statement_that_went_stale_before_its_first_use_is_refused_once(database, conn, query, change):
    run(conn, 2.5)
    with database.connect() as reader:
        reader.execute(f"PREPARE q AS SELECT ({query})::text")
        conn.execute(f"ALTER TABLE h {change}")
        with pytest.raises(psycopg.errors.SerializationFailure, match=r"columns of public\.h changed"):
            reader.execute("EXECUTE q")
        assert value(reader, "EXECUTE q") == "3"


def test_a_view_outlives_a_column_that_it_does_not_use(conn):
    run(conn, 1)
    conn.execute(
        "CREATE VIEW ids AS SELECT id FROM scd2_current(NULL::h) JOIN (SELECT 1 AS id) AS j USING (id)"
    )
    conn.execute("ALTER TABLE h DROP v")
    assert rows(conn, "TABLE ids") == [(1,)]


def behind_a_rewrite(database, conn, statement):
    """Runs it in a session that has to wait for a run that widens a column."""
    run(conn, 1, as_of="2026-03-01")
    with database.connect() as reader, ThreadPoolExecutor() as pool:
        reader.execute("SELECT * FROM scd2_current(NULL::h)")
        with conn.transaction():
            run(conn, WIDE)
            result = pool.submit(reader.execute, statement)
            wait_for(lambda: value(conn, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        cursor = result.result()
        return cursor.fetchone()[0] if cursor.description else value(reader, "FETCH counted")


@pytest.mark.parametrize("query", COUNTS)
def test_a_lookup_that_waits_for_a_rewrite_finds_the_rows(database, conn, query):
    assert behind_a_rewrite(database, conn, query) == 1


@pytest.mark.parametrize(
    "statement",
    [
        f"DECLARE counted CURSOR WITH HOLD FOR {COUNTS[0]}",
        "SELECT count(*) FROM scd2_current(NULL::h) WITH ORDINALITY",
    ],
)
def test_one_that_cannot_take_another_snapshot_is_right_or_refused(database, conn, statement):
    """Some servers lock a row type's table while they analyze the statement, which is early enough."""
    try:
        assert behind_a_rewrite(database, conn, statement) == 1
    except psycopg.errors.SerializationFailure as error:
        assert "rewritten" in str(error)


@pytest.mark.parametrize("query", COUNTS)
def test_a_transaction_that_predates_a_rewrite_is_refused(database, conn, query):
    run(conn, 1, as_of="2026-03-01")
    with database.connect() as reader, database.connect() as other:
        for session in (reader, other):
            session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        conn.execute("ALTER TABLE h ADD harmless int; GRANT SELECT ON h TO PUBLIC")
        assert value(other, query) == 1
        other.execute("COMMIT")
        run(conn, WIDE)
        with pytest.raises(psycopg.errors.SerializationFailure, match="rewritten"):
            reader.execute(query)


def test_a_cursor_that_starts_after_a_rewrite_of_a_partitioned_table(conn):
    conn.execute("""
        CREATE TABLE h (id int, v int, dbt_scd_id text, dbt_updated_at timestamptz,
                        dbt_valid_from timestamptz, dbt_valid_to timestamptz) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF h DEFAULT
    """)
    run(conn, 1)
    with conn.transaction():
        conn.execute("DECLARE changes CURSOR FOR SELECT change FROM scd2_changes(NULL::h)")
        conn.execute("ALTER TABLE h ALTER v TYPE bigint")
        assert rows(conn, "FETCH ALL changes") == [("insert",)]
