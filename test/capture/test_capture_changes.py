"""Each committed change becomes a version, dated at its commit."""

import pytest

from harness.database import rows, value
from support.admin import refused
from support.capture import SHOP, assert_current, capturing_database, commit, last_run, lives, run, start
from support.history import warnings_of
from support.jobs import run_job, track

BIG = "v || left(big, 1)"
TWO_TABLES = f"""{SHOP}
    CREATE TABLE shop.u (id int PRIMARY KEY, v text);
    INSERT INTO shop.u VALUES (1, 'a');
    ALTER PUBLICATION shop ADD TABLE shop.u;"""


def test_every_change_is_dated_at_its_commit(conn):
    start(conn)
    times = []
    for letter in "bca":
        conn.execute("UPDATE shop.t SET v = %s WHERE id = 1", [letter])
        times += rows(conn, "SELECT pg_xact_commit_timestamp(xmin) FROM shop.t WHERE id = 1")
    result = run_job(conn)["t"]
    assert (result.updated, result.unchanged) == (3, 1)
    assert last_run(conn) == ("capture", [])
    assert lives(conn, BIG) == {1: "ax bx cx ax", 2: "ay"}
    assert rows(conn, "SELECT dbt_valid_from FROM history.t WHERE id = 1 ORDER BY 1")[1:] == times
    assert run(conn) == {}


@pytest.mark.parametrize(
    ("transactions", "expected"),
    [
        (["UPDATE shop.t SET v = 'b'; UPDATE shop.t SET v = 'c'"], {1: "ax cx", 2: "ay cy"}),
        (["UPDATE shop.t SET v = 'b'; UPDATE shop.t SET v = 'a'"], {1: "ax", 2: "ay"}),
        (["INSERT INTO shop.t VALUES (3); DELETE FROM shop.t WHERE id > 1"], {1: "ax", 2: "ay -"}),
        (
            ["DELETE FROM shop.t WHERE id = 2", "INSERT INTO shop.t VALUES (2, 'b', 'z')"],
            {1: "ax", 2: "ay - bz"},
        ),
        (["UPDATE shop.t SET id = 3 WHERE id = 1"], {1: "ax -", 2: "ay", 3: "ax"}),
        (
            [f"UPDATE shop.t SET id = {n + 1} WHERE id = {n}" for n in (2, 3)]
            + ["UPDATE shop.t SET big = 'z' WHERE id = 4"],
            {1: "ax", 2: "ay -", 3: "ay -", 4: "ay az"},
        ),
        (
            ["UPDATE shop.t SET id = -id; UPDATE shop.t SET id = 3 + id", "UPDATE shop.t SET big = 'z'"],
            {1: "ax ay az", 2: "ay ax az"},
        ),
        (
            ["UPDATE shop.t SET big = repeat('z', 3000)", "UPDATE shop.t SET v = 'b', id = id * id"],
            {1: "ax az bz", 2: "ay az -", 4: "bz"},
        ),
        (["TRUNCATE shop.t; INSERT INTO shop.t VALUES (1, 'a', repeat('x', 3000))"], {1: "ax", 2: "ay -"}),
        (
            ["TRUNCATE shop.t", "INSERT INTO shop.t VALUES (1, 'b', 'z')", "TRUNCATE shop.t"],
            {1: "ax - bz -", 2: "ay -"},
        ),
    ],
)
@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_only_a_rows_last_state_in_a_transaction_counts(conn, transactions, expected, identity):
    start(conn, f"{SHOP} ALTER TABLE shop.t REPLICA IDENTITY {identity}")
    commit(conn, *transactions)
    run(conn)
    assert lives(conn, BIG) == expected
    assert "capture_gap" not in last_run(conn)[1]
    assert_current(conn)


