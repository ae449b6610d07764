"""A dbt project's snapshots, taken by scd2."""

import json

import pytest

from harness.database import rows, value
from harness.dbt import SWITCH, DbtError, DbtProject
from support.history import column_types

CHECK = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
SOURCES = json.dumps(
    {"sources": [{"name": "public", "tables": [{"name": "src", "config": {"event_time": "at"}}]}]}
)
FROM_SOURCE = "select * from {{ source('public', 'src') }}"


@pytest.fixture
def dbt(database, conn, tmp_path):
    conn.execute("""
        CREATE TABLE src (id int PRIMARY KEY, v text, at timestamp);
        INSERT INTO src VALUES (1, 'a', '2020-01-01'), (2, 'b', '2020-06-01')
    """)
    project = DbtProject(tmp_path, database, threads=4)
    project.use_scd2()
    project.write("models/sources.yml", SOURCES)
    return project


def history(conn, table="snap"):
    return rows(conn, f"SELECT id, v, dbt_valid_to IS NULL FROM {table} ORDER BY id, dbt_valid_from")


def runs(conn):
    return value(conn, "SELECT count(*) FROM scd2_runs")


def said(dbt):
    return "\n".join(dbt.messages)


def test_a_run_reports_its_counts_and_survives_full_refresh(dbt, conn):
    dbt.add_snapshot("snap", "select * from src -- all of it", invalidate_hard_deletes=True, **CHECK)
    dbt.run("snapshot")
    conn.execute("UPDATE src SET v = 'c' WHERE id = 1; DELETE FROM src WHERE id = 2")
    (result,) = dbt.run("build", "--full-refresh").results
    assert result.message == "0 inserted, 1 updated, 1 deleted, 0 unchanged"
    assert result.adapter_response["rows_affected"] == 2
    assert history(conn) == [(1, "a", False), (1, "c", True), (2, "b", False)]


def test_a_plain_table_is_read_by_the_fast_path(dbt, conn):
    dbt.add_snapshot("snap", FROM_SOURCE, **CHECK)
    for _ in range(3):
        dbt.run("snapshot")
    assert "recent" in value(conn, "SELECT finder FROM scd2_runs ORDER BY run_id DESC LIMIT 1")


def test_taking_over_and_going_back(dbt, conn, database):
    conn.execute(f"ALTER DATABASE {database.name} SET TimeZone = 'Pacific/Auckland'")
    renamed = {"dbt_valid_from": "STARTS"}
    open_end = "to_date('9999-12-31', 'YYYY-MM-DD')"
    dbt.add_snapshot(
        "snap",
        "select * from src",
        snapshot_meta_column_names=renamed,
        dbt_valid_to_current=open_end,
        **CHECK,
    )
    for turn, engine in enumerate(["dbt", "scd2", "dbt", "scd2"]):
        dbt.write("macros/snapshot.sql", SWITCH.read_text() if engine == "scd2" else "")
        conn.execute("UPDATE src SET v = %s WHERE id = 1", [str(turn)])
        dbt.run("snapshot")
    assert runs(conn) == 2
    assert rows(
        conn,
        """
        SELECT v, dbt_valid_to = coalesce(lead(starts) OVER (ORDER BY starts), '9999-12-31'),
               starts AT TIME ZONE 'Pacific/Auckland' BETWEEN now() - interval '30 min' AND now()
        FROM snap WHERE id = 1 ORDER BY starts
        """,
    ) == [(str(turn), True, True) for turn in range(4)]

    # The table now knows its zone, so a session in another is no conflict.
    conn.execute(f"ALTER DATABASE {database.name} SET TimeZone = 'America/Lima'")
    dbt.run("snapshot")
    assert runs(conn) == 3


