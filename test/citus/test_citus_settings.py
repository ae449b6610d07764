"""A call means on a cluster what it means on one server, whatever the session's and the role's settings."""

import pytest

from harness.database import call, rows, snapshot, value
from support.citus import contents, distribute, distribution, finder, make_source, texts

# The first is compared on the workers, and the second on the coordinator.
PLACES = pytest.mark.parametrize("tail", ["", "ORDER BY id LIMIT 1000"])
DAY_FIRST = "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'"


def make_dated_source(conn):
    """Table src has 20:00 UTC of each of 100 days from 2 January 2024. Table copy is the same, but local."""
    make_source(conn)
    conn.execute("UPDATE src SET u = to_timestamp(1704139200 + id * 86400)")
    conn.execute("CREATE TABLE copy AS TABLE src")


def run_on_both(conn, source, as_of, key="id", **options):
    """Runs snap from src, and plain from copy. Returns the first run's changes, as the tables must agree."""
    for table, target in (("copy", "plain"), ("src", "snap")):
        named = "".join(f", {name} => %s" for name in options)
        (changes,) = rows(
            conn,
            "SELECT inserted, updated, deleted FROM scd2_snapshot(%s, %s, %s, hard_deletes => 'invalidate',"
            f" force => true, as_of => %s{named})",
            *(source.format(table), target, key, as_of, *options.values()),
        )
    assert contents(conn, "snap") == contents(conn, "plain")
    return changes


@PLACES
@pytest.mark.parametrize(
    "source",
    [
        "SELECT id, current_setting('TimeZone') AS zone, current_setting('application_name') AS app FROM {}",
        "SELECT id, current_setting('app.tenant') AS tenant, setting_for(id) FROM {}",
        "SELECT id, u::date AS day, date_trunc('day', u) AS start, to_char(u, 'HH24') AS hour FROM {}",
        "SELECT id, ('0' || id % 9 + 1 || '/02/2024')::date AS day FROM {}",
        "SELECT * FROM {} WHERE id <= 50 + extract(timezone_hour FROM now())",
        "SELECT * FROM {} WHERE id <= cutoff()",
        "SELECT * FROM {} WHERE u::date < '2024-02-03' AND u > '2024-01-05 00:00+00'",
    ],
)
def test_a_source_means_the_same_in_every_run(conn, source, tail):
    make_dated_source(conn)
    conn.execute("""
        CREATE TABLE limits AS SELECT 40 AS id;
        CREATE FUNCTION cutoff() RETURNS int STABLE LANGUAGE plpgsql
        AS 'BEGIN RETURN (TABLE test.limits); END';
        CREATE FUNCTION setting_for(int) RETURNS text STABLE LANGUAGE plpgsql
        AS $$BEGIN RETURN current_setting('app.tenant', true) || $1; END$$""")
    conn.execute(f"{DAY_FIRST}; SET app.tenant = 'it''s'; SET application_name = nightly")

    assert run_on_both(conn, f"{source} {tail}", "2025-01-01")[0] > 0
    assert run_on_both(conn, f"{source} {tail}", "2025-01-02") == (0, 0, 0)


@PLACES
def test_now_is_the_start_of_the_callers_transaction(conn, tail):
    make_dated_source(conn)
    with conn.transaction():
        source = f"SELECT id, now() AS at, localtimestamp AS here FROM {{}} {tail}"
        run_on_both(conn, source, "2025-01-01")
        assert run_on_both(conn, source, "2025-01-02") == (0, 0, 0)


def test_stable_calls_leave_the_comparing_to_the_workers(conn):
    make_source(conn)
    source = "SELECT id, current_date AS day, count(*) FROM src WHERE u < now() GROUP BY 1, 2"
    snapshot(conn, source, "snap", "id")
    assert finder(conn, snapshot(conn, source, "snap", "id")) == "pushdown"


