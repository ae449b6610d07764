"""A backend does not grow with the number of runs that it makes."""

import pytest

from harness.database import rows, value
from support.history import make_source

# Each run has a version to close, and every other one a key that leaves or returns.
RUN = """
    UPDATE src SET v = n WHERE id = 1;
    UPDATE src SET id = 2 + n % 4 / 2 * 9 WHERE v = 'v2';
    PERFORM scd2_snapshot((ARRAY['src', 'TABLE src LIMIT 1e9'])[1 + n / 50 % 2], 'snap',
                          'id, id || ''-''', cols => 'v, upper(v)', hard_deletes => 'invalidate');
    IF n % 100 = 0 THEN DELETE FROM snap; END IF;"""


@pytest.fixture
def conn(conn):
    make_source(conn)
    conn.execute("SET client_min_messages = warning")
    return conn


def repeat(conn, count, body):
    conn.execute(f"DO $$ BEGIN FOR n IN 1..{count} LOOP {body} END LOOP; END $$")


# Where the server notes, until a transaction ends, its subtransactions and the rows that it changed twice.
SERVERS_OWN = "name IN ('TopTransactionContext', 'Combo CIDs')"


def used(conn):
    return value(conn, "SELECT sum(used_bytes) FROM pg_backend_memory_contexts")


@pytest.mark.slow
def test_10000_runs_in_one_connection(conn):
    repeat(conn, 200, f"{RUN} COMMIT;")
    used(conn)
    before = used(conn)
    repeat(conn, 10_000, f"{RUN} COMMIT;")
    # The smallest leak is 8 bytes a run.
    assert used(conn) - before < 8 * 10_000


def test_1000_runs_in_one_transaction(conn):
    conn.execute("CREATE TABLE sizes (n int, scd2 bigint, server bigint)")
    # Measured within the one statement, whose end would free a leak.
    measure = f"""
        INSERT INTO sizes SELECT n, sum(used_bytes) FILTER (WHERE NOT {SERVERS_OWN}),
                                 sum(used_bytes) FILTER (WHERE {SERVERS_OWN})
        FROM pg_backend_memory_contexts"""
    repeat(conn, 1299, f"{RUN} IF n % 100 = 99 THEN {measure}; END IF;")
    ((scd2, server),) = rows(
        conn,
        "SELECT b.scd2 - a.scd2, b.server - a.server FROM sizes a, sizes b WHERE (a.n, b.n) = (299, 1299)",
    )
    assert scd2 < 8 * 1000
    assert server < 500 * 1000


def test_failed_runs(conn):
    failing = """
        BEGIN PERFORM scd2_snapshot('TABLE src UNION ALL TABLE src', 'snap'); ASSERT false;
        EXCEPTION WHEN unique_violation THEN END; COMMIT;"""
    repeat(conn, 1, RUN)
    repeat(conn, 100, failing)
    used(conn)
    before = used(conn)
    repeat(conn, 1000, failing)
    assert used(conn) - before < 8 * 1000
