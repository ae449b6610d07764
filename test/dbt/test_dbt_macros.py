"""The dbt package's operation, generic test and reading macros, and its example project."""

import json
import shutil

import pytest
import yaml
from dbt_common.semver import versions_compatible

from harness.database import rows, value
from harness.dbt import PACKAGE, DbtError, DbtProject
from harness.system import run


@pytest.fixture
def dbt(database, tmp_path):
    project = DbtProject(tmp_path, database)
    project.use_scd2(switch=False)
    return project


def operate(dbt, **arguments):
    dbt.run("run-operation", "scd2_snapshot", "--args", json.dumps(arguments))


def test_the_operation_commits_and_prints_the_counts(dbt, conn, database):
    conn.execute(f"ALTER DATABASE {database.name} SET standard_conforming_strings = off")
    column = "it's \\' {{ 1 }} %s"
    conn.execute(f'CREATE TABLE src AS SELECT 1 AS "{column}", 2 AS v')
    operate(dbt, source="src", target='"a\'b".snap', key=[column], meta_columns={"dbt_valid_to": "Until's"})
    assert '"a\'b".snap: 1 inserted, 0 updated, 0 deleted, 0 unchanged' in dbt.messages
    assert rows(conn, f'SELECT "{column}", "Until\'s" FROM "a\'b".snap') == [(1, None)]


def test_the_operation_takes_every_option(dbt, conn):
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 2 AS v, 3 AS note, 4 AS pin, date '2020-01-01' AS day")
    arguments = """{
        source: src, target: snap, key: id, strategy: check, cols: all, hard_deletes: new_record,
        untracked_cols: [note], overwrite_untracked: true, delete_scope: id > 0, deleted_when: v < 0,
        updated_at: day, on_duplicate: latest, order_by: [v], on_new_column: error, first_valid_from: day - 1,
        max_delete_ratio: 0.9, max_change_ratio: 1, max_future: 2 days, valid_to_current: 9999-12-31,
        meta_columns: {dbt_valid_from: starts}, time_zone: Asia/Tokyo, as_of: 2021-01-01 12:00:00,
        dry_run: false, force: false, keep_enums: false, exclude_cols: [pin], backfill: false}"""
    dbt.run("run-operation", "scd2_snapshot", "--args", arguments)
    assert rows(conn, "SELECT starts::date::text, dbt_valid_to::date::text FROM snap") == [
        ("2019-12-31", "9999-12-31")
    ]
    # It cannot be combined with as_of.
    extracts = "{source: src, target: extracts, key: id, extracted_at: day}"
    dbt.run("run-operation", "scd2_snapshot", "--args", extracts)
    assert rows(conn, "SELECT dbt_valid_from::date::text FROM extracts") == [("2020-01-01",)]
    for name in value(conn, "SELECT proargnames[1:pronargs] FROM pg_proc WHERE proname = 'scd2_snapshot'"):
        assert f" {name}: " in arguments + extracts


def test_the_operation_fails_with_the_cause(dbt):
    twice = "SELECT 1 AS id FROM generate_series(1, 2)"
    with pytest.raises(DbtError, match=r"(?s)\(id\)=\(1\).*HINT: .*on_duplicate"):
        operate(dbt, source=twice, target="snap", key="id")
    with pytest.raises(DbtError, match=r'no option "key => 1\); --"'):
        operate(dbt, source=twice, target="snap", **{"key => 1); --": "id"})
    with pytest.raises(DbtError, match='needs the argument "target"'):
        operate(dbt, source=twice)


def test_valid_history_on_tables_that_only_dbt_wrote(dbt, conn):
    config = {
        "snapshot_meta_column_names": {"dbt_valid_from": "STARTS"},
        "dbt_valid_to_current": "'9999-12-31'",
    }
    dbt.add_snapshot(
        "snap", "select 1 as id, 2 as v", unique_key="id", strategy="check", check_cols="all", **config
    )
    layout = {"key": ["id"], "meta_columns": {"dbt_valid_from": "starts"}, "valid_to_current": "9999-12-31"}
    as_source = {"name": "snap", "data_tests": [{"scd2.valid_history": {"arguments": layout}}]}
    properties = {
        "snapshots": [{"name": "snap", "data_tests": ["scd2.valid_history"]}],
        "sources": [{"name": "public", "tables": [as_source]}],
    }
    dbt.write("snapshots/tests.yml", json.dumps(properties))
    dbt.run("snapshot")
    assert [result.status for result in dbt.run("test").results] == ["pass", "pass"]
    conn.execute("INSERT INTO snap TABLE snap")
    with pytest.raises(DbtError, match=r"Completed with 2 errors"):
        dbt.run("test")
    assert sum("FAIL" in message for message in dbt.messages) == 2


def test_reading_macros(dbt, conn):
    for day, v in (("2020-01-01", "a"), ("2021-01-01", "b")):
        conn.execute(
            f"SELECT scd2_snapshot($$SELECT 1 AS id, '{v}'::text AS v$$, 'h', 'id', as_of => '{day}')"
        )
    dbt.write("models/sources.yml", json.dumps({"sources": [{"name": "public", "tables": [{"name": "h"}]}]}))
    reads = {
        "as_of(h, \"'2020-06-01'\")": ("v", ["a"]),
        "current(h)": ("v", ["b"]),
        "between(h, \"'2020-06-01'\", 'now()')": ("v", ["a", "b"]),
        "diff(h, \"'2020-06-01'\", 'now()')": ("change", ["update"]),
        "changes(h)": ("change", ["insert", "update"]),
        "join(h, h, \"a.id = b.id and b.v <> 'z'\")": ("(b).v", ["a", "b"]),
    }
    columns = [
        f"array(select {shown} from {{{{ scd2.{read} }}}} order by 1)" for read, (shown, _) in reads.items()
    ]
    query = ", ".join(f"{column} as c{number}" for number, column in enumerate(columns))
    dbt.write("models/reads.sql", "{% set h = source('public', 'h') %} select " + query)
    for flags in ([], ["--empty"]):
        dbt.run("run", *flags)
        assert rows(conn, "TABLE reads") == [tuple(expected for _, expected in reads.values())]


def test_the_versions_of_dbt_that_the_package_accepts():
    required = yaml.safe_load((PACKAGE / "dbt_project.yml").read_text())["require-dbt-version"]
    versions = ["1.8.9", "1.9.0", "1.11.0", "2.0.0"]
    assert [v for v in versions if versions_compatible(*required, f"={v}")] == ["1.9.0", "1.11.0"]


def test_the_example_project(database, conn, tmp_path):
    example = (
        shutil.copytree(PACKAGE, tmp_path / "dbt", ignore=shutil.ignore_patterns("dbt_packages")) / "example"
    )
    environment = database.cluster.environment(database.name)
    run("dbt", "deps", cwd=example, env=environment)
    assert "PASS=6 WARN=0 ERROR=0" in run("dbt", "build", cwd=example, env=environment)
    assert rows(conn, "TABLE shop.orders_with_plan ORDER BY id") == [
        (10, "Ada", "free"),
        (11, "Grace", "pro"),
        (12, "Ada", "free"),
    ]
    assert value(conn, "SELECT count(*) FROM scd2_runs") == 2
