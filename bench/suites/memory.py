"""Peak memory and cost per row at 1 and 10 million rows; --workloads 1m,50m for more. Only when named."""

from bench.engines import Scd2
from bench.peak import peak_megabytes
from bench.race import race
from bench.report import Table, duration, ratio, verdict
from bench.session import TUNED, Bench
from bench.workload import Workload

DEFAULT = False

BUDGET_MB = 64
ALLOWANCE_MB = 64
COST_GOAL = 1.5

# Without the recent-rows finder, every run has to fingerprint both sides in full.
SETTINGS = {**TUNED, "maintenance_work_mem": f"{BUDGET_MB}MB", "work_mem": "4MB", "scd2.recent_rows": "off"}
# So that the larger table is read from shared buffers, as the smaller one is.
CACHED = {**SETTINGS, "shared_buffers": "10GB"}
WORKLOADS = [
    Workload("1m", "1% updated", 1_000_000, settings=CACHED),
    Workload("10m", "1% updated", 10_000_000, settings=CACHED, max_repeats=3),
    Workload("50m", "1% updated", 50_000_000, settings=SETTINGS, max_repeats=1),
]


def watched(peaks: list[float]) -> type[Scd2]:
    """An engine that appends to `peaks` the most that each run's backend and its workers held."""

    class Watched(Scd2):
        def run(self) -> float:
            seconds, peak = peak_megabytes(self.database, self.conn, super().run)
            peaks.append(peak)
            return seconds

    return Watched


def run(bench: Bench) -> Table:
    header = ["name", "rows", "run", "per row", "against the first", "peak of first load", "peak of a run"]
    table = Table(f"Memory, with maintenance_work_mem at {BUDGET_MB} MB", header)
    limit = BUDGET_MB + ALLOWANCE_MB
    costs = []
    for workload in WORKLOADS:
        if not bench.wants(workload.name, by_default=workload.name != "50m"):
            continue
        peaks: list[float] = []
        result = race(bench, workload, [watched(peaks)])
        costs.append(result.seconds["scd2"] / result.workload.rows)
        table.rows.append(
            [
                workload.name,
                f"{result.workload.rows:,}",
                duration(result.seconds["scd2"]),
                f"{costs[-1] * 1e9:.0f} ns",
                ratio(costs[-1], costs[0], at_most=COST_GOAL if workload.name == "10m" else None),
                *(
                    f"{peak:.0f} MB ({verdict(peak <= limit)} {limit} MB)"
                    for peak in (peaks[0], max(peaks[1:]))
                ),
            ]
        )
    return table
