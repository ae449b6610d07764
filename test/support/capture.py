"""A server that can capture, a published table, and what its history should be."""

from contextlib import contextmanager

from harness.database import Database, fresh_database, rows, value
from support.jobs import run_job, track
from support.waiting import wait_for

SETTINGS = {
    "wal_level": "logical",
    "max_slot_wal_keep_size": "1GB",
    "track_commit_timestamp": "on",
    "max_prepared_transactions": 10,
    "autovacuum": "off",
    "wal_retrieve_retry_interval": "20ms",
}
SHOP = """
    CREATE SCHEMA shop;
    CREATE TABLE shop.t (id int PRIMARY KEY, v text, big text);
    ALTER TABLE shop.t ALTER big SET STORAGE EXTERNAL;
    INSERT INTO shop.t VALUES (1, 'a', repeat('x', 3000)), (2, 'a', repeat('y', 3000));
    CREATE PUBLICATION shop FOR TABLE shop.t;
"""


@contextmanager
def capturing_database(cluster, create_options=""):
    with fresh_database(cluster, create_options) as database:
        yield database
        with Database(cluster).connect() as admin:
            admin.execute("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots")
            wait_for(lambda: not rows(admin, "SELECT FROM pg_replication_slots WHERE active"))


def start(conn, setup=SHOP, **options):
    """Track the schema, and take the baseline."""
    conn.execute(setup)
    track(conn, publication="shop", **options)
    run(conn)


def run(conn, **options):
    """The counts of history.t that are not 0, apart from `unchanged`. Every table must succeed."""
    result = run_job(conn, **options)
    assert [row for row in result.values() if row.outcome != "done"] == []
    names = ("inserted", "updated", "deleted", "overwritten")
    return {name: count for name in names if "t" in result and (count := getattr(result["t"], name))}


def commit(conn, *statements):
    """Each in a transaction of its own."""
    for statement in statements:
        conn.execute(statement)


def last_run(conn, table="t"):
    """Its finder and its alerts."""
    query = "SELECT finder, alerts FROM scd2_runs WHERE target_name = %s ORDER BY run_id DESC LIMIT 1"
    return rows(conn, query, f"history.{table}")[0]


def lives(conn, expression="v", table="t"):
    """Each key's values in order of time, with a `-` where it was deleted."""
    found = {}
    for key, shown, ended in rows(
        conn,
        f"""SELECT id, ({expression})::text,
                   dbt_valid_to < lead(dbt_valid_from, 1, 'infinity')
                                  OVER (PARTITION BY id ORDER BY dbt_valid_from)
            FROM history.{table} ORDER BY id, dbt_valid_from""",
    ):
        found.setdefault(key, []).extend([str(shown), "-"] if ended else [str(shown)])
    return {key: " ".join(life) for key, life in found.items()}


def assert_current(conn, table="t"):
    """The open versions are the source's rows, in all of its columns."""
    names = [column.name for column in conn.execute(f"TABLE shop.{table} LIMIT 0").description]
    columns = ", ".join(f'"{name}"::text' for name in names)
    source = rows(conn, f"SELECT {columns} FROM shop.{table} ORDER BY id")
    assert (
        rows(conn, f"SELECT {columns} FROM history.{table} WHERE dbt_valid_to IS NULL ORDER BY id") == source
    )


def assert_settled(conn, table="t"):
    """The table is current, and the next change is captured without a comparison."""
    assert_current(conn, table)
    conn.execute(f"UPDATE shop.{table} SET v = v || '.'")
    run(conn)
    assert last_run(conn, table) == ("capture", [])
    assert_current(conn, table)


def slots(conn):
    return value(conn, "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
