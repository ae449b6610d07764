"""Runs and readers that overlap a change of the catalogs give the right answer, or 40001."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.errors import SerializationFailure

from harness.database import fresh_database, rows, value
from support.history import assert_current, day, make_source, run
from support.waiting import wait_for

OLD_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT"


@pytest.fixture
def start(database):
    """Gives action(conn) a session of its own, and returns its future once it waits for a lock."""
    with ThreadPoolExecutor(4) as pool, database.connect() as watcher:

        def begin(action, session=None):
            session = session or database.connect()
            pid = session.info.backend_pid

            def act():
                with session:
                    return action(session)

            future = pool.submit(act)
            wait_for(lambda: future.done() or value(watcher, "SELECT pg_blocking_pids(%s)", pid))
            return future

        yield begin


ALTERATIONS = ["valid_to_current => 'null'", "time_zone => 'Asia/Tokyo'"]
BEFORE_THE_CHANGE = "timestamptz '2024-01-02 10:00+00'"
READERS = [
    "SELECT id, v FROM scd2_current(NULL::snap)",
    "SELECT id, v FROM scd2_current(NULL::snap) WITH ORDINALITY",
    f"SELECT id, v FROM scd2_as_of(NULL::snap, {BEFORE_THE_CHANGE})",
    f"SELECT id, v FROM scd2_between(NULL::snap, NULL, {BEFORE_THE_CHANGE})",
    f"SELECT change FROM scd2_diff(NULL::snap, {BEFORE_THE_CHANGE})",
    "SELECT change, changed_at FROM scd2_changes(NULL::snap)",
    "SELECT valid_from, valid_to FROM scd2_join(NULL::snap, NULL::snap, 'a.id = b.id') ORDER BY 1",
    f"SELECT scd2_lookup('snap', 1, {BEFORE_THE_CHANGE}) -> 'v'",
    "SELECT valid_from, valid_to, change FROM scd2_history('snap', 1)",
    "SELECT active_rows FROM scd2_stats('snap')",
    "SELECT problem FROM scd2_validate('snap')",
    "SELECT action FROM scd2_repair('snap', dry_run => true)",
    "SELECT removed, reopened FROM scd2_undo('snap', dry_run => true)",
    f"SELECT removed FROM scd2_prune('snap', {BEFORE_THE_CHANGE}, dry_run => true)",
    "SELECT inserted, unchanged FROM scd2_snapshot('src', 'snap', updated_at => 'at', dry_run => true)",
]


def make_zoneless_history(conn):
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 1 AS v, timestamp '2024-01-01' AS at")
    run(conn, updated_at="at", time_zone="UTC", valid_to_current="9999-12-31")
    conn.execute("UPDATE src SET v = 2, at = '2024-01-02 12:00'")
    run(conn, updated_at="at")


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_a_reader_that_waits_for_a_new_layout_reads_the_rows_that_go_with_it(conn, start, alteration):
    make_zoneless_history(conn)
    for query in READERS:
        with conn.transaction():
            expected = rows(conn, query)
            conn.execute(f"SELECT FROM scd2_alter('snap', {alteration})")
            found = start(lambda reader, query=query: rows(reader, query))
        # Only a call that is not inlined may be past the point at which it could take another snapshot.
        if "ORDINALITY" not in query or not isinstance(found.exception(), SerializationFailure):
            assert found.result() == expected, query
        conn.execute("SELECT FROM scd2_alter('snap', valid_to_current => '9999-12-31', time_zone => 'UTC')")


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_a_transaction_that_predates_a_layout_is_refused(database, conn, alteration):
    make_zoneless_history(conn)
    with database.connect() as reader:
        reader.execute(OLD_SNAPSHOT)
        conn.execute(f"SELECT FROM scd2_alter('snap', {alteration})")
        for query in READERS:
            with pytest.raises(SerializationFailure), reader.transaction():
                reader.execute(query)


def test_a_transaction_reads_its_own_new_layout(conn):
    make_zoneless_history(conn)
    expected = [rows(conn, query) for query in READERS]
    conn.execute(OLD_SNAPSHOT)
    conn.execute(f"SELECT FROM scd2_alter('snap', {', '.join(ALTERATIONS)})")
    assert [rows(conn, query) for query in READERS] == expected


PARTITIONED = """CREATE TABLE src (id int, v int) PARTITION BY LIST (v);
                 CREATE TABLE one PARTITION OF src FOR VALUES IN (1);
                 CREATE TABLE two (LIKE src)"""
NESTED = """CREATE TABLE src (id int, v int) PARTITION BY RANGE (id);
            CREATE TABLE mid PARTITION OF src FOR VALUES FROM (0) TO (99) PARTITION BY LIST (v);
            CREATE TABLE one PARTITION OF mid FOR VALUES IN (1);
            CREATE TABLE two (LIKE src)"""
INHERITED = "CREATE TABLE src (id int, v int); CREATE TABLE two (LIKE src)"
MOVE = "DELETE FROM src WHERE id = 1; INSERT INTO two VALUES (1, 2)"
FAMILIES = [
    (PARTITIONED, "ALTER TABLE src ATTACH PARTITION two FOR VALUES IN (2)"),
    (NESTED, "ALTER TABLE mid ATTACH PARTITION two FOR VALUES IN (2)"),
    (INHERITED, "ALTER TABLE two INHERIT src"),
]


@pytest.mark.parametrize("source", ["src", "TABLE src LIMIT 9"])
@pytest.mark.parametrize(("tables", "attach"), FAMILIES, ids=["partition", "nested", "child"])
def test_a_run_reads_a_partition_that_was_attached_while_it_waited(conn, start, tables, attach, source):
    conn.execute(f"""{tables}; INSERT INTO src VALUES (1, 1), (2, 1);
                     CREATE MATERIALIZED VIEW ids AS SELECT id FROM src; CREATE VIEW scope AS TABLE ids""")
    call = {"source": source, "hard_deletes": "invalidate", "delete_scope": "id IN (TABLE scope)"}
    run(conn, **call)
    with conn.transaction():
        conn.execute("REFRESH MATERIALIZED VIEW ids")
        counts = start(lambda other: run(other, **call))
        conn.execute(f"{attach}; {MOVE}")
    assert counts.result() == {"updated": 1, "unchanged": 1}
    assert_current(conn)


@pytest.mark.parametrize(
    ("tables", "attach", "detach"),
    [
        (*FAMILIES[0], "ALTER TABLE src DETACH PARTITION two"),
        (*FAMILIES[0], "DROP TABLE two"),
        (*FAMILIES[2], "ALTER TABLE two NO INHERIT src"),
    ],
    ids=["detached", "dropped", "disinherited"],
)
def test_a_run_whose_snapshot_has_rows_in_a_former_partition_is_refused(
    database, conn, tables, attach, detach
):
    conn.execute(f"{tables}; {attach}; INSERT INTO src VALUES (2, 1); {MOVE}")
    run(conn)
    with database.connect() as late:
        late.execute(OLD_SNAPSHOT)
        conn.execute(f"{detach}; INSERT INTO src VALUES (1, 1)")
        with pytest.raises(SerializationFailure, match="partitions"):
            run(late, hard_deletes="invalidate")


def test_a_constant_of_type_oid_is_not_taken_for_a_table(conn):
    conn.execute(OLD_SNAPSHOT)
    assert run(conn, "SELECT 4000000000::oid AS id") == {"inserted": 1}


def test_an_older_snapshot_sees_nothing_of_a_first_load(database, conn):
    make_source(conn)
    with database.connect() as reader:
        reader.execute(OLD_SNAPSHOT)
        with conn.transaction():
            run(conn, as_of=day(1))
            conn.execute("UPDATE src SET v = 'new'")
            run(conn, as_of=day(2))
        for query in ("snap", "scd2_current(NULL::snap)", "scd2_changes(NULL::snap)"):
            assert rows(reader, f"SELECT * FROM {query}") == []


@pytest.mark.parametrize(
    ("table", "call"),
    [
        ("src", "scd2_snapshot('src', 'snap', hard_deletes => 'invalidate')"),
        ("snap", "scd2_diff(NULL::snap, '2000-01-01')"),
    ],
)
@pytest.mark.slow
def test_a_snapshot_that_is_too_old_fails_as_in_sql(conn, new_cluster, table, call):
    if conn.info.server_version >= 170000:
        pytest.skip("PostgreSQL 17 removed old_snapshot_threshold")
    with (
        fresh_database(new_cluster({"old_snapshot_threshold": "0"})) as database,
        database.connect() as writer,
        database.connect() as late,
    ):
        make_source(writer, 1000)
        run(writer)
        late.execute(OLD_SNAPSHOT)

        def is_too_old(query):
            try:
                with late.transaction(force_rollback=True):
                    late.execute(f"SELECT count(*) FROM {query}")
            except psycopg.Error as error:
                assert error.sqlstate == "72000"
                return True
            writer.execute(f"UPDATE {table} SET v = 'new' WHERE id <= 50")
            writer.execute(f"VACUUM {table}")
            return False

        wait_for(lambda: is_too_old(f"(TABLE {table} OFFSET 0) AS plain"))
        assert is_too_old(call)


def test_a_run_that_waited_for_a_name_does_not_keep_it(database, conn, start):
    """Otherwise a run that outlives the table, and wants the name, can wait for one that waits for it."""
    make_source(conn)
    second = database.connect()
    second.execute("BEGIN")

    def run_and_list_locks(session):
        run(session)
        return value(session, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'")

    with conn.transaction():
        run(conn)
        locks = start(run_and_list_locks, second)
    assert locks.result() == 1


@pytest.mark.parametrize(
    "reset", ["TRUNCATE snap", "DROP TABLE snap", "ALTER TABLE snap RENAME TO old; SELECT run_on('old')"]
)
def test_a_run_that_waits_for_a_table_lets_its_holder_run(conn, start, reset):
    make_source(conn)
    run(conn)
    conn.execute("CREATE FUNCTION run_on(t text) RETURNS int8 RETURN (scd2_snapshot('src', t)).unchanged")
    with conn.transaction():
        conn.execute("LOCK snap")
        waiting = start(run)
        conn.execute(reset)
        assert run(conn) == {"inserted": 3}
    assert waiting.result() == {"unchanged": 3}


LOOKUPS = [
    "SELECT max(v) FROM scd2_current(NULL::snap)",
    "SELECT max(v) FROM scd2_as_of(NULL::snap, 'infinity')",
    "SELECT max(v) FROM scd2_between(NULL::snap, NULL, NULL)",
    "SELECT max((c).v) FROM (SELECT scd2_current(NULL::snap) AS c) AS calls",
    "SELECT max((after).v) FROM scd2_diff(NULL::snap, NULL)",
    "SELECT max((after).v) FROM scd2_changes(NULL::snap)",
    "SELECT max((b).v) FROM scd2_join(NULL::snap, NULL::snap, 'a.id = b.id')",
    "SELECT scd2_lookup('snap', 1) ->> 'v'",
    "SELECT changes -> 'v' ->> 'new' FROM scd2_history('snap', 1)",
]
SWAPS = [
    "ALTER TABLE snap RENAME TO old",
    "ALTER TABLE snap SET SCHEMA attic",
    "DROP TABLE snap",
]


def make_two_histories(conn):
    conn.execute("CREATE SCHEMA attic")
    run(conn, "SELECT 1 AS id, 'old' AS v")
    run(conn, "SELECT 1 AS id, 'new' AS v", "fresh")


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.parametrize("query", LOOKUPS)
def test_a_prepared_lookup_follows_the_name_before_its_first_run(database, conn, query, swap):
    make_two_histories(conn)
    with database.connect() as reader:
        reader.execute(f"PREPARE q AS {query}")
        conn.execute(f"{swap}; ALTER TABLE fresh RENAME TO snap")
        assert value(reader, "EXECUTE q") == "new"


@pytest.mark.parametrize("swap", SWAPS)
@pytest.mark.parametrize("query", LOOKUPS)
def test_a_lookup_that_waits_for_a_swap_is_right_or_refused(database, conn, start, query, swap):
    make_two_histories(conn)
    reader = database.connect()
    reader.execute(query)
    with conn.transaction():
        conn.execute(f"{swap}; ALTER TABLE fresh RENAME TO snap")
        found = start(lambda session: value(session, query), reader)
    assert isinstance(found.exception(), SerializationFailure) or found.result() == "new"


def test_a_call_that_waits_for_a_swap_leaves_the_old_table_alone(conn, start):
    make_two_histories(conn)
    with conn.transaction():
        conn.execute("ALTER TABLE snap RENAME TO old; ALTER TABLE fresh RENAME TO snap")
        found = start(lambda session: session.execute("SELECT FROM scd2_prune('snap', now())"))
    assert isinstance(found.exception(), SerializationFailure)
