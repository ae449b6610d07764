"""Lookups with new connections, other servers, drivers and large inputs."""

import re
from datetime import UTC, date, datetime
from uuid import uuid4

import psycopg
import pytest

from harness.database import Database, call, rows, snapshot, value
from support.lookups import JOIN_FAULTS

ALL_LOOKUPS = """
    SELECT (SELECT count(*) FROM scd2_as_of(NULL::h, now())), (SELECT count(*) FROM scd2_current(NULL::h)),
           (SELECT count(*) FROM scd2_between(NULL::h, NULL, NULL)),
           (SELECT count(*) FROM scd2_diff(NULL::h, NULL)),
           (SELECT count(*) FROM scd2_changes(NULL::h)), (SELECT count(*) FROM scd2_history('h', 1)),
           (SELECT count(*) FROM scd2_join(NULL::h, NULL::h, 'a.id = b.id')), scd2_lookup('h', 1) -> 'id'
"""


def one_row_history(conn):
    snapshot(conn, "SELECT 1 AS id", "h", "id", as_of="2026-03-01")


@pytest.mark.parametrize(
    "source",
    ["scd2_as_of(NULL::h, now())", "scd2_current(NULL::h)", "scd2_between(NULL::h, now(), NULL)", "v"],
)
def test_the_first_query_of_a_connection_uses_an_index(database, conn, source):
    snapshot(conn, "SELECT generate_series(1, 5000) AS id", "h", "id")
    conn.execute("CREATE VIEW v AS SELECT * FROM scd2_current(NULL::h); ANALYZE h")
    with database.connect() as new:
        plan = str(rows(new, f"EXPLAIN SELECT * FROM {source} WHERE id = 7"))
    assert re.search(r"Index Cond: \(+id = 7", plan)


def test_the_first_query_of_a_connection_need_not_be_inlined(database, conn):
    one_row_history(conn)
    with database.connect() as new:
        assert value(new, "SELECT id FROM scd2_current(NULL::h) WITH ORDINALITY") == 1


def test_another_session_changes_the_table(database, conn):
    one_row_history(conn)
    with database.connect(prepare_threshold=0) as reader:
        assert rows(reader, ALL_LOOKUPS) == [(1,) * 8]
        snapshot(
            conn, "SELECT 1 AS id, 'x' AS v WHERE false", "h", "id", hard_deletes="new_record", force=True
        )
        conn.execute("ALTER TABLE h RENAME dbt_valid_from TO starts")
        assert rows(reader, ALL_LOOKUPS) == [(0, 0, 1, 0, 2, 2, 1, None)]


def test_the_extension_moves_to_another_schema(conn):
    one_row_history(conn)
    assert rows(conn, ALL_LOOKUPS) == [(1,) * 8]
    conn.execute('DROP EXTENSION scd2; CREATE SCHEMA "My tools"; CREATE EXTENSION scd2 SCHEMA "My tools"')
    assert rows(conn, ALL_LOOKUPS.replace("scd2_", '"My tools".scd2_')) == [(1,) * 8]


def test_on_a_standby(new_cluster):
    primary = new_cluster()
    with Database(primary).connect() as conn:
        conn.execute("CREATE EXTENSION scd2")
        one_row_history(conn)
    with Database(new_cluster(standby_of=primary)).connect() as conn:
        assert value(conn, "SELECT pg_is_in_recovery()")
        assert rows(conn, ALL_LOOKUPS) == [(1,) * 8]


