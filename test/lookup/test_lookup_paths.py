"""scd2_diff, scd2_changes and scd2_join give the same rows whether they or the server read and sort."""

from uuid import uuid4

import psycopg
import pytest

from harness.database import rows, snapshot, value
from support.history import need_caseless_collation
from support.lookups import JOIN_FAULTS

KEYS = 3000
ON_WORKERS = "SET LOCAL min_parallel_table_scan_size = 0; SET LOCAL parallel_leader_participation = off"
CALLS = [
    "scd2_diff(NULL::h, '2026-03-01', '2026-03-04')",
    "scd2_diff(NULL::h, '2026-03-02')",
    "scd2_diff(NULL::h, NULL, '2026-03-03')",
    "scd2_changes(NULL::h, '2026-03-01', '2026-03-03')",
    "scd2_changes(NULL::h, '-infinity')",
]
# For each of the source's key columns, an expression over the day and a number n that may be negative.
KEY_COLUMNS = {
    "smallint": {"k": "n::smallint"},
    "integer": {"k": "n * 1000003"},
    "bigint": {"k": "n * 4000000000000037"},
    "date": {"k": "date '2000-01-01' + n"},
    "timestamptz": {"k": "timestamptz '2000-01-01' + n * interval '1 hour'"},
    "uuid": {"k": "md5(n::text)::uuid"},
    "bytea": {"k": "rtrim(int2send(n::smallint), '\\000')", "l": "n % 2"},
    "text with a long prefix": {"k": "'one long prefix for all: é' || n"},
    "compressed text": {"k": "repeat('ab', 1050) || n"},
    "padded text": {"k": "(n || repeat(' ', day))::bpchar"},
    "numeric": {
        "k": """CASE n WHEN 1 THEN 'NaN' WHEN 2 THEN 'Infinity' WHEN 3 THEN '-Infinity'
                ELSE round(n::numeric * n * n / 1000, 3 + day) END"""
    },
    "time": {"k": "time '12:00' + n * interval '1 ms'"},
    "real": {"k": "(n / 7.0)::real"},
    "double precision": {
        "k": """CASE n WHEN 0 THEN 0::float8 * (-1) ^ day
                WHEN 1 THEN CASE day % 2 WHEN 0 THEN 'NaN' ELSE -'NaN'::float8 END
                WHEN 2 THEN 'Infinity' WHEN 3 THEN '-Infinity' ELSE n * 1e200::float8 ^ (n % 2) END"""
    },
    "arrays that start alike": {
        "k": "CASE WHEN n % 6 <> 5 THEN (ARRAY[nullif(n % 5, 0), n % 7, NULL])[:abs(n) % 4] END",
        "l": "n",
    },
    "arrays of other shapes": {
        "k": """format((ARRAY['{%s,x}', '{{%s,x}}', '{{%s},{x}}', '[0:1]={%s,x}'])[1 + abs(n) % 4],
                       sign(n) || '.' || abs(n) / 4)::text[]"""
    },
    "parts that could run together": {
        "k": "repeat('x', abs(n) % 7)",
        "l": "repeat('x', n % 5) || n / 35 || n % 35",
    },
    "null parts": {"k": "nullif(n % 3, 0)", "l": "nullif(n % 2, 0) > 0", "m": "n"},
}


def make_history(conn, key_columns=None, key=None, between=None, **options):
    """Four days on which keys change, leave, return, and go back to an earlier value."""
    key_columns = key_columns or {"k": "n"}
    columns = ", ".join(f"{expression} AS {name}" for name, expression in key_columns.items())
    options.setdefault("hard_deletes", "invalidate")
    for day in range(1, 5):
        source = f"""
            SELECT {columns}, nullif(hashint4(n * 8 + day) % 3, 0) AS v, 'row ' || n AS note
            FROM generate_series({-KEYS // 2}, {KEYS // 2}) AS n, (VALUES ({day})) AS d (day)
            WHERE hashint4(n * 8 - day) % 9 <> 0 ORDER BY hashint4(n)
        """
        snapshot(conn, source, "h", key or list(key_columns), as_of=f"2026-03-0{day}", **options)
        if day == 2 and between:
            conn.execute(between)
    conn.execute("ANALYZE h")


def sorts_by_itself(conn, call):
    with conn.transaction():
        conn.execute(f"DECLARE paused CURSOR FOR SELECT FROM {call}; MOVE paused")
        return value(conn, "SELECT count(*) > 0 FROM pg_backend_memory_contexts WHERE name = 'scd2 sort'")


