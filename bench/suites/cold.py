"""Tables that are in no cache and outgrow shared buffers, beside the server's own scan of them."""

import os
import statistics
from functools import partial

from bench.report import Table, duration, ratio
from bench.session import Bench, progress, seconds
from bench.workload import Workload
from harness.database import Database, rows

RUN = "SELECT unchanged, unchanged FROM scd2_snapshot('source', 'history', 'id')"
SCAN = "SELECT (SELECT count(amount) FROM source), (SELECT count(amount) FROM history)"
SETTINGS = {
    "headers": ("rows skipped by their headers", "SET max_parallel_workers_per_gather = 0"),
    "serial": ("every row compared", "SET max_parallel_workers_per_gather = 0; SET scd2.recent_rows = off"),
    "parallel": ("the same, both with workers", "SET scd2.recent_rows = off"),
}


def _empty_caches(database: Database) -> None:
    database.cluster.stop()
    os.sync()
    for path in (database.cluster.data / "base").glob("*/*"):
        if path.is_file() and path.stat().st_size > 1 << 20:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    database.cluster.start()


def _cold_seconds(database: Database, settings: str, query: str, count: int) -> float:
    _empty_caches(database)
    with database.connect() as conn:
        conn.execute(settings)
        elapsed = seconds(partial(conn.execute, query))
        if rows(conn, query) != [(count, count)]:
            raise AssertionError(f"{query} does not count {count} rows")
        return elapsed


def run(bench: Bench) -> Table:
    table = Table("Cold", ["name", "rows", "a run that finds no change", "scd2", "two scans", "cost"])
    wanted = [name for name in SETTINGS if bench.wants(name)]
    if not wanted:
        return table
    count = bench.scaled(2_000_000)
    with bench.database({"autovacuum": "off", "jit": "off"}) as database:
        with database.connect() as conn:
            Workload("cold", "", count, source="rebuilt").create_source(conn)
            for statement in (RUN, "VACUUM (ANALYZE)", RUN):
                conn.execute(statement)
        for name in wanted:
            description, settings = SETTINGS[name]
            progress(f"{name}: {description}")
            samples = [
                [_cold_seconds(database, settings, query, count) for query in (RUN, SCAN)]
                for _ in range(min(bench.options.repeats, 3))
            ]
            ours, theirs = map(statistics.median, zip(*samples, strict=True))
            cost = ratio(ours, theirs, at_most=1)
            table.rows.append([name, f"{count:,}", description, duration(ours), duration(theirs), cost])
    return table
