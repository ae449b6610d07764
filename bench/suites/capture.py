"""Capture: runs, writers and backlogs; --workloads 10m-idle,10m-few,huge for more."""

import os
import re
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from bench.engines import Engine, Scd2, engines_for
from bench.peak import peak_megabytes
from bench.race import race
from bench.report import ABSENT, Table, duration, ratio, verdict
from bench.session import TUNED, Bench, progress, seconds
from bench.workload import Workload
from harness.cluster import Settings
from harness.database import Connection, Database, value

MILLION = 1_000_000
LOGICAL: Settings = {**TUNED, "wal_level": "logical", "max_slot_wal_keep_size": "50GB"}
WORKLOADS = [
    Workload("capture-idle", "nothing changed", MILLION, updated=0, goals={"dbt": 1000, "sql": 100}),
    Workload("capture-few", "0.01% changed", MILLION, updated=0.0001, goals={"dbt": 500, "sql": 50}),
    Workload("capture-many", "1% changed", MILLION, goals={"scd2": 1}),
]
PEERS = {"dbt": "dbt", "sql": "SQL", "scd2": "scd2_snapshot"}
WRITING_SECONDS = 2
BUDGET_MB = 64
ALLOWANCE_MB = 64


def run_job(conn: Connection) -> None:
    conn.execute("SELECT * FROM scd2_run(on_error => 'abort')")


def start_capture(conn: Connection, target: str = "history") -> None:
    """The baseline, and the runs that read past what it wrote."""
    conn.execute("CREATE PUBLICATION bench FOR TABLE source")
    conn.execute(f"SELECT scd2_track('source', '{target}', publication => 'bench')")
    run_job(conn)
    conn.execute(f"VACUUM (ANALYZE) {target}")
    run_job(conn)
    run_job(conn)


def check_captured(conn: Connection, updated: int) -> None:
    last = "SELECT finder || ' ' || updated FROM scd2_runs ORDER BY run_id DESC LIMIT 1"
    if (found := value(conn, last)) != f"capture {updated}":
        raise AssertionError(f"{updated} updates should have been captured, but the run says: {found}")


class Captured(Scd2):
    """It has a server to itself, since it would have to read what the other engines write."""

    def first_run(self) -> float:
        return seconds(partial(start_capture, self.conn, self.target))

    def run(self) -> float:
        return seconds(partial(run_job, self.conn))


def capture_time(bench: Bench, workload: Workload) -> float:
    engines: list[type[Engine]] = [Captured]
    result = race(bench, replace(workload, settings=LOGICAL), engines)
    if result.methods["scd2"] != "capture":
        raise AssertionError(f"{workload.name}: the finder was {result.methods['scd2']}")
    return result.seconds["scd2"]


def time_runs(bench: Bench, table: Table) -> None:
    for workload in WORKLOADS:
        larger = workload.name.replace("capture", "10m")
        if not any([bench.wants(workload.name), bench.wants(larger, by_default=False)]):
            continue
        own = capture_time(bench, workload)
        if bench.wants(workload.name):
            peers = race(bench, workload, engines_for(workload, bench.options.engines)).seconds
            for name, time in peers.items():
                against = ratio(time, own, workload.goals.get(name))
                table.rows.append(
                    [
                        workload.name,
                        workload.description,
                        duration(own),
                        f"{PEERS[name]}: {duration(time)}",
                        against,
                    ]
                )
        if bench.wants(larger, by_default=False):
            time = capture_time(
                bench, replace(workload, name=larger, rows=10 * MILLION, updated=workload.updated / 10)
            )
            smaller = f"a tenth of the rows: {duration(own)}"
            table.rows.append(
                [
                    larger,
                    "as many changes in ten million rows",
                    duration(time),
                    smaller,
                    ratio(time, own, at_most=1.5),
                ]
            )


@contextmanager
def source(bench: Bench, rows: int, settings: Settings = LOGICAL) -> Iterator[tuple[Database, Connection]]:
    with bench.database(settings) as database, database.connect() as conn:
        Workload("source", "", rows).create_source(conn)
        yield database, conn


def write(database: Database, rows: int) -> tuple[int, float]:
    """One client's single-row updates: how many, and how many a second. Syncs would hide any cost."""
    # Whether the client and its backend share a core matters more than anything that is measured here.
    core = min(os.sched_getaffinity(0))
    os.sched_setaffinity(int((database.cluster.data / "postmaster.pid").read_text().split()[0]), {core})
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(f"\\set id random(1, {rows})\nUPDATE source SET amount = amount + 1 WHERE id = :id;\n")
        script.flush()
        report = database.cluster.run_client(
            "env", "PGOPTIONS=-c synchronous_commit=off", "taskset", "-c", str(core),
            "pgbench", "-n", "-M", "prepared", "-T", str(WRITING_SECONDS), "-f", script.name,
        )  # fmt: skip
    (count,), (rate,) = (
        re.findall(r"actually processed: (\d+)", report),
        re.findall(r"tps = ([\d.]+)", report),
    )
    return int(count), float(rate)


