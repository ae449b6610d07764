"""What 0.1.0 stored, and what its manual taught, still works. That commit is built and run for real."""

import re

import pytest

from harness.cluster import Cluster
from harness.database import Database, call, fresh_database, rows, snapshot, value
from harness.installation import FIRST_RELEASE, released
from harness.system import CHECKOUT, CommandError, run
from support.admin import contents, problems, refused, timeline
from support.manual import run_page

pytestmark = pytest.mark.slow

USERS_OBJECTS = """
    CREATE EXTENSION scd2;
    CREATE TYPE mood AS ENUM ('a', 'b', '?');
    CREATE TABLE src (id int, v mood);
    CREATE TABLE parts (id int, v mood, dbt_scd_id text, dbt_updated_at timestamptz,
                        dbt_valid_from timestamptz, dbt_valid_to timestamptz) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF parts FOR VALUES FROM (0) TO (10);
    PREPARE run(date) AS
    SELECT scd2_snapshot('src', target, 'id', as_of => $1) FROM unnest('{snap,parts}'::text[]) AS target;
    INSERT INTO src VALUES (1, 'a'); EXECUTE run('2024-01-01');
    UPDATE src SET v = '?'; EXECUTE run('2024-01-02');
    UPDATE src SET v = 'b'; EXECUTE run('2024-01-03'); EXECUTE run('2024-01-05');
    CREATE VIEW then_and_now AS
    SELECT old.v AS old, new.v AS new
    FROM scd2_as_of(NULL::snap, date '2024-01-01') old, scd2_current(NULL::snap) new;
    CREATE VIEW differences AS SELECT change, key FROM scd2_diff(NULL::snap, '2024-01-01');
    CREATE VIEW logged AS SELECT run_id, updated, last_changes FROM scd2_runs JOIN scd2_status USING (target)
    WHERE target = 'snap';
    CREATE VIEW preview WITH (security_barrier) AS
    SELECT unchanged FROM scd2_snapshot('src', 'snap', dry_run => true);
    CREATE FUNCTION mends() RETURNS bigint RETURN (SELECT count(*) FROM scd2_repair('snap', dry_run => true));
    GRANT SELECT ON snap, then_and_now, logged, preview TO reader;
"""
GRANTS_ON_THE_EXTENSION = """
    GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
    REVOKE EXECUTE ON FUNCTION scd2_alter FROM PUBLIC;
    GRANT EXECUTE ON FUNCTION scd2_alter TO operator WITH GRANT OPTION;
"""


@pytest.fixture(scope="module")
def old_installation():
    try:
        run("git", "cat-file", "-e", FIRST_RELEASE, cwd=CHECKOUT)
    except CommandError:
        pytest.skip(f"this copy of the project lacks commit {FIRST_RELEASE}")
    with released(FIRST_RELEASE) as installation:
        yield installation


@pytest.fixture(scope="module")
def pending(old_installation, installation, tmp_path_factory):
    """A cluster that 0.1.0 filled and dumped, and that now has the new library. Copy its databases."""
    dumps = tmp_path_factory.mktemp("dumps")
    with Cluster(old_installation) as cluster:
        cluster.psql("CREATE ROLE reader; CREATE ROLE operator")
        for name, script in {"plain": "", "granted": GRANTS_ON_THE_EXTENSION}.items():
            cluster.psql(f"CREATE DATABASE {name}")
            cluster.psql(USERS_OBJECTS + script, name)
            cluster.run_client("pg_dump", "-Fc", "-f", dumps / name, database=name)
        cluster.stop()
        cluster.installation = installation
        cluster.start()
        yield cluster, dumps


@pytest.fixture
def copy_of(pending):
    cluster, _ = pending

    def copy(template):
        cluster.psql("DROP DATABASE IF EXISTS copy WITH (FORCE)")
        cluster.psql(f"CREATE DATABASE copy TEMPLATE {template}")
        return Database(cluster, "copy")

    return copy