@pytest.mark.parametrize("source", ["{}", "SELECT * FROM {} OFFSET 0", "SELECT id + 0 AS id, v, u FROM {}"])
def test_the_calls_expressions_are_evaluated_with_its_settings(conn, source):
    make_dated_source(conn)
    conn.execute(f"{DAY_FIRST}; SET app.last = 20")
    options = {
        "updated_at": "date_trunc('day', u)",
        "delete_scope": "u::date >= '2024-01-12' AND id <= current_setting('app.last')::int",
    }
    run_on_both(conn, source, "2025-01-01", **options)
    conn.execute("DELETE FROM src WHERE id < 30; DELETE FROM copy WHERE id < 30")

    assert run_on_both(conn, source, "2025-01-02", **options) == (0, 0, 11)


def test_a_policy_on_the_workers_sees_the_sessions_setting(citus, conn):
    make_source(conn)
    conn.execute("CREATE ROLE tenant LOGIN")
    try:
        for statement in (
            "GRANT ALL ON SCHEMA test TO tenant",
            "GRANT SELECT ON src TO tenant",
            "ALTER TABLE src ENABLE ROW LEVEL SECURITY",
            "CREATE POLICY own ON src USING (id <= current_setting('app.last', true)::int)",
        ):
            conn.execute(statement)
        with citus.database.connect("tenant") as tenant:
            tenant.execute("SET app.last = 30")
            assert snapshot(tenant, "src", "snap", "id").inserted == 30
            tenant.execute("SET default_transaction_read_only = on")
            assert snapshot(tenant, "src", "snap", "id", dry_run=True).unchanged == 30
            assert call(tenant, "scd2_validate", "snap") == []
    finally:
        conn.execute("DROP OWNED BY tenant")
        conn.execute("DROP ROLE tenant")


def test_a_local_source_keeps_the_sessions_formats(conn):
    make_dated_source(conn)
    conn.execute(DAY_FIRST)
    run = "SELECT updated FROM scd2_snapshot('SELECT id, u::text FROM copy', 'snap', 'id')"
    conn.execute(run)
    distribute(conn, "snap")
    assert value(conn, run) == 0


@pytest.mark.parametrize("shared", ["none", "local"])
def test_the_workers_get_their_settings_back(conn, shared):
    make_source(conn)
    seen = "SELECT DISTINCT current_setting('TimeZone'), current_setting('IntervalStyle') FROM src"
    with conn.transaction():
        conn.execute(f"SET LOCAL citus.propagate_set_commands = {shared}")
        conn.execute("SET LOCAL TimeZone = 'Asia/Tokyo'")
        conn.execute("SET LOCAL IntervalStyle = iso_8601")
        before = rows(conn, seen)
        for _ in range(2):
            conn.execute("SELECT inserted FROM scd2_snapshot('src', 'snap', 'id')")
            conn.execute("UPDATE src SET v = v || '+'")
        conn.execute("SELECT FROM scd2_validate('snap')")
        assert rows(conn, seen) == before
        assert value(conn, "SHOW IntervalStyle") == "iso_8601"


@pytest.fixture
def clerk(citus, conn):
    """Connects as a role whose formats, which the workers have too, lose digits and hide the month."""
    conn.execute("CREATE ROLE clerk LOGIN SUPERUSER")
    for setting in (
        "DateStyle = 'SQL, DMY'",
        "TimeZone = 'Asia/Kolkata'",
        "IntervalStyle = sql_standard",
        "extra_float_digits = -3",
    ):
        conn.execute(f"ALTER ROLE clerk SET {setting}")
    with citus.database.connect("clerk") as clerk:
        yield clerk
    conn.execute("DROP OWNED BY clerk CASCADE")
    conn.execute("DROP ROLE clerk")


