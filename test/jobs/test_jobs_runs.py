"""A run of a job: one moment for all tables, failures, guards, locks and progress."""

import os
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from harness.database import Database, call, rows, snapshot, value
from support.admin import refused, wait_for_waiters
from support.history import column_types, warnings_of
from support.jobs import BOTH_DONE, alerts, outcomes, run_job, track
from support.waiting import wait_for

RUNS = int(os.environ.get("SCD2_JOB_RUNS", "100"))


def test_totals_agree_at_every_run_time_while_money_moves(conn, database):
    conn.execute("CREATE SCHEMA shop")
    for table in ("checking", "savings"):
        conn.execute(f"""
            CREATE TABLE shop.{table} (id int PRIMARY KEY, balance int);
            INSERT INTO shop.{table} SELECT generate_series(1, 50), 100""")
    track(conn)
    stop = threading.Event()

    def move_money(seed):
        chance = random.Random(seed)
        with database.connect() as writer:
            while not stop.is_set():
                amount = chance.randint(1, 9)
                writer.execute(f"""
                    UPDATE shop.checking SET balance = balance - {amount} WHERE id = {chance.randint(1, 50)};
                    UPDATE shop.savings SET balance = balance + {amount} WHERE id = {chance.randint(1, 50)}
                """)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(move_money, seed) for seed in range(2)]
        try:
            for _ in range(RUNS):
                assert set(outcomes(conn).values()) == {"done"}
        finally:
            stop.set()
        for writer in writers:
            writer.result()

    times = [time for (time,) in rows(conn, "SELECT DISTINCT run_at FROM scd2_runs")]
    sums = """SELECT (SELECT sum(balance) FROM scd2_as_of(NULL::history.checking, %s)),
                     (SELECT sum(balance) FROM scd2_as_of(NULL::history.savings, %s))"""
    seen = {rows(conn, sums, time, time)[0] for time in times}
    assert len(times) == RUNS
    assert len(seen) > RUNS / 10
    assert {sum(pair) for pair in seen} == {10_000}


def test_a_failing_table_is_rolled_back_alone_with_its_ddl(shop):
    track(shop)
    run_job(shop)
    before = column_types(shop, "history.orders")
    shop.execute("""
        ALTER TABLE shop.orders DROP CONSTRAINT orders_pkey, ADD extra int;
        ALTER TABLE shop.orders RENAME v TO w;
        INSERT INTO shop.orders VALUES (1, 'twice');
        ALTER TABLE shop.staff ADD extra int DEFAULT 1""")
    with refused("23505") as raised:
        run_job(shop, on_error="abort")
    assert 'table history.orders of job "default"' in raised.value.diag.context
    assert value(shop, "SELECT count(*) FROM scd2_runs") == 2

    with warnings_of(shop) as warnings:
        result = run_job(shop)
    assert (result["orders"].outcome, result["orders"].inserted, result["staff"].updated) == (
        "failed",
        None,
        1,
    )
    assert [warning for warning in warnings if warning.startswith("history.orders failed: ")]
    assert column_types(shop, "history.orders") == before
    logged = "SELECT target::text, action, alerts, message FROM scd2_runs WHERE run_id = %s"
    message = result["orders"].message
    assert "on_duplicate" in message
    assert rows(shop, logged, result["orders"].run_id) == [("history.orders", "failed", ["failed"], message)]
    assert alerts(shop)["orders"] == ["failed"]

    shop.execute("DELETE FROM shop.orders WHERE w = 'twice'")
    assert outcomes(shop) == BOTH_DONE
    assert rows(shop, "SELECT FROM scd2_status WHERE last_error IS NOT NULL OR 'failed' = ANY (alerts)") == []


def test_idle_tables_beside_a_failing_one_are_each_logged_once(shop):
    for number in range(8):
        shop.execute(
            f"CREATE TABLE shop.t{number} (id int PRIMARY KEY); INSERT INTO shop.t{number} VALUES (1)"
        )
    track(shop)
    last = max(row.run_id for row in run_job(shop).values())
    for number in (2, 3, 7):
        shop.execute(f"ALTER TABLE shop.t{number} DROP CONSTRAINT t{number}_pkey")
        shop.execute(f"INSERT INTO shop.t{number} VALUES (1)")
    shop.execute("INSERT INTO shop.t5 VALUES (2)")
    result = run_job(shop)
    assert [name for name, row in result.items() if row.outcome != "done"] == ["t2", "t3", "t7"]
    logged = rows(shop, "SELECT target_name, run_id FROM scd2_runs WHERE run_id > %s ORDER BY 1", last)
    assert logged == [(row.target, row.run_id) for row in result.values()]
    assert value(shop, "SELECT count(*) FROM history.t5") == 2


