"""The SQL examples in README.md and docs/ run, and print what the pages say."""

import re

import pytest

from harness.citus import NODE_SETTINGS
from harness.database import Database, fresh_database, rows, snapshot
from harness.system import CHECKOUT
from support.manual import examples, run_page

PAGES = [
    page for page in [*CHECKOUT.glob("README.md"), *sorted(CHECKOUT.glob("docs/*.md"))] if examples(page)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples(installation, new_cluster, page):
    sql = "".join(example.sql for example in examples(page))
    extensions = set(re.findall(r"CREATE EXTENSION (?:IF NOT EXISTS )?(\w+)", sql, re.IGNORECASE))
    for extension in extensions:
        if not installation.has_extension(extension):
            pytest.skip(f"this server has no {extension}")
    preloaded = ",".join(sorted(extensions & {"citus", "pg_cron"}))
    settings = {"shared_preload_libraries": preloaded, "cron.use_background_workers": "on"}
    if "CREATE PUBLICATION" in sql:
        settings |= {"wal_level": "logical", "max_slot_wal_keep_size": "1GB"}
    # Citus connects to its own server.
    on_citus = "citus" in extensions
    cluster = new_cluster({**NODE_SETTINGS, **settings} if on_citus else settings, tcp=on_citus)
    if "scd2" not in extensions:
        cluster.psql("CREATE EXTENSION scd2")
    run_page(Database(cluster), page)


@pytest.mark.parametrize(
    "text",
    [
        "```sql\nSELECT 1;\n```\n\n```sql\nSELECT nonsense\n```\n",
        "```sql\nSELECT 1 AS n;\n```\n\n```output\n n\n---\n 2\n```\n",
        "<!-- fails: 22012 -->\n```sql\nSELECT 1;\n```\n",
        "<!-- fails: 22012 -->\n```sql\nSELECT nonsense;\n```\n",
        "<!-- run -->\n```sh\nfalse\ntrue\n```\n",
        "<!-- hidden\nDO $$ BEGIN ASSERT false; END $$;\n-->\n",
    ],
)
def test_a_wrong_example_is_noticed(cluster, tmp_path, text):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises((AssertionError, pytest.fail.Exception), match=r"page\.md:\d"):
        run_page(Database(cluster), page)


def test_each_part_of_the_convention(cluster, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "<!-- hidden\nCREATE TEMP TABLE t AS SELECT 7 AS n;\n-->\n"
        "<!-- not run: a synopsis -->\n```sql\nf(a, b)\n```\n"
        "<!-- fails: 22012 -->\n```sql\nSELECT n / 0 FROM t;\n```\n"
        "```sql\nSELECT n, now() FROM t;\n```\n\n```output\n n | now\n---+---\n 7 | ...\n```\n"
    )
    assert len(examples(page)) == 3
    run_page(Database(cluster), page)


def test_the_runbooks_backup_restores_every_history_table(conn, database, tmp_path):
    conn.execute("""
        CREATE SCHEMA "The app";
        CREATE TYPE "The app".pair AS (a int);
        CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE "The app"."Source*" AS SELECT 1 AS id, ROW(1)::"The app".pair AS p, 'calm'::mood AS m;
        CREATE TABLE parted (LIKE "The app"."Source*", dbt_scd_id text, dbt_updated_at timestamptz,
                             dbt_valid_from timestamptz, dbt_valid_to timestamptz) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF parted DEFAULT""")
    targets = ["snapshots.one", '"The app"."Source*2"', "parted"]
    for target in targets:
        snapshot(conn, '"The app"."Source*"', target, "id", keep_enums=True)
    backup = re.search(r"```sh\n(.*?)```", (CHECKOUT / "docs/runbook.md").read_text(), re.DOTALL)[1]
    cluster = database.cluster
    cluster.run_client("sh", "-ec", f"cd {tmp_path}; {backup}", database=database.name)
    with fresh_database(cluster) as empty, empty.connect() as restored:
        restored.execute("DROP EXTENSION scd2")
        cluster.run_client(
            "pg_restore", "--exit-on-error", "-d", empty.name, *tmp_path.glob("backups/*.dump")
        )
        for table in [*targets, "scd2_runs"]:
            assert (
                rows(restored, f"TABLE {table} ORDER BY 1") == rows(conn, f"TABLE {table} ORDER BY 1") != []
            )
        assert rows(restored, 'TABLE "The app"."Source*"') == []