def test_hooks_grants_indexes_docs_and_header(dbt, conn, database):
    reader, former = f"{database.name}_reader", f"{database.name}_former"
    conn.execute(f"CREATE ROLE {reader}; CREATE ROLE {former}; CREATE TABLE log (n serial, what text)")

    def note(what, **hook):
        return {"sql": f"insert into log (what) values ({what})", **hook}

    dbt.add_snapshot(
        "snap",
        "select id, pg_temp.shout(v) as v from src",
        sql_header="create function pg_temp.shout(text) returns text return upper($1);",
        pre_hook=[note("'before'", transaction=False), note("'pre'")],
        post_hook=[note("(select count(*) from {{ this }})"), note("'after'", transaction=False)],
        grants={"select": [reader]},
        indexes=[{"columns": ["v"], "type": "hash"}],
        persist_docs={"relation": True, "columns": True},
        unlogged=True,
        **CHECK,
    )
    docs = {"name": "snap", "description": "Who's who", "columns": [{"name": "v", "description": "Loud"}]}
    dbt.write("snapshots/docs.yml", json.dumps({"snapshots": [docs]}))
    dbt.run("snapshot")
    conn.execute(f"GRANT SELECT ON snap TO {former}")
    dbt.run("snapshot")

    assert history(conn) == [(1, "A", True), (2, "B", True)]
    assert value(conn, "SELECT array_agg(what ORDER BY n) FROM log") == ["before", "pre", "2", "after"] * 2
    may_read = "SELECT has_table_privilege(%s, 'snap', 'SELECT')"
    assert [value(conn, may_read, role) for role in (reader, former)] == [True, False]
    assert value(conn, "SELECT count(*) FROM pg_indexes WHERE indexdef LIKE '%snap USING hash (v)'") == 1
    assert rows(conn, "SELECT obj_description('snap'::regclass), col_description('snap'::regclass, 2)") == [
        ("Who's who", "Loud")
    ]
    assert value(conn, "SELECT relpersistence FROM pg_class WHERE oid = 'snap'::regclass") == "u"


def test_a_failing_hook_takes_the_run_back(dbt, conn):
    dbt.add_snapshot("snap", "select * from src", post_hook="select 1 / 0", **CHECK)
    with pytest.raises(DbtError, match="division by zero"):
        dbt.run("snapshot")
    assert value(conn, "SELECT to_regclass('snap')") is None


def test_threads_ephemeral_refs_and_an_ordinary_role(conn, database, tmp_path):
    role = f"{database.name}_dbt"
    conn.execute(f"""
        DROP EXTENSION scd2; CREATE SCHEMA "Off path"; CREATE EXTENSION scd2 SCHEMA "Off path";
        CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA "Off path" TO {role};
        GRANT CREATE ON DATABASE {database.name} TO {role}
    """)
    dbt = DbtProject(tmp_path, database, schema="Shop", user=role, threads=4)
    dbt.use_scd2()
    odd = r"it's 100% \n $$ %s"
    dbt.write(
        "models/base.sql", f"{{{{ config(materialized='ephemeral') }}}} select 1 as id, $x${odd}$x$ as v"
    )
    for number in range(4):
        dbt.add_snapshot(f"s{number}", "select * from {{ ref('base') }}", alias=f"Snap {number}", **CHECK)
    dbt.write("models/latest.sql", "select v from {{ scd2.current(ref('s0')) }}")
    dbt.run("build")
    assert [history(conn, f'"Shop"."Snap {number}"') for number in range(4)] == [[(1, odd, True)]] * 4
    assert value(conn, 'TABLE "Shop".latest') == odd


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
def test_empty_and_sample_never_touch_history(dbt, conn, hard_deletes):
    joined = "select id, s.v from src left join (" + FROM_SOURCE + ") s using (id)"
    dbt.add_snapshot("snap", FROM_SOURCE, hard_deletes=hard_deletes, max_delete_ratio=1, **CHECK)
    dbt.add_snapshot("joined", joined, hard_deletes=hard_deletes, **CHECK)
    dbt.run("snapshot", "--empty")
    assert history(conn) == history(conn, "joined") == []
    dbt.run("snapshot")
    whole = [(1, "a", True), (2, "b", True)]

    dbt.run("build", "--empty")
    assert history(conn) == history(conn, "joined") == whole
    assert runs(conn) == 4

    dbt.run("build", "--select", "snap", "--sample", "{start: '2020-05-01', end: '2020-07-01'}")
    assert "0 deleted, 1 unchanged" in said(dbt)

    conn.execute("ALTER TABLE src ADD extra int")
    dbt.run("snapshot", "--empty")
    assert history(conn) == whole
    assert value(conn, "SELECT count(extra) FROM snap") == 0