def test_a_table_that_has_never_succeeded_is_in_the_status(shop):
    track(shop, "SELECT 1 AS id FROM shop.orders", "history.twice", key="id")
    status = "SELECT target, target_name, job, alerts, last_error IS NOT NULL FROM scd2_status"
    assert rows(shop, status) == [(None, "history.twice", "default", [], False)]
    run_job(shop)
    assert rows(shop, status) == [(None, "history.twice", "default", ["failed"], True)]
    assert value(shop, "SELECT to_regnamespace('history')") is None


def test_old_failures_expire_but_for_the_one_that_stands(shop):
    for name in ("a", "b"):
        track(shop, "SELECT 1 AS id FROM shop.orders", f"history.{name}", key="id")
    run_job(shop)
    run_job(shop)
    shop.execute("UPDATE scd2_internal.job_failures SET finished_at = now() - interval '31 days'")
    run_job(shop, target="history.a")
    assert rows(shop, "SELECT run_id FROM scd2_runs ORDER BY 1") == [(3,), (4,), (5,)]


def test_a_dry_run_writes_nothing(shop):
    track(shop)
    track(shop, "SELECT 1 AS id FROM shop.orders", "history.twice", key="id")
    shop.execute("CREATE TABLE shop.later (id int PRIMARY KEY); SET default_transaction_read_only = on")
    result = run_job(shop, dry_run=True)
    assert {name: (row.run_id, row.inserted) for name, row in result.items()} == {
        "later": (None, 0),
        "orders": (None, 2),
        "staff": (None, 1),
        "twice": (None, None),
    }
    assert rows(shop, "TABLE scd2_runs") == []
    with refused("25006"):
        run_job(shop)


@pytest.mark.parametrize(
    ("size", "left", "outcome", "alert"),
    [(99, 0, "done", ["unusual_deletes"]), (99, 60, "done", None), (100, 0, "failed", ["failed"]),
     (150, 51, "done", ["unusual_deletes"]), (150, 50, "failed", ["failed"])],
)  # fmt: skip
def test_a_small_deletion_raises_an_alert_and_a_large_one_a_guard(shop, size, left, outcome, alert):
    shop.execute(f"INSERT INTO shop.orders SELECT generate_series(3, {size})")
    track(shop)
    run_job(shop)
    shop.execute(f"DELETE FROM shop.orders WHERE id > {left}")
    assert outcomes(shop)["orders"] == outcome
    assert alerts(shop).get("orders") == alert
    assert outcomes(shop, target="history.orders", force=True) == {"orders": "done"}
    assert value(shop, "SELECT count(*) FROM scd2_current(NULL::history.orders)") == left


def test_a_plain_call_with_another_definition_is_refused(shop):
    track(shop, "shop.staff", "history.staff", exclude_cols="password")
    for _ in ("before the first run", "after it"):
        with refused("23000") as raised:
            snapshot(shop, "shop.staff", "history.staff", None, hard_deletes="invalidate")
        assert "password" not in column_types(shop, "history.staff")
        assert rows(shop, raised.value.diag.message_hint.split("do: ")[1])[0][1] == "done"
    same = {"hard_deletes": "INVALIDATE", "exclude_cols": ["password"], "cols": "all"}
    assert snapshot(shop, "SHOP.staff", "history.staff", "id", **same).unchanged == 1
    assert (
        snapshot(shop, "shop.staff", "history.staff", "id", exclude_cols="password", force=True).unchanged
        == 1
    )
    call(shop, "scd2_untrack", "history.staff")
    assert snapshot(shop, "shop.staff", "history.staff", "id").updated == 1


def test_a_job_keeps_its_search_path_and_zone(shop, database):
    shop.execute("SET search_path = shop, public; SET TimeZone = 'Asia/Tokyo'")
    track(shop, "SELECT id, (timestamptz '2024-01-01 20:00Z')::date AS day FROM orders", "days", key="id")
    with database.connect() as other:
        other.execute("CREATE TEMP TABLE orders (id int); CREATE TABLE public.orders (id int)")
        assert run_job(other)["days"].inserted == 2
        assert value(other, "SELECT DISTINCT day::text FROM shop.days") == "2024-01-02"
        settings = (
            "SELECT current_setting(unnest('{search_path,TimeZone,lock_timeout,deadlock_timeout}'::text[]))"
        )
        with other.transaction():
            run_job(other)
            assert rows(other, settings) == [('"$user", public',), ("UTC",), ("0",), ("1s",)]


def test_a_run_can_be_watched_and_cancelled(shop, database):
    track(shop)
    track(shop, "SELECT 1 AS id FROM pg_sleep(60)", "history.slow", key="id")
    with database.connect() as runner, ThreadPoolExecutor() as pool:
        running = pool.submit(run_job, runner)
        activity = f"SELECT query FROM pg_stat_activity WHERE pid = {runner.info.backend_pid}"
        wait_for(
            lambda: "/* scd2: job default, table 2 of 3, history.slow */ SELECT" in value(shop, activity)
        )
        runner.cancel()
        with refused("57014"):
            running.result()
    assert rows(shop, "TABLE scd2_runs") == []


