"""Sources behind postgres_fdw, whose remote snapshot lasts for the whole local transaction."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.database import value
from support.history import assert_current, run
from support.waiting import wait_for

CALL = "SELECT updated FROM scd2_snapshot('remote', 'snap', 'id', hard_deletes => 'invalidate')"


@pytest.fixture(autouse=True)
def remote(conn, database):
    cluster = database.cluster
    conn.execute(f"""
        CREATE TABLE src (id, v) AS VALUES (1, 'old');
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw OPTIONS (
            host '{cluster.host}', port '{cluster.port}', dbname '{database.name}', use_remote_estimate 'on');
        CREATE USER MAPPING FOR CURRENT_USER SERVER here OPTIONS (user '{conn.info.user}');
        CREATE TABLE parent (id int, v text) PARTITION BY RANGE (id);
        CREATE FOREIGN TABLE remote PARTITION OF parent DEFAULT SERVER here OPTIONS (table_name 'src');
        CREATE FOREIGN TABLE other (id int) SERVER here OPTIONS (table_name 'src');
        CREATE VIEW over AS TABLE remote;
        CREATE FUNCTION fetched() RETURNS SETOF src LANGUAGE plpgsql
            AS 'BEGIN RETURN QUERY TABLE remote; END'""")


@pytest.fixture
def late(database):
    """A READ COMMITTED transaction, which the runs of `conn` overtake."""
    with database.connect(autocommit=False) as late:
        late.execute("SELECT")
        yield late


def take(conn, source="remote", **options):
    return run(conn, source, hard_deletes="invalidate", **options)


def overtake(conn):
    conn.execute("UPDATE src SET v = 'new'; INSERT INTO src VALUES (2, 'new')")
    take(conn)


def assert_must_retry(conn, late, source="remote", **options):
    with pytest.raises(psycopg.errors.SerializationFailure, match=r"(?s)foreign rows.*HINT"):
        take(late, source, **options)
    late.rollback()
    assert take(late, source, **options) == {"unchanged": 2}
    late.commit()
    assert_current(conn)


def wait_until_blocked(conn, waiter):
    wait_for(lambda: value(conn, "SELECT pg_blocking_pids(%s)", waiter.info.backend_pid))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("remote", {}),
        ("over", {}),
        ("parent", {}),
        ("SELECT * FROM src WHERE id IN (SELECT id FROM remote)", {}),
        ("SELECT * FROM fetched()", {}),
        ("src", {"deleted_when": "id NOT IN (SELECT id FROM remote)"}),
        ("src", {"delete_scope": "id NOT IN (SELECT id FROM remote)"}),
    ],
)
def test_each_way_to_read_old_rows(conn, late, source, options):
    take(conn)
    late.execute("TABLE remote")
    overtake(conn)
    assert_must_retry(conn, late, source, **options)


@pytest.mark.parametrize(
    "earlier",
    [
        "TABLE other",
        "EXPLAIN TABLE remote",
        "SAVEPOINT s; TABLE remote; ROLLBACK TO s",
        "DO 'BEGIN PERFORM FROM remote; RAISE division_by_zero; EXCEPTION WHEN OTHERS THEN END'",
        "TABLE other; DROP FOREIGN TABLE other",
        "SELECT scd2_snapshot('remote', 'elsewhere', 'id')",
    ],
)
def test_each_way_to_get_an_old_snapshot_before_the_first_run(conn, late, earlier):
    late.execute(earlier)
    overtake(conn)
    assert_must_retry(conn, late)


def test_a_local_run_goes_on_and_hides_nothing(conn, late):
    late.execute("TABLE remote")
    overtake(conn)
    assert take(late, "src") == {"unchanged": 2}
    assert_must_retry(conn, late)


def test_a_statement_that_was_planned_remotely_before_it_waited(conn, database, late):
    take(late, "src")
    with database.connect() as waiter, ThreadPoolExecutor() as pool:
        waiting = pool.submit(waiter.execute, f"{CALL} WHERE random() < 2 OR EXISTS (TABLE other)")
        wait_until_blocked(conn, waiter)
        conn.execute("UPDATE src SET v = 'new'")
        assert take(late) == {"updated": 1}
        late.commit()
        with pytest.raises(psycopg.errors.SerializationFailure):
            waiting.result()
    assert_current(conn)


@pytest.mark.parametrize(
    "statement",
    [CALL, f"BEGIN; SAVEPOINT s; {CALL}; {CALL}; COMMIT"],
    ids=["autocommit", "twice in a savepoint"],
)
def test_runs_that_only_wait_for_each_other(conn, database, late, statement):
    take(late, "src")
    with database.connect() as waiter, ThreadPoolExecutor() as pool:
        waiter.execute("TABLE remote")  # the connection outlives its transaction
        waiting = pool.submit(waiter.execute, statement)
        wait_until_blocked(conn, waiter)
        conn.execute("UPDATE src SET v = 'new'")
        assert take(late) == {"updated": 1}
        conn.execute("UPDATE src SET v = 'newest'")
        late.commit()
        waiting.result()
    assert_current(conn)
    assert value(conn, "SELECT count(*) FROM snap") == 3


def test_a_transaction_that_nobody_overtook(conn):
    take(conn)
    conn.execute("UPDATE src SET v = 'new'")
    with conn.transaction():
        conn.execute("TABLE remote")
        assert [take(conn), take(conn)] == [{"updated": 1}, {"unchanged": 1}]
