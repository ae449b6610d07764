"""Runs one workload on several engines, and checks that they write the same history."""

import statistics
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from bench.engines import Engine, engines_for
from bench.report import ABSENT, Table, duration, ratio
from bench.session import Bench, progress
from bench.workload import Workload
from harness.database import Connection, rows, value


@dataclass(frozen=True)
class Result:
    workload: Workload
    seconds: dict[str, float]
    methods: dict[str, str]


def race(bench: Bench, workload: Workload, engine_types: list[type[Engine]] | None = None) -> Result:
    workload = replace(workload, rows=bench.scaled(workload.rows))
    progress(f"{workload.name}: {workload.rows:,} rows, {workload.description}")
    repeats = min(bench.options.repeats, workload.max_repeats or bench.options.repeats)

    with bench.database(workload.settings) as database, database.connect() as conn, ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engine_types = engine_types or engines_for(workload, bench.options.engines)
        engines = [engine_type(database, workload, scratch) for engine_type in engine_types]
        for engine in engines:
            stack.enter_context(engine.conn)
        workload.create_source(conn)
        starts = [_clock(conn)]
        if not workload.first_load:
            load_histories(conn, workload, engines)
        conn.execute("CHECKPOINT")

        samples: dict[str, list[float]] = {engine.name: [] for engine in engines}
        running = engines
        for turn in range(repeats):
            starts.append(_clock(conn))
            if not workload.first_load:
                workload.change_source(conn, turn)
            for engine in running:
                samples[engine.name].append(timed_run(conn, engine, turn))
            staying = [e for e in running if e.name != "dbt" or turn + 1 < bench.options.dbt_repeats]
            if running and (staying != running or turn + 1 == repeats):
                _check_agreement(conn, workload, running, starts)
            running = staying

        medians = {name: statistics.median(times) for name, times in samples.items()}
        return Result(workload, medians, {engine.name: engine.method() for engine in engines})


def _clock(conn: Connection) -> datetime:
    now: datetime = value(conn, "SELECT clock_timestamp()")
    return now


def load_histories(conn: Connection, workload: Workload, engines: list[Engine]) -> None:
    for engine in engines:
        if workload.earlier_history:
            conn.execute(f"CREATE TABLE {engine.target} AS {workload.earlier_history}")
            engine.adopt()
        else:
            engine.first_run()
        conn.execute(f"VACUUM (ANALYZE) {engine.target}")


def timed_run(conn: Connection, engine: Engine, turn: int) -> float:
    if engine.workload.first_load:
        conn.execute(f"DROP TABLE IF EXISTS {engine.target}")
        return engine.first_run()
    if turn == 0:
        engine.rehearse()
    return engine.run()


def _check_agreement(
    conn: Connection, workload: Workload, engines: list[Engine], starts: list[datetime]
) -> None:
    def digest(values: Iterable[str], relation: str, *parameters: object) -> tuple[int, int]:
        query = f"SELECT count(*), sum(hash_record_extended(ROW({', '.join(values)}), 0)) FROM {relation}"
        count, total = rows(conn, query, *parameters)[0]
        return count, total

    if len(engines) > 1:
        # Each engine reads the clock for itself, so a recent time counts as the turn that it falls in.
        values = list(workload.columns)
        for time in ("dbt_valid_from::timestamptz", "dbt_valid_to::timestamptz"):
            values += [f"least({time}, turns.starts[1])", f"width_bucket({time}, turns.starts)"]
        if workload.strategy == "timestamp":
            values.append("dbt_scd_id")
        turns = "(SELECT %s::timestamptz[] AS starts) AS turns"
        digests = {engine.name: digest(values, f"{engine.target}, {turns}", starts) for engine in engines}
    else:
        latest = "(SELECT DISTINCT ON (id) * FROM source ORDER BY id, updated_at DESC) AS latest"
        digests = {
            "source": digest(workload.columns, latest if workload.source == "log" else "source"),
            engines[0].name: digest(workload.columns, f"{engines[0].target} WHERE dbt_valid_to IS NULL"),
        }
    if len(set(digests.values())) > 1:
        raise AssertionError(f"{workload.name}: the tables disagree (rows, checksum): {digests}")


def comparison(title: str, results: Iterable[Result]) -> Table:
    header = [
        "name",
        "rows",
        "workload",
        "dbt",
        "SQL",
        "scd2",
        "against dbt",
        "against SQL",
        "finder",
        "best SQL",
    ]
    table = Table(title, header)
    for result in results:
        workload, times = result.workload, result.seconds
        table.rows.append(
            [
                workload.name,
                f"{workload.rows:,}",
                workload.description,
                *(duration(times.get(engine)) for engine in ("dbt", "sql", "scd2")),
                *(
                    ratio(times.get(peer), times.get("scd2"), workload.goals.get(peer))
                    for peer in ("dbt", "sql")
                ),
                *(result.methods.get(engine) or ABSENT for engine in ("scd2", "sql")),
            ]
        )
    return table
