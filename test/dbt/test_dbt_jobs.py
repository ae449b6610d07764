"""dbt run-operation scd2_run."""

import pytest

from harness.database import rows
from harness.dbt import DbtError, DbtProject
from support.jobs import SHOP, track


def test_the_operation_commits_what_succeeded_and_fails_if_a_table_did(database, conn, tmp_path):
    dbt = DbtProject(tmp_path, database)
    dbt.use_scd2(switch=False)
    conn.execute(f"{SHOP} CREATE TABLE shop.notes (body text)")
    track(conn)
    dbt.run("run-operation", "scd2_run")
    assert "history.orders: 2 inserted, 0 updated, 0 deleted, 0 unchanged" in dbt.messages
    assert "history.notes: skipped: shop.notes has no primary key" in dbt.messages

    track(conn, "SELECT 1 AS id FROM shop.orders", "history.twice", key="id")
    logged = "SELECT action, count(*) FROM scd2_runs GROUP BY 1 ORDER BY 1"
    with pytest.raises(DbtError, match="duplicate key"):
        dbt.run("run-operation", "scd2_run", "--args", "{job: default, on_error: abort}")
    assert rows(conn, logged) == [("snapshot", 2)]
    with pytest.raises(DbtError, match=r"(?s)on_duplicate.*scd2_run failed for history\.twice"):
        dbt.run("run-operation", "scd2_run")
    assert rows(conn, logged) == [("failed", 1), ("snapshot", 4)]