def test_a_transaction_has_one_time_in_all_tables_however_they_are_run(conn):
    start(conn, TWO_TABLES)
    # Commit times that tie and fall, as a subscription can deliver them.
    conn.execute("SELECT pg_replication_origin_create(current_database())")
    conn.execute("SELECT pg_replication_origin_session_setup(current_database())")
    for number, tables in enumerate(["t", "tu", "t", "u", "tu"]):
        with conn.transaction():
            conn.execute(
                "SELECT pg_replication_origin_xact_setup('0/1', %s)", [f"2020-01-0{9 - number // 2}"]
            )
            for table in tables:
                conn.execute(f"UPDATE shop.{table} SET v = '{number}' WHERE id = 1")
    commit(
        conn,
        "SELECT pg_replication_origin_session_reset()",
        "SELECT pg_replication_origin_drop(current_database())",
    )
    run(conn, target="history.u")
    run(conn)
    both = """
        SELECT v FROM (SELECT v, dbt_valid_from FROM history.t
                       UNION SELECT v, dbt_valid_from FROM history.u) AS both_tables"""
    assert rows(conn, f"{both} ORDER BY dbt_valid_from") == [(v,) for v in "a01234"]
    assert value(conn, "SELECT count(DISTINCT dbt_valid_from) FROM history.t") == 5


def test_a_transaction_that_is_open_during_runs_is_applied_once(conn, database):
    start(conn)
    with database.connect() as writer, writer.transaction():
        writer.execute("UPDATE shop.t SET v = 'late' WHERE id = 1")
        for letter in "bc":
            conn.execute("UPDATE shop.t SET v = %s WHERE id = 2", [letter])
            assert run(conn) == {"updated": 1}
    assert run(conn) == {"updated": 1}
    assert lives(conn) == {1: "a late", 2: "a b c"}


