"""The run log stays bounded, outlives its tables, and travels in dumps."""

import pytest

from harness.database import Database, call, fresh_database, rows, snapshot, value
from support.admin import age_the_log, contents, new_role, refused, timeline

MINUTES_A_DAY = 24 * 60


def run(conn, v, table="snap", **options):
    return snapshot(conn, f"SELECT 1 AS id, '{v}' AS v", table, "id", **options)


def count(conn, table):
    return value(conn, f"SELECT count(*) FROM {table}")


def test_a_run_every_minute_levels_off_after_a_month(conn):
    """One run in ten days is real. The others are copies of it, and time passes by ageing the log."""
    moved = {
        "run_id": "nextval('scd2_internal.scd2_run_log_run_id_seq')",
        "finished_at": "finished_at + n * interval '1 min'",
    }
    names = [column.name for column in conn.execute("TABLE scd2_internal.scd2_run_log").description]
    columns = ", ".join(moved.get(name, name) for name in names)
    for day in range(0, 60, 10):
        last = run(conn, day, as_of=f"{1980 + day // 10}-01-01")
        assert count(conn, "scd2_internal.scd2_run_log") <= 30 * MINUTES_A_DAY + 2
        assert count(conn, "scd2_internal.scd2_undo_marks") <= 3
        conn.execute(
            f"""INSERT INTO scd2_internal.scd2_run_log
                SELECT {columns} FROM scd2_internal.scd2_run_log, generate_series(1, %s) AS n
                WHERE run_id = %s ORDER BY n""",
            [10 * MINUTES_A_DAY - 1, last.run_id],
        )
        age_the_log(conn, "10 days")
    assert count(conn, "scd2_internal.scd2_run_log") >= 30 * MINUTES_A_DAY
    run(conn, "last")
    assert value(conn, "SELECT min(finished_at) > now() - interval '31 days' FROM scd2_runs")


def test_a_table_that_runs_seldom_keeps_a_thousand_runs_and_its_last_write(conn):
    run(conn, "a", as_of="2024-01-05")
    conn.execute("""SELECT scd2_snapshot($$SELECT 1 AS id, 'a' AS v$$, 'snap', as_of => '2024-01-05')
                    FROM generate_series(1, 1100)""")
    age_the_log(conn, "1 year")
    run(conn, "b", as_of="2024-01-09")
    assert (count(conn, "scd2_runs"), count(conn, "scd2_internal.scd2_undo_marks")) == (1001, 1)
    call(conn, "scd2_undo", "snap")
    with refused("55000", "as_of"):
        run(conn, "c", as_of="2024-01-04")


def test_the_runs_of_a_dropped_table_stay_for_a_month(conn):
    for table in ("dropped", "resting", "busy"):
        run(conn, "a", table, as_of="2024-01-01")
    conn.execute("DROP TABLE dropped; ALTER TABLE resting RENAME TO renamed")
    age_the_log(conn, "29 days")
    run(conn, "a", "busy")
    runs = "SELECT DISTINCT target::text, target_name FROM scd2_runs ORDER BY 1"
    assert rows(conn, runs) == [
        ("busy", "public.busy"),
        ("renamed", "public.resting"),
        (None, "public.dropped"),
    ]
    assert rows(conn, "SELECT target::text FROM scd2_status ORDER BY 1") == [("busy",), ("renamed",)]

    age_the_log(conn, "3 days")
    run(conn, "a", "busy")
    assert rows(conn, runs) == [("busy", "public.busy"), ("renamed", "public.resting")]
    assert (count(conn, "scd2_internal.scd2_tables"), count(conn, "scd2_internal.scd2_undo_marks")) == (2, 0)


def test_expiry_waits_for_no_other_run(conn, database):
    for table in ("dropped", "one", "other"):
        run(conn, "a", table, as_of="2024-01-01")
    conn.execute("DROP TABLE dropped; SET lock_timeout = '5s'")
    age_the_log(conn, "40 days")
    with database.connect(autocommit=False) as busy:
        run(busy, "b", "one")
        run(conn, "b", "other")
    assert count(conn, "scd2_internal.scd2_tables") == 2


def dump_and_restore(database, target, tmp_path, *options, user="postgres", restorer="postgres"):
    cluster, file = database.cluster, tmp_path / "dump.sql"
    cluster.run_client("pg_dump", "--no-comments", "-f", file, *options, database=database.name, user=user)
    cluster.run_client(
        "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", file, database=target.name, user=restorer
    )
    return file.read_text()


