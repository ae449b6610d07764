"""Runs the cases of test/cases.yaml, whose header describes their format."""

from pathlib import Path

import psycopg
import pytest
import yaml
from psycopg import sql

from harness.database import rows, snapshot, value

CASES = yaml.safe_load((Path(__file__).parents[1] / "cases.yaml").read_text())

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])


def run_case(conn, case, prepare=lambda conn, case: None):
    """`prepare` is called whenever table src or snap may be new, to distribute it, say."""
    conn.execute(f"CREATE TABLE src ({case['columns']})")
    prepare(conn, case)
    run_names = {}
    for number, step in enumerate(case["steps"], start=1):
        conn.execute("SELECT set_config('TimeZone', %s, false)", [step.get("timezone", "UTC")])
        if "rows" in step:
            conn.execute(f"DELETE FROM src; INSERT INTO src VALUES {step['rows']}")
        if "sql" in step:
            # Citus sends its workers the whole string in which it finds a change of columns.
            for statement in step["sql"].split("; "):
                conn.execute(statement)
            prepare(conn, case)
        call = case["call"] | step.get("call", {})

        if "error" in step:
            before = _contents(conn)
            with pytest.raises(psycopg.Error) as raised:
                snapshot(conn, "src", "snap", **call)
            assert raised.value.sqlstate == step["error"], f"step {number}: {raised.value}"
            assert _contents(conn) == before, f"step {number} was refused, but wrote"
            continue

        result = snapshot(conn, "src", "snap", **call)
        prepare(conn, case)
        counts = step.get("counts", {})
        assert {name: getattr(result, name) for name in counts} == counts, f"step {number}"
        if "as_of" not in call:
            run_names[result.run_at] = f"T{number}"

    assert sorted(_history(conn, case, run_names)) == sorted(case["history"])


def _contents(conn):
    if value(conn, "SELECT to_regclass('snap') IS NULL"):
        return None
    return rows(conn, "SELECT to_jsonb(snap)::text FROM snap ORDER BY 1")


def _history(conn, case, run_names):
    conn.execute("SET TimeZone = 'UTC'")
    names = {value(conn, "SELECT %s::timestamp::text", at): name for at, name in run_names.items()}
    renamed = case["call"].get("meta_columns", {})
    period = [sql.Identifier(renamed.get(name, name)) for name in ("dbt_valid_from", "dbt_valid_to")]
    query = sql.SQL("SELECT {}, {}::timestamp, {}::timestamp FROM snap")
    # The server's own text for each value, which is how the cases spell them.
    result = conn.execute(query.format(sql.SQL(case.get("show", "id, v")), *period)).pgresult

    def text(row, column, null):
        raw = result.get_value(row, column)
        return null if raw is None else raw.decode()

    for row in range(result.ntuples):
        shown = [text(row, column, "NULL") for column in range(result.nfields - 2)]
        times = [text(row, column, "open") for column in range(result.nfields - 2, result.nfields)]
        yield " ".join(shown + [names.get(time, time.removesuffix(" 00:00:00")) for time in times])
