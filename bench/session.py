"""What every suite gets: the options, servers to run on, and a way to time things."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness.cluster import Cluster, Settings
from harness.database import Database
from harness.installation import Installation

# The data fits in shared buffers, no join spills, and no background work lands on one engine by chance.
TUNED: Settings = {
    "shared_buffers": "4GB",
    "work_mem": "512MB",
    "maintenance_work_mem": "512MB",
    "temp_buffers": "256MB",
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1h",
    "random_page_cost": "1.1",
    "autovacuum": "off",
    "jit": "off",
}


@dataclass(frozen=True)
class Options:
    workloads: list[str]
    engines: list[str]
    repeats: int
    dbt_repeats: int
    scale: float
    settings: Settings
    output: Path


@dataclass
class Bench:
    installation: Installation
    options: Options
    offered: set[str] = field(default_factory=set)

    def wants(self, workload: str, by_default: bool = True) -> bool:
        """Whether the command line selects this row of a table."""
        self.offered.add(workload)
        return workload in self.options.workloads if self.options.workloads else by_default

    def scaled(self, rows: int) -> int:
        """Never so few that 1% of them is nothing."""
        return max(round(rows * self.options.scale), min(rows, 1000))

    @contextmanager
    def database(self, settings: Settings = TUNED) -> Iterator[Database]:
        """A database with the extension, on a new durable server."""
        all_settings = {"fsync": "on", **settings, **self.options.settings}
        with Cluster(self.installation, all_settings) as cluster:
            cluster.psql("CREATE EXTENSION scd2")
            yield Database(cluster)

    def medians(self, contenders: Mapping[str, Callable[[], object]]) -> dict[str, float]:
        """Median seconds of repeatable actions. They alternate, so that drift hits all alike."""
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(self.options.repeats):
            for name, action in contenders.items():
                samples[name].append(seconds(action))
        return {name: statistics.median(times) for name, times in samples.items()}


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