def test_a_run_sees_commits_that_are_not_yet_flushed(conn):
    start(conn)
    commit(conn, "SET synchronous_commit = off", "UPDATE shop.t SET v = 'b'")
    assert run(conn) == {"updated": 2}


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_runs_that_share_a_transaction_and_are_rolled_back(conn, isolation):
    conn.execute(f"SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL {isolation}")
    start(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    assert run(conn, dry_run=True) == {"updated": 4}
    with conn.transaction(force_rollback=True):
        assert [run(conn), run(conn), run(conn)] == [{"updated": 4}, {}, {}]
    with conn.transaction():
        conn.execute("UPDATE shop.t SET v = 'd'")
        assert run(conn) == {"updated": 4}
    assert run(conn) == {"updated": 2}
    assert last_run(conn) == ("capture", [])
    assert lives(conn) == {1: "a b c d", 2: "a b c d"}


@pytest.mark.parametrize(
    ("options", "expression", "expected"),
    [
        ({"hard_deletes": "ignore"}, BIG, {1: "ax bx bz cz", 2: "ay"}),
        ({"hard_deletes": "new_record"}, "dbt_is_deleted", {1: "False False False False", 2: "False True"}),
        ({"cols": "big"}, BIG, {1: "ax bz", 2: "ay -"}),
        ({"cols": "big", "overwrite_untracked": True}, BIG, {1: "bx cz", 2: "ay -"}),
        ({"cols": "v > 'b'"}, BIG, {1: "ax cz", 2: "ay -"}),
        ({"deleted_when": "v = 'b'"}, BIG, {1: "ax - cz", 2: "ay -"}),
        ({"exclude_cols": "big"}, "v", {1: "a b c", 2: "a -"}),
        (
            {"valid_to_current": "infinity", "first_valid_from": "'2020-01-01'::date"},
            "v",
            {1: "a b b c", 2: "a -"},
        ),
    ],
)
def test_the_usual_rules_apply(conn, options, expression, expected):
    start(conn, **options)
    commit(
        conn,
        "UPDATE shop.t SET v = 'b' WHERE id = 1",
        "UPDATE shop.t SET big = repeat('z', 3000) WHERE id = 1",
        "UPDATE shop.t SET v = 'c' WHERE id = 1",
        "DELETE FROM shop.t WHERE id = 2",
    )
    run(conn)
    assert last_run(conn)[0] == "capture"
    assert lives(conn, expression) == expected


@pytest.mark.parametrize(
    "options", [{"untracked_cols": "big"}, {"deleted_when": "big LIKE 'z%' AND v = 'a'"}]
)
def test_a_large_value_that_no_version_holds_comes_from_the_source(conn, options):
    start(conn, **options)
    conn.execute("UPDATE shop.t SET big = repeat('z', 3000)")
    run(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    run(conn)
    assert last_run(conn) == ("capture", [])
    assert lives(conn, BIG)[1].endswith("bz cz")
    assert_current(conn)


@pytest.mark.parametrize(
    ("identity", "life", "alerts"), [("DEFAULT", "bx", ["capture_gap"]), ("FULL", "bz", [])]
)
def test_an_untracked_large_value_that_may_be_outdated_raises_an_alert(conn, identity, life, alerts):
    start(conn, f"{SHOP} ALTER TABLE shop.t REPLICA IDENTITY {identity}", untracked_cols="big")
    commit(conn, "UPDATE shop.t SET v = v", "UPDATE shop.t SET big = repeat('z', 3000)")
    run(conn)
    assert last_run(conn) == ("capture", [])
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET big = repeat('w', 3000)")
    run(conn)
    assert (lives(conn, BIG)[1], last_run(conn)) == (f"ax {life}", ("capture", alerts))


def test_a_large_value_that_is_gone_is_not_made_up(conn):
    start(conn, deleted_when="v = 'gone'")
    conn.execute("UPDATE shop.t SET v = 'gone' WHERE id = 1")
    run(conn)
    commit(conn, "UPDATE shop.t SET v = 'b' WHERE id = 1", "UPDATE shop.t SET big = 'z' WHERE id = 1")
    run(conn)
    assert lives(conn, BIG)[1] == "ax - bz"
    assert last_run(conn)[1] == ["capture_gap"]


@pytest.mark.parametrize(
    "kind", ["STORED", "VIRTUAL", "STORED; ALTER PUBLICATION shop SET (publish_generated_columns = stored)"]
)
def test_generated_columns_are_computed(conn, kind):
    if kind != "STORED" and conn.info.server_version < 180000:
        pytest.skip("it came with PostgreSQL 18")
    start(conn, f"{SHOP} ALTER TABLE shop.t ADD g text GENERATED ALWAYS AS (v || length(big)) {kind}")
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET big = 'z' WHERE id = 1")
    run(conn)
    assert last_run(conn) == ("capture", [])
    assert lives(conn, "g") == {1: "a3000 b3000 b1", 2: "a3000 b3000"}


def test_a_generated_columns_function_runs_as_the_tables_owner(conn):
    owner = f"owner_{conn.info.dbname}"
    start(
        conn,
        f"""{SHOP} CREATE ROLE {owner}; ALTER TABLE shop.t OWNER TO {owner};
            CREATE FUNCTION who(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
                AS 'BEGIN RETURN current_user; END';
            ALTER TABLE shop.t ADD g text GENERATED ALWAYS AS (who(v)) STORED""",
    )
    conn.execute("UPDATE shop.t SET v = 'b'")
    run(conn)
    assert lives(conn, "g")[1] == f"postgres {owner}"


def test_values_do_not_depend_on_the_sessions_settings(logical_cluster):
    with capturing_database(logical_cluster) as database, database.connect() as conn:
        start(
            conn,
            f"""{SHOP} CREATE TYPE mood AS ENUM ('calm', 'glad'); CREATE DOMAIN small AS numeric(4, 1);
                CREATE TYPE pair AS (a int, b text);
                ALTER TABLE shop.t ADD f float8, ADD d date, ADD z timestamptz, ADD i interval, ADD b bytea,
                    ADD a text[], ADD m mood, ADD ms mood[], ADD s small, ADD p pair, ADD j json,
                    ADD c char(3), ADD r regclass, ADD bits bit(3), ADD cash money""",
        )
        conn.execute("""
            UPDATE shop.t SET v = 'é€😀', f = 0.1::float8 + 0.2, d = '2024-02-03',
                z = '2024-02-03 04:05:06.7+05:30', i = '-1 day 2 hours',
                b = '\\x00ff', a = '{NULL,"NULL"}', m = 'glad', ms = '{calm,NULL}', s = 1.25,
                p = (1, 'x y'), j = '{"a":  1}', c = 'a', r = 'shop.t', bits = '101', cash = 1.5""")
        conn.execute("""
            SET client_encoding = LATIN1; SET extra_float_digits = -5; SET DateStyle = 'SQL, DMY';
            SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Kolkata'; SET array_nulls = off;
            SET bytea_output = escape""")
        assert run(conn) == {"updated": 2}
        assert value(conn, "SHOW client_encoding") == "LATIN1"
        conn.execute("RESET ALL")
        assert last_run(conn) == ("capture", [])
        assert_current(conn)


@pytest.mark.parametrize("via_root", [False, True])
def test_partitions(conn, via_root):
    start(
        conn,
        f"""CREATE SCHEMA shop;
            CREATE TABLE shop.t (id int PRIMARY KEY, v text, big text) PARTITION BY RANGE (id);
            CREATE TABLE shop.low PARTITION OF shop.t FOR VALUES FROM (0) TO (10);
            CREATE TABLE shop.high (big text, v text, id int NOT NULL);
            ALTER TABLE shop.t ATTACH PARTITION shop.high DEFAULT;
            ALTER TABLE shop.t ALTER big SET STORAGE EXTERNAL;
            INSERT INTO shop.t VALUES (1, 'a', repeat('x', 3000)), (11, 'a', repeat('y', 3000));
            CREATE PUBLICATION shop FOR TABLE shop.t WITH (publish_via_partition_root = {via_root})""",
    )
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET id = 12 WHERE id = 1")
    run(conn)
    assert last_run(conn) == ("capture", [])
    commit(
        conn,
        "TRUNCATE shop.t",
        "INSERT INTO shop.t VALUES (1, 'c', 'z'), (11, 'c', 'z')",
        "TRUNCATE shop.low",
    )
    run(conn)
    assert lives(conn, BIG) == {1: "ax bx - cz -", 11: "ay by - cz", 12: "bx -"}


def test_deletions_raise_an_alert_and_no_guard(conn):
    start(conn, f"{SHOP} INSERT INTO shop.t SELECT generate_series(3, 500)")
    conn.execute("DELETE FROM shop.t")
    assert run(conn) == {"deleted": 500}
    assert last_run(conn) == ("capture", ["unusual_deletes"])


def test_tables_outside_the_publication_are_compared(conn):
    start(
        conn, f"{SHOP} CREATE TABLE shop.u (id int PRIMARY KEY, v text); INSERT INTO shop.u VALUES (1, 'a')"
    )
    commit(conn, *(f"UPDATE shop.{table} SET v = '{v}'" for table in "tu" for v in "bc"))
    run(conn)
    assert (lives(conn)[1], lives(conn, table="u")[1]) == ("a b c", "a c")
    assert "capture" not in last_run(conn, "u")[0]


def test_a_run_reads_neither_table_through(conn):
    start(conn, f"{SHOP} INSERT INTO shop.t SELECT generate_series(3, 20000)")
    commit(conn, "UPDATE shop.t SET v = 'b' WHERE id % 1000 = 1", "INSERT INTO shop.t VALUES (0)")
    blocks = """
        SELECT pg_stat_get_xact_blocks_fetched('shop.t'::regclass),
               pg_stat_get_xact_blocks_fetched('history.t'::regclass)"""
    with conn.transaction():
        (before,) = rows(conn, blocks)
        assert run(conn) == {"updated": 20, "inserted": 1}
        (after,) = rows(conn, blocks)
    assert after[0] == before[0]
    assert after[1] - before[1] < 150 < value(conn, "SELECT pg_relation_size('history.t') / 8192")


@pytest.mark.slow
def test_a_backlog_that_outgrows_its_memory(conn):
    start(
        conn,
        f"{SHOP} INSERT INTO shop.t SELECT n, 'a', repeat(md5(n::text), 70) FROM generate_series(3, 9000) n",
    )
    commit(
        conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET id = -id", "UPDATE shop.t SET big = big || '.'"
    )
    conn.execute("SET maintenance_work_mem = '4MB'")
    assert run(conn) == {"updated": 18000, "inserted": 9000, "deleted": 9000}
    assert last_run(conn)[0] == "capture"
    assert_current(conn)


def test_two_jobs_capture_one_publication(conn):
    start(conn, TWO_TABLES, exclude="u")
    track(conn, "shop.u", "history.u", job="other", publication="SHOP")
    run(conn, job="other")
    commit(conn, *(f"UPDATE shop.{table} SET v = '{v}'" for table in "tu" for v in "bc"))
    for job in ("default", "default", "other"):
        run(conn, job=job)
    assert lives(conn)[1] == lives(conn, table="u")[1] == "a b c"


@pytest.mark.parametrize("by_another_role", [False, True])
def test_erasing_first_applies_what_is_pending(conn, database, by_another_role):
    start(conn)
    commit(
        conn,
        "UPDATE shop.t SET v = 'secret' WHERE id = 1",
        "DELETE FROM shop.t WHERE id = 1",
        "UPDATE shop.t SET v = 'b'",
    )
    if by_another_role:
        role = f"eraser_{database.name}"
        conn.execute(f"""
            CREATE ROLE {role}; GRANT USAGE ON SCHEMA history TO {role};
            GRANT SELECT, DELETE ON history.t TO {role}; SET ROLE {role}""")
    conn.execute("SELECT scd2_erase('history.t', $$v = 'secret'$$); RESET ROLE")
    assert lives(conn) == {2: "a b"}
    assert run(conn) == {}
    assert lives(conn) == {2: "a b"}


@pytest.mark.parametrize("stage", ["planning", "writing"])
def test_a_table_that_fails_can_be_erased(conn, stage):
    start(conn, TWO_TABLES, on_new_column="error")
    commit(
        conn,
        "UPDATE shop.t SET v = 'secret' WHERE id = 1",
        "DELETE FROM shop.t WHERE id = 1",
        "UPDATE shop.t SET v = 'b'",
        "UPDATE shop.u SET v = 'b'",
        "UPDATE shop.u SET v = 'c'",
    )
    fault, remedy = {
        "planning": ("shop.t ADD note text", "shop.t DROP note"),
        "writing": ("history.t ADD CONSTRAINT no CHECK (v <> 'secret')", "history.t DROP CONSTRAINT no"),
    }[stage]
    conn.execute(f"ALTER TABLE {fault}")
    with warnings_of(conn) as warnings:
        assert value(conn, "SELECT keys FROM scd2_erase('history.t', 'id = 1')") == 1
    assert "pending changes of history.t are given up" in warnings[-1]
    assert value(conn, "SELECT count(*) FROM scd2_dump.entries() WHERE entry::text ~ 'secret'") == 0
    conn.execute(f"ALTER TABLE {remedy}")
    run(conn)
    assert (lives(conn), last_run(conn)[1]) == ({2: "a b"}, ["capture_gap"])
    assert (lives(conn, table="u"), last_run(conn, "u")) == ({1: "a b c"}, ("capture", []))


def test_an_erasure_gives_up_no_change_over_a_lock(conn, database):
    start(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'", "SET lock_timeout = '50ms'")
    with database.connect() as migration, migration.transaction():
        migration.execute("LOCK shop.t")
        with refused("55P03"):
            conn.execute("SELECT scd2_erase('history.t', 'id = 1')")
    commit(conn, "RESET lock_timeout", "SELECT scd2_erase('history.t', 'id = 1')")
    assert lives(conn) == {2: "a b c"}


def test_a_captured_run_can_be_followed_and_undone_among_later_ones(conn):
    start(conn)
    before = value(conn, "SELECT max(run_id) FROM scd2_runs")
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c' WHERE id = 1")
    first = run_job(conn)["t"].run_id
    assert value(conn, "SELECT count(*) FROM scd2_since(NULL::history.t, %s)", before) == 5
    conn.execute("UPDATE shop.t SET v = 'd'")
    run(conn)
    conn.execute("SELECT scd2_undo('history.t', %s)", [first])
    assert lives(conn) == {1: "a d", 2: "a d"}
