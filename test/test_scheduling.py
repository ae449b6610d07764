"""The two arrangements of docs/scheduling.md: pg_cron jobs, and a server beside a managed one."""

import psycopg
import pytest

from harness.database import Database, rows, snapshot, value
from support.waiting import wait_for


def test_pg_cron_jobs_of_an_ordinary_role(installation, new_cluster):
    if not installation.has_extension("pg_cron"):
        pytest.skip("this server has no pg_cron")
    cluster = new_cluster({"shared_preload_libraries": "pg_cron", "cron.host": "127.0.0.1"}, tcp=True)
    cluster.psql("""
        CREATE EXTENSION scd2; CREATE EXTENSION pg_cron; CREATE ROLE etl LOGIN;
        GRANT USAGE ON SCHEMA cron TO etl; GRANT CREATE ON DATABASE postgres TO etl
    """)
    slow = "SELECT n AS id FROM generate_series(1, 3) n, pg_sleep(1)"
    jobs = {
        "first": f"SELECT scd2_snapshot('{slow}', 'history.shared', 'id')",
        "second": f"SELECT scd2_snapshot('{slow}', 'history.shared', 'id')",
        "failing": "SELECT scd2_snapshot('SELECT NULL::int AS id', 'history.broken', 'id')",
    }
    with Database(cluster).connect("etl") as conn:
        for name, command in jobs.items():
            # Any other schedule would wait for a whole minute.
            conn.execute("SELECT cron.schedule(%s, '@reboot', %s)", [name, command])
    cluster.restart()

    with Database(cluster).connect("etl") as conn:
        outcomes = """
            SELECT jobname, status, return_message FROM cron.job_run_details JOIN cron.job USING (jobid)
            WHERE status IN ('succeeded', 'failed') ORDER BY 1
        """
        wait_for(lambda: len(rows(conn, outcomes)) == len(jobs))
        failing, first, second = rows(conn, outcomes)
        assert (failing[1], first[1], second[1]) == ("failed", "succeeded", "succeeded")
        assert "key" in failing[2].lower()
        assert value(conn, "SELECT to_regclass('history.broken')") is None

        overlapped = (
            "SELECT max(start_time) < min(end_time) FROM cron.job_run_details WHERE status = 'succeeded'"
        )
        assert value(conn, overlapped)
        assert rows(conn, "SELECT role, created, inserted, unchanged FROM scd2_runs ORDER BY run_id") == [
            ("etl", True, 3, 0),
            ("etl", False, 0, 3),
        ]
        assert value(conn, "SELECT max(run_at) >= min(finished_at) FROM scd2_runs")


def test_snapshots_of_a_server_without_the_extension(new_cluster, conn):
    managed = new_cluster()
    managed.psql("""
        CREATE TABLE customers (id int PRIMARY KEY, plan text);
        INSERT INTO customers VALUES (1, 'free'), (2, 'free');
        CREATE ROLE reader LOGIN; GRANT SELECT ON customers TO reader
    """)
    conn.execute(f"""
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER managed FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{managed.host}', port '{managed.port}', dbname 'postgres', fetch_size '10000');
        CREATE USER MAPPING FOR CURRENT_USER SERVER managed OPTIONS (user 'reader');
        CREATE SCHEMA managed;
        IMPORT FOREIGN SCHEMA public LIMIT TO (customers) FROM SERVER managed INTO managed
    """)

    def take():
        result = snapshot(conn, "managed.customers", "snap", "id", hard_deletes="invalidate")
        return result.inserted, result.updated, result.deleted

    assert take() == (2, 0, 0)
    assert take() == (0, 0, 0)
    managed.psql("UPDATE customers SET plan = 'pro' WHERE id = 1; DELETE FROM customers WHERE id = 2")
    assert take() == (0, 1, 1)

    # A source that is out of reach is not an empty one.
    managed.stop()
    with pytest.raises(psycopg.OperationalError, match="could not connect"):
        take()
    assert rows(conn, "SELECT id, plan FROM snap WHERE dbt_valid_to IS NULL") == [(1, "pro")]
