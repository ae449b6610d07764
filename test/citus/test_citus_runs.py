"""Where a run puts its table, where it does its work, and what it refuses."""

import pytest

from harness.citus import NODE_SETTINGS
from harness.cluster import Cluster
from harness.database import Database, call, rows, snapshot, value
from harness.relay import relayed
from support.citus import (
    change_source,
    contents,
    distribute,
    distribution,
    finder,
    make_source,
    move_a_shard,
    refusal,
    remote_commands,
)

COUNTS = ("inserted", "updated", "deleted", "overwritten", "unchanged", "stale")


def run_beside_a_plain_copy(conn, source, as_of, key="id", **options):
    """Runs on snap, and on a local table from a local copy of the source. They must agree."""
    conn.execute("DROP TABLE IF EXISTS copy")
    conn.execute(f"CREATE TABLE copy AS SELECT * FROM ({source if ' ' in source else f'TABLE {source}'}) s")
    options = {"hard_deletes": "new_record", "as_of": as_of, **options}
    run, plain = (
        snapshot(conn, source, "snap", key, **options),
        snapshot(conn, "copy", "plain", key, **options),
    )
    assert [getattr(run, name) for name in COUNTS] == [getattr(plain, name) for name in COUNTS]
    assert contents(conn, "snap") == contents(conn, "plain")
    return run


@pytest.mark.parametrize(
    ("source", "beside", "found_by"),
    [
        ("src", True, "pushdown"),
        ("through_view", True, "pushdown"),
        ("SELECT v, id FROM src WHERE id % 7 > 0", True, "pushdown"),
        ("WITH renamed AS (SELECT id, upper(v) AS name FROM src) SELECT * FROM renamed", True, "pushdown"),
        ("SELECT * FROM src LEFT JOIN beside USING (id)", True, "pushdown"),
        ("SELECT * FROM src JOIN everywhere USING (v)", True, "pushdown"),
        ("SELECT id, max(v) AS v FROM src GROUP BY id", True, "pushdown"),
        ("SELECT DISTINCT ON (id) * FROM src ORDER BY id, u DESC", True, "pushdown"),
        ("SELECT * FROM src WHERE id < 9 UNION ALL SELECT * FROM src WHERE id > 12", True, "pushdown"),
        ("SELECT * FROM src WHERE id = 3", True, "pushdown"),
        ("SELECT * FROM src WHERE id = 12", True, "pushdown"),
        ("SELECT * FROM src WHERE v IN (SELECT v FROM here)", True, "pushdown"),
        ("SELECT * FROM src ORDER BY id LIMIT 20", True, "fingerprint"),
        ("SELECT id, v, rank() OVER (ORDER BY id) FROM src", True, "fingerprint"),
        ("SELECT id + 0 AS id, v FROM src", False, "fingerprint"),
        ("SELECT * FROM src FULL JOIN beside USING (id)", False, "fingerprint"),
        ("SELECT other AS id, id AS v FROM apart", False, "fingerprint"),
    ],
)
def test_each_kind_of_source(conn, source, beside, found_by):
    make_source(conn)
    conn.execute("CREATE VIEW through_view AS SELECT * FROM src WHERE id <> 50")
    conn.execute("CREATE TABLE beside AS SELECT i AS id, i * 2 AS twice FROM generate_series(5, 20) i")
    conn.execute("CREATE TABLE apart AS SELECT i AS id, -i AS other FROM generate_series(5, 20) i")
    conn.execute("CREATE TABLE here AS SELECT unnest('{a,a+,new}'::text[]) AS v, 1 AS n")
    conn.execute("CREATE TABLE everywhere AS TABLE here")
    distribute(conn, "beside")
    distribute(conn, "apart", colocate_with="none")
    conn.execute("SELECT create_reference_table('everywhere')")

    run_beside_a_plain_copy(conn, source, "2025-01-01")
    assert distribution(conn, "snap") == (distribution(conn, "src") if beside else None)
    change_source(conn)
    assert finder(conn, run_beside_a_plain_copy(conn, source, "2025-01-02", force=True)) == found_by


@pytest.mark.parametrize("scope", [None, "id = 3", "id = 12", "id IN (SELECT id FROM src WHERE v = 'a')"])
@pytest.mark.parametrize("extract", ["id = 3", "id = 12", "id IN (3, 4, 50)", "false", "id = 3 AND id = 4"])
def test_an_extract_that_leaves_out_whole_shards(conn, extract, scope):
    make_source(conn)
    run_beside_a_plain_copy(conn, "src", "2025-01-01")
    change_source(conn)

    run_beside_a_plain_copy(
        conn, f"SELECT * FROM src WHERE {extract}", "2025-01-02", delete_scope=scope, force=True
    )


