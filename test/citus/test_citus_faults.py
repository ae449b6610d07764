"""A run is all or nothing, whenever a worker dies and whoever else writes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Lock

import psycopg
import pytest

from harness.database import call, snapshot, value
from harness.relay import relayed
from support.citus import change_source, contents, make_source, refusal

CALL = {"key": "id", "hard_deletes": "new_record", "as_of": "2025-01-02"}


def run_with_interruption(citus, moment, interrupt):
    """Calls `interrupt` just before the first worker gets a command with this text. Returns any error."""
    pending = [interrupt]
    # The same command may be on its way over several connections, and none may overtake the interruption.
    interrupting = Lock()

    def watch(worker, data):
        if worker is citus.workers[0] and moment.encode() in data:
            with interrupting, suppress(IndexError):
                pending.pop()()

    error = None
    with relayed(citus, watch), citus.database.connect() as conn:
        try:
            snapshot(conn, "src", "snap", **CALL)
        except psycopg.Error as raised:
            error = raised
    with interrupting:
        assert not pending, f"the worker never got {moment}"
    return error


def kill_worker_at(citus, moment):
    """Returns whether the run succeeded."""
    try:
        return run_with_interruption(citus, moment, citus.workers[0].crash) is None
    finally:
        if not citus.workers[0].running:
            citus.workers[0].start()


def recover(citus):
    citus.coordinator.psql("SELECT recover_prepared_transactions()")
    assert all(worker.psql("SELECT count(*) FROM pg_prepared_xacts") == "0" for worker in citus.workers)


@pytest.fixture
def before_and_after(database):
    """Table snap is due for a run. Gives its rows now, and as that run should leave them."""
    with database.connect() as conn:
        make_source(conn)
        snapshot(conn, "src", "snap", **CALL | {"as_of": "2025-01-01"})
        change_source(conn)
        before = contents(conn, "snap")
        with conn.transaction(force_rollback=True):
            snapshot(conn, "src", "snap", **CALL)
            after = contents(conn, "snap")
    assert len(after) == len(before) + 18
    return before, after


@pytest.mark.parametrize(
    ("moment", "commits"),
    [
        ("FULL JOIN", False),
        ("MERGE INTO", False),
        ("COPY test.snap_", False),
        ("PREPARE TRANSACTION", False),
        ("COMMIT PREPARED", True),
    ],
)
def test_a_worker_is_killed(citus, before_and_after, moment, commits):
    before, after = before_and_after

    assert kill_worker_at(citus, moment) == commits

    with citus.database.connect() as conn:
        if commits:
            # Part of the run is not visible yet, so nothing may build on it.
            assert refusal(snapshot, conn, "src", "snap", **CALL).sqlstate == "40001"
            assert refusal(call, conn, "scd2_undo", "snap").sqlstate == "40001"
        recover(citus)
        assert contents(conn, "snap") == (after if commits else before)
        assert value(conn, "SELECT count(*) FROM scd2_runs WHERE target = 'snap'::regclass") == 1 + commits
        assert snapshot(conn, "src", "snap", **CALL).updated == (0 if commits else 10)
        assert contents(conn, "snap") == after


@pytest.mark.parametrize(
    ("moment", "commits"), [("INSERT INTO test.snap_", False), ("COMMIT PREPARED", True)]
)
def test_a_worker_is_killed_in_the_first_load(citus, conn, moment, commits):
    make_source(conn)

    assert kill_worker_at(citus, moment) == commits

    recover(citus)
    with citus.database.connect() as conn:
        run = snapshot(conn, "src", "snap", **CALL)
        assert (run.created, run.inserted, run.unchanged) == ((False, 0, 100) if commits else (True, 100, 0))


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM snap WHERE id <= 10",
        "UPDATE snap SET dbt_valid_from = '2025-06-01' WHERE id <= 10",
        "INSERT INTO snap (id) SELECT -i FROM generate_series(1, 3) i",
    ],
)
def test_a_hand_edit_during_a_run_fails_it(citus, conn, before_and_after, edit):
    # The relay's own thread makes the edit, so that session must not go through it.
    conn.execute("SET citus.max_adaptive_executor_pool_size = 1; SET citus.max_cached_conns_per_worker = 9")
    conn.execute("BEGIN")
    conn.execute(edit)

    error = run_with_interruption(citus, "COPY merge_into", conn.commit)

    assert error.sqlstate == "40001"


def test_runs_take_turns(citus, before_and_after):
    def run(_):
        with citus.database.connect() as conn:
            return snapshot(conn, "src", "snap", **CALL).updated

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(run, range(4))) == [0, 0, 0, 10]
    with citus.database.connect() as conn:
        assert contents(conn, "snap") == before_and_after[1]
