"""History in another place: restored from a dump, on a standby, or on a subscriber."""

import time

import psycopg
import pytest

from harness.database import Database, fresh_database, rows, value
from support.history import LIFE, day, digest, live_through_changes, make_source, refused, run, timeline

LAYOUT = {
    "key": "id || '-' || \"Shop's\", region",
    "valid_to_current": "9999-12-31",
    "time_zone": "Asia/Tokyo",
    "meta_columns": {"dbt_valid_to": "Until", "dbt_is_deleted": "gone"},
}
SOURCE = """SELECT id, 'north' AS "Shop's", NULL::int AS region, {} AS v, date '2024-01-0{}' AS updated_at
            FROM generate_series(1, 3) AS id"""


def call(number, **options):
    source = SOURCE.format(f"CASE id WHEN 1 THEN {number} END", number)
    return {"source": source, "target": "history.snap", "cols": "v", "updated_at": "updated_at", **options}


def make_history(conn):
    run(conn, **call(1, **LAYOUT))
    run(conn, **call(2, **LAYOUT))
    return digest(conn, "TABLE history.snap")


def assert_goes_on(conn, history):
    assert digest(conn, "TABLE history.snap") == history
    assert run(conn, **call(2, key=None)) == {"unchanged": 3}
    refused(conn, "55000", "Asia/Tokyo", **call(3, key=None, time_zone="UTC"))
    assert run(conn, **call(3, hard_deletes="new_record", **LAYOUT)) == {"updated": 1, "unchanged": 2}
    assert rows(
        conn, """SELECT v, "Until"::date::text, gone FROM history.snap WHERE id = 1 ORDER BY v"""
    ) == [
        (1, day(2), "False"),
        (2, day(3), "False"),
        (3, "9999-12-31", "False"),
    ]
    assert value(conn, "SELECT count(*) FROM pg_indexes WHERE tablename = 'snap'") == 2


def copy(source, destination, directory, form, *selection):
    cluster, path = source.cluster, directory / "dump"
    cluster.run_client("pg_dump", "--format", form, "--file", path, *selection, database=source.name)
    restore = {
        "plain": ("psql", "-X", "--set=ON_ERROR_STOP=1", "--file"),
        "custom": ("pg_restore", "--exit-on-error", "--dbname", destination.name),
        "directory": ("pg_restore", "--exit-on-error", "--jobs=2", "--dbname", destination.name),
    }
    cluster.run_client(*restore[form], path, database=destination.name)


@pytest.fixture
def destination(cluster):
    with fresh_database(cluster) as database:
        yield database


@pytest.mark.parametrize("form", ["plain", "custom", "directory"])
@pytest.mark.parametrize("selection", [(), ("--schema=history",), ("--table=history.snap",)], ids=str)
def test_dump_and_restore(conn, database, destination, tmp_path, form, selection):
    history = make_history(conn)
    with destination.connect() as restored:
        if not selection:
            restored.execute("DROP EXTENSION scd2")
        elif "table" in selection[0]:
            restored.execute("CREATE SCHEMA history")
        copy(database, destination, tmp_path, form, *selection)
        assert value(restored, "SELECT count(*) FROM scd2_runs") == (0 if selection else 2)
        assert_goes_on(restored, history)


def test_a_dump_restores_without_tables_that_the_log_knows(conn, database, destination, tmp_path):
    history = make_history(conn)
    make_source(conn)
    for target in ("dropped", "pg_temp.temporary", "excluded.snap2"):
        run(conn, target=target)
    conn.execute("DROP TABLE dropped")
    copy(database, destination, tmp_path, "custom", "--exclude-schema=excluded")
    with destination.connect() as restored:
        assert (
            rows(restored, "SELECT target::text FROM scd2_runs WHERE target IS NOT NULL")
            == [("history.snap",)] * 2
        )
        assert_goes_on(restored, history)


def test_a_table_restores_where_there_is_no_extension(conn, database, destination, tmp_path):
    history = make_history(conn)
    with destination.connect() as restored:
        restored.execute("DROP EXTENSION scd2")
        copy(database, destination, tmp_path, "plain", "--schema=history")
        restored.execute("CREATE EXTENSION scd2")
        assert_goes_on(restored, history)


def test_an_older_dump_restored_in_place(conn, database, tmp_path):
    history = make_history(conn)
    client = database.cluster.run_client
    client("pg_dump", "-Fc", "--table=history.snap", "--file", tmp_path / "dump", database=database.name)
    run(conn, **call(3, **LAYOUT))
    client("pg_restore", "--clean", "--exit-on-error", "--dbname", database.name, tmp_path / "dump")
    assert_goes_on(conn, history)


def test_a_copy_beside_its_original_has_a_life_of_its_own(conn):
    make_source(conn)
    run(conn, as_of=day(1))
    conn.execute(
        "CREATE TABLE twin (LIKE snap INCLUDING ALL); INSERT INTO twin TABLE snap; UPDATE src SET v = ''"
    )
    assert run(conn, as_of=day(3)) == run(conn, target="twin", key=None, as_of=day(2)) == {"updated": 3}
    assert rows(conn, "SELECT target::text, count(*) FROM scd2_runs GROUP BY 1 ORDER BY 1") == [
        ("snap", 2),
        ("twin", 1),
    ]