def test_empty_leaves_a_column_to_be_filled_for_the_real_run(dbt, conn):
    dbt.add_snapshot("snap", FROM_SOURCE, hard_deletes="invalidate", on_new_column="fill", **CHECK)
    dbt.run("snapshot")
    conn.execute("ALTER TABLE src ADD extra int DEFAULT 7")
    dbt.run("snapshot", "--empty")
    dbt.run("snapshot")
    assert rows(conn, "SELECT id, extra FROM snap ORDER BY id") == [(1, 7), (2, 7)]


def test_own_options_in_each_place(dbt, conn):
    options = {"untracked_cols": ["v"], "overwrite_untracked": True}
    places = {"beside": options, "grouped": {"scd2": options}, "in_meta": {"meta": {"scd2": options}}}
    for name, place in places.items():
        dbt.add_snapshot(name, "select * from src", **CHECK, **place)
    dbt.run("snapshot")
    conn.execute("UPDATE src SET v = 'c' WHERE id = 1")
    dbt.run("snapshot")
    for name in places:
        assert history(conn, name) == [(1, "c", True), (2, "b", True)]

    dbt.add_snapshot("typo", "select * from src", meta={"scd2": {"untracked": ["v"]}}, **CHECK)
    with pytest.raises(DbtError, match=r'no option "untracked".*untracked_cols'):
        dbt.snapshot("typo")


def test_a_guard_refuses_warns_in_a_dry_run_and_can_be_forced(dbt, conn):
    dry_run = "{{ config(dry_run=var('dry', false)) }}"
    dbt.add_snapshot("snap", dry_run + "select * from src", hard_deletes="invalidate", **CHECK)
    dbt.run("snapshot", "--vars", "{dry: true}")
    assert value(conn, "SELECT to_regclass('snap')") is None
    dbt.run("snapshot")
    conn.execute("DELETE FROM src")
    with pytest.raises(DbtError, match=r"(?s)empty.*HINT"):
        dbt.run("snapshot")
    dbt.run("snapshot", "--vars", "{dry: true}")
    assert "WARNING:" in said(dbt)
    assert "dry run, 0 inserted, 0 updated, 2 deleted" in said(dbt)
    assert history(conn) == [(1, "a", True), (2, "b", True)]
    dbt.run("snapshot", "--vars", "{scd2_force: true}")
    assert history(conn) == [(1, "a", False), (2, "b", False)]


@pytest.mark.parametrize(
    ("strategy", "macro"),
    [
        ("mine", "snapshot_mine_strategy() %}{{ return(snapshot_timestamp_strategy(*varargs)) }}"),
        (
            "timestamp",
            "snapshot_timestamp_strategy() %}{{ return(dbt.snapshot_timestamp_strategy(*varargs)) }}",
        ),
        ("timestamp", "postgres__snapshot_get_time() %}(now() at time zone 'utc')"),
        ("timestamp", "get_dbt_valid_to_current(a, b) %}null::timestamp as dbt_valid_to "),
        ("timestamp", "unique_key_join_on(key, a, b) %}true"),
    ],
    ids=["strategy", "replaced strategy", "replaced clock", "replaced open end", "replaced join"],
)
def test_custom_logic_is_left_to_dbt(dbt, conn, strategy, macro):
    dbt.write("macros/custom.sql", "{% macro " + macro + "{% endmacro %}")
    dbt.add_snapshot("snap", "select * from src", unique_key="id", strategy=strategy, updated_at="at")
    dbt.run("snapshot")
    assert "dbt takes this snapshot without scd2" in said(dbt)
    assert history(conn) == [(1, "a", True), (2, "b", True)]
    assert runs(conn) == 0


