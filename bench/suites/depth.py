"""What ten closed versions per key add to a run."""

from dataclasses import replace

from bench.engines import Scd2
from bench.race import race
from bench.report import Table, duration, ratio
from bench.session import Bench
from bench.workload import MIXED_COLUMNS, Workload

KEYS = 200_000
CLOSED_VERSIONS = 10
GOAL = 2

WORKLOADS = [
    Workload("deep-rebuilt", "source rebuilt, 1% updated", KEYS, source="rebuilt"),
    Workload("deep-in-place", "1% updated in place", KEYS),
]
# The days that a version lasted. This decides how far the open versions are scattered over the table.
LIFETIMES = {
    "all keys changed together": "1",
    "keys changed at random": "0.001 - ln(((hashint8extended(id, age) & 65535) + 1) / 65536::float8)",
}


def history(lifetime: str) -> str:
    """Versions in the order that runs would have written them. Age 0 is the open one."""
    columns = ", ".join("amount + age AS amount" if name == "amount" else name for name in MIXED_COLUMNS)
    return f"""
        SELECT {columns}, md5(id || '|' || since) AS dbt_scd_id, since AS dbt_updated_at,
               since AS dbt_valid_from, until AS dbt_valid_to
        FROM source JOIN (
            SELECT id, age,
                   timestamptz '2020-01-01' - sum(lasted) OVER newer AS since,
                   timestamptz '2020-01-01' - sum(lasted) OVER (newer ROWS UNBOUNDED PRECEDING
                                                                EXCLUDE CURRENT ROW) AS until
            FROM source, generate_series(0, {CLOSED_VERSIONS}) AS age,
                 LATERAL (SELECT ({lifetime}) * interval '24 hours' AS lasted) AS lifetimes
            WINDOW newer AS (PARTITION BY id ORDER BY age)
        ) AS periods USING (id)
        ORDER BY since, id
    """


def run(bench: Bench) -> Table:
    table = Table(
        "Depth", ["name", "keys", "workload", "past", "none closed", "ten closed", "cost", "finder"]
    )
    for workload in WORKLOADS:
        if "scd2" not in bench.options.engines or not bench.wants(workload.name):
            continue
        shallow = race(bench, workload, [Scd2]).seconds["scd2"]
        for past, lifetime in LIFETIMES.items():
            result = race(bench, replace(workload, earlier_history=history(lifetime)), [Scd2])
            deep = result.seconds["scd2"]
            what = [workload.name, f"{result.workload.rows:,}", workload.description, past]
            figures = [duration(shallow), duration(deep), ratio(deep, shallow, at_most=GOAL)]
            table.rows.append([*what, *figures, result.methods["scd2"]])
    return table
