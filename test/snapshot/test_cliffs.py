"""Shapes that must stay on a fast path, and give the same results there."""

import psycopg
import pytest

from harness.database import fresh_database, rows, value

KEYS = 20_000


def run(conn, source="src", options=""):
    """The finder, and the numbers of inserted, updated, deleted and unchanged keys."""
    call = f"scd2_snapshot($q${source}$q$, 'snap'{options and ', '}{options})"
    ((run_id, *counts),) = rows(conn, f"SELECT run_id, inserted, updated, deleted, unchanged FROM {call}")
    return value(conn, f"SELECT finder FROM scd2_runs WHERE run_id = {run_id}"), *counts


@pytest.fixture
def large(conn):
    conn.execute(f"CREATE TABLE src AS SELECT id, 0 AS v FROM generate_series(1, {KEYS}) AS id")
    run(conn, options="'id', hard_deletes => 'invalidate'")
    return conn


def batch(first, last, v=1):
    return f"SELECT id, {v} AS v FROM generate_series({first}, {last}) AS id"


def test_a_small_batch_is_probed_and_alarms_nobody(large):
    assert run(large, batch(KEYS - 99, KEYS + 5), "max_change_ratio => 0.01") == ("probe", 5, 100, 0, 0)
    assert "unusual_updates" not in value(large, "SELECT alerts FROM scd2_runs ORDER BY run_id DESC LIMIT 1")
    assert run(large) == ("fingerprint", 0, 100, 0, KEYS - 100)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (batch(1, 100), "max_change_ratio => 0.004", f"100 of the {KEYS} live"),
        (batch(1, 100), "max_change_ratio => 0", f"100 of the {KEYS} live"),
        (
            batch(1, 100),
            "deleted_when => 'v = 1', max_delete_ratio => 0.004",
            f"100 of the {KEYS} live",
        ),
        (batch(1, 10), "hard_deletes => 'invalidate', delete_scope => 'id <= 100'", "90 of the 100 live"),
        (f"{batch(1, 2)} UNION ALL {batch(2, 2, 0)}", "", "duplicate"),
    ],
)
def test_guards_count_all_live_keys_for_a_small_batch(large, source, options, message):
    with pytest.raises(psycopg.IntegrityError, match=message):
        run(large, source, options)


def test_a_batch_may_reach_beyond_its_delete_scope(large):
    options = "hard_deletes => 'invalidate', delete_scope => 'id <= 100'"
    assert run(large, batch(11, 120), options) == ("probe", 0, 110, 10, 0)
    assert run(large, batch(10, 120), options) == ("probe", 1, 0, 0, 110)


@pytest.mark.parametrize(
    ("source", "options", "counts"),
    [
        (batch(KEYS - 9, KEYS + 5), "", (5, 10, 0, 0)),
        (
            batch(11, 120, "id % 2"),
            "hard_deletes => 'new_record', delete_scope => 'id <= 100'",
            (0, 55, 10, 55),
        ),
        (batch(1, 10, "id % 2"), "hard_deletes => 'ignore', deleted_when => 'id > 8'", (0, 4, 2, 4)),
        (batch(1, 10, "(id % 2)::bigint"), "", (0, 5, 0, 5)),
        ("SELECT id, 0 AS v, nullif(id % 2, 0) AS w FROM generate_series(1, 10) AS id", "", (0, 5, 0, 5)),
    ],
)
def test_a_dry_run_foretells_the_counts_of_a_probed_run(large, source, options, counts):
    call = f"scd2_snapshot($q${source}$q$, 'snap', dry_run => true{options and ', '}{options})"
    assert rows(large, f"SELECT inserted, updated, deleted, unchanged FROM {call}") == [counts]
    assert run(large, source, options) == ("probe", *counts)


def test_a_source_that_is_larger_than_expected_is_read_once(large):
    large.execute("""
        CREATE SEQUENCE calls;
        CREATE FUNCTION feed() RETURNS SETOF src ROWS 1 LANGUAGE plpgsql AS $$ BEGIN
            PERFORM nextval('calls');
            RETURN QUERY SELECT id, (id % 100 = 0)::int FROM src;
        END $$""")
    assert run(large, "SELECT * FROM feed()") == ("fingerprint", 0, 200, 0, KEYS - 200)
    assert value(large, "SELECT last_value FROM calls") == 1


@pytest.mark.parametrize(("mode", "deleted"), [("invalidate", 1), ("ignore", 0)])
def test_dense_keys_notice_every_kind_of_change(large, mode, deleted):
    options = f"hard_deletes => '{mode}'"
    run(large, options=options)
    large.execute("""
        UPDATE src SET v = 1 WHERE id = 5; DELETE FROM src WHERE id = 6;
        INSERT INTO src VALUES (0, 0);
        UPDATE snap SET v = 2 WHERE id = 7; DELETE FROM snap WHERE id = 8""")
    assert run(large, options=options) == ("recent rows, dense keys", 2, 2, deleted, KEYS - 4)
    large.execute("INSERT INTO src VALUES (9, 0)")
    with pytest.raises(psycopg.errors.UniqueViolation):
        run(large, options=options)


def test_a_first_load_leaves_statistics(large):
    query = "SELECT null_frac FROM pg_stats WHERE tablename = 'snap' AND attname = 'dbt_valid_to'"
    assert value(large, query) == 1