@pytest.mark.parametrize("id_type", ["bigint", "text", "varchar(9)", "numeric", 'text COLLATE "C"'])
@pytest.mark.parametrize("shards", [1, 5])
def test_each_type_of_key(conn, id_type, shards):
    conn.execute(f"SET citus.shard_count = {shards}")
    make_source(conn, id_type=id_type)
    conn.execute("RESET citus.shard_count")
    run_beside_a_plain_copy(conn, "src", "2025-01-01")
    change_source(conn)

    assert finder(conn, run_beside_a_plain_copy(conn, "src", "2025-01-02")) == "pushdown"
    assert distribution(conn, "snap") == distribution(conn, "src")


@pytest.mark.parametrize("key", ["id, u::text", "u, id", "id, upper(v)", "id, ARRAY[v]"])
def test_keys_with_other_parts_in_a_session_with_other_formats(conn, key):
    make_source(conn)
    conn.execute("UPDATE src SET u = NULL, v = NULL WHERE id % 4 = 0")
    conn.execute("ALTER TABLE src ADD n int")
    conn.execute("SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'")

    def run(as_of):
        options = {"valid_to_current": "9999-01-02", "hard_deletes": "invalidate", "as_of": as_of}
        for source, target in (
            ("src", "snap"),
            ("SELECT * FROM (TABLE src OFFSET 0) s, (SELECT) x", "plain"),
        ):
            conn.execute(
                "SELECT inserted FROM scd2_snapshot(%s, %s, %s, valid_to_current => %s,"
                " hard_deletes => %s, as_of => %s)",
                [source, target, key, *options.values()],
            )
            if target == "plain" and distribution(conn, target):
                conn.execute("SELECT undistribute_table('plain')")
        assert contents(conn, "snap") == contents(conn, "plain")

    run("2025-01-02")
    change_source(conn)
    conn.execute("UPDATE src SET n = 1 WHERE id % 8 = 0")
    run("2025-01-03")
    assert distribution(conn, "snap") == distribution(conn, "src")


def test_values_survive_the_journey(conn):
    conn.execute("CREATE TYPE mood AS ENUM ('ok', 'sad')")
    conn.execute("CREATE TYPE pair AS (a int, b text)")
    conn.execute(
        "CREATE TABLE src (id int, f float8, i interval, b bytea, j json, p point, m mood, c pair, a text[],"
        " cash money, big text, n int)"
    )
    distribute(conn, "src")
    conn.execute(
        r"""INSERT INTO src SELECT i, 0.1::float8 + 0.2, '-1 day +02:00', '\x00ff',
               '{"a":  "é\""}', '(0.1,2)', 'ok',
               '(,)', '{"x,y",NULL,""}', 1.5, repeat(md5(i::text), 9000), 0 FROM generate_series(1, 9) i"""
    )
    snapshot(conn, "src", "snap", "id")
    conn.execute("UPDATE src SET n = 1 WHERE id < 5")
    conn.execute("UPDATE src SET c = NULL WHERE id = 5")
    conn.execute(
        "SET extra_float_digits = -5; SET IntervalStyle = sql_standard; SET client_encoding = LATIN1"
    )

    assert value(conn, "SELECT updated FROM scd2_snapshot('src', 'snap', untracked_cols => 'n')") == 1
    assert value(conn, "SELECT updated FROM scd2_snapshot('src', 'snap')") == 4
    conn.execute("RESET ALL")
    columns = "ROW(id, f, i, b, j, p, m, c, a, cash, big, n)::text"
    assert rows(conn, f"SELECT {columns} FROM snap WHERE dbt_valid_to IS NULL ORDER BY id") == rows(
        conn, f"SELECT {columns} FROM src ORDER BY id"
    )


def test_changes_beyond_one_batch(conn):
    make_source(conn, 600)
    snapshot(conn, "src", "snap", "id", untracked_cols="v")
    conn.execute("UPDATE src SET v = repeat(md5(id::text), 2000), u = CASE WHEN id <= 300 THEN u END")

    run = snapshot(conn, "src", "snap", "id", untracked_cols="v", overwrite_untracked=True)

    assert (run.overwritten, run.updated) == (300, 300)
    assert value(conn, "SELECT count(*) FROM src JOIN snap USING (id, v) WHERE dbt_valid_to IS NULL") == 600


def test_a_first_load_dates_and_warns_as_a_plain_one(conn):
    make_source(conn)
    conn.execute("UPDATE src SET u = '2204-01-01' WHERE id = 7")
    conn.execute("UPDATE src SET v = CASE WHEN id < 5 THEN '2020-01-01' END")
    warnings = []
    conn.add_notice_handler(lambda note: note.severity == "WARNING" and warnings.append(note.message_detail))

    run_beside_a_plain_copy(
        conn,
        "src",
        "2025-01-01",
        strategy="timestamp",
        cols="u",
        first_valid_from="v",
        time_zone="Asia/Tokyo",
    )

    assert warnings == ["One has key (id)=(7)."] * 2