def write_beside_runs(database: Database, conn: Connection, rows: int) -> float:
    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write, database, rows)
        while not wait([writing], 1).done:
            run_job(conn)
        return writing.result()[1]


def time_writers(bench: Bench, table: Table) -> None:
    rows = bench.scaled(MILLION)
    progress(f"writers: {rows:,} rows")
    rates: dict[str, list[float]] = {"untracked": [], "captured": [], "captured, with a run every second": []}
    applied = []
    with ExitStack() as stack:
        plain, _ = stack.enter_context(source(bench, rows, TUNED))
        captured, conn = stack.enter_context(source(bench, rows))
        start_capture(conn)
        triggered = None
        if bench.installation.has_extension("periods"):
            triggered, other = stack.enter_context(source(bench, rows, TUNED))
            other.execute("""
                CREATE EXTENSION periods CASCADE;
                SELECT periods.add_system_time_period('source');
                SELECT periods.add_system_versioning('source')""")
            other.execute("VACUUM (ANALYZE) source")
        else:
            table.notes.append(
                "The periods extension is not installed, so history by triggers was not timed."
            )
        for _ in range(bench.options.repeats):
            rates["untracked"].append(write(plain, rows)[1])
            count, rate = write(captured, rows)
            rates["captured"].append(rate)
            applied.append(count / seconds(partial(run_job, conn)))
            check_captured(conn, count)
            rates["captured, with a run every second"].append(write_beside_runs(captured, conn, rows))
            run_job(conn)
            if triggered:
                rates.setdefault("versioned by periods", []).append(write(triggered, rows)[1])

    medians = {name: statistics.median(samples) for name, samples in rates.items()}
    untracked = medians.pop("untracked")
    for name, rate in medians.items():
        against = ratio(rate, untracked, 0.9 if name == "captured" else None)
        table.rows.append(
            [
                "writers",
                f"updates of a table that is {name}",
                f"{rate:,.0f}/s",
                f"untracked: {untracked:,.0f}/s",
                against,
            ]
        )
    rate, written = statistics.median(applied), medians["captured"]
    table.rows.append(
        [
            "writers",
            "applying their backlog",
            f"{rate:,.0f}/s",
            f"writing it: {written:,.0f}/s",
            ratio(rate, written, 1),
        ]
    )


def time_noise(bench: Bench, table: Table) -> None:
    progress("noise")
    with source(bench, 1000) as (database, conn), database.connect() as holder:
        conn.execute("CREATE DATABASE elsewhere")
        start_capture(conn)

        def make_noise(where: Connection) -> str:
            before = value(conn, "SELECT pg_current_wal_insert_lsn()")
            where.execute("CREATE TABLE IF NOT EXISTS noise (n int, filler text)")
            rows = f"SELECT n, repeat('x', 100) FROM generate_series(1, {bench.scaled(6000)}) n"
            for _ in range(100):
                where.execute(f"INSERT INTO noise {rows}")
            return f"{value(conn, 'SELECT (pg_current_wal_insert_lsn() - %s) / 2 ^ 20', before):.0f} MB"

        def add_row(what: str) -> None:
            first, second, *later = (seconds(partial(run_job, conn)) for _ in range(5))
            then = f"the next: {duration(second)}; later ones: {duration(statistics.median(later))}"
            table.rows.append(["noise", what, duration(first), then, ABSENT])

        with Database(database.cluster, "elsewhere").connect() as elsewhere:
            add_row(f"a run after {make_noise(elsewhere)} of log from another database")
        add_row(f"a run after {make_noise(conn)} of log from other tables")
        with holder.transaction():
            holder.execute("INSERT INTO noise VALUES (0)")
            add_row(f"the same {make_noise(conn)}, while a transaction that wrote before it stays open")


def time_huge(bench: Bench, table: Table) -> None:
    rows = bench.scaled(10 * MILLION)
    progress(f"huge: {rows:,} rows")
    settings = {**LOGICAL, "maintenance_work_mem": f"{BUDGET_MB}MB", "work_mem": "4MB"}
    with source(bench, rows, settings) as (database, conn):
        start_capture(conn)
        written = seconds(partial(conn.execute, "UPDATE source SET amount = amount + 1"))
        with database.connect() as fresh:
            time, peak = peak_megabytes(database, fresh, partial(seconds, partial(run_job, fresh)))
        check_captured(conn, rows)
    limit = BUDGET_MB + ALLOWANCE_MB
    memory = f"{peak:.0f} MB ({verdict(peak <= limit)} {limit} MB)"
    table.rows.append(
        [
            "huge",
            f"one transaction of {rows:,} updates",
            duration(time),
            f"writing it: {duration(written)}",
            memory,
        ]
    )


def run(bench: Bench) -> Table:
    table = Table("Capture", ["name", "workload", "measured", "beside", "ratio"])
    time_runs(bench, table)
    for name, measure in [("writers", time_writers), ("noise", time_noise), ("huge", time_huge)]:
        if bench.wants(name, by_default=name != "huge"):
            measure(bench, table)
    return table
