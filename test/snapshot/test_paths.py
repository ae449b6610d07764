"""However a run reads, matches and writes, the history is the same."""

import psycopg
import pytest

from harness.database import value
from support.history import assert_current, assert_sound, day, digest, refused, run

# At maintenance_work_mem = 1MB, the fingerprints of about 18,000 open versions fit in memory.
MANY = 20_000

EDITS = [
    "",
    "UPDATE src SET v = v || '!', updated_at = updated_at + 1 WHERE n % 101 = 0",
    "DELETE FROM src WHERE n % 7 = 0; UPDATE src SET w = NULL WHERE n % 5 = 0",
    """UPDATE src SET v = NULL, updated_at = updated_at + 1 WHERE n % 2 = 0;
       INSERT INTO src SELECT * FROM original WHERE n % 21 = 0""",
]


def make_source(conn, size, key="n"):
    conn.execute(f"""
        CREATE TABLE original AS
        SELECT n, {key} AS id, CASE WHEN n % 999 = 1 THEN repeat(md5(n::text), 999) ELSE 'v' || n END AS v,
               n / 3.0 AS w, date '2023-01-01' + n % 9 AS updated_at
        FROM generate_series(1, {size}) AS n;
        CREATE TABLE src AS TABLE original""")


def listen(conn):
    messages = []
    conn.add_notice_handler(lambda notice: messages.append(notice.message_primary))
    return messages


def assert_agree(conn, ways, edits, **call):
    """Each way is a name, which is also its target, and a function that takes the run's arguments."""
    for number, edit in enumerate(edits, start=1):
        conn.execute(edit)
        counts = [way(target=name, as_of=day(number), **call) for name, way in ways.items()]
        assert counts == counts[:1] * len(ways)
    assert len({digest(conn, f"TABLE {name}") for name in ways}) == 1
    assert_sound(conn, table=next(iter(ways)))


@pytest.mark.parametrize(
    "call",
    [
        {"hard_deletes": "invalidate"},
        {"hard_deletes": "new_record", "valid_to_current": "9999-12-31", "key": "id, n % 3"},
        {"strategy": "timestamp", "hard_deletes": "new_record"},
        {"cols": "v", "overwrite_untracked": True, "first_valid_from": "updated_at"},
    ],
    ids=str,
)
def test_the_heap_and_sql_paths_agree(conn, call):
    make_source(conn, 3000)
    # The first run, too, writes by SQL where the new table has a rule.
    conn.execute("""
        CREATE FUNCTION add_rule() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
            IF EXISTS (SELECT FROM pg_event_trigger_ddl_commands()
                       WHERE object_identity = 'public.by_sql') THEN
                CREATE RULE idle AS ON DELETE TO by_sql DO NOTHING;
            END IF;
        END $$;
        CREATE EVENT TRIGGER add_rule ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
            EXECUTE FUNCTION add_rule()""")

    conn.execute(f"""
        CREATE FUNCTION seen(n int) RETURNS boolean PARALLEL SAFE LANGUAGE plpgsql AS $$ BEGIN
            IF n = 2 AND pg_backend_pid() <> {conn.info.backend_pid} THEN
                RAISE NOTICE 'read by a worker';
            END IF;
            RETURN true;
        END $$""")
    messages = listen(conn)

    def after(setting, source="src"):
        def way(**call):
            with conn.transaction():
                conn.execute(setting)
                return run(conn, source, **call)

        return way

    ways = {
        "by_heap": after(""),
        "by_fingerprint": after("SET LOCAL scd2.recent_rows = off"),
        # Only the executor takes predicate locks.
        "by_sql": after("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"),
        "in_parallel": after(
            """SET LOCAL parallel_setup_cost = 0; SET LOCAL parallel_tuple_cost = 0;
               SET LOCAL min_parallel_table_scan_size = 0; SET LOCAL parallel_leader_participation = off""",
            "SELECT * FROM src WHERE seen(n)",
        ),
    }
    assert_agree(conn, ways, [*EDITS, "", "VACUUM ANALYZE", "DELETE FROM src WHERE n = 1"], **call)
    assert value(conn, "SELECT relhasrules FROM pg_class WHERE relname = 'by_sql'")
    assert messages.count("read by a worker") == len(EDITS) + 3


@pytest.mark.parametrize("source", ["src", "TABLE src LIMIT 1e9"])
def test_a_value_that_moves_between_columns_is_a_change(conn, source):
    """The rows' stored bytes stay the same; only their null bitmaps differ."""

    def rows_with_null_at(position):
        return ", ".join(f"nullif(1, ({position} = {column})::int) AS c{column}" for column in range(200))

    conn.execute(
        f"CREATE TABLE src AS SELECT id, {rows_with_null_at('id')} FROM generate_series(0, 199) AS id"
    )
    run(conn, source)
    for shift in (1, 9, 73, 201):
        conn.execute(f"""TRUNCATE src; INSERT INTO src SELECT id, {rows_with_null_at(f"(id + {shift}) % 200")}
                         FROM generate_series(0, 199) AS id""")
        assert run(conn, source) == {"updated": 200}


