"""What ships beside the code: the install script and the version numbers."""

import json
import re

import yaml

from harness.database import rows, value
from harness.dbt import PACKAGE
from harness.system import CHECKOUT, run


def test_every_object_has_a_comment(conn):
    members = """
        SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name)
        FROM pg_depend
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'scd2')
          -- Newer servers also list the array types and row types that they made themselves.
          AND (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'i')
    """
    comments = dict(rows(conn, members))
    assert comments["view scd2_runs"]
    assert [name for name, comment in comments.items() if not comment] == []


def test_the_install_scripts_pass_pgspot(conn):
    report = run("pgspot", "--ignore=PS005", CHECKOUT / "build/scd2--0.2.0.sql")
    assert "Errors: 0 Warnings: 0 Unknown: 0" in report

    # PS005 asks for a fixed search_path, which would stop the lookups from being inlined. They are safe
    # without one as long as their bodies name no object outside pg_catalog. scd2_plan_again
    # keeps the caller's path for the table's policies, and pgspot has seen that it qualifies every name.
    bodies = rows(
        conn,
        """
        SELECT prosrc FROM pg_proc p JOIN pg_language l ON l.oid = prolang
        WHERE p.oid IN (SELECT objid FROM pg_depend WHERE deptype = 'e' AND refobjid = (
                  SELECT oid FROM pg_extension WHERE extname = 'scd2'))
          AND lanname NOT IN ('c', 'internal') AND proname <> 'scd2_plan_again' AND proconfig IS NULL
        """,
    )
    assert bodies
    for (body,) in bodies:
        placeholder = r"/\*[\w ]+\*/ SELECT \$1 AS \w+(, \$\d)*"
        comparison = r"SELECT \$1::pg_catalog\.oid OPERATOR\(pg_catalog\.(=|<>)\) \$2::pg_catalog\.oid"
        assert re.fullmatch(f"{placeholder}|{comparison}", body)


def test_installing_uses_nothing_from_the_schema_and_changes_no_setting(conn):
    conn.execute("DROP EXTENSION scd2; CREATE FUNCTION cardinality(text[]) RETURNS int RETURN 0")
    settings = "SELECT current_setting('search_path'), current_setting('client_min_messages')"
    before = rows(conn, settings)
    with conn.transaction():
        conn.execute("CREATE EXTENSION scd2")
        assert rows(conn, settings) == before
    assert rows(conn, settings) == before
    conn.execute("DROP FUNCTION public.cardinality(text[])")  # fails if a view depends on it


def test_every_file_gives_the_same_version(conn):
    meta = json.loads((CHECKOUT / "META.json").read_text())
    versions = {
        meta["version"],
        meta["provides"]["scd2"]["version"],
        yaml.safe_load((PACKAGE / "dbt_project.yml").read_text())["version"],
        re.search(r"\((.*)-\d+\)", (CHECKOUT / "debian/changelog").read_text())[1],
        re.search(r"## (\S+)", (CHECKOUT / "CHANGELOG.md").read_text())[1],
    }
    assert versions == {value(conn, "SELECT extversion FROM pg_extension WHERE extname = 'scd2'")}
    assert (CHECKOUT / meta["provides"]["scd2"]["file"]).exists()


def test_the_users_schema_has_only_what_the_reference_lists(conn):
    conn.execute("""
        DROP EXTENSION scd2;
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO pg_monitor;
        CREATE EXTENSION scd2""")
    names = """SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
               UNION SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"""
    reference = (CHECKOUT / "docs/reference.md").read_text()
    assert [name for (name,) in rows(conn, names) if f"`{name}" not in reference] == []
    assert not value(conn, "SELECT has_table_privilege('pg_monitor', 'scd2_internal.scd2_run_log', 'SELECT')")
