"""Calls with bound parameters from the usual clients, directly and through PgBouncer."""

import subprocess
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import psycopg
import psycopg2
import pytest

from harness.database import rows, snapshot, value
from harness.system import run, server_account
from support.waiting import wait_for

JDBC_DRIVER = "/usr/share/java/postgresql.jar"
PGBOUNCER = "/usr/sbin/pgbouncer"

DRIVERS = {
    "psycopg2": (psycopg2.connect, "%s"),
    "psycopg3 text": (psycopg.connect, "%t"),
    "psycopg3 binary": (psycopg.connect, "%b"),
    "psycopg3 prepared": (lambda conninfo: psycopg.connect(conninfo, prepare_threshold=0), "%s"),
}


@pytest.mark.parametrize("driver", DRIVERS)
def test_python(database, driver):
    connect, hole = DRIVERS[driver]
    # Each run spells the same key and a later time in another way.
    spellings = [
        (["id", "Shop's"], datetime(2020, 1, 1, tzinfo=UTC)),
        ('id, "Shop\'s"', datetime(2020, 1, 2)),
        ("{id,Shop's}", date(2020, 1, 3)),
        (["id", "Shop's"], "2020-01-04"),
    ]
    with closing(connect(database.conninfo())) as conn, conn.cursor() as cursor:

        def fetch(query, *parameters):
            cursor.execute(query.replace("?", hole), parameters)
            return cursor.fetchall()

        for v, (key, time) in enumerate(spellings):
            assert fetch(
                """
                SELECT inserted + updated FROM scd2_snapshot(?, ?, ?, ?, ?, as_of => ?, max_delete_ratio => ?,
                    max_change_ratio => ?, max_future => ?, force => ?, untracked_cols => ?)
                """,
                f'SELECT 1 AS id, 2 AS "Shop\'s", {v} AS v',
                *("snap", key, "check", ["v"], time, 0.9, 1, timedelta(days=2), False, None),
            ) == [(1,)]
            conn.commit()
        for v, (_, time) in enumerate(spellings):
            assert fetch("SELECT v FROM scd2_as_of(NULL::snap, ?) WHERE id = ?", time, 1) == [(v,)]
            assert fetch("SELECT scd2_lookup(?, ?, ?) -> 'v'", "snap", [1, 2], time) == [(v,)]
        assert fetch("SELECT * FROM scd2_validate(?)", "snap") == []


def test_psql(database, tmp_path):
    script = tmp_path / "script.sql"
    script.write_text("""
        SELECT inserted FROM scd2_snapshot(:'source', :'target', :'key');
        PREPARE again AS SELECT updated FROM scd2_snapshot($1, $2, $3, cols => $4, as_of => $5);
        EXECUTE again('SELECT 1 AS id, ''b''::text AS v', :'target', :'key', ARRAY['v'], now());
        SELECT v FROM scd2_current(NULL:::"target");
    """)
    variables = ["--set=source=SELECT 1 AS id, 'a'::text AS v;", "--set=target=snap", "--set=key=id"]
    output = database.cluster.run_client(
        "psql", "-XAtq", "--set=ON_ERROR_STOP=1", *variables, "-f", script, database=database.name
    )
    assert output.split() == ["1", "1", "b"]


def test_jdbc(new_cluster):
    cluster = new_cluster(tcp=True)
    cluster.psql("CREATE EXTENSION scd2")
    url = f"jdbc:postgresql://127.0.0.1:{cluster.port}/postgres?user=postgres"
    output = run("java", "-cp", JDBC_DRIVER, Path(__file__).parents[1] / "support" / "Snapshot.java", url)
    assert output.splitlines() == ["0 1", *(f"1 {day}" for day in range(2, 8)), "42703"]


@pytest.fixture
def pooled(database):
    """The conninfo of a PgBouncer that hands each transaction to the next server connection."""
    cluster = database.cluster
    port = cluster.port + 1  # only names a socket in the cluster's own directory
    settings = cluster.directory / "pgbouncer.ini"
    settings.write_text(
        f"[databases]\npooled = {database.conninfo()}\n"
        f"[pgbouncer]\nunix_socket_dir = {cluster.host}\nlisten_port = {port}\n"
        "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    with subprocess.Popen([PGBOUNCER, settings], **server_account()) as pgbouncer:
        try:
            wait_for((cluster.directory / f".s.PGSQL.{port}").exists)
            yield f"host={cluster.host} port={port} dbname=pooled user=postgres"
        finally:
            pgbouncer.terminate()


def test_pgbouncer_in_transaction_mode(pooled, conn):
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 0 AS v")
    session_state = """
        SELECT pg_my_temp_schema(),
               (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name !~ '^transaction_'),
               (SELECT count(*) FROM pg_locks WHERE locktype IN ('advisory', 'object'))
    """
    options = {"autocommit": True, "prepare_threshold": None}
    with psycopg.connect(pooled, **options) as client, psycopg.connect(pooled, **options) as other:
        with client.transaction(), other.transaction():
            assert value(client, "SELECT pg_backend_pid()") != value(other, "SELECT pg_backend_pid()")
        backends = set()
        for v in range(1, 7):
            client.execute("UPDATE src SET v = %s", [v])
            with client.transaction():
                backends.add(value(client, "SELECT pg_backend_pid()"))
                snapshot(client, "src", "snap", ["id"])
            assert value(other, "SELECT v FROM scd2_current(NULL::snap)") == v
        assert len(backends) == 2
        assert [rows(client, session_state) for _ in backends] == [[(0, 0, 0)]] * 2
    assert rows(conn, "SELECT v FROM snap ORDER BY dbt_valid_from") == [(v,) for v in range(1, 7)]