def with_memory(conn, memory, source):
    messages = listen(conn)

    def way(**call):
        messages.clear()
        with conn.transaction():
            conn.execute(
                "SET LOCAL log_temp_files = 0; SET LOCAL trace_sort = on; SET LOCAL client_min_messages = log"
            )
            conn.execute(f"SET LOCAL maintenance_work_mem = '{memory}'; SET LOCAL scd2.recent_rows = off")
            counts = run(conn, source, **call)
        way.spilled = any(message.startswith("temporary file") for message in messages)
        way.sorted_on_disk = any("switching to external sort" in message for message in messages)
        return counts

    return way


def spilling_and_not(conn):
    return {
        "in_memory": with_memory(conn, "256MB", "src"),
        "heap_spilled": with_memory(conn, "1MB", "src"),
        "query_spilled": with_memory(conn, "1MB", "TABLE src LIMIT 1e9"),
    }


@pytest.mark.parametrize("key", ["n", "n::numeric", "n::bit(16)"], ids=["bytes", "hashed", "unhashable"])
def test_spilling_agrees(conn, key):
    make_source(conn, MANY, key)
    ways = spilling_and_not(conn)
    assert_agree(conn, ways, [EDITS[0], ";".join(EDITS[1:])], hard_deletes="invalidate")
    assert_current(conn, "id, v, w", table="heap_spilled")
    assert [way.spilled for way in ways.values()] == [False, True, True]


def test_sorting_on_disk_agrees(conn):
    make_source(conn, MANY)
    ways = spilling_and_not(conn)
    assert_agree(conn, ways, ["", "UPDATE src SET v = repeat(md5(n::text), 25)"])
    assert [way.sorted_on_disk for way in ways.values()] == [False, True, True]


@pytest.mark.parametrize("on_duplicate", ["latest", "sequence"])
def test_spilling_agrees_on_duplicates(conn, on_duplicate):
    make_source(conn, MANY)
    rivals = """INSERT INTO src
                SELECT n, id, 'rival', w, updated_at + n % 2 * 2 - 1 FROM original WHERE n % 3 = 0;
                INSERT INTO src SELECT * FROM original WHERE n % 5 = 0"""
    assert_agree(conn, spilling_and_not(conn), ["", rivals], strategy="timestamp", on_duplicate=on_duplicate)


def test_a_spilled_run_finds_a_duplicate_of_an_unchanged_row(conn):
    make_source(conn, MANY)
    run(conn)
    conn.execute("SET maintenance_work_mem = '1MB'; SET scd2.recent_rows = off; SET temp_file_limit = 0")
    with pytest.raises(psycopg.Error, match="temp_file_limit"):
        run(conn)
    conn.execute("RESET temp_file_limit; INSERT INTO src SELECT * FROM original WHERE n = 777")
    for source in ("src", "TABLE src LIMIT 1e9"):
        refused(conn, "23505", "(id)=(777)", source=source)


def test_sorts_that_outgrow_memory_agree(conn):
    """The candidates' sorts hold 12 MB at the least."""
    conn.execute(
        "CREATE TABLE src AS SELECT n, n AS id, repeat('x', 1500) AS v FROM generate_series(1, 10000) n"
    )
    edits = ["", "UPDATE src SET v = v || n; DELETE FROM src WHERE n % 9 = 0"]
    assert_agree(conn, spilling_and_not(conn), edits, hard_deletes="new_record", deleted_when="n = 5")


@pytest.mark.parametrize("pruned", [False, True])
def test_a_deep_history_is_read_whole_through_its_index(conn, pruned):
    make_source(conn, 300)
    for number in range(1, 6):
        conn.execute("UPDATE src SET w = w + 1")
        run(conn, as_of=day(number))
    # The gaps let the next update stay on its page, where no index entry leads to it directly.
    conn.execute("DELETE FROM snap WHERE n % 3 = 0")
    conn.execute("VACUUM (ANALYZE) snap")
    conn.execute("UPDATE snap SET w = -1 WHERE n % 30 = 1 AND dbt_valid_to IS NULL")
    if pruned:
        conn.execute("VACUUM snap")

    result = run(conn, as_of=day(6))

    assert result == {"inserted": 100, "updated": 10, "unchanged": 190}
    assert_sound(conn)