@pytest.mark.parametrize("source", ["src", "parts"])
def test_a_filter_with_a_parallel_plan_keeps_recent_rows(large, source):
    large.execute("""
        CREATE TABLE parts (v int, id int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (100);
        CREATE TABLE rest PARTITION OF parts DEFAULT;
        INSERT INTO parts SELECT v, id FROM src; ANALYZE src, parts;
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0""")
    query = f"SELECT id, v FROM {source} WHERE id % 4 = 0"
    assert "Gather" in rows(large, f"EXPLAIN {query}")[0][0]
    options = "hard_deletes => 'invalidate', force => true"
    run(large, query, options)
    large.execute(f"UPDATE {source} SET v = 1 WHERE id <= 8")
    assert run(large, query, options) == ("recent rows, in parallel", 0, 2, 0, KEYS // 4 - 2)


def index_count(conn):
    return value(conn, "SELECT count(*) FROM pg_indexes WHERE tablename = 'snap'")


@pytest.mark.parametrize(
    ("key", "indexes"),
    [
        ("concat(id, '-', region)", 2),
        ("concat_ws('||', region, id, amount, '')", 2),
        ("md5(concat(region, concat_ws('', id, amount)))", 2),
        ('concat(id, region COLLATE "C")', 2),
        ("concat(id, '-', flag)", 0),
        ("concat(id, '-', padded)", 0),
        ("concat_ws(region, id, amount), id", 0),
    ],
)
def test_a_concatenated_key_is_indexed_if_its_text_is_certain(conn, key, indexes):
    conn.execute("""
        CREATE TABLE src (id int, region varchar(9), amount numeric, flag bool, padded char(3), v int);
        INSERT INTO src VALUES (1, 'n', 1.50, true, 'a', 0), (2, NULL, NULL, NULL, NULL, 0),
                               (3, '', 2, false, '', 0)""")
    options = f"$${key}$$, hard_deletes => 'invalidate'"
    run(conn, options=options)
    conn.execute("SET scd2.debug_assume_large_tables = on; UPDATE src SET v = 1")
    assert run(conn)[1:] == (0, 3, 0, 0)
    conn.execute("ALTER TABLE src ALTER id TYPE bigint, ALTER region TYPE text")
    assert run(conn, options=options)[1:] == (0, 0, 0, 3)
    assert index_count(conn) == indexes
    if indexes:
        assert rows(conn, f"SELECT scd2_lookup('snap', {key}) ->> 'v' FROM src") == [("1",)] * 3
        with pytest.raises(psycopg.errors.UniqueViolation):
            conn.execute("INSERT INTO snap SELECT * FROM snap WHERE dbt_valid_to IS NULL AND id = 2")


@pytest.mark.parametrize("key", ["concat(id, '-', region)", "concat_ws('||', region, id)"])
def test_a_concatenated_key_keeps_its_indexes_through_a_dump(conn, database, tmp_path, key):
    conn.execute(f"""
        CREATE TABLE src (id int, region varchar(9), v int);
        INSERT INTO src SELECT id, nullif(id % 3, 0), 0 FROM generate_series(1, {KEYS}) AS id""")
    run(conn, options=f"$${key}$$")
    definitions = "SELECT indexdef FROM pg_indexes WHERE tablename = 'snap' ORDER BY 1"
    indexes = rows(conn, definitions)
    assert len(indexes) == 2
    cluster = database.cluster
    cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", database=database.name)

    with fresh_database(cluster) as copy, copy.connect() as restored:
        cluster.run_client("pg_restore", "--exit-on-error", "-d", copy.name, tmp_path / "dump")
        restored.execute("ANALYZE src")

        def scans():
            """The rows read without an index, and the scans of indexes."""
            query = "SELECT seq_tup_read, idx_scan FROM pg_stat_xact_all_tables WHERE relname = 'snap'"
            return rows(restored, query)[0]

        with restored.transaction():
            before = scans()
            assert run(restored, "SELECT id, region, 1 AS v FROM src WHERE id <= 3") == ("probe", 0, 3, 0, 0)
            after_run = scans()
            lookups = f"SELECT scd2_lookup('snap', {key}) ->> 'v' FROM src WHERE id <= 4 ORDER BY id"
            assert rows(restored, lookups) == [("1",), ("1",), ("1",), ("0",)]
            after_lookups = scans()
        assert before[0] == after_run[0] == after_lookups[0]
        assert before[1] < after_run[1] < after_lookups[1]
        assert run(restored, options=f"$${key}$$")[1:] == (0, 3, 0, KEYS - 3)
        assert rows(restored, definitions) == indexes


def test_a_concatenated_key_without_indexes_may_stay_long(conn):
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 'a' AS region")
    run(conn, options="$$concat(id, region)$$")
    for (index,) in rows(conn, "SELECT indexname FROM pg_indexes WHERE tablename = 'snap'"):
        conn.execute(f"DROP INDEX {index}")
    conn.execute("INSERT INTO src SELECT 2, string_agg(md5(i::text), '') FROM generate_series(1, 500) i")
    assert run(conn)[1:] == (1, 0, 0, 1)
    assert index_count(conn) == 0


def test_a_namesake_is_found_without_reading_the_catalog(conn):
    conn.execute("""DO $$ BEGIN
        FOR i IN 1..2000 LOOP EXECUTE format('CREATE TYPE type%s AS ()', i); END LOOP;
        ANALYZE pg_class;
    END $$""")
    conn.execute("SELECT scd2_snapshot('SELECT 1 AS id', 'customer_history', 'id')")
    read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_sys_tables WHERE relname = 'pg_class'"
    with conn.transaction():
        before = value(conn, read)
        with pytest.raises(psycopg.Error, match="only in letter case"), conn.transaction():
            conn.execute("""SELECT scd2_snapshot('SELECT 1 AS id', '"Customer_History"', 'id')""")
        assert value(conn, read) - before < 1000
