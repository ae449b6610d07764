"""A server with scd2 subscribes to one without, and gets every change with the publisher's times."""

import re

import pytest

from harness.database import Database, rows, value
from harness.system import CHECKOUT
from support.capture import SETTINGS, commit, last_run, lives, run
from support.waiting import wait_for

CUSTOMERS = "CREATE SCHEMA shop; CREATE TABLE shop.customers (id int PRIMARY KEY, v text)"


def recipe(words):
    page = (CHECKOUT / "docs/managed.md").read_text()
    (found,) = [sql for sql in re.findall(r"```sql\n(.*?)```", page, re.DOTALL) if words in sql]
    return found.split(";\n")[:-1]


@pytest.mark.slow
def test_the_recipe_for_a_managed_service(new_cluster, conn):
    managed = new_cluster(SETTINGS)
    conn.execute(CUSTOMERS)
    with Database(managed).connect() as publisher:
        publisher.execute(f"{CUSTOMERS}; INSERT INTO shop.customers VALUES (1, 'a'), (2, 'a')")
        commit(publisher, *recipe("CREATE PUBLICATION to_history"))
        for statement in recipe("CREATE SUBSCRIPTION"):
            conn.execute(re.sub(r"'host=[^']*'", f"'{managed.conninfo()}'", statement))
        try:
            wait_for(lambda: value(conn, "SELECT srsubstate = 'r' FROM pg_subscription_rel"))
            run(conn)
            expected = []
            for letter in "bcd":
                # The run comes between the publisher's commit and its arrival.
                conn.execute("ALTER SUBSCRIPTION managed DISABLE")
                wait_for(lambda: not rows(publisher, "SELECT FROM pg_replication_slots WHERE active"))
                for v in (letter, letter.upper()):
                    publisher.execute("UPDATE shop.customers SET v = %s WHERE id = 1", [v])
                    expected += rows(
                        publisher, "SELECT v, pg_xact_commit_timestamp(xmin) FROM shop.customers WHERE id = 1"
                    )
                run(conn)
                commit(conn, "ALTER SYSTEM SET wal_retrieve_retry_interval = 20", "SELECT pg_reload_conf()")
                conn.execute("ALTER SUBSCRIPTION managed ENABLE")
                wait_for(lambda v=v: value(conn, "SELECT v FROM shop.customers WHERE id = 1") == v)
            publisher.execute("DELETE FROM shop.customers WHERE id = 2")
            wait_for(lambda: value(conn, "SELECT count(*) FROM shop.customers") == 1)
            run(conn)
        finally:
            conn.execute("DROP SUBSCRIPTION managed")
        assert rows(publisher, "SELECT FROM pg_extension WHERE extname = 'scd2'") == []
    assert lives(conn, table="customers") == {1: "a b B c C d D", 2: "a -"}
    assert (
        rows(conn, "SELECT v, dbt_valid_from FROM history.customers WHERE id = 1 ORDER BY 2")[1:] == expected
    )
    assert last_run(conn, "customers")[0] == "capture"
    # The first copy has no time of the publisher's.
    assert value(conn, "SELECT min(dbt_valid_from) > now() - interval '1 hour' FROM history.customers")
