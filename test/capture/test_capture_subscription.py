"""A server with scd2 subscribes to one without, and gets every change with the publisher's times."""

import re

import pytest

from harness.database import Database, rows, value
from harness.system import CHECKOUT
from support.capture import SETTINGS, commit, last_run, lives, run, start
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
        subscribe, *rest = recipe("CREATE SUBSCRIPTION")
        subscribe = re.sub(r"'host=[^']*'", f"'{managed.conninfo()}'", subscribe)
        commit(conn, subscribe, *rest)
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
                conn.execute("ALTER SUBSCRIPTION managed ENABLE")
                wait_for(lambda v=v: value(conn, "SELECT v FROM shop.customers WHERE id = 1") == v)
            publisher.execute("DELETE FROM shop.customers WHERE id = 2")
            wait_for(lambda: value(conn, "SELECT count(*) FROM shop.customers") == 1)
            run(conn)
            assert last_run(conn, "customers")[0] == "capture"

            commit(conn, *recipe("slot_name = NONE"))
            wait_for(lambda: not rows(publisher, "SELECT FROM pg_replication_slots WHERE active"))
            commit(
                publisher,
                "SELECT pg_drop_replication_slot('managed')",
                "INSERT INTO shop.customers VALUES (3, 'e')",
            )
            conn.execute(subscribe)
            wait_for(lambda: value(conn, "SELECT srsubstate = 'r' FROM pg_subscription_rel"))
            run(conn)
        finally:
            conn.execute("DROP SUBSCRIPTION IF EXISTS managed")
        assert rows(publisher, "SELECT FROM pg_extension WHERE extname = 'scd2'") == []
    assert lives(conn, table="customers") == {1: "a b B c C d D", 2: "a -", 3: "e"}
    assert (
        rows(conn, "SELECT v, dbt_valid_from FROM history.customers WHERE id = 1 ORDER BY 2")[1:] == expected
    )
    assert last_run(conn, "customers")[1] == ["capture_gap"]


def test_a_change_without_a_believable_time_is_dated_when_it_arrives(conn):
    """An origin that gives no time has the server's zero, which is the start of 2000."""
    start(conn)
    commit(
        conn,
        "SELECT pg_replication_origin_create(current_database())",
        "SELECT pg_replication_origin_session_setup(current_database())",
    )
    before = value(conn, "SELECT clock_timestamp()")
    commit(
        conn,
        "SELECT pg_replication_origin_xact_setup('0/1', '2000-01-01 00:00Z'); UPDATE shop.t SET v = 'b'",
        "SELECT pg_replication_origin_xact_setup('0/1', '2200-01-01'); UPDATE shop.t SET v = 'c'",
        "SELECT pg_replication_origin_session_reset()",
        "SELECT pg_replication_origin_drop(current_database())",
    )
    run(conn)
    dated = "SELECT count(*) FROM history.t WHERE dbt_valid_from BETWEEN %s AND now()"
    assert value(conn, dated, before) == 4
