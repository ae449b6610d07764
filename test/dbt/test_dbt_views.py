"""The dbt package's macros for views, spells and one key."""

from harness.database import rows, snapshot
from harness.dbt import DbtProject


def test_views_spells_and_one_key(database, conn, tmp_path):
    dbt = DbtProject(tmp_path, database)
    dbt.use_scd2(switch=False)
    for day, status in enumerate(("new", "new", "paid"), 1):
        source = f"SELECT 1 AS id, '{status}'::text AS status, {day} AS day"
        snapshot(conn, source, "history.h", "id", as_of=f"2026-03-0{day}")

    dbt.run("run-operation", "scd2_create_views", "--args", "{history_schema: history, view_schema: past}")
    assert "past.h_current: done" in dbt.messages
    assert rows(conn, "TABLE past.h_current") == [(1, "paid", 3)]

    dbt.write(
        "models/reads.sql",
        """select array(select (version).day from {{ scd2.spells('history.h', ['status']) }}) as starts,
                  (select day from {{ scd2.as_of('history.h', "'2026-03-02'", 1) }}) as day""",
    )
    dbt.run("run")
    assert rows(conn, "TABLE reads") == [([1, 3], 2)]
