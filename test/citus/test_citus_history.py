"""Reading and operating a distributed history table give what they give on a plain one."""

import re

import pytest

from harness.citus import NODE_SETTINGS
from harness.database import Database, call, rows, snapshot, value
from support.citus import change_source, contents, distribute, make_source, refusal, remote_commands, texts


@pytest.fixture
def conn(conn):
    """Tables snap and plain hold the same history of three runs."""
    make_source(conn)
    conn.execute("CREATE TABLE copy (LIKE src)")

    def run(as_of):
        conn.execute("TRUNCATE copy; INSERT INTO copy TABLE src")
        for source, target in (("src", "snap"), ("copy", "plain")):
            snapshot(
                conn,
                source,
                target,
                "id",
                hard_deletes="new_record",
                as_of=as_of,
                valid_to_current="9999-01-02",
            )

    run("2025-01-02")
    change_source(conn)
    run("2025-01-04")
    conn.execute("DELETE FROM src WHERE id <= 3")
    conn.execute("UPDATE src SET v = 'third' WHERE id BETWEEN 8 AND 20")
    run("2025-01-06")
    return conn


def on_both(conn, query):
    """The query's rows as text, which must be the same whichever table stands for {t}."""
    ours, theirs = (texts(conn, query.format(t=table)) for table in ("snap", "plain"))
    assert ours == theirs
    return ours


READINGS = [
    "SELECT * FROM scd2_current(NULL::{t})",
    "SELECT v, count(*) FROM scd2_as_of(NULL::{t}, '2025-01-05') GROUP BY v",
    "SELECT * FROM scd2_as_of(NULL::{t}, now()) WHERE id = 9",
    "SELECT * FROM scd2_between(NULL::{t}, '2025-01-03', '2025-01-05')",
    "SELECT * FROM scd2_diff(NULL::{t}, '2025-01-03', '2025-01-07')",
    "SELECT * FROM scd2_changes(NULL::{t}, '2025-01-03', '2025-01-05')",
    "SELECT * FROM scd2_changes(NULL::{t})",
    "SELECT * FROM scd2_join(NULL::{t}, NULL::{t}, 'a.id = b.id + 1')",
    "SELECT * FROM scd2_join(NULL::{t}, NULL::plain, 'a.id < b.id AND b.id < 4')",
    "SELECT scd2_lookup('{t}', i, '2025-01-05') FROM generate_series(1, 20) i",
    "SELECT * FROM scd2_history('{t}', 2)",
    "SELECT c.id, h.v FROM copy c LEFT JOIN LATERAL scd2_as_of(NULL::{t}, '2025-01-03') h ON h.id = c.id",
    "SELECT * FROM scd2_stats('{t}')",
]


@pytest.mark.parametrize("settings", ["RESET ALL", "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'"])
def test_readings_agree(conn, settings):
    conn.execute(settings)
    for query in READINGS:
        assert on_both(conn, query), query


def test_readings_agree_on_a_larger_table_with_overlaps_and_a_time_in_its_key(conn):
    conn.execute("DROP TABLE src, copy, snap, plain")
    make_source(conn, 3000)
    for day in (2, 4):
        conn.execute("DROP TABLE IF EXISTS copy; CREATE TABLE copy AS TABLE src")
        for source, target in (("src", "snap"), ("copy", "plain")):
            snapshot(conn, source, target, "id, u || '-' || id", as_of=f"2025-01-0{day}")
        conn.execute("UPDATE src SET v = 'b' WHERE id % 3 = 0")
    for target in ("snap", "plain"):
        conn.execute(
            f"INSERT INTO {target} VALUES (1, 'old', '2024-01-02', '', NULL, '2024-06-01', '2025-01-04')"
        )
    conn.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'; SET work_mem = 64")

    assert len(on_both(conn, "SELECT * FROM scd2_diff(NULL::{t}, '2025-01-03')")) == 1000
    assert (
        len(on_both(conn, "SELECT * FROM scd2_history('{t}', ARRAY['3', '2024-01-02 00:00:00+00-3'])")) == 2
    )
    assert on_both(conn, "SELECT * FROM scd2_join(NULL::{t}, NULL::{t}, 'a.id = b.id + 1')")


def test_parallel_workers_read_a_plain_table_beside_citus(conn):
    conn.execute("SET min_parallel_table_scan_size = 0; SET parallel_leader_participation = off")
    assert on_both(conn, "SELECT * FROM scd2_diff(NULL::{t}, '2025-01-03')")

    conn.execute("UPDATE copy SET v = 'fourth' WHERE id BETWEEN 8 AND 10")
    run = snapshot(conn, "copy", "plain", "id", hard_deletes="new_record")
    assert (run.inserted, run.updated, run.deleted) == (0, 3, 0)
    assert value(conn, "SELECT finder FROM scd2_runs WHERE run_id = %s", run.run_id).endswith("in parallel")


def test_readings_agree_as_a_connections_first_query(database, conn):
    for query in READINGS:
        with database.connect() as fresh:
            assert on_both(fresh, query), query


