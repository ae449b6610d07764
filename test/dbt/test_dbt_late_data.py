"""Late data through the dbt package, and the manual's incremental model."""

import re

import pytest

from harness.database import call, value
from harness.dbt import DbtProject
from harness.system import CHECKOUT
from support.history import digest, timeline


@pytest.fixture
def dbt(database, tmp_path):
    project = DbtProject(tmp_path, database)
    project.use_scd2()
    return project


def test_an_incremental_model_follows_a_log_with_late_events(dbt, conn, tmp_path):
    conn.execute("CREATE TABLE log AS SELECT 1 AS id, 'a' AS v, date '2024-01-01' AS at")
    dbt.add_snapshot(
        "orders_history",
        "select * from log",
        unique_key="id",
        strategy="timestamp",
        updated_at="at",
        on_duplicate="sequence",
    )
    (model,) = re.findall(r"```jinja\n(.*?)```", (CHECKOUT / "docs/late-data.md").read_text(), re.DOTALL)
    (tmp_path / "models").mkdir(exist_ok=True)
    (tmp_path / "models/orders_copy.sql").write_text(model)

    def build_and_compare():
        dbt.run("build")
        columns = "SELECT id, v, dbt_scd_id, dbt_valid_from, dbt_valid_to FROM"
        assert digest(conn, f"{columns} orders_copy") == digest(conn, f"{columns} orders_history")

    build_and_compare()
    conn.execute("INSERT INTO log VALUES (1, 'c', '2024-01-03')")
    dbt.run("snapshot")
    conn.execute("INSERT INTO log VALUES (1, 'b', '2024-01-02'), (2, 'x', '2024-01-02')")
    build_and_compare()
    assert timeline(conn, table="orders_copy") == ["1 a 1-2", "1 b 2-3", "1 c 3-", "2 x 2-"]
    call(conn, "scd2_correct", "orders_history", "id = 2", remove=True)
    build_and_compare()
    assert value(conn, "SELECT count(*) FROM orders_copy") == 3


def test_stacked_extracts_are_loaded_whole_or_not_at_all(dbt, conn):
    conn.execute(
        """CREATE TABLE daily AS
           SELECT 1 AS id, 'v' || n AS v, date '2023-12-31' + n AS ds FROM unnest('{1,3}'::int[]) AS n"""
    )
    dbt.add_snapshot(
        "snap",
        "select * from daily",
        unique_key="id",
        strategy="check",
        check_cols="all",
        hard_deletes="invalidate",
        extracted_at="ds",
        backfill=True,
    )
    dbt.run("snapshot")
    conn.execute("INSERT INTO daily VALUES (1, 'v2', '2024-01-02')")
    dbt.run("snapshot", "--empty")
    assert timeline(conn) == ["1 v1 1-3", "1 v3 3-"]
    dbt.run("snapshot")
    assert timeline(conn) == ["1 v1 1-2", "1 v2 2-3", "1 v3 3-"]
