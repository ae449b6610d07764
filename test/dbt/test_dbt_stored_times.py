"""Tables in which dbt stored times as numbers or text: one hint converts them."""

import re

import psycopg
import pytest

from harness.database import rows, value
from harness.dbt import DbtError, DbtProject
from support.history import column_types, refused, run

EPOCH = "extract(epoch FROM at)"
WALL = "(at AT TIME ZONE 'Asia/Tokyo')"
FIRST, SECOND = "2024-01-02 00:00:00+09", "2024-03-04 00:00:00+09"
SPELLINGS = {
    "seconds": f"{EPOCH}::int",
    "fractions": f"{EPOCH}::float8",
    "milliseconds": f"({EPOCH} * 1e3)::bigint",
    "microseconds as text": f"({EPOCH} * 1e6)::bigint::text",
    "nanoseconds": f"({EPOCH} * 1e9)::bigint",
    "days": f"to_char({WALL}, 'YYYYMMDD')::int",
    "digits": f"to_char({WALL}, 'YYYYMMDDHH24MISS')::bigint",
    "zoneless": f"{WALL}::varchar",
    "zoned": """to_char(at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')""",
    "mixed": f"CASE v WHEN 'a' THEN {WALL}::text ELSE at::text END",
}


def advice(hint):
    """The hint's statement, and its expression for updated_at."""
    expression = re.search(r"likewise, as (.*), and give", hint)
    return re.search(r"ALTER TABLE .*;", hint)[0], expression and expression[1]


def test_following_the_hint_keeps_the_past_of_tables_that_dbt_wrote(database, conn, tmp_path):
    conn.execute(f"""
        ALTER DATABASE {database.name} SET TimeZone = 'Asia/Tokyo';
        CREATE TABLE src AS SELECT 1 AS id, 'a' AS v, timestamptz '{FIRST}' AS at""")
    dbt = DbtProject(tmp_path, database, threads=4)
    tables = {name.replace(" ", "_"): spelling for name, spelling in SPELLINGS.items()}

    def define(name, updated_at):
        query = f"select id, v, {tables[name]} as updated_at from src"
        dbt.add_snapshot(name, query, unique_key="id", strategy="timestamp", updated_at=updated_at)

    for name in tables:
        define(name, "updated_at")
    dbt.run("snapshot")
    conn.execute(f"UPDATE src SET v = 'b', at = '{SECOND}'")
    dbt.run("snapshot")

    dbt.use_scd2()
    with pytest.raises(DbtError):
        dbt.run("snapshot")
    conn.execute("SET TimeZone = 'America/Lima'; SET DateStyle = 'SQL, DMY'")
    for name in tables:
        hint = next(said for said in dbt.messages if f"ALTER TABLE public.{name} " in said)
        statement, expression = advice(hint)
        conn.execute(statement)
        define(name, expression)

    assert {result.message for result in dbt.run("snapshot").results} == {
        "0 inserted, 0 updated, 0 deleted, 1 unchanged"
    }
    for name in tables:
        periods = f"""
            SELECT array_agg((valid_from, valid_to)::text ORDER BY valid_from)
                   = ARRAY[(a, b)::text, (b, NULL::timestamptz)::text]
            FROM scd2_history('{name}', 1), CAST(%s AS timestamptz) AS a, CAST(%s AS timestamptz) AS b
            GROUP BY a, b"""
        assert value(conn, periods, FIRST, SECOND), name


@pytest.mark.parametrize(
    ("marker", "open_end"), [(253402214400000, "9999-12-31 00:00+00"), (2**63 - 1, "infinity")]
)
def test_every_meta_column_at_once(conn, marker, open_end):
    conn.execute(f"""
        CREATE TABLE "My snap" (id int, dbt_scd_id uuid DEFAULT gen_random_uuid(), dbt_updated_at bigint,
            "From" bigint, dbt_valid_to bigint DEFAULT {marker}, dbt_is_deleted boolean);
        INSERT INTO "My snap" VALUES (1, DEFAULT, 1700000000123, 1700000000123, 1700000001001, false),
                                     (1, DEFAULT, 1700000001001, 1700000001001, DEFAULT, true)""")
    call = {"source": "SELECT 2 AS id", "target": '"My snap"', "meta_columns": {"dbt_valid_from": "From"}}
    ids = 'SELECT dbt_scd_id::text FROM "My snap" WHERE id = 1 ORDER BY 1'
    before = rows(conn, ids)
    conn.execute(advice(refused(conn, "42804", **call).message_hint)[0])

    assert run(conn, valid_to_current=open_end, **call) == {"inserted": 1}
    assert rows(conn, ids) == before
    ids_at = 'SELECT id FROM scd2_as_of(NULL::"My snap", %s::text)'
    moments = ["20.122999", "20.123", "21.000999", "21.001"]
    assert [rows(conn, ids_at, f"2023-11-14 22:13:{at}Z") for at in moments] == [[], [(1,)], [(1,)], []]


def make_table(conn, time):
    conn.execute(f"""
        CREATE TABLE snap AS SELECT 1 AS id, 'x' AS dbt_scd_id, t AS dbt_updated_at, t AS dbt_valid_from,
                                    nullif(t, t) AS dbt_valid_to FROM (VALUES ({time})) AS v (t)""")


@pytest.mark.parametrize("time", ["7", "'01/02/2024'", "'2024-01-02 03:00 IST'", "'1.2.3'"])
def test_no_statement_guesses_what_values_mean(conn, time):
    make_table(conn, time)
    assert "ALTER" not in refused(conn, "42804", "dbt_valid_from", source="SELECT 1 AS id").message_hint


def test_no_statement_rests_on_hidden_rows(conn, database):
    make_table(conn, "1700000000123")
    conn.execute(f"""
        CREATE ROLE {database.name}_reader; GRANT SELECT ON snap TO {database.name}_reader;
        ALTER TABLE snap ENABLE ROW LEVEL SECURITY; SET ROLE {database.name}_reader""")
    refused(conn, "42501", "row-level", source="SELECT 1 AS id", dry_run=True)


@pytest.mark.parametrize("call", ["scd2_validate('snap', 'id')", "scd2_current(NULL::snap)"])
def test_other_functions_give_the_same_statement(conn, call):
    make_table(conn, "1700000000123")
    with pytest.raises(psycopg.errors.DatatypeMismatch) as raised:
        conn.execute(f"SELECT * FROM {call}")
    conn.execute(advice(raised.value.diag.message_hint)[0])
    assert column_types(conn)["dbt_valid_to"] == "timestamp with time zone"
    assert value(conn, "SELECT dbt_valid_from = '2023-11-14 22:13:20.123Z' FROM snap")