def test_a_view_in_the_way_and_a_missing_extension(dbt, conn):
    dbt.add_snapshot("snap", "select * from src", **CHECK)
    conn.execute("CREATE VIEW snap AS TABLE src")
    with pytest.raises(DbtError, match="exists as a view"):
        dbt.run("snapshot")
    conn.execute("DROP VIEW snap; DROP EXTENSION scd2")
    with pytest.raises(DbtError, match="CREATE EXTENSION scd2"):
        dbt.run("snapshot")


def test_settings_as_projects_really_write_them(dbt, conn):
    conn.execute("ALTER TABLE src ADD \"Shop\" varchar(5) DEFAULT 'north', ADD day date DEFAULT '2020-01-01'")
    surrogate = (
        "md5(cast(coalesce(cast(id as TEXT), '_null_') || '-' || coalesce(cast(day as TEXT), '') as TEXT))"
    )
    settings = [
        {"unique_key": "ID", "check_cols": ["V", '"Shop"']},
        {"unique_key": ["id", '"Shop"'], "hard_deletes": "new_record"},
        {"unique_key": "concat(id, '-', day)"},
        {"unique_key": "concat_ws('|', id, \"Shop\")"},
        {"unique_key": surrogate, "target_schema": "public", "target_database": conn.info.dbname},
        {"updated_at": "current_timestamp"},
        {"updated_at": "at"},
        {"strategy": "timestamp", "check_cols": None, "updated_at": "coalesce(AT, day)"},
        {
            "strategy": "timestamp",
            "check_cols": None,
            "updated_at": "at::date",
            "dbt_valid_to_current": "'infinity'",
        },
    ]
    for number, setting in enumerate(settings):
        dbt.add_snapshot(f"s{number}", "with a as (select * from src) select * from a", **CHECK | setting)
    dbt.write("macros/snapshot.sql", "")
    dbt.run("snapshot")
    dbt.write("macros/snapshot.sql", SWITCH.read_text())
    conn.execute("UPDATE src SET v = 'c', at = '2021-01-01' WHERE id = 1")
    results = dbt.run("snapshot").results
    assert [result.message for result in results] == ["0 inserted, 1 updated, 0 deleted, 1 unchanged"] * len(
        settings
    )


SAMPLE = ("build", "--sample", "{start: '2020-05-01', end: '2020-07-01'}")


def test_a_sample_of_a_plain_source_is_recorded(dbt, conn):
    dbt.add_snapshot("snap", FROM_SOURCE, hard_deletes="invalidate", on_new_column="fill", **CHECK)
    dbt.run(*SAMPLE)
    assert history(conn) == [(2, "b", True)]
    dbt.run("snapshot")
    conn.execute("UPDATE src SET v = 'c'")
    dbt.run(*SAMPLE)
    assert history(conn) == [(1, "a", True), (2, "b", False), (2, "c", True)]


@pytest.mark.parametrize("is_new", [True, False])
def test_a_sample_of_a_log_loses_no_event(dbt, conn, is_new):
    log = {"unique_key": "id", "strategy": "timestamp", "updated_at": "at", "on_duplicate": "sequence"}
    dbt.add_snapshot("snap", FROM_SOURCE, **log)
    if not is_new:
        dbt.run("snapshot")
    conn.execute("""
        ALTER TABLE src DROP CONSTRAINT src_pkey;
        INSERT INTO src VALUES (1, 'withheld', '2020-02-01'), (1, 'sampled', '2020-06-01')""")
    dbt.run(*SAMPLE)
    dbt.run("snapshot")
    assert history(conn) == [(1, "a", False), (1, "withheld", False), (1, "sampled", True), (2, "b", True)]