@pytest.mark.parametrize("source", ["shop.orders", "SELECT * FROM shop.orders"])
def test_lock_timeout_fails_only_the_table_that_is_locked(shop, database, source):
    track(shop)
    track(shop, source, "history.orders", key="id")
    with database.connect(autocommit=False) as migration:
        migration.execute("LOCK shop.orders")
        shop.execute("SET lock_timeout = 50")
        assert outcomes(shop) == {"orders": "failed", "staff": "done"}
        with refused("55P03"):
            run_job(shop, on_error="abort")
        with refused("55P03"):
            track(shop, source, "history.orders", key="id")


def test_a_reload_behind_a_view_is_waited_for_without_holding_other_tables(shop, database):
    shop.execute("CREATE TABLE base AS TABLE shop.orders; CREATE VIEW report AS TABLE base")
    track(shop)
    track(shop, "report", "history.report", key="id")
    run_job(shop)
    with (
        database.connect(autocommit=False) as migration,
        database.connect() as runner,
        ThreadPoolExecutor() as pool,
    ):
        migration.execute("TRUNCATE base")
        running = pool.submit(run_job, runner)
        wait_for_waiters(shop, 1, [running])
        migration.execute("ALTER TABLE shop.orders ADD note text; INSERT INTO base VALUES (1, 'a'), (2, 'b')")
        migration.commit()
        report = running.result()["report"]
    assert (report.updated, report.deleted, report.unchanged) == (1, 0, 1)


def test_a_version_that_stays_locked_fails_its_table_and_blocks_no_reader(shop, database):
    track(shop)
    run_job(shop)
    shop.execute("UPDATE shop.orders SET v = 'b'")
    with database.connect(autocommit=False) as editor:
        editor.execute("SELECT FROM history.orders FOR UPDATE")
        assert outcomes(shop) == {"orders": "failed", "staff": "done"}
    assert run_job(shop)["orders"].updated == 2


def test_an_old_snapshot_fails_the_whole_run(shop, database):
    track(shop)
    run_job(shop)
    with database.connect(autocommit=False) as late:
        late.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        run_job(shop)
        with refused("40001"):
            run_job(late)


def test_migrations_in_any_order_never_fail(shop, database):
    shop.execute("CREATE TABLE shop.third (id int PRIMARY KEY); CREATE VIEW over_third AS TABLE shop.third")
    track(shop)
    track(shop, "over_third", "history.viewed", key="id")
    run_job(shop)
    chance = random.Random(1)
    tables = ["shop.orders", "shop.staff", "shop.third", "history.orders", "history.staff"]

    def migrate():
        with database.connect() as migration:
            for number in range(40):
                with migration.transaction():
                    for table in chance.sample(tables, 3):
                        alters = table.startswith("shop") and chance.random() < 0.5
                        migration.execute(
                            f"ALTER TABLE {table} ADD c{number} int" if alters else f"LOCK {table}"
                        )
                        migration.execute("SELECT pg_sleep(0.002)")
                migration.execute("SELECT pg_sleep(0.004)")

    with ThreadPoolExecutor() as pool:
        migrating = pool.submit(migrate)
        while not migrating.done():
            assert set(outcomes(shop).values()) == {"done"}
        migrating.result()


def test_a_job_that_would_fill_the_lock_table_names_what_it_needs(new_cluster):
    small = {"max_locks_per_transaction": 10, "max_connections": 5, "max_wal_senders": 0}
    cluster = new_cluster(small)
    cluster.psql("CREATE EXTENSION scd2; CREATE SCHEMA shop")
    with Database(cluster).connect() as conn:
        for number in range(60):
            conn.execute(f"CREATE TABLE shop.t{number} (id int PRIMARY KEY, a text UNIQUE, b text UNIQUE)")
            conn.execute(f"INSERT INTO shop.t{number} VALUES (1)")
        track(conn)
        with pytest.raises(psycopg.errors.OutOfMemory) as raised:
            run_job(conn)
    needed = int(re.search(r"max_locks_per_transaction to (\d+)", raised.value.diag.message_hint)[1])
    cluster.configure({"max_locks_per_transaction": needed})
    cluster.restart()
    with Database(cluster).connect() as conn:
        held = "SELECT count(DISTINCT (relation, classid, objid)) FROM pg_locks WHERE pid = pg_backend_pid()"
        for locks_per_table in (5, 3):
            conn.execute("".join(f"UPDATE shop.t{number} SET a = {locks_per_table};" for number in range(60)))
            with conn.transaction(), warnings_of(conn) as warnings:
                assert list(outcomes(conn).values()) == ["done"] * 60
                assert value(conn, held) <= 60 * locks_per_table + 40
                assert warnings == []
