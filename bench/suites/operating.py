"""scd2_validate and scd2_status against hand-written SQL, on ten million versions."""

from dataclasses import replace
from functools import partial

from bench import lookup_sql
from bench.report import Table, duration, ratio
from bench.session import Bench, progress
from harness.database import Connection, rows, snapshot, value

KEYS = 1_000_000
TABLES = 1000
RUNS_PER_TABLE = 20
MAX_LONG_REPEATS = 3
VALIDATE_GOAL = 3
STATUS_GOAL = 10

# Each lists the keys that have one problem.
CHECKS = {
    "several_open": "SELECT id FROM customers WHERE dbt_valid_to IS NULL GROUP BY id HAVING count(*) > 1",
    "overlap": """
        SELECT a.id FROM customers a JOIN customers b
        ON a.id = b.id AND a.dbt_valid_from < b.dbt_valid_from AND b.dbt_valid_from < a.dbt_valid_to""",
    "gap": """
        SELECT id FROM (SELECT id, dbt_valid_to,
                               lead(dbt_valid_from) OVER (PARTITION BY id ORDER BY dbt_valid_from) AS next
                        FROM customers) AS versions
        WHERE dbt_valid_to < next""",
    "duplicate_id": """
        SELECT id FROM customers
        WHERE dbt_scd_id IN (SELECT dbt_scd_id FROM customers GROUP BY 1 HAVING count(*) > 1)""",
}
# The usual way to look for repeated ids only counts them.
TIMED_CHECKS = CHECKS | {"duplicate_id": "SELECT count(*) - count(DISTINCT dbt_scd_id) FROM customers"}
# The usual window also reports a gap that an earlier, overlapping version covers.
CHECKS["gap"] = """
    SELECT id FROM (SELECT id, max(coalesce(dbt_valid_to, 'infinity')) OVER w AS covered,
                           lead(dbt_valid_from) OVER w AS next
                    FROM customers WINDOW w AS (PARTITION BY id ORDER BY dbt_valid_from)) AS versions
    WHERE covered < next"""
VALIDATE = "SELECT problem, (key ->> 'id')::int FROM scd2_validate('customers', 'id', gaps => true)"

DAMAGE = """
    UPDATE customers SET dbt_valid_to = dbt_valid_to + interval '40 days'
    WHERE id % 10000 = 1 AND dbt_valid_from < '2025-01-30';
    UPDATE customers SET dbt_scd_id = md5(id::text) WHERE id % 10000 = 2;
    INSERT INTO customers (id, dbt_scd_id, dbt_valid_from)
    SELECT id, md5(id::text), '2026-06-01' FROM customers WHERE id % 10000 = 3 AND dbt_valid_to IS NULL;
"""


def load(conn: Connection, keys: int) -> None:
    """As dbt leaves it, with a few faults. The index is for the hand-written checks, which gain from it."""
    progress(f"operating: loading {keys * lookup_sql.VERSIONS:,} versions")
    conn.execute(f"CREATE TABLE customers AS {lookup_sql.histories(keys)['customers']}")
    conn.execute(DAMAGE)
    conn.execute("CREATE INDEX ON customers (id, dbt_valid_from)")
    conn.execute("VACUUM (FREEZE, ANALYZE) customers")
    conn.execute("CHECKPOINT")


def race_validate(bench: Bench, conn: Connection) -> list[str]:
    by_hand = {(problem, key) for problem, query in CHECKS.items() for (key,) in rows(conn, query)}
    disputed = set(rows(conn, VALIDATE)) ^ by_hand
    if disputed or {problem for problem, _ in by_hand} != set(CHECKS):
        raise AssertionError(f"scd2_validate and the hand-written checks disagree: {sorted(disputed)[:10]}")

    shorter = replace(bench.options, repeats=min(bench.options.repeats, MAX_LONG_REPEATS))
    queries = {"scd2": VALIDATE, **TIMED_CHECKS}
    counts = {
        name: partial(rows, conn, f"SELECT count(r) FROM ({query}) AS r") for name, query in queries.items()
    }
    times = replace(bench, options=shorter).medians(counts)
    ours = times.pop("scd2")
    theirs = sum(times.values())
    return [
        duration(ours),
        "four checks by hand",
        duration(theirs),
        ratio(theirs, ours, at_least=VALIDATE_GOAL),
    ]


def race_status(bench: Bench, conn: Connection, tables: int) -> list[str]:
    progress(f"operating: making {tables:,} history tables")
    conn.execute("SET synchronous_commit = off")
    for table in range(tables):
        for size in range(1, RUNS_PER_TABLE + 1):
            snapshot(conn, f"SELECT generate_series(1, {size}) AS id", f"history_{table}", "id")
    conn.execute("VACUUM (ANALYZE) scd2_internal.scd2_tables, pg_class, pg_constraint")
    complete = "SELECT count(*) FROM scd2_status WHERE last_changes = 1 AND length(chart) = %s"
    if value(conn, complete, RUNS_PER_TABLE) != tables:
        raise AssertionError("scd2_status does not show every table's runs")

    times = bench.medians(
        {
            "status": partial(rows, conn, "SELECT count(s::text) FROM scd2_status s"),
            "scan": partial(rows, conn, "SELECT count(dbt_valid_to) FROM customers"),
        }
    )
    faster = ratio(times["scan"], times["status"], at_least=STATUS_GOAL)
    return [duration(times["status"]), "one scan of the large table", duration(times["scan"]), faster]


def run(bench: Bench) -> Table:
    keys = bench.scaled(KEYS)
    tables = max(1, round(TABLES * bench.options.scale))
    table = Table(
        f"Operating on {keys * lookup_sql.VERSIONS:,} versions",
        ["name", "scd2", "against", "its time", "faster"],
        notes=[f"scd2_status covers {tables:,} history tables."],
    )
    wants_validate, wants_status = bench.wants("validate"), bench.wants("status")
    if wants_validate or wants_status:
        with bench.database() as database, database.connect() as conn:
            load(conn, keys)
            if wants_validate:
                table.rows.append(["validate", *race_validate(bench, conn)])
            if wants_status:
                table.rows.append(["status", *race_status(bench, conn, tables)])
    return table