def check_paths_agree(conn):
    for call in CALLS:
        query = f"SELECT r::text FROM {call} AS r"
        conn.execute("SET scd2.lookup_method = query")
        assert not sorts_by_itself(conn, call)
        expected = rows(conn, query)
        assert len(expected) > KEYS / 10
        conn.execute("RESET scd2.lookup_method")
        # With the least memory, the runs are merged in several passes.
        for memory in ("64kB", "1MB", "64MB"):
            conn.execute(f"SET work_mem = '{memory}'")
            assert sorts_by_itself(conn, call)
            assert rows(conn, query) == expected
        with conn.transaction():
            conn.execute(ON_WORKERS)
            assert rows(conn, query) == expected
        with conn.transaction():
            conn.execute(f"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; {ON_WORKERS}")
            assert rows(conn, query) == expected


@pytest.mark.parametrize("kind", KEY_COLUMNS)
def test_keys(conn, kind):
    make_history(conn, KEY_COLUMNS[kind])
    check_paths_agree(conn)


def test_an_enum_key_keeps_the_order_of_its_labels(conn):
    conn.execute("CREATE TYPE size AS ENUM ('m', 'l'); ALTER TYPE size ADD VALUE 's' BEFORE 'm'")
    make_history(conn, {"k": "(enum_range(NULL::size))[abs(n) % 4]", "l": "n"}, keep_enums=True)
    check_paths_agree(conn)


def test_a_citext_key(conn, installation):
    if not installation.has_extension("citext"):
        pytest.skip("this server has no citext")
    conn.execute("CREATE EXTENSION citext")
    make_history(conn, {"k": "(chr(65 + (day + abs(n)) % 2 * 32) || n + 5000)::citext"})
    check_paths_agree(conn)


@pytest.mark.parametrize("workers", ["SELECT", ON_WORKERS], ids=["alone", "on workers"])
@pytest.mark.parametrize("reads_first", [True, False])
@pytest.mark.parametrize(
    "edit", ["DELETE FROM h WHERE k = 1", "INSERT INTO h (k, dbt_valid_from) VALUES (9999, '2026-03-02')"]
)
def test_serializable_notices_a_write_that_a_diff_missed(database, conn, edit, reads_first, workers):
    """Each transaction reads what the other writes, so they cannot both commit."""
    make_history(conn)
    conn.execute("CREATE TABLE totals (n bigint)")
    conn.execute("VACUUM h")
    conn.execute("SET default_transaction_isolation = serializable")
    assert sorts_by_itself(conn, CALLS[0])
    with database.connect() as editor:
        editor.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE totals")
        conn.execute(f"BEGIN; {workers}")
        steps = [(conn, f"SELECT count(*) FROM {CALLS[0]}"), (editor, edit)]
        for session, statement in steps if reads_first else reversed(steps):
            session.execute(statement)
        conn.execute("INSERT INTO totals VALUES (1); COMMIT")
        with pytest.raises(psycopg.errors.SerializationFailure):
            editor.execute("COMMIT")


def test_a_key_that_is_an_expression(conn):
    make_history(conn, {"k": "n % 50", "l": "date '2000-01-01' + n / 50"}, key="k || '-' || l")
    conn.execute("SET DateStyle = German")
    check_paths_agree(conn)


@pytest.mark.parametrize(
    "options",
    [
        {"hard_deletes": "new_record"},
        {"valid_to_current": "9999-12-31"},
        {"valid_to_current": "infinity", "first_valid_from": "-infinity"},
        {"between": "ALTER TABLE h ADD later bigint DEFAULT 7"},
        {"between": "ALTER TABLE h ADD later timestamp; UPDATE h SET later = '2026-01-01' WHERE k % 2 = 0"},
        {"between": "ALTER TABLE h ADD gone text; UPDATE h SET gone = 'x'; ALTER TABLE h DROP gone"},
        {"between": "ALTER TABLE h ADD gone bigint; UPDATE h SET gone = 1; ALTER TABLE h DROP gone"},
        {
            "between": """
                ALTER TABLE h ADD large text; ALTER TABLE h ALTER large SET STORAGE EXTERNAL;
                UPDATE h SET large = repeat('x', 100000) WHERE k % 200 = 0
            """
        },
        {"between": "BEGIN; UPDATE h SET note = 'never', dbt_valid_to = '2026-03-03'; ROLLBACK"},
    ],
    ids=str,
)
def test_tables(conn, options):
    make_history(conn, **options)
    check_paths_agree(conn)


