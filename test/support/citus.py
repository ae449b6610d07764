"""Asking Citus where things are, and what it sends to its workers."""

from contextlib import contextmanager

import psycopg
import pytest

from harness.citus import LOOPBACK
from harness.database import rows, value


def distribution(conn, table):
    """The distribution column and the co-location group, or None for an ordinary table."""
    found = rows(
        conn,
        "SELECT column_to_column_name(logicalrelid, partkey), colocationid FROM pg_dist_partition"
        " WHERE logicalrelid = to_regclass(%s)",
        table,
    )
    return found[0] if found else None


def distribute(conn, table, column="id", **options):
    named = "".join(f", {name} => %s" for name in options)
    conn.execute(f"SELECT create_distributed_table(%s, %s{named})", [table, column, *options.values()])


def finder(conn, run):
    return value(conn, "SELECT finder FROM scd2_runs WHERE run_id = %s", run.run_id)


@contextmanager
def remote_commands(conn):
    """Collects what is sent to workers."""
    commands = []

    def collect(notice):
        if notice.message_primary.startswith("issuing "):
            commands.append(notice.message_primary.removeprefix("issuing "))

    conn.add_notice_handler(collect)
    conn.execute("SET citus.log_remote_commands = on")
    try:
        yield commands
    finally:
        conn.execute("RESET citus.log_remote_commands")
        conn.remove_notice_handler(collect)


def make_source(conn, count=100, id_type="int"):
    """Table src, distributed on its key."""
    conn.execute(f"CREATE TABLE src (id {id_type} PRIMARY KEY, v text, u timestamptz)")
    distribute(conn, "src")
    conn.execute(f"INSERT INTO src SELECT i, 'a', '2024-01-02' FROM generate_series(1, {count}) i")


def change_source(conn):
    """Ten updates, five deletions and three new keys."""
    conn.execute("UPDATE src SET v = v || '+', u = '2024-01-03' WHERE id::int <= 10")
    conn.execute("DELETE FROM src WHERE id::int BETWEEN 11 AND 15")
    conn.execute("INSERT INTO src SELECT -i, 'new', '2024-01-05' FROM generate_series(1, 3) i")


def contents(conn, table):
    with conn.transaction():
        conn.execute("SET LOCAL DateStyle = ISO")
        return sorted(rows(conn, f"TABLE {table}"), key=str)


def texts(conn, query):
    """The query's rows as the server prints them, in any order."""
    result = conn.execute(query).pgresult
    return sorted(
        [result.get_value(r, c) or b"" for c in range(result.nfields)] for r in range(result.ntuples)
    )


def a_shard_on_the_first_worker(citus, conn, table):
    """Its id, and the middle of its range of hashes."""
    return rows(
        conn,
        "SELECT shardid, (shardminvalue::bigint + shardmaxvalue::bigint) / 2 FROM pg_dist_shard"
        " JOIN pg_dist_shard_placement USING (shardid) WHERE logicalrelid = %s::regclass"
        " ORDER BY nodeport = %s DESC, shardid LIMIT 1",
        table,
        citus.workers[0].port,
    )[0]


def move_a_shard(citus, conn, table, clean_up=True):
    shard, _ = a_shard_on_the_first_worker(citus, conn, table)
    here = value(conn, "SELECT nodeport FROM pg_dist_shard_placement WHERE shardid = %s", shard)
    (there,) = {worker.port for worker in citus.workers} - {here}
    conn.execute(
        "SELECT citus_move_shard_placement(%s, %s, %s, %s, %s, 'block_writes')",
        [shard, LOOPBACK, here, LOOPBACK, there],
    )
    if clean_up:
        conn.execute("CALL citus_cleanup_orphaned_resources()")


def split_a_shard(citus, conn, table, clean_up=True):
    shard, middle = a_shard_on_the_first_worker(citus, conn, table)
    conn.execute(
        "SELECT citus_split_shard_by_split_points(%s, ARRAY[%s::text],"
        " ARRAY(SELECT nodeid FROM pg_dist_node WHERE groupid > 0), 'block_writes')",
        [shard, middle],
    )
    if clean_up:
        conn.execute("CALL citus_cleanup_orphaned_resources()")


def refusal(call, *arguments, **options):
    """The diagnostics of the error that the call must raise."""
    with pytest.raises(psycopg.Error) as raised:
        call(*arguments, **options)
    return raised.value.diag