def test_a_first_query_is_joined_on_the_workers_where_scd2_is_preloaded(new_cluster, citus):
    node = new_cluster({**NODE_SETTINGS, "shared_preload_libraries": "citus, scd2"}, tcp=True)
    with Database(node).connect() as conn:
        conn.execute("CREATE EXTENSION citus")
        conn.execute("CREATE EXTENSION scd2")
        make_source(conn)
        snapshot(conn, "src", "snap", "id", updated_at="u")

    query = "SELECT count(*) FROM src s JOIN LATERAL scd2_as_of(NULL::snap, s.u) h ON h.id = s.id"
    assert node.psql(query) == "100"


def shards_read(conn, query, *parameters):
    with remote_commands(conn) as commands:
        assert rows(conn, query, *parameters)
    return [shard for command in commands for shard in set(re.findall(r"snap_\d+", command))]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT scd2_lookup('snap', %s)",
        "SELECT scd2_lookup('snap', %s, '2025-01-05')",
        "SELECT * FROM scd2_history('snap', %s)",
        "SELECT * FROM scd2_as_of(NULL::snap, '2025-01-05') WHERE id = %s",
        "SELECT * FROM scd2_between(NULL::snap, '2025-01-01', now()) WHERE id = %s",
    ],
)
def test_a_lookup_by_key_goes_to_one_shard(database, conn, query):
    with database.connect() as fresh:
        # From the first query on, and still when the server has begun to consider a generic plan.
        for key in range(20, 35):
            assert len(shards_read(fresh, query, key)) == 1


def test_the_current_version_of_a_key_is_read_from_one_shard(conn):
    conn.execute("CREATE VIEW latest AS SELECT * FROM scd2_current(NULL::snap)")
    for source in ("scd2_current(NULL::snap)", "latest"):
        assert len(shards_read(conn, f"SELECT * FROM {source} WHERE id = 9")) == 1


def test_facts_are_joined_to_their_versions_on_the_workers(conn):
    conn.execute(
        "CREATE TABLE orders AS SELECT i % 20 AS id, timestamptz '2025-01-01' + i * interval '1 hour' AS at"
        " FROM generate_series(1, 200) i"
    )
    query = """
        SELECT o.*, c.v FROM orders o LEFT JOIN LATERAL scd2_as_of(NULL::{}, o.at) c ON c.id = o.id
        ORDER BY at
    """
    expected = rows(conn, query.format("plain"))
    distribute(conn, "orders")

    with remote_commands(conn) as commands:
        assert rows(conn, query.format("snap")) == expected
    assert all("orders_" in command and "snap_" in command for command in commands)


def run_ids(conn, table):
    return [
        run
        for (run,) in rows(conn, "SELECT run_id FROM scd2_runs WHERE target = %s::regclass ORDER BY 1", table)
    ]


@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2), (0,)])
def test_undo(conn, order):
    runs = {table: run_ids(conn, table) for table in ("snap", "plain")}
    for number in order:
        empties = order == (2, 1, 0) and number == 0
        ours, theirs = (
            call(conn, "scd2_undo", table, runs[table][number], force=empties)[0] for table in runs
        )
        assert ours[1:] == theirs[1:] != (0, 0, 0, 0)
        assert contents(conn, "snap") == contents(conn, "plain")


def test_validate_and_repair(conn):
    assert call(conn, "scd2_validate", "snap") == []
    for table in ("snap", "plain"):
        conn.execute(
            f"INSERT INTO {table} SELECT * FROM {table} WHERE id < 9 AND dbt_valid_to = '2025-01-04'"
        )
        conn.execute(
            f"UPDATE {table} SET dbt_valid_to = '2025-01-07' WHERE id > 15 AND dbt_valid_to = '2025-01-06'"
        )
    assert on_both(conn, "SELECT * FROM scd2_validate('{t}')")

    assert on_both(conn, "SELECT action, key FROM scd2_repair('{t}')")

    assert call(conn, "scd2_validate", "snap") == []
    assert on_both(conn, "TABLE {t}")
    assert on_both(conn, "TABLE {t}_before_repair")


@pytest.mark.parametrize(
    "operation",
    [
        "scd2_prune('{t}', '2025-01-05')",
        "scd2_alter('{t}', valid_to_current => '9000-01-02')",
        "scd2_alter('{t}', key => 'id, v')",
        "scd2_alter('{t}', first_valid_from => 'u')",
        """scd2_alter('{t}', meta_columns => '{{"dbt_valid_to": "until"}}', time_zone => 'Asia/Tokyo')""",
    ],
)
def test_prune_and_alter(conn, operation):
    conn.execute("SET DateStyle = 'SQL, DMY'")
    assert on_both(conn, f"SELECT * FROM {operation}")
    assert on_both(conn, "TABLE {t}")
    assert value(conn, "SELECT updated FROM scd2_snapshot('src', 'snap')") == 0


def test_undo_is_refused_while_a_table_is_replicated(conn):
    conn.execute("SELECT create_reference_table('plain')")

    error = refusal(call, conn, "scd2_undo", "plain")

    assert (error.sqlstate, "undistribute_table" in error.message_hint) == ("0A000", True)
