"""The everyday runs, and the chart."""

from bench import chart
from bench.race import comparison, race
from bench.report import Table
from bench.session import Bench
from bench.workload import Workload

MILLION = 1_000_000
WORKLOADS = [
    Workload("rebuilt", "source rebuilt, 1% updated", MILLION, source="rebuilt", goals={"dbt": 15, "sql": 3}),
    Workload("in-place", "1% updated in place", MILLION, goals={"dbt": 20, "sql": 3}),
    Workload("few", "0.01% updated in place", MILLION, updated=0.0001, goals={"dbt": 40, "sql": 5}),
    Workload("idle", "nothing changed", MILLION, updated=0, goals={"dbt": 100, "sql": 10}),
    Workload(
        "first-load",
        "first load",
        MILLION,
        first_load=True,
        same_indexes=True,
        goals={"dbt": 1.3, "sql": 1.5},
    ),
    Workload("all-changed", "all changed", 300_000, updated=1, goals={"dbt": 2, "sql": 1.2}),
    Workload(
        "all-indexed", "all changed, and the SQL keeps scd2's indexes", 300_000, updated=1, same_indexes=True
    ),
    Workload("small", "1% updated", 1000, goals={"dbt": 20, "sql": 0.75}),
]


def run(bench: Bench) -> Table:
    results = [race(bench, workload) for workload in WORKLOADS if bench.wants(workload.name)]
    if results:
        times = {f"{r.workload.rows:,} rows, {r.workload.description}": r.seconds for r in results}
        chart.draw(times, bench.options.output / "speed")
    table = comparison("Speed", results)
    table.notes.append("In a first load, scd2 and the SQL also build scd2's two indexes. dbt builds none.")
    return table
