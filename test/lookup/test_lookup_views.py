"""A view over a lookup holds only the columns that it uses."""

import psycopg
import pytest

from harness.database import rows, value
from support.history import META, column_types, day, refused, run

VIEWS = [
    "VIEW dim AS SELECT id, name FROM scd2_current(NULL::snap)",
    "VIEW dim AS SELECT id, name FROM scd2_current(NULL::snap) WITH ORDINALITY",
    "VIEW dim AS SELECT id, name FROM scd2_as_of(NULL::snap, (SELECT now()))",
    "VIEW dim AS SELECT id, name FROM scd2_as_of(NULL::snap, now()) FULL JOIN (SELECT 1 AS id) j USING (id)",
    "VIEW dim AS SELECT DISTINCT id, name FROM scd2_between(NULL::snap, NULL, NULL)",
    "VIEW dim AS SELECT (c).id, (c).name FROM (SELECT scd2_current(NULL::snap) AS c) AS calls",
    "VIEW dim AS SELECT (after).id, (after).name FROM scd2_diff(NULL::snap, NULL)",
    "VIEW dim AS SELECT DISTINCT (after).id, (after).name FROM scd2_changes(NULL::snap)",
    "VIEW dim AS SELECT DISTINCT (a).id, (b).name FROM scd2_join(NULL::snap, NULL::snap, 'a.id = b.id')",
    "VIEW whole AS SELECT * FROM scd2_diff(NULL::snap, NULL);"
    "CREATE VIEW dim AS SELECT (after).id, (after).name FROM whole",
    "MATERIALIZED VIEW kept AS SELECT id, name FROM scd2_current(NULL::snap); CREATE VIEW dim AS TABLE kept",
]


def row(v, name="'Ada'::varchar"):
    return f"SELECT 1 AS id, {v} AS v, {name} AS name"


@pytest.mark.parametrize("view", VIEWS)
def test_an_unused_column_can_be_widened_retyped_renamed_and_dropped(database, conn, view):
    run(conn, row("1::smallint"), as_of=day(1))
    conn.execute(f"CREATE {view}")
    with database.connect() as reader:
        reader.execute("PREPARE q AS TABLE dim")

        def check():
            conn.execute(
                f"CREATE OR REPLACE VIEW restored AS {value(conn, 'SELECT pg_get_viewdef(%s)', 'dim')}"
            )
            for query in ("TABLE dim", "EXECUTE q", "TABLE restored"):
                assert rows(reader, query) == [(1, "Ada")]

        check()
        assert run(conn, row(2**40), as_of=day(2), hard_deletes="new_record") == {"updated": 1}
        check()
        for change in ("ALTER v TYPE text", "RENAME v TO w", "ADD v int DEFAULT 1", "DROP w"):
            conn.execute(f"ALTER TABLE snap {change}")
            check()

    with pytest.raises(psycopg.errors.FeatureNotSupported):
        conn.execute("ALTER TABLE snap ALTER name TYPE text")
    for statement in ("ALTER TABLE snap DROP name", "DROP TABLE snap"):
        with pytest.raises(psycopg.errors.DependentObjectsStillExist):
            conn.execute(statement)


def test_a_view_that_uses_no_column_still_holds_the_table(conn):
    run(conn, row(1))
    conn.execute("CREATE VIEW total AS SELECT count(*) FROM scd2_current(NULL::snap)")
    assert run(conn, row(2**40)) == {"updated": 1}
    with pytest.raises(psycopg.errors.DependentObjectsStillExist):
        conn.execute("DROP TABLE snap")


def test_a_partitioned_table_is_widened_too(conn):
    conn.execute(f"""
        CREATE TABLE snap (id int, v int, name varchar, {META}) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF snap DEFAULT;
        CREATE {VIEWS[0]}""")
    assert run(conn, row(2**40)) == {"inserted": 1}
    assert rows(conn, "TABLE dim") == [(1, "Ada")]


@pytest.mark.parametrize(
    "holder",
    [
        "VIEW holder AS SELECT (after).v FROM scd2_changes(NULL::snap)",
        "VIEW holder AS SELECT id FROM scd2_current('(1,1,Ada,,,,)'::snap)",
        "VIEW holder AS SELECT ROW(id, 1, name, NULL, NULL, NULL, NULL)::snap FROM scd2_current(NULL::snap)",
        "MATERIALIZED VIEW holder AS SELECT after FROM scd2_changes(NULL::snap)",
        "VIEW whole AS SELECT after FROM scd2_changes(NULL::snap); CREATE TABLE holder (copies whole[])",
    ],
)
def test_whatever_holds_the_column_or_a_stored_row_still_blocks(conn, holder):
    run(conn, row(1))
    conn.execute(f"CREATE {holder}")
    assert run(conn, row("2::bigint")) == {"updated": 1}
    assert column_types(conn)["v"] == "integer"
    refused(conn, "42804", "holder", source=row(2**40))
