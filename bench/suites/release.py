"""The everyday runs beside those of version 0.1.0, each on a server of its own."""

import statistics
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bench.engines import Scd2
from bench.race import load_histories, timed_run
from bench.report import ABSENT, Table, duration, ratio
from bench.session import Bench, progress
from bench.suites.speed import WORKLOADS
from bench.workload import Workload
from harness.database import rows
from harness.installation import FIRST_RELEASE, released

GOALS = {"rebuilt": 1.4, "in-place": 1.4, "few": 1.6, "idle": 1.6, "first-load": 1.2, "all-changed": 1.4}


def _race(benches: list[Bench], workload: Workload) -> tuple[list[float], str]:
    """Each one's median, and the last one's finder."""
    with ExitStack() as stack:
        engines = [Scd2(stack.enter_context(bench.database()), workload, Path()) for bench in benches]
        for engine in engines:
            workload.create_source(stack.enter_context(engine.conn))
            if not workload.first_load:
                load_histories(engine.conn, workload, [engine])
            engine.conn.execute("CHECKPOINT")
        samples: list[list[float]] = [[] for _ in engines]
        for turn in range(benches[0].options.repeats):
            for times, engine in zip(samples, engines, strict=True):
                if not workload.first_load:
                    workload.change_source(engine.conn, turn)
                times.append(timed_run(engine.conn, engine, turn))
        digest = "SELECT count(*), sum(hash_record_extended(ROW(id, amount, dbt_valid_to IS NULL), 0))"
        if len({rows(engine.conn, f"{digest} FROM {engine.target}")[0] for engine in engines}) > 1:
            raise AssertionError(f"{workload.name}: the tables disagree")
        return [statistics.median(times) for times in samples], engines[-1].method()


def run(bench: Bench) -> Table:
    table = Table("Beside 0.1.0", ["name", "rows", "workload", "0.1.0", "now", "faster", "finder"])
    with released(FIRST_RELEASE) as installation:
        for workload in WORKLOADS:
            if workload.name not in GOALS or not bench.wants(workload.name):
                continue
            scaled = replace(workload, rows=bench.scaled(workload.rows))
            progress(f"{scaled.name}: {scaled.description}")
            (old, new), finder = _race([replace(bench, installation=installation), bench], scaled)
            label = [scaled.name, f"{scaled.rows:,}", scaled.description]
            faster = ratio(old, new, GOALS[scaled.name])
            table.rows.append([*label, duration(old), duration(new), faster, finder or ABSENT])
    return table