def test_what_reaches_the_coordinator_grows_with_the_changes_and_not_with_the_table(citus, conn):
    def received(source, target):
        with relayed(citus) as traffic, citus.database.connect() as session:
            # On a busy machine Citus opens more connections, whose greetings would be counted.
            session.execute("SET citus.max_adaptive_executor_pool_size = 1")
            snapshot(session, source, target, "id")
        return traffic.to_coordinator

    make_source(conn, 40_000)
    small, large = ("SELECT * FROM src WHERE id <= 4000", "small"), ("src", "large")
    assert received(*large) < 1.2 * received(*small) < 40_000
    idle = received(*large)
    conn.execute("UPDATE src SET v = 'b' WHERE id <= 200")
    few = received(*large)
    assert few == pytest.approx(received(*small), rel=0.1)
    conn.execute("UPDATE src SET v = 'c' WHERE id <= 2000")
    assert received(*large) - idle == pytest.approx(10 * (few - idle), rel=0.2)

    # Neither do keys that left the source long ago come back each time.
    conn.execute("DELETE FROM src WHERE id > 4000")
    assert received(*large) < 1.2 * idle


def test_a_log_that_is_read_again(conn):
    conn.execute("CREATE TABLE src (id int, v int, u timestamp)")
    distribute(conn, "src")
    events = """
        INSERT INTO src SELECT i %% 500, i, timestamp '2024-01-01' + i * interval '1 minute'
        FROM generate_series(%s::int, %s::int) i
    """
    options = {"updated_at": "u", "on_duplicate": "sequence"}
    conn.execute(events, [1, 5000])
    run_beside_a_plain_copy(conn, "src", "2025-01-01", **options)
    conn.execute(events, [4990, 5020])
    assert run_beside_a_plain_copy(conn, "src", "2025-01-02", **options).updated == 20
    assert snapshot(conn, "src", "snap", "id", **options).unchanged == 5031


def test_the_writes_are_one_distributed_transaction(conn):
    make_source(conn)
    snapshot(conn, "src", "snap", "id")
    change_source(conn)

    with remote_commands(conn) as commands:
        snapshot(conn, "src", "snap", "id")

    begun = sum(command.startswith("BEGIN") for command in commands)
    prepared = [command for command in commands if command.startswith("PREPARE TRANSACTION")]
    assert begun >= len(prepared) >= 2
    assert len({command.rsplit("_", 1)[0] for command in prepared}) == 1


def test_guards_count_on_all_shards(conn):
    make_source(conn, 400)
    snapshot(conn, "src", "snap", "id")
    conn.execute("DELETE FROM src WHERE id <= 150")
    conn.execute("UPDATE src SET v = 'b' WHERE id > 280")

    def message(**options):
        error = refusal(snapshot, conn, "src", "snap", "id", **options)
        assert error.sqlstate == "23000"
        return error.message_primary

    assert "delete 150 of the 200 live keys" in message(hard_deletes="invalidate", delete_scope="id <= 200")
    assert "update 120 of the 400 live keys" in message(max_change_ratio=0.25)
    assert snapshot(conn, "src", "snap", "id", hard_deletes="invalidate").deleted == 150


def test_a_target_distributed_outside_its_key_is_refused(conn):
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 2 AS tenant")
    conn.execute(
        "CREATE TABLE snap (LIKE src, dbt_scd_id text, dbt_updated_at timestamptz,"
        " dbt_valid_from timestamptz, dbt_valid_to timestamptz)"
    )
    distribute(conn, "snap", "tenant")

    error = refusal(snapshot, conn, "src", "snap", "id")

    assert error.sqlstate == "0A000"
    conn.execute(error.message_hint.split("do: ")[1])
    assert snapshot(conn, "src", "snap", "id").inserted == 1
    assert refusal(call, conn, "scd2_alter", "snap", key="tenant").sqlstate == "0A000"


def test_a_distributed_table_of_dbts_is_taken_over_in_its_zone(conn):
    make_source(conn)
    conn.execute(
        "CREATE TABLE snap AS SELECT *, id::text AS dbt_scd_id, date '2024-01-02' AS dbt_updated_at,"
        " u AS dbt_valid_from, NULL::timestamp AS dbt_valid_to FROM src"
    )
    distribute(conn, "snap")
    change_source(conn)

    run = snapshot(conn, "src", "snap", "id", time_zone="Asia/Tokyo")

    assert (run.updated, finder(conn, run)) == (10, "pushdown")
    assert value(conn, "SELECT dbt_updated_at::text FROM snap WHERE id = 50") == "2024-01-01 15:00:00+00"