@pytest.mark.parametrize("hard_deletes", ["ignore", "invalidate"])
def test_a_sample_leaves_a_column_to_be_filled_for_the_real_run(dbt, conn, hard_deletes):
    dbt.add_snapshot("snap", FROM_SOURCE, hard_deletes=hard_deletes, on_new_column="fill", **CHECK)
    dbt.run("snapshot")
    conn.execute("ALTER TABLE src ADD extra int DEFAULT 7")
    dbt.run(*SAMPLE)
    dbt.run("snapshot")
    assert rows(conn, "SELECT id, extra FROM snap ORDER BY id") == [(1, 7), (2, 7)]


def test_a_sample_records_no_row_that_the_whole_source_would_not_give(dbt, conn):
    conn.execute("ALTER TABLE src DROP CONSTRAINT src_pkey; INSERT INTO src VALUES (2, 'c', '2021-01-01')")
    total = "select 1 as id, count(*)::text as v from {{ source('public', 'src') }}"
    dbt.write("models/total.sql", "{{ config(materialized='table') }}" + total)
    dbt.add_snapshot("counted", total, **CHECK)
    dbt.add_snapshot("modelled", "select * from {{ ref('total') }}", **CHECK)
    dbt.add_snapshot("latest", FROM_SOURCE, on_duplicate="latest", updated_at="at", **CHECK)
    dbt.run("build")
    dbt.run(*SAMPLE)
    assert history(conn, "counted") == history(conn, "modelled") == [(1, "3", True)]
    assert history(conn, "latest") == [(1, "a", True), (2, "c", True)]
    assert "latest records no rows" in said(dbt)


def test_a_column_that_may_be_renamed_waits_for_the_real_run(dbt, conn):
    dbt.add_snapshot("snap", FROM_SOURCE, **CHECK)
    dbt.run("snapshot")
    conn.execute("ALTER TABLE src RENAME v TO w")
    dbt.run("build", "--empty")
    dbt.run(*SAMPLE)
    assert runs(conn) == 1
    assert history(conn) == [(1, "a", True), (2, "b", True)]


UTC_CLOCK = "{% macro postgres__current_timestamp() %}(now() at time zone 'utc'){% endmacro %}"


@pytest.mark.parametrize("name", ["postgres__current_timestamp", "current_timestamp"])
def test_a_replaced_clock_is_taken_over_only_with_its_zone(dbt, conn, database, name):
    conn.execute(f"ALTER DATABASE {database.name} SET TimeZone = 'Asia/Tokyo'")
    dbt.write("macros/clock.sql", UTC_CLOCK.replace("postgres__current_timestamp", name))
    for turn, options in enumerate([{}, {}, {"time_zone": "UTC"}]):
        dbt.write("macros/snapshot.sql", SWITCH.read_text() if turn else "")
        dbt.add_snapshot("snap", "select * from src", **CHECK, **options)
        conn.execute("UPDATE src SET v = %s WHERE id = 1", [str(turn)])
        dbt.run("snapshot")
        assert ("Set time_zone" in said(dbt)) == (turn == 1)
    assert runs(conn) == 1
    in_time = "SELECT valid_from BETWEEN now() - interval '30 min' AND now() FROM scd2_history('snap', 1)"
    assert rows(conn, in_time) == [(True,)] * 3


def test_a_replaced_clock_does_not_get_a_zoned_table_of_ours(dbt, conn):
    dbt.add_snapshot("snap", "select * from src", **CHECK)
    dbt.run("snapshot")
    dbt.write("macros/clock.sql", UTC_CLOCK)
    dbt.run("snapshot")
    assert runs(conn) == 2