def assert_goes_on(conn):
    assert value(conn, "SELECT extversion FROM pg_extension WHERE extname = 'scd2'") == "0.2.0"
    assert rows(conn, "TABLE differences") == [("update", {"id": 1})]
    assert rows(conn, "SELECT unchanged, mends() FROM preview") == [(1, 0)]
    assert value(conn, "SELECT reloptions FROM pg_class WHERE relname = 'preview'") == [
        "security_barrier=true"
    ]
    conn.execute("SET ROLE reader")
    assert rows(conn, "TABLE then_and_now") == [("a", "b")]
    assert rows(conn, "TABLE logged ORDER BY 1") == [(1, 0, 0), (3, 1, 0), (5, 1, 0), (7, 0, 0)]
    with refused("42501"):
        conn.execute("TABLE scd2_internal.scd2_run_log")
    conn.execute("RESET ROLE")

    for table, bad_run in {"snap": 3, "parts": 4}.items():
        call(conn, "scd2_undo", table, bad_run)
        assert timeline(conn, table=table) == ["1 a 01-03", "1 b 03-"]
        with refused("55000", "latest snapshot"):
            snapshot(conn, "src", table, None, as_of="2024-01-04")
        assert snapshot(conn, "SELECT 1 AS id, 'a'::mood AS v", table, None).updated == 1
        assert value(conn, f"SELECT pg_typeof(v)::text FROM {table} LIMIT 1") == "mood"
        assert not problems(conn, table)
    conn.execute("CREATE TABLE fresh (LIKE parts); ALTER TABLE parts ATTACH PARTITION fresh DEFAULT")
    assert value(conn, "SELECT count(*) FROM scd2_status WHERE last_run_id > 8") == 2


def assert_grants_hold(conn):
    allowed = "SELECT has_function_privilege(%s, 'scd2_alter'::regproc, %s)"
    assert not value(conn, allowed, "reader", "EXECUTE")
    assert value(conn, allowed, "operator", "EXECUTE WITH GRANT OPTION")


def restore(database, dump, *options):
    database.cluster.run_client("pg_restore", "--exit-on-error", "--dbname", database.name, *options, dump)


def test_an_update_in_place(copy_of, tmp_path):
    database = copy_of("granted")
    with database.connect() as conn:
        before = contents(conn), contents(conn, "scd2_runs")
        logged = ", ".join(column.name for column in conn.execute("TABLE scd2_runs").description)
        conn.execute("ALTER EXTENSION scd2 UPDATE")
        assert (contents(conn), contents(conn, f"(SELECT {logged} FROM scd2_runs)")) == before
        assert_grants_hold(conn)
        database.cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", database=database.name)
        assert_goes_on(conn)
    restore(database := copy_of("template0"), tmp_path / "dump")
    with database.connect() as conn:
        assert_grants_hold(conn)
        assert_goes_on(conn)


def test_its_dump_restores(pending, copy_of):
    restore(database := copy_of("template0"), pending[1] / "plain")
    with database.connect() as conn:
        assert_goes_on(conn)


def test_its_dump_with_grants_on_the_extension_restores_as_the_changelog_says(pending, copy_of):
    database = copy_of("template0")
    database.cluster.psql("CREATE EXTENSION scd2 VERSION '0.1.0'", database.name)
    restore(database, pending[1] / "granted")
    with database.connect() as conn:
        conn.execute("ALTER EXTENSION scd2 UPDATE")
        assert_grants_hold(conn)
        assert_goes_on(conn)


