"""History stays right while shards are moved, split and made anew."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg.errors import SerializationFailure

from harness.citus import LOOPBACK
from harness.database import call, rows, snapshot, value
from harness.relay import relayed
from support.citus import (
    change_source,
    contents,
    distribute,
    distribution,
    finder,
    make_source,
    move_a_shard,
    refusal,
    split_a_shard,
)
from support.waiting import wait_for

RESHAPINGS = pytest.mark.parametrize("reshape", [move_a_shard, split_a_shard])


def begin_on_every_node(conn):
    conn.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
    conn.execute("SELECT count(*) FROM bystander")


@pytest.fixture
def old(database, conn):
    """A connection whose transactions can take their snapshots without locking src or snap."""
    conn.execute("CREATE TABLE bystander (id int)")
    distribute(conn, "bystander", colocate_with="none")
    make_source(conn)
    with database.connect() as old:
        old.execute("SET citus.max_adaptive_executor_pool_size = 1")
        yield old
        old.rollback()


@RESHAPINGS
@pytest.mark.parametrize("source", ["src", "SELECT id + 0 AS id, v FROM src", "SELECT * FROM fetched()"])
def test_a_source_shard_that_is_newer_than_the_snapshot(citus, conn, old, source, reshape):
    conn.execute(
        "CREATE FUNCTION fetched() RETURNS SETOF src LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE src; END'"
    )
    snapshot(conn, source, "snap", "id")
    begin_on_every_node(old)
    reshape(citus, conn, "src")

    assert refusal(snapshot, old, source, "snap", "id", hard_deletes="invalidate").sqlstate == "40001"

    old.rollback()
    begin_on_every_node(old)
    assert snapshot(old, source, "snap", "id", hard_deletes="invalidate").unchanged == 100


@RESHAPINGS
def test_a_history_shard_that_is_newer_than_the_snapshot(citus, conn, old, reshape):
    conn.execute("CREATE TABLE copy AS TABLE src")
    snapshot(conn, "src", "snap", "id")
    for query in (
        "SELECT * FROM scd2_snapshot('copy', 'snap')",
        "SELECT * FROM scd2_snapshot('copy', 'snap', dry_run => true)",
        "SELECT * FROM scd2_snapshot('src', 'another', 'id')",
        "SELECT * FROM scd2_current(NULL::snap)",
        "SELECT scd2_lookup('snap', 1)",
        "SELECT * FROM scd2_changes(NULL::snap)",
        "SELECT * FROM scd2_join(NULL::snap, NULL::snap, 'a.id = b.id')",
        "SELECT * FROM scd2_stats('snap')",
        "SELECT * FROM scd2_undo('snap')",
        "SELECT scd2_prune('snap', 'now')",
    )[:: 1 if reshape is move_a_shard else 3]:
        begin_on_every_node(old)
        reshape(citus, conn, "snap")
        assert refusal(old.execute, query).sqlstate == "40001", query
        old.rollback()


def test_a_reference_table_that_was_reloaded_after_the_snapshot(conn, old):
    conn.execute("CREATE TABLE everywhere AS TABLE src")
    conn.execute("SELECT create_reference_table('everywhere')")
    snapshot(conn, "everywhere", "snap", "id")
    begin_on_every_node(old)
    conn.execute("TRUNCATE everywhere; INSERT INTO everywhere TABLE src")

    error = refusal(snapshot, old, "everywhere", "snap", "id", hard_deletes="invalidate", force=True)

    assert error.sqlstate == "40001"


@RESHAPINGS
@pytest.mark.parametrize("moment", ["scd2_refuse_in_doubt", "FULL JOIN"])
def test_a_shard_that_goes_before_it_is_read(citus, conn, moment, reshape):
    make_source(conn)
    snapshot(conn, "src", "snap", "id")
    change_source(conn)
    pending = [reshape]

    def watch(worker, data):
        if worker is citus.workers[0] and moment.encode() in data and pending:
            pending.pop()(citus, conn, "src")

    with relayed(citus, watch), citus.database.connect() as session:
        session.execute("SET citus.max_adaptive_executor_pool_size = 1")
        assert refusal(snapshot, session, "src", "snap", "id").sqlstate == "40001"
        assert snapshot(session, "src", "snap", "id").updated == 10


@RESHAPINGS
@pytest.mark.parametrize(
    "change", ["UPDATE src SET v = 'b'", "INSERT INTO src SELECT -id, v, u FROM src", "DROP TABLE snap"]
)
def test_a_run_that_waits_for_a_shard(citus, conn, change, reshape):
    make_source(conn)
    snapshot(conn, "src", "snap", "id")
    conn.execute(change)
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    def run():
        with citus.database.connect() as session:
            try:
                snapshot(session, "src", "snap", "id")
            except SerializationFailure:
                return False
            return True

    with ThreadPoolExecutor() as pool, citus.database.connect() as mover:
        with mover.transaction():
            reshape(citus, mover, "src", clean_up=False)
            running = pool.submit(run)
            wait_for(lambda: value(conn, waiting) or running.done())
        if not running.result():
            snapshot(conn, "src", "snap", "id")

    current = "SELECT id, v FROM snap WHERE dbt_valid_to IS NULL ORDER BY id"
    assert rows(conn, current) == rows(conn, "SELECT id, v FROM src ORDER BY id")


@pytest.mark.parametrize(
    "remake",
    [
        "alter_distributed_table('snap', shard_count => 3, cascade_to_colocated => false)",
        "alter_distributed_table('src', shard_count => 3, cascade_to_colocated => true)",
        "undistribute_table('snap')",
    ],
)
class TestATableThatCitusMakesAnew:
    @pytest.fixture(autouse=True)
    def two_runs(self, conn):
        make_source(conn)
        snapshot(
            conn, "src", "snap", "id, lower(id::text)", as_of="2025-01-01", valid_to_current="9999-01-02"
        )
        self.first = contents(conn, "snap")
        change_source(conn)
        call(conn, "scd2_snapshot", "src", "snap", as_of="2025-01-05")

    def test_keeps_its_layout_indexes_and_identity(self, conn, remake):
        definition = """
            SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE conrelid = 'snap'::regclass
            UNION ALL SELECT indexdef FROM pg_indexes WHERE (schemaname, tablename) = ('test', 'snap')
            UNION ALL SELECT relreplident::text FROM pg_class WHERE oid = 'snap'::regclass ORDER BY 1"""
        before = rows(conn, definition)
        conn.execute(f"SELECT {remake}")
        assert rows(conn, definition) == before
        assert len(before) == 4
        assert value(conn, "SELECT unchanged FROM scd2_snapshot('src', 'snap')") == 98

    def test_keeps_its_runs_and_its_last_time(self, conn, remake):
        conn.execute(f"SELECT {remake}")
        assert refusal(call, conn, "scd2_snapshot", "src", "snap", as_of="2025-01-03").sqlstate == "55000"
        assert call(conn, "scd2_undo", "snap")[0].reopened == 10
        assert contents(conn, "snap") == self.first
        assert value(conn, "SELECT count(*) FROM scd2_runs WHERE target = 'snap'::regclass") == 3


@pytest.mark.parametrize("length", [55, 56, 63])
def test_a_long_name(conn, length):
    make_source(conn)
    target = "n" * length
    assert snapshot(conn, "src", target, "id").inserted == 100
    change_source(conn)
    assert finder(conn, snapshot(conn, "src", target, "id")) == "pushdown"


def test_a_long_name_after_a_query_on_several_shards(conn):
    make_source(conn)
    with conn.transaction(force_rollback=True):
        assert snapshot(conn, "src", "n" * 55, "id").inserted == 100
        assert snapshot(conn, "src", "m" * 55, "id").inserted == 100
        error = refusal(snapshot, conn, "src", "n" * 56, "id")
    assert (error.sqlstate, "shorter name" in error.message_hint) == ("25001", True)


@pytest.mark.parametrize("source", ["src", "tenant.src", "SELECT 1 AS id, 'a' AS v"])
def test_a_target_in_a_distributed_schema_lies_with_that_schema(citus, conn, source):
    make_source(conn)
    conn.execute("CREATE SCHEMA tenant")
    try:
        conn.execute("SELECT citus_schema_distribute('tenant')")
        conn.execute("CREATE TABLE tenant.src AS TABLE src")
        first = snapshot(conn, source, "tenant.snap", "id")

        assert distribution(conn, "tenant.snap") == distribution(conn, "tenant.src")
        conn.execute("UPDATE tenant.snap SET v = 'old'")
        assert snapshot(conn, source, "tenant.snap", "id").updated == first.inserted
        conn.execute("INSERT INTO tenant.snap SELECT * FROM tenant.snap WHERE id = 1 AND v = 'old'")
        assert len(call(conn, "scd2_repair", "tenant.snap")) == 1
        here = value(conn, "SELECT nodeport FROM citus_shards WHERE table_name = 'tenant.snap'::regclass")
        (there,) = {worker.port for worker in citus.workers} - {here}
        conn.execute("SELECT citus_schema_move('tenant', %s, %s, 'block_writes')", [LOOPBACK, there])
        assert snapshot(conn, source, "tenant.snap", "id").unchanged == first.inserted
        conn.execute("SELECT citus_schema_undistribute('tenant')")
    finally:
        conn.execute("DROP SCHEMA tenant CASCADE")