def test_null_cannot_go_into_the_distribution_column(conn):
    make_source(conn)
    snapshot(conn, "src", "snap", "id, v")

    error = refusal(snapshot, conn, "SELECT NULL::int AS id, 'a' AS v", "snap", "id, v")

    assert (error.sqlstate, '"id"' in error.message_primary) == ("23502", True)


def test_widening_the_distribution_column_is_refused_with_the_way_round(conn):
    make_source(conn)
    snapshot(conn, "src", "snap", "id")
    wider = "SELECT id::bigint, v, u FROM src"

    error = refusal(snapshot, conn, wider, "snap", "id")

    assert (error.sqlstate, "undistribute_table" in error.message_hint) == ("42804", True)
    conn.execute("SELECT undistribute_table('snap')")
    assert snapshot(conn, wider, "snap", "id").unchanged == 100
    distribute(conn, "snap")
    assert snapshot(conn, wider, "snap", "id").unchanged == 100


def test_a_role_needs_no_more_rights_than_without_citus(citus, conn):
    make_source(conn)
    conn.execute("CREATE ROLE analyst LOGIN")
    try:
        conn.execute("GRANT USAGE ON SCHEMA test TO analyst")
        conn.execute("GRANT CREATE ON DATABASE postgres TO analyst")
        conn.execute("CREATE VIEW shown AS SELECT * FROM src WHERE id < 50")
        conn.execute("GRANT SELECT ON src TO analyst")
        target = f"new_schema.{'long' * 15}"
        with citus.database.connect("analyst") as analyst:
            assert refusal(snapshot, analyst, "shown", target, "id").sqlstate == "42501"
            snapshot(analyst, "src", target, "id")
            change_source(conn)
            run = snapshot(analyst, "src", target, "id")
            assert (run.updated, finder(analyst, run)) == (10, "pushdown")
            assert call(analyst, "scd2_undo", target)[0].reopened == 10
    finally:
        conn.execute("DROP OWNED BY analyst")
        conn.execute("DROP ROLE analyst")


def test_a_table_in_a_distributed_schema(conn):
    make_source(conn)
    conn.execute("CREATE SCHEMA tenant")
    try:
        conn.execute("SELECT citus_schema_distribute('tenant')")
        snapshot(conn, "src", "tenant.snap", "id")
        change_source(conn)
        assert snapshot(conn, "src", "tenant.snap", "id").updated == 10
        assert call(conn, "scd2_undo", "tenant.snap")[0].reopened == 10
        assert value(conn, "SELECT count(*) FROM scd2_current(NULL::tenant.snap)") == 100
    finally:
        conn.execute("DROP SCHEMA tenant CASCADE")


def test_runs_go_on_after_a_shard_has_moved(citus, conn):
    make_source(conn)
    run_beside_a_plain_copy(conn, "src", "2025-01-01")
    move_a_shard(citus, conn, "snap")
    change_source(conn)

    assert finder(conn, run_beside_a_plain_copy(conn, "src", "2025-01-02")) == "pushdown"


def test_a_temporary_target_stays_local(conn):
    make_source(conn)
    assert snapshot(conn, "src", "pg_temp.snap", "id").inserted == 100


def test_a_worker_reads_history_but_does_not_write_it(citus, conn):
    make_source(conn)
    snapshot(conn, "src", "snap", "id")

    with Database(citus.workers[0]).connect() as worker:
        assert value(worker, "SELECT count(*) FROM scd2_as_of(NULL::snap, 'infinity')") == 100
        for target in ("snap", "another"):
            assert (
                refusal(snapshot, worker, "src", target, "id").message_hint == "Connect to the coordinator."
            )


def test_an_extension_that_is_older_than_citus_needs_creating_again(citus, installation):
    with Cluster(installation, NODE_SETTINGS, tcp=True) as node, Database(node).connect() as conn:
        conn.execute("CREATE EXTENSION scd2")
        conn.execute("CREATE EXTENSION citus")
        make_source(conn)

        error = refusal(snapshot, conn, "src", "snap", "id")

        assert error.sqlstate == "55000"
        assert "CREATE EXTENSION IF NOT EXISTS scd2" in error.message_hint
        conn.execute("CREATE EXTENSION IF NOT EXISTS scd2")
        snapshot(conn, "src", "snap", "id")
        change_source(conn)
        run = snapshot(conn, "src", "snap", "id")
        assert (run.updated, finder(conn, run)) == (10, "pushdown")