def test_partitions_with_columns_in_another_order(conn):
    conn.execute("""
        CREATE TABLE h (k int, v int, note text, dbt_scd_id text, dbt_updated_at timestamptz,
                        dbt_valid_from timestamptz, dbt_valid_to timestamptz) PARTITION BY RANGE (k);
        CREATE TABLE low PARTITION OF h FOR VALUES FROM (MINVALUE) TO (0);
        CREATE TABLE high (k int, v int, dbt_valid_to timestamptz, dbt_scd_id text, note text,
                           dbt_valid_from timestamptz, dbt_updated_at timestamptz);
        ALTER TABLE h ATTACH PARTITION high DEFAULT
    """)
    make_history(conn)
    check_paths_agree(conn)


def become_reader(conn, policy):
    role = f"reader_{uuid4().hex}"
    conn.execute(f"""
        CREATE ROLE {role} IN ROLE pg_read_all_stats;
        GRANT SELECT ON h TO {role};
        CREATE POLICY partly ON h USING ({policy});
        ALTER TABLE h ENABLE ROW LEVEL SECURITY;
        SET ROLE {role}
    """)


def test_row_level_security(conn):
    make_history(conn)
    become_reader(conn, "k % 4 <> 0 AND dbt_valid_from <> '2026-03-03'")
    check_paths_agree(conn)
    assert value(conn, f"SELECT bool_and((key -> 'k')::int % 4 <> 0) FROM {CALLS[0]}")


def test_keys_that_are_equal_only_by_their_collation(conn):
    need_caseless_collation(conn)
    make_history(conn, {"k": "(chr(65 + day % 2 * 32) || n) COLLATE caseless"})
    keys = "SELECT count(*), count(DISTINCT lower(key ->> 'k')), count(before), count(after)"
    ((total, distinct, before, after),) = rows(conn, f"{keys} FROM {CALLS[0]}")
    assert total == distinct < before + after


@pytest.mark.parametrize(
    "condition",
    [
        "a.k = b.k",
        "a.k::bigint + 1 = b.k AND a.v = b.v",
        "a.note = b.note",
        # All of b has one value, so even its versions of one moment do not fit in memory.
        "a.k = b.k * 0",
        "a.k * 0 = b.k",
        "a.k = b.k AND a.v > 0 AND b.v IS NULL",
        "a.k + 1 = b.k AND a.v IS DISTINCT FROM b.v AND length(a.note || b.note) % 4 = 0",
        "a.k = b.v AND CASE a.v WHEN b.v THEN true ELSE b.k % 2 = 0 END AND 1 = 1",
        "b.k <> 0 AND a.k = 1000 / b.k",
    ],
)
def test_a_join_in_memory_and_larger_than_memory(conn, condition):
    make_history(conn)
    boundaries = "SELECT generate_series(timestamptz '2026-02-28', '2026-03-05', '1 day')"
    for memory in ("64MB", "64kB"):
        conn.execute(f"SET work_mem = '{memory}'; SET jit = off")
        assert sorts_by_itself(conn, f"scd2_join(NULL::h, NULL::h, '{condition}')") == (memory == "64kB")
        assert rows(conn, JOIN_FAULTS.format(a="h", b="h", condition=condition, boundaries=boundaries)) == []


@pytest.mark.parametrize(("keys", "sorted_join"), [(200, False), (1, True)])
def test_the_server_joins_a_small_history_unless_it_has_a_deep_key(conn, keys, sorted_join):
    make_history(conn)
    log = f"SELECT n % {keys} AS k, n, date '2026-01-01' + n AS day FROM generate_series(1, 200) AS n"
    snapshot(conn, log, "small", "k", strategy="timestamp", updated_at="day", on_duplicate="sequence")
    conn.execute("ANALYZE small; SET work_mem = 64")
    assert sorts_by_itself(conn, "scd2_join(NULL::small, NULL::h, 'a.k = b.k')") == sorted_join


def make_history_with_a_time_in_its_key(conn):
    make_history(
        conn, {"k": "n", "l": "timestamptz '2026-01-01' + abs(n) % 50 * interval '1 hour'"}, "l || '-' || k"
    )
    conn.execute("SET TimeZone = 'Asia/Tokyo'")


def test_parallel_workers_compute_the_same_key(conn):
    make_history_with_a_time_in_its_key(conn)
    keys = [key for (key,) in rows(conn, f"SELECT key ->> jsonb_object_keys(key) FROM {CALLS[2]} LIMIT 5")]
    conn.execute("""
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
        SET parallel_leader_participation = off
    """)
    for key in keys:
        assert value(conn, "SELECT scd2_lookup('h', %s, '2026-03-03')", key)
        assert value(conn, "SELECT count(*) FROM scd2_history('h', %s)", key) > 0
    check_paths_agree(conn)