@pytest.mark.parametrize("options", [[], ["--inserts"]])
def test_dump_and_restore(conn, database, tmp_path, options):
    run(conn, "a", as_of="2024-01-01")
    bad = run(conn, "?", as_of="2024-01-02")
    run(conn, "b", as_of="2024-01-03")
    last = run(conn, "a", "dropped")
    conn.execute("DROP TABLE dropped")
    status = "(SELECT target, last_run_id, last_run_at, chart, alerts FROM scd2_status)"
    with fresh_database(database.cluster) as copy, copy.connect() as restored:
        dump_and_restore(database, copy, tmp_path, *options)
        assert contents(restored, "scd2_runs") == contents(conn, "scd2_runs")
        assert contents(restored, status) == contents(conn, status)
        assert count(restored, "scd2_dump.gate") == 0
        call(restored, "scd2_undo", "snap", bad.run_id)
        assert timeline(restored) == ["1 a 01-03", "1 b 03-"]
        assert run(restored, "c").run_id > last.run_id


def test_a_dump_that_leaves_a_table_out_after_the_schema_was_renamed(conn, database, tmp_path):
    run(conn, "a", "kept")
    run(conn, "a", "left_out")
    conn.execute("ALTER SCHEMA public RENAME TO moved")
    with fresh_database(database.cluster) as copy, copy.connect() as restored:
        restored.execute("DROP EXTENSION scd2")
        dump_and_restore(database, copy, tmp_path, "--exclude-table=moved.left_out")
        assert rows(restored, "SELECT target::text FROM moved.scd2_runs ORDER BY run_id") == [
            ("moved.kept",),
            (None,),
        ]


def test_an_ordinary_owner_dumps_what_it_may_see(conn, database, tmp_path):
    owner = new_role(conn, "owner")
    conn.execute(f"ALTER DATABASE {database.name} OWNER TO {owner}")
    run(conn, "classified", "secret")
    run(conn, "classified", "shared")
    conn.execute(f"DELETE FROM shared; GRANT SELECT ON shared TO {owner}")
    with database.connect(owner) as own:
        run(own, "a")

    with fresh_database(database.cluster) as copy, copy.connect() as restored:
        text = dump_and_restore(database, copy, tmp_path, "--exclude-table=secret", user=owner)
        assert "secret" not in text
        assert "classified" not in text
        assert rows(restored, "SELECT target::text FROM scd2_runs ORDER BY run_id") == [
            ("shared",),
            ("snap",),
        ]

    # It can restore its history, but cannot write the log.
    with fresh_database(database.cluster, f"OWNER {owner}") as copy, copy.connect(owner) as restored:
        options = ("--exclude-table=secret", "--no-owner", "--no-privileges")
        dump_and_restore(database, copy, tmp_path, *options, user=owner, restorer=owner)
        assert count(restored, "scd2_runs") == 0
        assert count(restored, "scd2_status") == 2
        assert run(restored, "b").updated == 1


def test_a_standby_shows_the_log_and_checks_a_table(new_cluster):
    primary = new_cluster()
    primary.psql("CREATE EXTENSION scd2")
    with Database(primary).connect() as conn:
        run(conn, "a")
        run(conn, "b")
    with Database(new_cluster(standby_of=primary)).connect() as conn:
        assert (count(conn, "scd2_runs"), count(conn, "scd2_status")) == (2, 1)
        assert call(conn, "scd2_validate", "snap") == call(conn, "scd2_repair", "snap", dry_run=True) == []
        assert call(conn, "scd2_stats", "snap")[0].total_rows == 2
        assert call(conn, "scd2_undo", "snap", dry_run=True)[0].reopened == 1
        for function in ("scd2_undo", "scd2_repair"):
            with refused("25006"):
                call(conn, function, "snap")


@pytest.mark.parametrize("view", ["scd2_runs", "scd2_status"])
def test_a_target_can_be_compared_with_its_name(conn, view):
    for table in ("snap", 'history."Other"'):
        snapshot(conn, "SELECT 1 AS id", table, "id")
    for condition in (
        "target = 'snap'",
        "'public.SNAP' = target",
        "target = 'snap'::regclass",
        "target = 'snap'::regclass::oid",
        "target::text = 'snap'",
        "target IN ('snap', 'pg_class')",
        "target = ANY (ARRAY['snap'::regclass])",
        """target <> 'history."Other"' """,
    ):
        query = f"SELECT target, total_rows FROM {view}, scd2_stats(target) WHERE {condition} GROUP BY 1, 2"
        assert rows(conn, query) == [("snap", 1)], condition
    assert value(conn, f"SELECT count(*) FROM {view} WHERE target = %s", "snap") == 1
    assert value(conn, "SELECT count(*) FROM scd2_runs FULL JOIN scd2_status USING (target)") == 2
