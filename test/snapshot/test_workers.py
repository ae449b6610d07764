"""Parallel workers share a run's reading, within the server's settings."""

import psycopg
import pytest

from harness.database import rows, value
from support.history import assert_current, assert_sound

EAGER = "SET min_parallel_table_scan_size = 0; SET max_parallel_workers_per_gather = 2"
CALL = "scd2_snapshot('src', 'snap', 'id', hard_deletes => 'invalidate')"


def run(conn, call=CALL):
    """The finder, and the numbers of inserted, updated and deleted keys."""
    ((run_id, *counts),) = rows(conn, f"SELECT run_id, inserted, updated, deleted FROM {call}")
    return value(conn, f"SELECT finder FROM scd2_runs WHERE run_id = {run_id}"), *counts


def load(conn, count, key="n::text", kind=""):
    conn.execute(
        f"CREATE {kind} TABLE src AS SELECT {key} AS id, n, 0 AS v FROM generate_series(1, {count}) n"
    )
    run(conn)
    conn.execute(EAGER)


@pytest.mark.parametrize("leader", ["on", "off"])
def test_workers_notice_one_change_that_the_sample_misses(conn, leader):
    load(conn, 140_000)
    conn.execute(f"SET parallel_leader_participation = {leader}")
    run(conn)
    assert run(conn) == ("recent rows, in parallel", 0, 0, 0)
    # Neighbouring pages, of which the sample reads every other one. A new row keeps the count as it was.
    for n in (70_000, 70_200, 70_400):
        conn.execute(f"DELETE FROM src WHERE n = {n}")
        conn.execute("VACUUM (INDEX_CLEANUP on) src")
        conn.execute(f"INSERT INTO src VALUES ('new{n}', 0, 0)")
        assert run(conn) == ("recent rows, in parallel", 1, 0, 1)
    conn.execute("UPDATE snap SET v = 1 WHERE n = 5")
    assert run(conn) == ("recent rows, in parallel", 0, 1, 0)
    assert_current(conn, "id, n, v")


@pytest.mark.parametrize("memory", ["1MB", "64MB"])
def test_workers_read_a_deep_history_and_the_callers_own_changes(conn, memory):
    load(conn, 20_000)
    for _ in range(2):
        conn.execute("UPDATE src SET v = v + 1 WHERE n % 10 > 0")
        run(conn)
    conn.execute("VACUUM ANALYZE snap")
    conn.execute(f"SET maintenance_work_mem = '{memory}'; SET scd2.recent_rows = off")
    with conn.transaction():
        conn.execute(
            "ALTER TABLE src ADD w int; UPDATE src SET w = 1 WHERE n % 100 = 0; DELETE FROM src WHERE n = 7"
        )
        assert run(conn) == ("fingerprint, in parallel", 0, 200, 1)
    assert_current(conn, "id, n, v, w")
    assert_sound(conn)


@pytest.mark.parametrize(
    "setting",
    [
        "max_parallel_workers_per_gather = 0",
        "max_parallel_workers = 0",
        "min_parallel_table_scan_size = '8MB'",
    ],
)
def test_the_servers_settings_hold_workers_back(conn, setting):
    load(conn, 2000)
    conn.execute(f"SET {setting}; SET parallel_leader_participation = off; UPDATE src SET v = 1")
    assert run(conn) == ("fingerprint", 0, 2000, 0)


def test_a_temporary_source_is_read_by_the_caller(conn):
    load(conn, 2000, kind="TEMP")
    conn.execute("SET parallel_leader_participation = off; UPDATE src SET v = 1")
    assert run(conn) == ("fingerprint, in parallel", 0, 2000, 0)


def test_a_workers_error_is_the_runs(conn):
    conn.execute(
        "CREATE TABLE src AS SELECT n AS id, '2024-01-01' AS updated_at FROM generate_series(1, 2000) n"
    )
    call = "scd2_snapshot('src', 'snap', 'id', 'timestamp')"
    run(conn, call)
    conn.execute(f"{EAGER}; SET parallel_leader_participation = off; SET scd2.recent_rows = off")
    conn.execute("UPDATE src SET updated_at = 'soon' WHERE id = 9")
    with pytest.raises(psycopg.errors.DatatypeMismatch, match="updated_at") as error:
        run(conn, call)
    assert "parallel worker" in error.value.diag.context
    conn.execute("UPDATE src SET updated_at = '2024-01-02' WHERE id = 9")
    assert run(conn, call) == ("fingerprint, in parallel", 0, 1, 0)
