"""The recipes of docs/scheduling.md and docs/managed.md: pg_cron jobs, and postgres_fdw."""

import re

import psycopg
import pytest

from harness.database import Database, rows, snapshot, value
from harness.system import CHECKOUT
from support.waiting import wait_for


def recipe(words):
    """The page's one example that has these words."""
    page = "".join((CHECKOUT / "docs" / name).read_text() for name in ("scheduling.md", "managed.md"))
    (found,) = [sql for sql in re.findall(r"```sql\n(.*?)```", page, re.DOTALL) if words in sql]
    return found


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


def test_a_cron_run_without_times_neither_sticks_nor_stays(installation, new_cluster):
    if not installation.has_extension("pg_cron"):
        pytest.skip("this server has no pg_cron")
    with Database(new_cluster({"shared_preload_libraries": "pg_cron"})).connect() as conn:
        # A restart leaves such a row of a job that was still starting.
        conn.execute("""
            CREATE EXTENSION pg_cron; SELECT cron.schedule('job', '0 0 30 2 *', 'SELECT');
            INSERT INTO cron.job_run_details (jobid, status, start_time, end_time)
            SELECT jobid, status, now() - age, now() - age
            FROM cron.job, (VALUES ('failed', NULL), ('failed', interval '40 days'), ('succeeded', '1 day'))
                           AS runs (status, age)""")
        assert [row[:2] for row in rows(conn, recipe("DISTINCT ON"))] == [("job", "succeeded")]
        conn.execute(recipe("trim log").split("$$")[1])
        assert rows(conn, "SELECT status FROM cron.job_run_details") == [("succeeded",)]


@pytest.fixture
def managed(new_cluster, conn):
    managed = new_cluster({"timezone": "Asia/Tokyo"})
    managed.psql("""
        CREATE TABLE customers (id int PRIMARY KEY, plan text, balance numeric(10, 2) DEFAULT 1,
                                signed_up_at timestamptz DEFAULT '2024-01-02 03:00');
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
    return managed


def test_snapshots_of_a_server_without_the_extension(managed, conn):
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


@pytest.mark.parametrize("words", ["DROP FOREIGN TABLE", "ALTER FOREIGN TABLE"])
def test_following_a_column_that_was_widened_remotely(managed, conn, words):
    def balances():
        snapshot(conn, "managed.customers", "snapshots.customers", "id", hard_deletes="invalidate")
        return value(
            conn,
            "SELECT array_agg(balance::text ORDER BY dbt_valid_from) FROM snapshots.customers WHERE id = 1",
        )

    balances()
    managed.psql(
        "ALTER TABLE customers ALTER balance TYPE numeric(12, 4); UPDATE customers SET balance = 1.0004"
    )
    assert balances() == ["1.00"]
    conn.execute(recipe(words))
    assert balances() == ["1.00", "1.0004"]


def test_a_remote_view_that_names_its_zone(managed, conn):
    managed.psql(f"""
        {recipe("CREATE VIEW")}
        CREATE VIEW careless AS SELECT id, signed_up_at::date AS signed_up_on FROM customers;
        GRANT SELECT ON signups, careless TO reader""")
    conn.execute("IMPORT FOREIGN SCHEMA public LIMIT TO (signups, careless) FROM SERVER managed INTO managed")
    assert managed.psql("SELECT DISTINCT signed_up_on FROM careless") == "2024-01-02"
    for view, day in [("careless", "2024-01-01"), ("signups", "2024-01-02")]:
        snapshot(conn, f"managed.{view}", view, "id")
        assert value(conn, f"SELECT DISTINCT signed_up_on::text FROM {view}") == day