@pytest.mark.parametrize("session", ["RESET DateStyle", "SET DateStyle = 'ISO, MDY'"])
@pytest.mark.parametrize("as_text", ["SET citus.enable_binary_protocol = off", "ALTER TABLE src ADD p pair"])
def test_results_that_come_as_text(clerk, as_text, session):
    clerk.execute("CREATE TYPE pair AS (a int, b int)")
    make_source(clerk, 12)
    clerk.execute("ALTER TABLE src ADD f float8, ADD i interval")
    clerk.execute(as_text)
    clerk.execute("CREATE TABLE copy (LIKE src)")
    clerk.execute("INSERT INTO copy (id, v) SELECT id, v FROM src")
    for table in ("src", "copy"):
        clerk.execute(
            f"UPDATE {table} SET u = to_timestamp(1704153600 + id * 86400), f = id / 7::float8,"
            " i = make_interval(days => -id, hours => -2)"
        )
    clerk.execute(session)

    def run(as_of, change):
        for table, target in (("src", "snap"), ("copy", "plain")):
            clerk.execute(change.format(table))
            clerk.execute(
                "SELECT inserted FROM scd2_snapshot(%s, %s, 'id', hard_deletes => 'invalidate', as_of => %s)",
                [f"SELECT * FROM {table} ORDER BY id LIMIT 99", target, as_of],
            )

    def agree(query):
        ours, theirs = (texts(clerk, query.format(t=table)) for table in ("snap", "plain"))
        assert ours == theirs, query
        return ours

    run("2025-01-12", "SELECT")
    run("2025-02-03", "UPDATE {0} SET v = 'b' WHERE id < 5; DELETE FROM {0} WHERE id = 5")
    run("2025-03-01", "UPDATE {0} SET v = 'c' WHERE id < 3; INSERT INTO {0} (id) VALUES (5)")
    assert distribution(clerk, "snap")
    everything = "SELECT scd2_internal.scd2_row_text(ROW(t.*)) FROM {t} AS t"
    sound = agree(everything)

    for query in (
        "SELECT scd2_lookup('{t}', 1, '2025-02-10')",
        "SELECT valid_from, changes -> 'u', (changes #>> '{{i,new}}')::interval FROM scd2_history('{t}', 1)",
        "SELECT *, (after).f = (after).id / 7::float8 FROM scd2_diff(NULL::{t}, '2025-01-20', '2025-02-10')",
        "SELECT * FROM scd2_changes(NULL::{t})",
        "SELECT * FROM scd2_join(NULL::{t}, NULL::{t}, 'a.id = b.id + 1')",
        "SELECT * FROM scd2_join(NULL::{t}, NULL::{t}, 'a.id < b.id AND b.id < 4')",
        "SELECT * FROM scd2_stats('{t}')",
    ):
        assert agree(query)
    assert agree("SELECT * FROM scd2_validate('{t}')") == []
    assert agree("SELECT * FROM scd2_repair('{t}')") == []
    assert agree(everything) == sound
    assert agree("SELECT removed, reopened FROM scd2_undo('{t}')")
    assert agree("SELECT * FROM scd2_alter('{t}', first_valid_from => 'u')")
    assert agree(everything) != sound


def test_a_key_that_depends_on_settings_is_the_same_on_the_workers(conn, clerk):
    make_dated_source(conn)
    key = "id, u::text"
    run_on_both(conn, "{}", "2025-01-01", key)
    conn.execute("DELETE FROM src WHERE id < 9; DELETE FROM copy WHERE id < 9")
    run_on_both(conn, "{}", "2025-01-03", key)

    assert [call(clerk, "scd2_undo", table)[0].reopened for table in ("snap", "plain")] == [8, 8]
    for table in ("snap", "plain"):
        conn.execute(f"UPDATE {table} SET dbt_valid_to = '2020-01-01' WHERE id = 9")
    ours, theirs = (texts(clerk, f"SELECT * FROM scd2_validate('{table}')") for table in ("snap", "plain"))
    assert ours == theirs != []


def test_a_table_of_dbts_is_read_in_the_sessions_zone(conn):
    make_source(conn)
    conn.execute(
        "CREATE TABLE snap AS SELECT *, id::text AS dbt_scd_id, u::timestamp AS dbt_updated_at,"
        " timestamp '2025-01-01' + id * interval '1 hour' AS dbt_valid_from,"
        " NULL::timestamp AS dbt_valid_to FROM src"
    )
    distribute(conn, "snap")
    count = "SELECT count(*) FROM scd2_as_of(NULL::snap, '2025-01-02 00:00+00')"
    assert value(conn, count) == 24
    conn.execute("SET TimeZone = 'Asia/Tokyo'")
    assert value(conn, count) == 33
