"""What the log cannot show is found by a comparison, and the open versions are never left wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.database import Database, call, rows, value
from support.capture import (
    SETTINGS,
    SHOP,
    assert_current,
    assert_settled,
    capturing_database,
    commit,
    last_run,
    lives,
    run,
    slots,
    start,
)
from support.history import warnings_of
from support.jobs import alerts, leaks, outcomes, track
from support.waiting import wait_for

BIG = "v || left(big, 1)"
PARTITIONED = """
    CREATE SCHEMA shop; CREATE SCHEMA attic;
    CREATE TABLE shop.t (id int PRIMARY KEY, v text, big text) PARTITION BY RANGE (id);
    ALTER TABLE shop.t ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE attic.low PARTITION OF shop.t FOR VALUES FROM (0) TO (10);
    CREATE TABLE attic.mid PARTITION OF shop.t FOR VALUES FROM (10) TO (20);
    CREATE TABLE attic.spare (LIKE shop.t INCLUDING ALL);
    INSERT INTO shop.t VALUES (1, 'a', repeat('x', 3000)), (11, 'a', 'y');
    INSERT INTO attic.spare VALUES (21, 'a', 'z');
"""
ATTACH = "ALTER TABLE shop.t ATTACH PARTITION attic.spare FOR VALUES FROM (20) TO (30)"
UNSEEN = "UPDATE {} SET big = repeat('u', 3000)"
DROP_SLOT = "SELECT pg_drop_replication_slot(slot) FROM scd2_status LIMIT 1"


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        (["ALTER TABLE shop.t ADD n int DEFAULT 7"], "ax bx cx"),
        (["ALTER TABLE shop.t ALTER id TYPE bigint"], "ax cx"),
        (
            [
                "ALTER TABLE shop.t RENAME v TO w",
                "UPDATE shop.t SET w = 'w'",
                "ALTER TABLE shop.t RENAME w TO v",
            ],
            "ax bx wx cx",
        ),
        (["VACUUM FULL shop.t"], "ax bx cx"),
        (["ALTER TABLE shop.t ALTER big TYPE text USING repeat('u', 90000) || big"], "ax cu"),
        (
            [
                "ALTER PUBLICATION shop DROP TABLE shop.t",
                UNSEEN.format("shop.t"),
                "ALTER PUBLICATION shop ADD TABLE shop.t",
            ],
            "ax cu",
        ),
        (
            [
                "ALTER PUBLICATION shop SET (publish = 'insert')",
                UNSEEN.format("shop.t"),
                "ALTER PUBLICATION shop SET (publish = 'insert, update, delete, truncate')",
            ],
            "ax cu",
        ),
        (
            [
                "ALTER PUBLICATION shop SET TABLE shop.t WHERE (id < 2)",
                "UPDATE shop.t SET id = id + 10",
                "UPDATE shop.t SET id = id - 10",
                "ALTER PUBLICATION shop SET TABLE shop.t",
            ],
            "ax cx",
        ),
        (
            [
                "UPDATE shop.t SET v = id",
                "ALTER TABLE shop.t ALTER v SET NOT NULL; CREATE UNIQUE INDEX by_v ON shop.t (v)",
                "ALTER TABLE shop.t REPLICA IDENTITY USING INDEX by_v",
                "UPDATE shop.t SET id = 3 WHERE id = 2",
                "ALTER TABLE shop.t REPLICA IDENTITY DEFAULT; DROP INDEX shop.by_v",
            ],
            "ax cx",
        ),
        (["ALTER TABLE shop.t ADD g int GENERATED ALWAYS AS (id + 1) STORED"], "ax cx"),
        (
            ["DROP PUBLICATION shop", UNSEEN.format("shop.t"), "CREATE PUBLICATION shop FOR TABLE shop.t"],
            "ax cu",
        ),
        ([DROP_SLOT], "ax cx"),
        (["SELECT pg_replication_slot_advance(slot, pg_current_wal_lsn()) FROM scd2_status"], "ax cx"),
        (["SELECT scd2_snapshot('shop.t', 'history.t', hard_deletes => 'invalidate')"], "ax bx cx"),
    ],
)
def test_between_two_changes(conn, statements, expected):
    start(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", *statements, "UPDATE shop.t SET v = 'c'")
    run(conn)
    assert lives(conn, BIG)[1] == expected
    assert "b" in expected or "capture_gap" in last_run(conn)[1]
    assert_settled(conn)


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER TABLE shop.t ADD n int DEFAULT 7",
        "ALTER TABLE shop.t ALTER v TYPE text USING v || '!'",
        "ALTER TABLE shop.t DROP big; ALTER TABLE shop.t ADD big text DEFAULT 'new'",
        "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'",
        "DELETE FROM history.t WHERE id = 1",
        "UPDATE history.t SET big = 'edited'",
        "TRUNCATE history.t",
        "ALTER TABLE shop.t SET SCHEMA public; UPDATE t SET v = 'away'; ALTER TABLE t SET SCHEMA shop",
        "ALTER TABLE shop.t SET UNLOGGED; UPDATE shop.t SET v = 'unlogged'; ALTER TABLE shop.t SET LOGGED",
        """CREATE TABLE shop.next (LIKE shop.t INCLUDING ALL); INSERT INTO shop.next VALUES (1, 'swapped');
           DROP TABLE shop.t; ALTER TABLE shop.next RENAME TO t""",
    ],
)
def test_without_a_logged_change(conn, statement):
    start(
        conn,
        f"""{SHOP} CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE shop.t ADD m mood DEFAULT 'calm';
            ALTER PUBLICATION shop SET TABLES IN SCHEMA shop""",
    )
    conn.execute(statement)
    assert run(conn) != {}
    assert_settled(conn)


def test_changes_before_a_widening_are_kept(conn):
    start(conn, f"{SHOP} UPDATE shop.t SET big = 'x'; ALTER TABLE shop.t ADD n int DEFAULT 0")
    commit(
        conn,
        "UPDATE shop.t SET n = 1",
        "ALTER TABLE shop.t ALTER n TYPE bigint",
        "UPDATE shop.t SET n = 2 ^ 40",
    )
    run(conn)
    assert lives(conn, "n")[1] == f"0 1 {2**40}"


def test_a_version_from_before_a_drop_has_the_dropped_value(conn):
    start(conn, f"{SHOP} ALTER TABLE shop.t ADD n int DEFAULT 1, ADD secret text", exclude_cols="secret")
    commit(
        conn,
        "UPDATE shop.t SET v = 'b', n = 2, secret = 'secret'",
        "ALTER TABLE shop.t DROP n, DROP big",
        "UPDATE shop.t SET v = 'c'",
    )
    run(conn)
    assert lives(conn, "concat(v, n, left(big, 1))")[1] == "a1x b2x c"
    assert leaks(conn) == []


def test_a_logged_value_that_its_type_no_longer_takes(conn):
    start(conn, f"{SHOP} CREATE TYPE mood AS ENUM ('calm'); ALTER TABLE shop.t ADD m mood", keep_enums=True)
    commit(conn, "UPDATE shop.t SET m = 'calm'", "ALTER TYPE mood RENAME VALUE 'calm' TO 'still'")
    assert run(conn) == {"updated": 2}
    assert "capture_gap" in last_run(conn)[1]
    assert_settled(conn)


@pytest.mark.parametrize("via_root", [False, True])
@pytest.mark.parametrize(
    "statements",
    [
        [ATTACH],
        ["ALTER TABLE shop.t DETACH PARTITION attic.mid"],
        ["UPDATE shop.t SET v = 'b'", "DROP TABLE attic.mid"],
        ["TRUNCATE attic.mid"],
        [ATTACH, "UPDATE shop.t SET v = 'b'", "ALTER TABLE shop.t DETACH PARTITION attic.spare"],
        [
            "ALTER TABLE shop.t DETACH PARTITION attic.low",
            UNSEEN.format("attic.low"),
            "ALTER TABLE shop.t ATTACH PARTITION attic.low FOR VALUES FROM (0) TO (10)",
            "UPDATE shop.t SET v = 'b'",
        ],
    ],
)
def test_partitions_that_come_and_go(conn, statements, via_root):
    start(
        conn,
        f"""{PARTITIONED}
            CREATE PUBLICATION shop FOR TABLE shop.t WITH (publish_via_partition_root = {via_root})""",
    )
    commit(conn, *statements)
    run(conn)
    assert lives(conn, BIG)[1] in ("ax", "ax bx", "ax bu")
    assert_settled(conn)


def test_a_table_that_leaves_the_publication_keeps_what_was_logged(conn):
    start(conn, f"{SHOP} UPDATE shop.t SET big = 'x'")
    commit(
        conn,
        "UPDATE shop.t SET v = 'b'",
        "ALTER PUBLICATION shop DROP TABLE shop.t",
        "UPDATE shop.t SET v = 'c'",
    )
    run(conn)
    assert last_run(conn) == ("capture, recent rows", ["capture_gap"])
    conn.execute("UPDATE shop.t SET v = 'd'")
    run(conn)
    assert lives(conn)[1] == "a b c d"
    assert last_run(conn)[1] == []
    conn.execute("ALTER PUBLICATION shop ADD TABLE shop.t")
    run(conn)
    assert_settled(conn)


def test_a_publication_that_had_another_name_for_a_while(conn):
    start(conn)
    commit(
        conn,
        "ALTER PUBLICATION shop RENAME TO other",
        "UPDATE shop.t SET v = 'b'",
        "ALTER PUBLICATION other RENAME TO shop",
    )
    assert run(conn) == {"updated": 2}
    run(conn)
    assert_settled(conn)


def test_a_dropped_publication_frees_the_slot(conn):
    start(conn)
    commit(conn, "DROP PUBLICATION shop", "UPDATE shop.t SET v = 'b'")
    assert run(conn) == {"updated": 2}
    assert (slots(conn), last_run(conn)[1]) == (0, ["capture_gap"])


def test_a_writer_that_began_before_the_table_was_published(conn, database):
    start(
        conn, f"{SHOP} CREATE TABLE shop.u (id int PRIMARY KEY, v text); INSERT INTO shop.u VALUES (1, 'a')"
    )
    with database.connect() as writer, writer.transaction():
        writer.execute("UPDATE shop.u SET v = 'early'")
        conn.execute("ALTER PUBLICATION shop ADD TABLE shop.u")
        run(conn)
        run(conn)
    run(conn)
    assert_settled(conn, "u")


def test_a_baseline_under_a_snapshot_that_is_older_than_the_slot(conn, database):
    conn.execute(SHOP)
    track(conn, publication="shop")
    with database.connect() as other, conn.transaction():
        conn.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT")
        other.execute("UPDATE shop.t SET v = 'b'")
        run(conn)
    run(conn)
    assert_settled(conn)


def test_a_first_run_in_a_transaction_that_has_written(conn):
    conn.execute(SHOP)
    with conn.transaction(), warnings_of(conn) as warnings:
        track(conn, publication="shop")
        assert run(conn) == {"inserted": 2}
    assert "has written nothing before it" in warnings[0]
    conn.execute("UPDATE shop.t SET v = 'b'")
    assert run(conn) == {"updated": 2}
    assert_settled(conn)
    assert alerts(conn) == {}


def test_a_slot_that_was_made_anew_by_a_run_that_rolled_back(conn):
    start(conn)
    commit(conn, DROP_SLOT, "UPDATE shop.t SET v = 'b'")
    with conn.transaction(force_rollback=True):
        run(conn)
    assert run(conn) == {"updated": 2}
    assert alerts(conn) == {"t": ["capture_gap"]}


@pytest.mark.parametrize("shares_transaction", [False, True])
def test_an_undone_run_is_followed_by_a_comparison(conn, shares_transaction):
    start(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    run(conn)
    if shares_transaction:
        conn.execute("BEGIN")
    call(conn, "scd2_undo", "history.t")
    assert lives(conn)[1] == "a"
    run(conn)
    conn.commit()
    assert lives(conn)[1] == "a c"
    run(conn)
    assert_settled(conn)


def test_a_commit_that_is_logged_but_not_yet_visible(new_cluster):
    cluster = new_cluster({**SETTINGS, "synchronous_standby_names": "absent", "synchronous_commit": "local"})
    cluster.psql("CREATE EXTENSION scd2")
    with (
        Database(cluster).connect() as conn,
        Database(cluster).connect() as writer,
        ThreadPoolExecutor() as pool,
    ):
        start(conn)
        writer.execute("SET synchronous_commit = on")
        waiting = pool.submit(writer.execute, "UPDATE shop.t SET v = 'slow' WHERE id = 1")
        wait_for(lambda: rows(conn, "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'"))
        try:
            conn.execute("UPDATE shop.t SET v = 'quick' WHERE id = 2")
            assert [run(conn), run(conn), run(conn)] == [{"updated": 1}, {}, {}]
        finally:
            conn.execute("SELECT pg_cancel_backend(%s)", [writer.info.backend_pid])
        waiting.result()
        assert run(conn) == {"updated": 1}
        assert lives(conn) == {1: "a slow", 2: "a quick"}
        assert last_run(conn) == ("capture", [])


def fill_log(conn, segments):
    for _ in range(segments):
        commit(conn, "SELECT pg_logical_emit_message(false, 'filler', '')", "SELECT pg_switch_wal()")


@pytest.fixture
def small_log(new_cluster):
    settings = {**SETTINGS, "max_slot_wal_keep_size": "16MB", "min_wal_size": "2MB"}
    cluster = new_cluster(settings, initdb_options=["--wal-segsize=1"])
    cluster.psql("CREATE EXTENSION scd2")
    with Database(cluster).connect() as conn:
        yield conn


def test_a_slot_that_the_server_gave_up(small_log):
    conn = small_log
    start(conn)
    conn.execute("UPDATE shop.t SET v = 'b'")
    fill_log(conn, 20)
    conn.execute("CHECKPOINT")
    assert value(conn, "SELECT wal_status FROM pg_replication_slots") == "lost"
    assert run(conn) == {"updated": 2}
    assert last_run(conn)[1] == ["capture_gap"]
    assert_settled(conn)


def test_a_failing_table_catches_up_but_does_not_hold_the_slot_for_ever(small_log):
    conn = small_log
    start(conn, f"{SHOP} CREATE TABLE shop.u (id int PRIMARY KEY); ALTER PUBLICATION shop ADD TABLE shop.u")
    retained = "SELECT max(retained_wal) / 2 ^ 20 FROM scd2_status"
    for letters, segments, expected in [("bc", 2, "a b c"), ("de", 9, "a b c e")]:
        conn.execute("ALTER TABLE history.t ADD CONSTRAINT broken CHECK (false) NOT VALID")
        commit(conn, *(f"UPDATE shop.t SET v = '{letter}'" for letter in letters))
        fill_log(conn, segments)
        assert value(conn, retained) > segments - 1
        for _ in range(4):
            assert outcomes(conn) == {"t": "failed", "u": "done"}
        assert (value(conn, retained) < 1) == (segments == 9)
        conn.execute("ALTER TABLE history.t DROP CONSTRAINT broken")
        run(conn)
        assert lives(conn)[1] == expected
    assert alerts(conn) == {"t": ["capture_gap"]}


def test_a_restored_database(conn, database, tmp_path):
    start(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    cluster = database.cluster
    cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", database=database.name)
    with capturing_database(cluster) as copy, copy.connect() as restored:
        restored.execute("DROP EXTENSION scd2")
        cluster.run_client("pg_restore", "--exit-on-error", "-d", copy.name, tmp_path / "dump")
        assert run(restored) == {"updated": 2}
        assert last_run(restored)[1] == ["capture_gap"]
        assert_settled(restored)
    assert run(conn) == {"updated": 4}


def test_a_failover(new_cluster):
    primary = new_cluster(SETTINGS)
    primary.psql("CREATE EXTENSION scd2")
    with Database(primary).connect() as conn:
        start(conn)
        commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    standby = new_cluster(SETTINGS, standby_of=primary)
    with Database(standby).connect() as conn:
        assert run(conn, dry_run=True) == {"updated": 2}
        assert value(conn, "SELECT retained_wal FROM scd2_status") is None
        primary.crash()
        standby.promote()
        assert run(conn) == {"updated": 2}
        assert last_run(conn)[1] == ["capture_gap"]
        assert_current(conn)
        assert_settled(conn)
