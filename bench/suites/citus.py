"""A Citus coordinator and two workers, against dbt on one plain server. It needs Citus."""

import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bench.engines import Dbt, Engine, Scd2
from bench.race import race
from bench.report import ABSENT, Table, duration, ratio
from bench.session import TUNED, Bench, progress, seconds
from bench.workload import Workload
from harness.citus import MISSING, Citus, citus_cluster
from harness.database import Connection, rows, snapshot, value
from harness.relay import relayed

DEFAULT = False
ROWS = 2_000_000
GOAL = 3

# The three servers share the memory that a plain one has to itself.
SETTINGS = {**TUNED, "fsync": "on", "shared_buffers": "1300MB"}
WORKLOADS = [
    Workload("citus", "1% updated", ROWS),
    Workload("citus-no-index", "1% updated, no index on the source's key", ROWS, source="rebuilt"),
    Workload("citus-few", "0.1% updated", ROWS, updated=0.001),
    Workload("citus-small", "10% updated", ROWS // 10, updated=0.1),
]
AGAINST_DBT = "citus"


@dataclass(frozen=True)
class Measurement:
    first_load_seconds: float
    seconds: float
    coordinator_seconds: float
    received_bytes: int
    versions_written: int


def _run(conn: Connection) -> int:
    run = snapshot(conn, "source", "history", "id", hard_deletes="invalidate")
    return int(run.inserted + run.updated + run.deleted)


def _cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _check_history(conn: Connection, workload: Workload) -> None:
    digest = f"SELECT count(*), sum(hash_record_extended(ROW({', '.join(workload.columns)}), 0)) FROM"
    if rows(conn, f"{digest} source") != rows(conn, f"{digest} history WHERE dbt_valid_to IS NULL"):
        raise AssertionError(f"{workload.name}: the open versions are not the source's rows")
    if value(conn, "SELECT bool_or(finder <> 'pushdown') FROM scd2_runs"):
        raise AssertionError(f"{workload.name}: the workers did not do the comparing")


def _measure(citus: Citus, workload: Workload, repeats: int) -> Measurement:
    # The source is edited in place even where it has no index.
    change: Callable[[Connection, int], None] = replace(workload, source="table").change_source
    with citus.database.connect() as conn:
        workload.create_source(conn)
        conn.execute("SELECT create_distributed_table('source', 'id')")
        conn.execute("SELECT truncate_local_data_after_distributing_table('source')")
        conn.execute("VACUUM (ANALYZE) source")
        first_load = seconds(lambda: _run(conn))
        conn.execute("VACUUM (ANALYZE) history")
        for node in (citus.coordinator, *citus.workers):
            node.psql("CHECKPOINT")

        times, cpu_times = [], []
        for turn in range(repeats):
            change(conn, turn)
            cpu_before = _cpu_seconds(conn.info.backend_pid)
            times.append(seconds(lambda: _run(conn)))
            cpu_times.append(_cpu_seconds(conn.info.backend_pid) - cpu_before)

        # Counting bytes slows a run, so that one is not timed.
        change(conn, repeats)
        with relayed(citus) as traffic, citus.database.connect() as counted:
            written = _run(counted)
        _check_history(conn, workload)
    return Measurement(
        first_load, statistics.median(times), statistics.median(cpu_times), traffic.to_coordinator, written
    )


def run(bench: Bench) -> Table:
    if not bench.installation.has_extension("citus"):
        sys.exit(MISSING)
    on_citus = ["first load", "run", "coordinator's CPU", "bytes to coordinator"]
    on_one_server = ["dbt, one server", "against dbt", "scd2, one server"]
    table = Table("Citus", ["name", "rows", "workload", "keys changed", *on_citus, *on_one_server, "load"])
    peers: list[type[Engine]] = [engine for engine in (Dbt, Scd2) if engine.name in bench.options.engines]
    for unscaled in WORKLOADS:
        if not bench.wants(unscaled.name):
            continue
        plain = race(bench, unscaled, peers).seconds if unscaled.name == AGAINST_DBT else {}
        workload = replace(unscaled, rows=bench.scaled(unscaled.rows))
        progress(f"{workload.name}: {workload.rows:,} rows on Citus, {workload.description}")
        load = os.getloadavg()[0]
        with citus_cluster(bench.installation, {**SETTINGS, **bench.options.settings}) as citus:
            found = _measure(citus, workload, bench.options.repeats)
        table.rows.append(
            [
                workload.name,
                f"{workload.rows:,}",
                workload.description,
                f"{found.versions_written:,}",
                *map(duration, (found.first_load_seconds, found.seconds, found.coordinator_seconds)),
                f"{found.received_bytes / 1e6:.2f} MB",
                duration(plain.get("dbt")),
                ratio(plain.get("dbt"), found.seconds, GOAL) if plain else ABSENT,
                duration(plain.get("scd2")),
                f"{load:.1f}",
            ]
        )
    table.notes.append("All three servers run on this machine. `load` is its load average as they start.")
    return table