def test_a_policy_keeps_the_readers_settings(conn):
    make_history_with_a_time_in_its_key(conn)
    hidden = "2026-01-01 20:00:00+00-20"
    assert value(conn, "SELECT count(*) FROM scd2_history('h', %s)", hidden) > 0
    become_reader(conn, "l::date <> '2026-01-02'")
    assert value(conn, "SELECT count(*) FROM scd2_history('h', %s)", hidden) == 0
    for day in range(1, 5):
        assert value(conn, "SELECT scd2_lookup('h', %s, %s)", hidden, f"2026-03-0{day}") is None
    check_paths_agree(conn)


@pytest.mark.parametrize("call", ["scd2_diff(NULL::h, NULL)", "scd2_join(NULL::h, NULL::h, 'a.k = b.k')"])
def test_large_values_are_sorted_a_few_at_a_time(conn, call):
    snapshot(conn, "SELECT generate_series(1, 100) AS k, '' AS large", "h", "k")
    conn.execute("ALTER TABLE h ALTER large SET STORAGE EXTERNAL; UPDATE h SET large = repeat('x', 600000)")
    conn.execute("SET work_mem = '1MB'")
    with conn.transaction():
        conn.execute(f"DECLARE paused CURSOR FOR SELECT FROM {call}; MOVE paused")
        held = value(conn, "SELECT max(total_bytes) FROM pg_backend_memory_contexts WHERE name = 'scd2 sort'")
        assert held < 4_000_000
        assert conn.execute("MOVE ALL paused").rowcount == 99


def test_indexes_on_the_times_spare_a_short_period_the_scan(conn):
    make_history(conn)
    conn.execute("CREATE INDEX ON h (dbt_valid_from); CREATE INDEX ON h (dbt_valid_to)")
    snapshot(conn, "SELECT 0 AS k, 9 AS v, '' AS note", "h", "k", as_of="2026-03-09")
    conn.execute("ANALYZE h; SET random_page_cost = 1.1")
    assert value(conn, "SELECT (after).v FROM scd2_diff(NULL::h, '2026-03-08')") == 9
    assert not sorts_by_itself(conn, "scd2_diff(NULL::h, '2026-03-08')")
    assert sorts_by_itself(conn, CALLS[0])


def count_on_workers(conn, settings=""):
    with conn.transaction():
        conn.execute(f"{ON_WORKERS}; {settings}")
        return value(conn, f"SELECT count(*) FROM {CALLS[0]}")


def become_reader_by_function(conn, body, safety="SAFE"):
    conn.execute(f"""
        CREATE FUNCTION shown(k int) RETURNS boolean STABLE PARALLEL {safety} LANGUAGE plpgsql
        AS $$ BEGIN RETURN {body}; END $$
    """)
    become_reader(conn, "shown(k)")


@pytest.mark.parametrize(
    ("safety", "settings", "on_workers"),
    [
        ("SAFE", "", True),
        ("SAFE", "SET LOCAL max_parallel_workers = 0", False),
        ("SAFE", "SET LOCAL max_parallel_workers_per_gather = 0", False),
        ("RESTRICTED", "", False),
    ],
)
def test_workers_read_only_where_they_may(conn, safety, settings, on_workers):
    make_history(conn)
    expected = value(conn, f"SELECT count(*) FROM {CALLS[0]}")
    become_reader_by_function(conn, f"(pg_backend_pid() <> {conn.info.backend_pid}) = {on_workers}", safety)
    assert count_on_workers(conn, settings) == expected


def test_workers_see_the_transactions_own_edits(conn):
    make_history(conn)
    with conn.transaction():
        conn.execute("DELETE FROM h WHERE k < 0")
        expected = value(conn, f"SELECT count(*) FROM {CALLS[0]}")
        assert count_on_workers(conn) == expected
        assert count_on_workers(conn, "SET LOCAL parallel_leader_participation = on") == expected


def test_a_temporary_table_is_read_without_workers(conn):
    conn.execute("SET search_path = pg_temp, public")
    make_history(conn)
    assert value(conn, "SELECT relpersistence FROM pg_class WHERE oid = 'h'::regclass") == "t"
    assert count_on_workers(conn) == value(conn, f"SELECT count(*) FROM {CALLS[0]}")


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("1 / (k - 7) < 2", psycopg.errors.DivisionByZero),
        ("pg_sleep(60) IS NULL", psycopg.errors.QueryCanceled),
    ],
)
def test_a_call_whose_workers_fail_or_are_cancelled_leaves_nothing(conn, body, error):
    make_history(conn)
    become_reader_by_function(conn, body)
    with pytest.raises(error):
        count_on_workers(conn, "SET LOCAL statement_timeout = '2s'")
    conn.execute("RESET ROLE")
    assert count_on_workers(conn) > KEYS / 10