def test_dbt_is_not_left_to_ignore_our_options(dbt, conn):
    dbt.write("macros/custom.sql", "{% macro postgres__snapshot_get_time() %}now(){% endmacro %}")
    dbt.add_snapshot("snap", "select * from src", dry_run=True, max_delete_ratio=0.1, force=False, **CHECK)
    with pytest.raises(DbtError, match=r"dbt would ignore dry_run\."):
        dbt.run("snapshot")
    assert value(conn, "SELECT to_regclass('snap')") is None


def add_yaml_snapshot(dbt, name, **options):
    # Not under meta: dbt cannot log a datetime there, and under pytest it then hangs.
    snapshot = {"name": name, "relation": "source('public', 'src')", "config": CHECK | options}
    dbt.write(f"snapshots/{name}.yml", json.dumps({"snapshots": [snapshot]}))


def test_as_of_the_start_of_each_invocation(dbt, conn):
    project = json.loads((dbt.directory / "dbt_project.yml").read_text())
    project["snapshots"] = {"+meta": {"scd2": {"as_of": "run_started_at"}}}
    dbt.write("dbt_project.yml", json.dumps(project))
    for name in ("snap", "other"):
        add_yaml_snapshot(dbt, name)
    dbt.run_afresh("snapshot")
    conn.execute("UPDATE src SET v = 'c' WHERE id = 1")
    between = value(conn, "SELECT now()")
    dbt.run_afresh("snapshot")
    first, second = rows(conn, "SELECT run_at, count(*) FROM scd2_runs GROUP BY 1 ORDER BY 1")
    assert first[0] < between < second[0]
    assert first[1] == second[1] == 2
    assert history(conn) == [(1, "a", False), (1, "c", True), (2, "b", True)]


@pytest.mark.parametrize(
    "option",
    [
        {"as_of": "{{ run_started_at }}"},
        {"as_of": "{{ run_started_at.date() }}"},
        {"as_of": "{{ run_started_at - modules.datetime.timedelta(days=30) }}"},
        {"first_valid_from": "{{ run_started_at.isoformat() }}"},
        {"updated_at": "'{{ run_started_at }}'::timestamptz"},
    ],
    ids=["moment", "day", "long ago", "first_valid_from", "updated_at"],
)
def test_a_time_that_partial_parsing_froze_writes_nothing(dbt, conn, option):
    add_yaml_snapshot(dbt, "snap", **option)
    dbt.run_afresh("snapshot")
    conn.execute("INSERT INTO src VALUES (3, 'c')")
    with pytest.raises(DbtError, match=r"earlier invocation.*as_of: run_started_at"):
        dbt.run_afresh("snapshot")
    assert history(conn) == [(1, "a", True), (2, "b", True)]
    dbt.run_afresh("snapshot", "--no-partial-parse")
    assert len(history(conn)) == 3


def test_a_time_from_the_command_line_is_not_frozen(dbt, conn):
    add_yaml_snapshot(dbt, "snap", as_of="{{ var('day') }}")
    today = value(conn, "SELECT current_date")
    for key in (3, 4):
        conn.execute("INSERT INTO src VALUES (%s)", [key])
        dbt.run_afresh("snapshot", "--vars", f"{{day: {today}}}")
    assert len(history(conn)) == 4


def test_enums_are_kept_so_that_dbt_can_take_the_table_back(dbt, conn):
    conn.execute(
        "CREATE TYPE letter AS ENUM ('a', 'b', 'c'); ALTER TABLE src ALTER v TYPE letter USING v::letter"
    )
    dbt.add_snapshot("snap", "select * from src", **CHECK)
    dbt.add_snapshot("as_text", "select * from src", meta={"scd2": {"keep_enums": False}}, **CHECK)
    dbt.run("snapshot")
    assert [column_types(conn, table)["v"] for table in ("snap", "as_text")] == ["letter", "text"]
    dbt.write("macros/snapshot.sql", "")
    conn.execute("UPDATE src SET v = 'c' WHERE id = 1")
    dbt.snapshot("snap")
    assert history(conn) == [(1, "a", False), (1, "c", True), (2, "b", True)]
