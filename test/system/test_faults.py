"""A cancelled, killed or starved run leaves the table as before or as after, and the next is right."""

import itertools
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date, timedelta

import psycopg
import pytest

from harness.database import Database, rows, value
from support.history import assert_sound, column_types, digest, make_source, run, state

FAULTS = int(os.environ.get("SCD2_FAULTS", "10"))
ROWS = int(os.environ.get("SCD2_FAULT_ROWS", "20000"))
SEED = int(os.environ.get("SCD2_SEED", "1"))

# What happens to each table before a run. Seven, so that in time each meets each of the five faults.
OCCASIONS = {
    "first run": "DROP TABLE IF EXISTS {table}",
    "later run": "",
    "spilling": "SET maintenance_work_mem = '1MB'",
    "widening": "ALTER TABLE {table} ALTER id TYPE int",
    "new column": "ALTER TABLE {table} DROP w",
    "takeover": "CREATE TABLE copy AS TABLE {table}; DROP TABLE {table}; ALTER TABLE copy RENAME TO {table}",
    "by SQL": "CREATE OR REPLACE RULE idle AS ON DELETE TO {table} DO NOTHING",
}
KINDS = ("cancel", "timeout", "terminate", "kill", "shutdown")


def connect_when_up(database):
    deadline = time.monotonic() + 300
    while True:
        try:
            return database.connect()
        except psycopg.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def run_into_fault(database, conn, kind, delay, call):
    """Closes the connection. Returns whether the fault came before the run's result."""
    backend = conn.info.backend_pid
    if kind == "timeout":
        conn.execute(f"SET statement_timeout = {max(1, round(delay * 1000))}")
    with ThreadPoolExecutor() as pool, database.connect() as bystander:
        result = pool.submit(run, conn, **call)
        time.sleep(delay)
        if kind in ("cancel", "terminate"):
            bystander.execute(f"SELECT pg_{kind}_backend({backend})")
        elif kind == "shutdown":
            # What pg_ctl sends for an immediate shutdown, without the time that pg_ctl takes to start.
            os.kill(int((database.cluster.data / "postmaster.pid").read_text().split()[0]), signal.SIGQUIT)
            while database.cluster.running:
                time.sleep(0.02)
            database.cluster.start()
        elif kind == "kill":
            os.kill(backend, signal.SIGKILL)
            with suppress(psycopg.OperationalError):
                bystander.execute("SELECT pg_sleep(300)")
        error = result.exception()
    conn.close()
    assert error is None or isinstance(error, psycopg.OperationalError), error
    return error is not None


def contents(conn, table):
    columns = column_types(conn, table)
    return columns, columns and digest(conn, f"TABLE {table}")


@pytest.mark.slow
def test_faults_at_random_points(new_cluster):
    rng = random.Random(SEED)
    database = Database(new_cluster({"autovacuum": "off"}))
    conn = database.connect()
    conn.execute(f"""
        CREATE EXTENSION scd2; CREATE EXTENSION amcheck;
        CREATE TABLE original AS
        SELECT id::bigint, md5(id::text) AS v, id AS w FROM generate_series(1, {ROWS}) id;
        CREATE TABLE src (LIKE original)""")
    hits = Counter()
    for number, occasion in enumerate(itertools.cycle(OCCASIONS)):
        if hits.total() == FAULTS:
            break
        kind = KINDS[hits.total() % len(KINDS)]
        conn.execute(f"""
            TRUNCATE src;
            INSERT INTO src
            SELECT id, v || (id + {number}) / 3, w FROM original WHERE (id + {number}) % 10 <> 0""")
        for table in ("spared", "snap"):
            conn.execute(OCCASIONS[occasion].format(table=table))
        call = {"hard_deletes": "new_record", "as_of": date(2020, 1, 1) + timedelta(number)}

        started = time.monotonic()
        counts = run(conn, target="spared", **call)
        duration = time.monotonic() - started
        before, after = state(conn), contents(conn, "spared")
        hit = run_into_fault(database, conn, kind, rng.uniform(0, duration), call)
        hits[kind] += hit

        conn = connect_when_up(database)
        context = f"{kind} during {occasion}, round {number}, seed {SEED}"
        if state(conn) == before:
            assert hit, context
            assert run(conn, **call) == counts, context
        assert contents(conn, "snap") == after, context
        assert state(conn)[-1] == before[-1] + 1, context
        assert set(run(conn, **call)) == {"unchanged"}, context
        indexes = "SELECT bt_index_check(indexrelid, true) FROM pg_index WHERE indrelid = 'snap'::regclass"
        assert len(rows(conn, indexes)) == 2, context
    assert_sound(conn)
    assert value(conn, "SELECT count(*) FROM pg_ls_tmpdir()") == 0
    conn.close()
    print(f"\n{hits.total()} runs interrupted in {number} rounds: {dict(hits)}")


@pytest.mark.parametrize("source", ["src", "TABLE src LIMIT 1e9"])
def test_running_out_of_temporary_space(conn, source):
    make_source(conn, 40_000)
    conn.execute("SET maintenance_work_mem = '1MB'")
    for counts in ({"inserted": 40_000}, {"updated": 40_000}):
        before = state(conn)
        # Each limit is reached at a later stage of the run, until one is enough.
        for limit in (100 * 2**step for step in itertools.count()):
            conn.execute(f"SET temp_file_limit = {limit}")
            with suppress(psycopg.errors.ConfigurationLimitExceeded):
                assert run(conn, source) == counts
                break
            conn.execute("RESET temp_file_limit")
            assert state(conn) == before
            assert (
                rows(conn, "SELECT FROM pg_ls_tmpdir() WHERE name ^@ ('pgsql_tmp' || pg_backend_pid())") == []
            )
        assert limit > 100
        conn.execute("RESET temp_file_limit; UPDATE src SET v = v || '!'")
    assert_sound(conn)


@pytest.mark.parametrize("target", ["existing", "new"])
def test_an_endless_source_can_be_cancelled(conn, target):
    run(conn, "SELECT 1::bigint AS id", "existing")
    conn.execute("SET statement_timeout = 200")
    with pytest.raises(psycopg.errors.QueryCanceled):
        run(conn, "SELECT generate_series(1, 1e15::bigint) AS id", target)


def test_a_prepared_run_survives_a_crash_and_keeps_its_turn(new_cluster):
    database = Database(new_cluster({"max_prepared_transactions": 1}))
    with database.connect() as conn:
        make_source(conn)
        conn.execute("CREATE EXTENSION scd2")
        conn.execute("BEGIN; SELECT scd2_snapshot('src', 'snap', 'id'); PREPARE TRANSACTION 'run'")
    database.cluster.crash()
    database.cluster.start()
    with database.connect() as conn:
        conn.execute("SET lock_timeout = 10")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            run(conn)
        conn.execute("RESET lock_timeout")
        conn.execute("COMMIT PREPARED 'run'")
        assert run(conn) == {"unchanged": 3}


def test_a_run_that_is_rolled_back_is_forgotten(conn):
    make_source(conn)
    run(conn)
    conn.execute("UPDATE src SET v = 'new' WHERE id = 1")
    before = state(conn)
    with conn.transaction():
        with conn.transaction(force_rollback=True):
            run(conn, hard_deletes="new_record")
        assert state(conn) == before
        assert run(conn) == {"updated": 1, "unchanged": 2}
