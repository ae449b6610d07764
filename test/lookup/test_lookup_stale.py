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


@pytest.mark.parametrize("query", SUMS)
def test_a_statement_follows_a_change_before_its_first_use(database, conn, query):
    run(conn, 1)
    with database.connect() as reader:
        reader.execute(f"PREPARE q AS SELECT ({query})::text")
        run(conn, WIDE)
        assert value(reader, "EXECUTE q") == str(WIDE)


def keep_changes_quiet(conn):
    """As when the news of one reaches a statement that is already being planned."""
    conn.execute("ALTER EVENT TRIGGER scd2_before_ddl DISABLE")


@pytest.mark.parametrize("query", SUMS[:4])
@pytest.mark.parametrize("change", ["ALTER v TYPE int", "DROP v, ADD v int DEFAULT 3"])
def test_a_statement_that_went_stale_before_its_first_use_is_refused_once(database, conn, query, change):
    keep_changes_quiet(conn)
    run(conn, 2.5)
    with database.connect() as reader:
        reader.execute(f"PREPARE q AS SELECT ({query})::text")
        conn.execute(f"ALTER TABLE h {change}")
        with pytest.raises(psycopg.errors.SerializationFailure, match=r"columns of public\.h changed"):
            reader.execute("EXECUTE q")
        assert value(reader, "EXECUTE q") == "3"


@pytest.mark.parametrize("query", SUMS[4:])
def test_so_is_one_whose_columns_only_the_executor_checks(database, conn, query):
    keep_changes_quiet(conn)
    run(conn, 1)
    with database.connect() as reader:
        reader.execute(f"PREPARE q AS SELECT ({query})::text")
        run(conn, WIDE)
        with pytest.raises(psycopg.errors.DatatypeMismatch):
            reader.execute("EXECUTE q")
        assert value(reader, "EXECUTE q") == str(WIDE)


def test_a_lifted_length_limit_does_not_carry_a_long_value_past_another(database, conn):
    keep_changes_quiet(conn)
    run(conn, "'abc'")
    conn.execute("ALTER TABLE h ALTER v TYPE varchar(3); CREATE TABLE short (v varchar(3))")
    with database.connect() as reader:
        reader.execute("PREPARE q AS INSERT INTO short SELECT v FROM scd2_current(NULL::h)")
        run(conn, "'abcdef'::varchar")
        for error in (psycopg.errors.SerializationFailure, psycopg.errors.StringDataRightTruncation):
            with pytest.raises(error):
                reader.execute("EXECUTE q")


def test_a_view_of_whole_rows_gains_an_added_column(conn):
    run(conn, 1)
    conn.execute("CREATE VIEW whole AS SELECT to_jsonb(c) AS j FROM scd2_current(NULL::h) AS c")
    conn.execute("ALTER TABLE h ADD gone int; ALTER TABLE h DROP gone")
    run(conn, "2 AS added, 1")
    assert value(conn, "SELECT j -> 'added' FROM whole") == 2


def test_a_view_outlives_a_column_that_it_does_not_use(conn):
    run(conn, 1)
    conn.execute(
        "CREATE VIEW ids AS SELECT id FROM scd2_current(NULL::h) JOIN (SELECT 1 AS id) AS j USING (id)"
    )
    conn.execute("ALTER TABLE h DROP v")
    assert rows(conn, "TABLE ids") == [(1,)]


def behind(database, conn, change, statement):
    """Runs the statement in a session that has to wait for the change."""
    with database.connect() as reader, ThreadPoolExecutor() as pool:
        reader.execute("SELECT * FROM scd2_current(NULL::h)")
        with conn.transaction():
            change()
            result = pool.submit(reader.execute, statement)
            wait_for(lambda: value(conn, "SELECT count(*) FROM pg_locks WHERE NOT granted"))
        cursor = result.result()
        return cursor.fetchone()[0] if cursor.description else value(reader, "FETCH counted")


def behind_a_rewrite(database, conn, statement):
    run(conn, 1, as_of="2026-03-01")
    return behind(database, conn, lambda: run(conn, WIDE), statement)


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


@pytest.mark.parametrize(
    "call",
    [
        "scd2_stats('h')",
        "scd2_validate('h')",
        "scd2_repair('h', dry_run => true)",
        "scd2_undo('h', dry_run => true)",
        "scd2_prune('h', now(), dry_run => true)",
        "scd2_snapshot('SELECT 1 AS id', 'h', dry_run => true)",
    ],
)
def test_no_other_reader_takes_a_rewritten_table_for_an_empty_one(database, conn, call):
    run(conn, 1)
    with database.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        run(conn, WIDE)
        with pytest.raises(psycopg.errors.SerializationFailure):
            reader.execute(f"SELECT * FROM {call}")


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


def make_partitioned_history(conn):
    conn.execute("""
        CREATE TABLE h (id int, v int, dbt_scd_id text, dbt_updated_at timestamptz,
                        dbt_valid_from timestamptz, dbt_valid_to timestamptz) PARTITION BY LIST (id);
        CREATE TABLE part PARTITION OF h DEFAULT
    """)
    run(conn, 1, as_of="2026-03-01")


@pytest.mark.parametrize("query", [*COUNTS, "SELECT total_rows FROM scd2_stats('h')"])
def test_a_lookup_that_waits_for_one_partition_to_be_reloaded(database, conn, query):
    make_partitioned_history(conn)
    reload = "CREATE TABLE kept AS TABLE part; TRUNCATE part; INSERT INTO part TABLE kept"
    assert behind(database, conn, lambda: conn.execute(reload), query) == 1


def test_a_cursor_that_starts_after_a_rewrite_of_a_partitioned_table(conn):
    make_partitioned_history(conn)
    with conn.transaction():
        conn.execute("DECLARE changes CURSOR FOR SELECT change FROM scd2_changes(NULL::h)")
        conn.execute("ALTER TABLE h ALTER v TYPE bigint")
        assert rows(conn, "FETCH ALL changes") == [("insert",)]
