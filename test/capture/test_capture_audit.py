"""Under concurrent writers and faults, the history equals what a trigger saw, change for change."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import groupby

import psycopg
import pytest

from harness.database import Database, rows, value
from support.capture import SETTINGS, assert_current, run, start
from support.waiting import wait_for

FAULTS = int(os.environ.get("SCD2_CAPTURE_FAULTS", "100"))
KEYS = 12
TABLES = ("t", "u")
AUDITED = """
    CREATE SCHEMA shop;
    CREATE TABLE shop.t (id int PRIMARY KEY, v text, big text);
    CREATE TABLE shop.u (LIKE shop.t INCLUDING ALL) PARTITION BY HASH (id);
    CREATE TABLE shop.u0 PARTITION OF shop.u FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE shop.u1 PARTITION OF shop.u FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE PUBLICATION shop FOR TABLES IN SCHEMA shop;

    -- A row without an id is a truncation, and one without a state a deletion.
    CREATE TABLE audit (n bigserial, xid xid8 DEFAULT pg_current_xact_id(), tab text, id int, state text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF TG_OP <> 'INSERT' THEN INSERT INTO audit (tab, id) VALUES (TG_ARGV[0], OLD.id); END IF;
        IF TG_OP IN ('INSERT', 'UPDATE') THEN
            INSERT INTO audit (tab, id, state) VALUES (TG_ARGV[0], NEW.id, concat(NEW.v, md5(NEW.big)));
        END IF;
        RETURN NULL;
    END $$;
""" + "".join(
    f"""ALTER TABLE shop.{table} ALTER big SET STORAGE EXTERNAL;
        CREATE TRIGGER rows AFTER INSERT OR UPDATE OR DELETE ON shop.{table}
            FOR EACH ROW EXECUTE FUNCTION audit('{table}');
        CREATE TRIGGER whole AFTER TRUNCATE ON shop.{table} EXECUTE FUNCTION audit('{table}');"""
    for table in TABLES
)


def statement(rng):
    table, key, other = f"shop.{rng.choice(TABLES)}", rng.randrange(KEYS), rng.randrange(KEYS)
    small, big = (
        f"'{rng.randrange(4)}'",
        rng.choice(["NULL", f"repeat('{rng.randrange(10, 99)}', 1200)", f"repeat('{key:02}', 1100)"]),
    )
    return rng.choices(
        [
            f"INSERT INTO {table} VALUES ({key}, {small}, {big}) ON CONFLICT (id) DO UPDATE SET v = {small}",
            f"UPDATE {table} SET v = {small} WHERE id = {key}",
            f"UPDATE {table} SET big = {big} WHERE id = {key}",
            f"UPDATE {table} SET id = {other} WHERE id = {key} AND {other} NOT IN (SELECT id FROM {table})",
            f"DELETE FROM {table} WHERE id = {key}",
            f"TRUNCATE {table}",
        ],
        [30, 30, 10, 20, 6, 0.5],
    )[0]


def write_one_transaction(conn, rng):
    conn.execute("BEGIN")
    for _ in range(rng.randint(1, 4)):
        if rng.random() < 0.25:
            end = rng.choice(["RELEASE s", "ROLLBACK TO s"])
            conn.execute(f"SAVEPOINT s; {statement(rng)}; {end}")
        else:
            conn.execute(statement(rng))
    end = rng.choice(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"])
    if rng.random() < 0.2:
        name = f"'{rng.getrandbits(64)}'"
        conn.execute(f"PREPARE TRANSACTION {name}")
        end += f" PREPARED {name}"
    # finish_prepared() may have been quicker.
    with suppress(psycopg.errors.UndefinedObject):
        conn.execute(end)


@contextmanager
def writers(database, seed, count=3):
    """They go on through deadlocks and restarts."""
    stopped = threading.Event()

    def write(rng):
        while not stopped.wait(0.01):
            with suppress(psycopg.OperationalError, psycopg.IntegrityError), database.connect() as conn:
                conn.execute("SET deadlock_timeout = '20ms'; SET lock_timeout = '200ms'")
                conn.execute(f"SET synchronous_commit = {rng.choice(['on', 'off'])}")
                while not stopped.wait(0.002):
                    write_one_transaction(conn, rng)

    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(write, random.Random(seed * count + i)) for i in range(count)]
        try:
            yield
        finally:
            stopped.set()
        for each in running:
            each.result()


def finish_prepared(conn):
    for (name,) in rows(conn, "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()"):
        with suppress(psycopg.errors.UndefinedObject, psycopg.errors.ObjectNotInPrerequisiteState):
            conn.execute(f"COMMIT PREPARED '{name}'")


def audited_changes(conn):
    """Each key's new states in order, with the transaction that made each. Row locks order the audit."""
    changes = {}
    entries = rows(conn, "SELECT tab, id, state, xid::text FROM audit ORDER BY n")
    for table in TABLES:
        for key in range(KEYS):
            own = [(xid, state) for tab, id_, state, xid in entries if tab == table and id_ in (key, None)]
            life = changes[table, key] = []
            for xid, group in groupby(own, lambda entry: entry[0]):
                *_, (_, state) = group
                if state != (life[-1][0] if life else None):
                    life.append((state, xid))
    return changes


def recorded_changes(conn):
    changes = {(table, key): [] for table in TABLES for key in range(KEYS)}
    for table in TABLES:
        query = (
            f"SELECT id, concat(v, md5(big)), dbt_valid_from, dbt_valid_to FROM history.{table} ORDER BY 3"
        )
        for key, state, begins, ends in rows(conn, query):
            life = changes[table, key]
            if life and life[-1][1] == begins:
                life.pop()
            life += [(state, begins)] + ([(None, ends)] if ends else [])
    return changes


def assert_equals_audit(conn, at_least):
    finish_prepared(conn)
    run(conn)
    audited, recorded = audited_changes(conn), recorded_changes(conn)
    times = set()
    for key, life in audited.items():
        assert [state for state, _ in recorded[key]] == [state for state, _ in life], key
        assert [time for _, time in recorded[key]] == sorted({time for _, time in recorded[key]})
        times |= {(xid, time) for (_, xid), (_, time) in zip(life, recorded[key], strict=True)}
    assert len(times) == len(dict(times)) == len({time for _, time in times}), (
        "a transaction has one time of its own"
    )
    assert len(times) >= at_least
    assert rows(conn, "SELECT run_id FROM scd2_runs WHERE 'capture_gap' = ANY (alerts)") == []
    for table in TABLES:
        assert_current(conn, table)
    return dict(times)


@pytest.mark.slow
def test_concurrent_writers(conn, database):
    start(conn, AUDITED)
    with writers(database, seed=0):
        while value(conn, "SELECT count(DISTINCT xid) FROM audit") < 600:
            run(conn)
            time.sleep(0.02)
    times = assert_equals_audit(conn, at_least=300)
    committed = dict(rows(conn, "SELECT DISTINCT xid::text, pg_xact_commit_timestamp(xid::xid) FROM audit"))
    assert all(time >= committed[xid] for xid, time in times.items())
    assert sum(time == committed[xid] for xid, time in times.items()) > 0.8 * len(times)


@pytest.mark.slow
def test_faults_at_random_points(new_cluster):
    cluster = new_cluster({**SETTINGS, "shared_buffers": "16MB"})
    cluster.psql("CREATE EXTENSION scd2")
    database = Database(cluster)
    rng = random.Random(1)
    with database.connect() as conn:
        start(conn, AUDITED)

    def connect():
        with suppress(psycopg.OperationalError):
            return database.connect()

    def keep_running(conn, rolls_back):
        while True:
            with conn.transaction(force_rollback=rolls_back):
                run(conn)
            if rolls_back:
                return

    faults = Counter()
    with writers(database, seed=1), ThreadPoolExecutor() as pool:
        for fault in rng.sample(
            ["cancel", "rollback", "terminate", "kill", "crash"],
            FAULTS,
            counts=[n * FAULTS for n in (30, 25, 25, 10, 10)],
        ):
            with wait_for(connect) as conn, wait_for(connect) as admin:
                finish_prepared(admin)
                pid = conn.info.backend_pid
                running = pool.submit(keep_running, conn, fault == "rollback")
                time.sleep(rng.uniform(0, 0.05))
                if fault == "terminate":
                    admin.execute("SELECT pg_terminate_backend(%s)", [pid])
                elif fault == "kill":
                    os.kill(pid, signal.SIGKILL)
                    with suppress(psycopg.OperationalError):
                        admin.execute("SELECT pg_sleep(60)")
                elif fault == "crash":
                    cluster.crash()
                    cluster.start()
                while not wait([running], 0.005).done:
                    if fault == "cancel":
                        conn.cancel()
                with suppress(psycopg.OperationalError):
                    running.result()
                faults[fault] += 1
    assert len(faults) == 5
    with wait_for(connect) as conn:
        assert_equals_audit(conn, at_least=FAULTS)