def test_until_the_update_calls_fail_with_its_statement(copy_of, tmp_path):
    database = copy_of("plain")
    with database.connect() as conn:
        for statement in [
            *(f"scd2_{name}('snap')" for name in ("validate", "stats", "repair", "undo")),
            *(f"scd2_{name}('snap', 1)" for name in ("lookup", "history")),
            "scd2_snapshot('src', 'snap')",
            "scd2_prune('snap', now())",
            "scd2_alter('snap', key => 'id, v')",
            "scd2_changes(NULL::snap)",
            "scd2_join(NULL::snap, NULL::snap, 'a.id = b.id')",
            "scd2_current(NULL::snap) WITH ORDINALITY",
            "then_and_now",
            "differences",
        ]:
            with refused("55000", "the library is 0.2.0") as raised:
                conn.execute(f"SELECT * FROM {statement}")
        # Monitoring, DDL and backups go on.
        assert value(conn, "SELECT count(*) FROM logged") == 4
        conn.execute("CREATE TYPE spare AS ENUM (); CREATE TABLE t (v spare); DROP TYPE spare CASCADE")
        database.cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", database=database.name)
        hint = raised.value.diag.message_hint
        conn.execute(hint[hint.index("ALTER") :])
        assert_goes_on(conn)
    restore(database := copy_of("template0"), tmp_path / "dump")
    with database.connect() as conn:
        assert_goes_on(conn)


def definition(database):
    """The extension's members as pg_dump would write them if they were the user's own."""
    with database.connect() as conn:
        members = """FROM pg_depend WHERE deptype = 'e'
                     AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'scd2')"""
        listed = rows(conn, f"SELECT pg_describe_object(classid, objid, 0) {members} ORDER BY 1")
        listed += rows(
            conn, "SELECT extconfig::regclass[]::text, extcondition FROM pg_extension ORDER BY extname"
        )
        conn.execute(f"DELETE {members}; DELETE FROM pg_init_privs WHERE privtype = 'e'")
    dump = database.cluster.run_client("pg_dump", "--schema-only", database=database.name)
    return listed, sorted(re.sub(r"^\\.*restrict.*", "", dump, flags=re.MULTILINE).split("\n\n"))


@pytest.mark.parametrize("schema", ["public", '"Our tools"'])
def test_an_updated_extension_equals_a_fresh_one(cluster, schema):
    definitions = []
    for version in ("0.1.0", "0.2.0"):
        with fresh_database(cluster) as database:
            cluster.psql(
                f"""DROP EXTENSION scd2; CREATE SCHEMA IF NOT EXISTS {schema};
                    CREATE EXTENSION scd2 SCHEMA {schema} VERSION '{version}'; ALTER EXTENSION scd2 UPDATE""",
                database.name,
            )
            definitions.append(definition(database))
    assert any("CREATE FUNCTION scd2_internal" in item for item in definitions[0][1])
    assert definitions[0] == definitions[1]


def test_the_released_script_is_unchanged(old_installation):
    released_script = old_installation.sharedir / "extension/scd2--0.1.0.sql"
    assert (CHECKOUT / "install/scd2--0.1.0.sql").read_text() == released_script.read_text()


@pytest.mark.parametrize(
    "page",
    ["README.md"]
    + [
        f"docs/{name}.md"
        for name in [
            "behaviour",
            "guarantees",
            "migrating",
            "operating",
            "reading",
            "recipes",
            "reference",
            "runbook",
            "scheduling",
        ]
    ],
)
def test_the_examples_of_its_manual_still_run(old_installation, installation, new_cluster, tmp_path, page):
    text = run("git", "show", f"{FIRST_RELEASE}:{page}", cwd=CHECKOUT)
    # The runbook ends its steps for erasure with statements on internal tables.
    text = re.sub(r"Clearing the log gives up.*?(?=## Retention)", "", text, flags=re.DOTALL)
    # A run may have more to say.
    text = re.sub(r"```output\n(?=NOTICE)", "```output\n...\n", text)
    # One example backdates into a time that it has pruned.
    text = re.sub(r"(backdated to -infinity +\| +)2", r"\g<1>0", text)
    (tmp_path / "page.md").write_text(text)
    with_cron = "EXTENSION pg_cron" in text
    if with_cron and not installation.has_extension("pg_cron"):
        pytest.skip("this server has no pg_cron")
    settings = {"shared_preload_libraries": "pg_cron", "cron.use_background_workers": "on"}
    cluster = new_cluster(settings if with_cron else {})
    if page != "README.md":
        cluster.psql("CREATE EXTENSION scd2")
    run_page(Database(cluster), tmp_path / "page.md")
