"""Asking Citus where things are, and what it sends to its workers."""

from contextlib import contextmanager

import psycopg
import pytest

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


def refusal(call, *arguments, **options):
    """The diagnostics of the error that the call must raise."""
    with pytest.raises(psycopg.Error) as raised:
        call(*arguments, **options)
    return raised.value.diag