def test_a_run_on_a_copy_does_not_hold_up_its_original(conn, database):
    make_source(conn)
    run(conn)
    conn.execute("CREATE TABLE twin (LIKE snap INCLUDING ALL); SET lock_timeout = '10s'")
    with database.connect(autocommit=False) as other:
        run(other, target="twin")
        assert run(conn) == {"unchanged": 3}


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_standby_reads_and_rehearses_and_takes_over(new_cluster):
    primary = new_cluster({"wal_consistency_checking": "all"})
    primary.psql("CREATE EXTENSION scd2")
    standby = new_cluster(standby_of=primary)
    with Database(primary).connect() as writer, Database(standby).connect() as conn:
        make_source(writer)
        live_through_changes(writer)
        writer.execute("UPDATE src SET v = 'newer' WHERE id = 1")
        written = value(writer, "SELECT pg_current_wal_lsn()::text")
        eventually(lambda: value(conn, "SELECT pg_last_wal_replay_lsn() >= %s", written))

        assert timeline(conn) == LIFE
        assert value(conn, "SELECT v FROM scd2_as_of(NULL::snap, '2024-01-02') WHERE id = 1") == "v1"
        assert run(conn, dry_run=True) == {"updated": 1, "unchanged": 3}
        assert run(conn, target="other.snap", dry_run=True) == {"inserted": 4}
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            run(conn)
        standby.promote()
        assert run(conn, hard_deletes="invalidate") == {"updated": 1, "unchanged": 3}


@pytest.fixture
def pair(new_cluster):
    cluster = new_cluster({"wal_level": "logical", "wal_retrieve_retry_interval": "50ms"})
    cluster.psql("CREATE DATABASE there")
    return Database(cluster), Database(cluster, "there")


@pytest.fixture
def replication(pair):
    """Connections to the two databases, and a function that has the second subscribe to the first."""
    with pair[0].connect() as publisher, pair[1].connect() as subscriber:

        def subscribe(tables):
            publisher.execute(f"CREATE PUBLICATION feed FOR {tables}")
            # Within one cluster, a subscription would wait for itself to make its slot.
            publisher.execute("SELECT pg_create_logical_replication_slot('feed', 'pgoutput')")
            subscriber.execute(f"""CREATE SUBSCRIPTION feed CONNECTION '{pair[0].conninfo()}' PUBLICATION feed
                                   WITH (create_slot = false)""")
            eventually(
                lambda: value(
                    subscriber, "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
                )
            )

        for conn in (publisher, subscriber):
            conn.execute("CREATE EXTENSION scd2")
            make_source(conn, 3 if conn is publisher else 0)
            conn.execute("ALTER TABLE src ADD PRIMARY KEY (id)")
        yield publisher, subscriber, subscribe


def catch_up(publisher, subscriber):
    eventually(lambda: digest(subscriber, "TABLE src") == digest(publisher, "TABLE src"))


@pytest.mark.parametrize("column", ["id", "to_json(id)"])
def test_a_subscriber_of_all_tables_follows_and_takes_over(pair, replication, tmp_path, column):
    publisher, subscriber, subscribe = replication
    source = f"SELECT *, {column} AS w FROM src"
    run(publisher, f"{source} LIMIT 0", as_of="2023-01-01")
    copy(*pair, tmp_path, "plain", "--table=snap")
    if "json" in column:
        # Without an index, the server finds a row by comparing all its columns, and json has no equality.
        subscriber.execute("ALTER TABLE snap ADD PRIMARY KEY (dbt_scd_id), REPLICA IDENTITY DEFAULT")
    subscribe("ALL TABLES")

    live_through_changes(publisher, source)
    publisher.execute("UPDATE src SET v = 'newer' WHERE id = 1")
    catch_up(publisher, subscriber)
    subscriber.execute("DROP SUBSCRIPTION feed")
    assert timeline(subscriber) == LIFE
    assert run(subscriber, source) == {"updated": 1, "unchanged": 3}
    assert run(subscriber, source) == {"unchanged": 4}


def test_a_subscriber_gets_the_log_of_tables_that_it_lacks(replication):
    publisher, subscriber, subscribe = replication
    subscribe("TABLES IN SCHEMA public, scd2_internal")
    for target in ("pg_temp.preview", "unpublished.snap"):
        run(publisher, target=target)
    publisher.execute("INSERT INTO src VALUES (4)")
    catch_up(publisher, subscriber)
    assert rows(subscriber, "SELECT target, inserted FROM scd2_runs") == [(None, 3)] * 2


def test_a_subscriber_can_snapshot_the_tables_that_it_receives(replication):
    publisher, subscriber, subscribe = replication
    subscribe("TABLE src")

    def edit(statement):
        publisher.execute(statement)
        catch_up(publisher, subscriber)

    live_through_changes(subscriber, edit=edit)
    assert timeline(subscriber) == LIFE