def test_beside_another_extension_with_the_same_hook(installation, new_cluster):
    if not installation.has_extension("pg_stat_statements"):
        pytest.skip("this server has no pg_stat_statements")
    cluster = new_cluster(
        {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track": "all"}
    )
    with Database(cluster).connect() as conn:
        conn.execute("CREATE EXTENSION scd2; CREATE EXTENSION pg_stat_statements")
        one_row_history(conn)
        assert rows(conn, ALL_LOOKUPS) == [(1,) * 8]
        assert value(conn, "SELECT id FROM scd2_current(NULL::h) WITH ORDINALITY WHERE id = 1") == 1
        # Only its hook replaces the constant.
        assert (
            value(conn, "SELECT calls FROM pg_stat_statements WHERE query LIKE '%ORDINALITY WHERE id = $_'")
            == 1
        )


def test_a_restored_view_still_works(cluster, database, conn, tmp_path):
    one_row_history(conn)
    conn.execute(f"CREATE VIEW v (a, b, c, d, e, f, g, h) AS {ALL_LOOKUPS}")
    dump = tmp_path / "dump"
    cluster.run_client("pg_dump", "-Fc", "-f", dump, database=database.name)
    cluster.run_client("pg_restore", "--clean", "--exit-on-error", "-d", database.name, dump)
    assert rows(conn, "TABLE v") == [(1,) * 8]


@pytest.mark.parametrize(
    "at",
    [
        date(2026, 3, 1),
        datetime(2026, 3, 1),
        datetime(2026, 3, 1, tzinfo=UTC),
        "2026-03-01",
        " 2026-03-01T00:00Z",
    ],
)
def test_bound_parameters(conn, at):
    key = uuid4()
    snapshot(conn, f"SELECT uuid '{key}' AS id", "h", "id", as_of="2026-03-01")
    conn.execute("SET TimeZone = 'Asia/Tokyo'")
    assert value(conn, "SELECT id FROM scd2_as_of(NULL::h, %s)", at) == key
    assert value(conn, "SELECT change FROM scd2_changes(NULL::h, until => %s)", at) == "insert"
    for spelling in (key, str(key), [key]):
        assert call(conn, "scd2_lookup", "h", spelling, at)[0].scd2_lookup["id"] == str(key)


def test_a_policy_that_invalidates_the_table_in_the_middle_of_a_lookup(conn):
    snapshot(conn, "SELECT generate_series(1, 3) AS id", "h", "id")
    role = f"reader_{uuid4().hex}"
    conn.execute(f"""
        CREATE ROLE {role};
        GRANT SELECT ON h TO {role};
        CREATE FUNCTION meddle() RETURNS boolean SECURITY DEFINER LANGUAGE plpgsql AS $$ BEGIN
            CREATE OR REPLACE FUNCTION pg_temp.anything() RETURNS int RETURN 1;
            RETURN scd2_lookup('h', 2) IS NOT NULL;
        END $$;
        CREATE POLICY meddling ON h USING (meddle());
        ALTER TABLE h ENABLE ROW LEVEL SECURITY;
        SET ROLE {role}
    """)
    assert rows(conn, ALL_LOOKUPS) == [(3, 3, 3, 3, 3, 1, 3, 1)]


def test_dropped_tables_leave_nothing_behind(conn):
    for _ in range(20):
        one_row_history(conn)
        rows(conn, ALL_LOOKUPS)
        conn.execute("DROP TABLE h")
    kept = (
        "SELECT count(*) FROM pg_backend_memory_contexts WHERE name = 'scd2 source' OR ident LIKE '%h AS t%'"
    )
    assert value(conn, kept) == 0


@pytest.mark.parametrize(
    "settings",
    [
        "RESET ALL",
        "SET work_mem = 64",
        "SET work_mem = 64; SET enable_hashjoin = off; SET enable_nestloop = off",
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0",
    ],
)
@pytest.mark.parametrize(
    ("a", "b", "condition"),
    [
        ("large", "small", "a.k = b.k"),
        ("small", "large", "b.k::bigint = a.k AND a.id % 2 = b.id % 2"),
        ("small", "large", "a.k = b.k AND a.id < b.id"),
        ("large", "large", "a.id = b.id + 1"),
        ("large", "small", "a.k::text = b.k::text AND b.id IN (SELECT id FROM small WHERE k > 20)"),
    ],
)
def test_a_join_is_right_by_every_plan(conn, a, b, condition, settings):
    for table, keys in {"small": 100, "large": 1500}.items():
        # Three periods per key, of random lengths that leave gaps. Some join values are NULL or shared.
        conn.execute(f"""
            SELECT setseed(0.5);
            CREATE TABLE {table} AS
            SELECT id, nullif((random() * 150)::int, 7) AS k, '' AS dbt_scd_id, now() AS dbt_updated_at,
                   timestamptz '2026-01-01' + (v * 4 + random()::int) * interval '1 day' AS dbt_valid_from,
                   CASE WHEN v < 2 OR random() < 0.3
                        THEN timestamptz '2026-01-01' + (v * 4 + 2 + (random() * 2)::int) * interval '1 day'
                   END AS dbt_valid_to
            FROM generate_series(1, {keys}) AS id, generate_series(0, 2) AS v;
            ANALYZE {table}
        """)
    conn.execute(f"{settings}; SET jit = off")
    boundaries = "SELECT generate_series(timestamptz '2025-12-31', '2026-01-14', '1 day')"
    assert value(conn, f"SELECT count(b) FROM scd2_join(NULL::{a}, NULL::{b}, $${condition}$$)") > 100
    assert rows(conn, JOIN_FAULTS.format(a=a, b=b, condition=condition, boundaries=boundaries)) == []


@pytest.mark.parametrize(
    ("stored", "wanted"),
    [
        ("date '2026-03-02'", "timestamptz '2026-03-02 00:00+09'"),
        ("date '2026-03-02'", "'2026-03-01 15:00+00'"),
        ("time '00:00'", "timestamptz '2026-03-02 00:00+09'"),
        ("timetz '00:00+09'", "time '00:00'"),
        ("ARRAY[date '2026-03-02']", "ARRAY[timestamptz '2026-03-02 00:00+09']"),
        ("tstzrange('2026-03-02 00:00+09', NULL)", "'[2026-03-02,)'"),
    ],
)
def test_a_time_in_a_key_is_read_in_the_zone_of_the_table(conn, stored, wanted):
    snapshot(conn, f"SELECT {stored} AS id", "h", "id", time_zone="Asia/Tokyo")
    conn.execute("SET TimeZone = 'America/Lima'")
    assert value(conn, f"SELECT scd2_lookup('h', {wanted}) IS NOT NULL")
    assert value(conn, f"SELECT count(*) FROM scd2_history('h', {wanted})") == 1


def test_a_date_key_whose_day_and_month_could_be_swapped_is_refused(conn):
    snapshot(conn, "SELECT date '2026-03-02' AS id", "h", "id")
    with pytest.raises(psycopg.errors.InvalidParameterValue, match="ambiguous"):
        conn.execute("SELECT scd2_lookup('h', '02/03/2026')")
