"""The known cases, with the source and the history table in each place that Citus has for them."""

import pytest

from harness.database import rows
from support.cases import CASES, each_case, run_case
from support.citus import distribute, distribution

# The key has no column, or one that Citus cannot shard on: it holds NULL, or changes its type.
UNSHARDABLE = {"expression-key", "null-key", "null-in-a-composite-key", "key-outgrows-int"}
SHARDED_ON = {"composite-keys-that-concatenate-alike": "a", "names-that-need-quoting": "Order"}

each_shardable_case = pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["name"] not in UNSHARDABLE],
    ids=lambda case: case["name"],
)


def once(table, place):
    def prepare(conn, case):
        if rows(conn, "SELECT to_regclass(%s)", table) != [(None,)] and not distribution(conn, table):
            place(conn, table, case)

    return prepare


def shard(conn, table, case):
    distribute(conn, table, SHARDED_ON.get(case["name"], "id"))


def replicate(conn, table, case):
    conn.execute("SELECT create_reference_table(%s)", [table])


def used_only(conn, case, finder):
    """A log has a finder of its own, wherever its tables are."""
    used = rows(conn, "SELECT finder FROM scd2_runs WHERE target = to_regclass('snap') AND NOT created")
    return set(used) <= {("new events" if case["call"].get("on_duplicate") == "sequence" else finder,)}


@each_shardable_case
def test_a_distributed_source(conn, case):
    run_case(conn, case, once("src", shard))

    assert distribution(conn, "snap") == distribution(conn, "src")
    # Where a view keeps a column narrow, the coordinator checks that each value fits.
    assert used_only(conn, case, "pushdown") or case["name"] == "varchar-widens-under-a-view"


@each_shardable_case
def test_a_local_source_and_a_distributed_target(conn, case):
    run_case(conn, case, once("snap", shard))

    assert used_only(conn, case, "fingerprint")


@each_case
def test_a_reference_source(conn, case):
    run_case(conn, case, once("src", replicate))

    assert distribution(conn, "snap") is None


@each_case
def test_a_reference_target(conn, case):
    run_case(conn, case, once("snap", replicate))
