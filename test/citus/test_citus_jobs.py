"""Jobs over distributed, reference and local tables."""

import pytest

from harness.database import call, rows, value
from support.citus import distribute, distribution
from support.history import column_types
from support.jobs import outcomes, run_job, track


@pytest.fixture
def shop(conn):
    conn.execute("""
        CREATE TABLE countries (id int PRIMARY KEY, v text);
        CREATE TABLE orders (id int PRIMARY KEY, country int, v text, password text);
        CREATE TABLE lines (id int, n int, v text, PRIMARY KEY (id, n));
        CREATE TABLE settings (id int PRIMARY KEY, v text)""")
    conn.execute("SELECT create_reference_table('countries')")
    distribute(conn, "orders")
    distribute(conn, "lines")
    conn.execute("ALTER TABLE orders ADD FOREIGN KEY (country) REFERENCES countries")
    conn.execute("""
        INSERT INTO countries VALUES (1, 'a'); INSERT INTO settings VALUES (1, 'a');
        INSERT INTO orders SELECT generate_series(1, 50), 1, 'a', 'secret';
        INSERT INTO lines SELECT generate_series(1, 50), 1, 'a'""")
    track(conn, "test.*", "job_history.*", exclude_cols="password")
    yield conn
    call(conn, "scd2_untrack", "job_history.*")
    conn.execute("DROP SCHEMA IF EXISTS job_history CASCADE")


def counts(conn, name):
    return {table: row.message or getattr(row, name) for table, row in run_job(conn).items()}


def test_a_job_through_changes_and_a_failure(shop):
    assert counts(shop, "inserted") == {"countries": 1, "lines": 50, "orders": 50, "settings": 1}
    assert distribution(shop, "job_history.orders") == distribution(shop, "orders")
    assert "password" not in column_types(shop, "job_history.orders")
    for table in ("countries", "orders", "lines", "settings"):
        shop.execute(f"UPDATE {table} SET v = 'b' WHERE id <= 3")
    shop.execute("ALTER TABLE orders RENAME password TO pin")
    shop.execute("ALTER TABLE orders ADD note text")
    assert counts(shop, "updated") == {"countries": 1, "lines": 3, "orders": 3, "settings": 1}
    assert (
        value(shop, "SELECT finder FROM scd2_runs WHERE target = 'job_history.lines' AND NOT created")
        == "pushdown"
    )

    shop.execute("ALTER TABLE lines DROP CONSTRAINT lines_pkey")
    shop.execute("ALTER TABLE lines ADD note text")
    shop.execute("INSERT INTO lines VALUES (1, 1, 'twice'); UPDATE orders SET v = 'c' WHERE id = 9")
    assert outcomes(shop) == {"countries": "done", "lines": "failed", "orders": "done", "settings": "done"}
    assert "note" not in column_types(shop, "job_history.lines")
    assert rows(shop, "SELECT v FROM scd2_current(NULL::job_history.orders) WHERE id = 9") == [("c",)]

    shop.execute("DELETE FROM lines WHERE v = 'twice'")
    shop.execute("SELECT alter_distributed_table('lines', shard_count => 2, cascade_to_colocated => false)")
    assert counts(shop, "unchanged") == {"countries": 1, "lines": 50, "orders": 50, "settings": 1}
