"""A job of many small tables against their separate calls, and against dbt."""

import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.report import ABSENT, Table, duration, ratio
from bench.session import Bench, progress, seconds
from harness.cluster import Settings
from harness.database import Connection, Database, value
from harness.dbt import DbtProject

ROWS = 100
CALLS_GOAL = 1.2
DBT_GOAL = 100
SIZES: dict[str, tuple[int, Settings]] = {
    "200-tables": (200, {}),
    "500-tables": (500, {}),
    "5000-tables": (5000, {"max_locks_per_transaction": 512}),
}


def make_tables(conn: Connection, count: int) -> list[str]:
    names = [f"t{number}" for number in range(count)]
    conn.execute("CREATE SCHEMA shop")
    for name in names:
        conn.execute(f"""
            SET LOCAL synchronous_commit = off;
            CREATE TABLE shop.{name} (id int PRIMARY KEY, name text, amount numeric);
            INSERT INTO shop.{name} SELECT id, 'name ' || id, id FROM generate_series(1, {ROWS}) AS id""")
    return names


def run_job(conn: Connection, count: str, tables: int) -> None:
    done = value(conn, f"SELECT count(*) FROM scd2_run() WHERE {count} = {ROWS}")
    if done != tables:
        raise AssertionError(f"only {done} of {tables} tables had {ROWS} rows {count}")


def call_each(conn: Connection, names: list[str]) -> None:
    """In one statement, so that they too pay for only one round trip and one commit."""
    calls = """SELECT count(*) FROM unnest(%s::text[]) AS name,
               scd2_snapshot('shop.' || name, 'plain.' || name, hard_deletes => 'invalidate')"""
    value(conn, calls, names)


def time_dbt(bench: Bench, database: Database, names: list[str]) -> float:
    """The whole command, but without starting Python and parsing the project."""
    with tempfile.TemporaryDirectory() as directory:
        dbt = DbtProject(Path(directory), database, schema="dbt")
        config = {"unique_key": "id", "strategy": "check", "check_cols": "all", "hard_deletes": "invalidate"}
        for name in names:
            dbt.add_snapshot(name, f"SELECT * FROM shop.{name}", **config)
        dbt.run("snapshot")
        repeats = min(bench.options.repeats, bench.options.dbt_repeats)
        return statistics.median(seconds(partial(dbt.run, "snapshot")) for _ in range(repeats))


def race(bench: Bench, count: int, settings: Settings, has_goals: bool) -> list[str]:
    progress(f"jobs: {count:,} tables")
    with bench.database(settings) as database, database.connect() as conn:
        names = make_tables(conn, count)
        conn.execute("SELECT scd2_track('shop.*', 'history.*')")
        first = seconds(partial(run_job, conn, "inserted", count))
        batches = [names[start : start + 200] for start in range(0, count, 200)]

        def call_all() -> None:
            for batch in batches:
                call_each(conn, batch)

        contenders: dict[str, Callable[[], object]] = {
            "job": partial(run_job, conn, "unchanged", count),
            "calls": call_all,
        }
        for warm_up in contenders.values():
            warm_up()
        times = bench.medians(contenders)
        dbt = time_dbt(bench, database, names) if has_goals and "dbt" in bench.options.engines else None
    return [
        duration(first),
        duration(times["job"]),
        duration(times["calls"]),
        ratio(times["job"], times["calls"], at_most=CALLS_GOAL if has_goals else None),
        duration(dbt),
        ratio(dbt, times["job"], at_least=DBT_GOAL) if dbt else ABSENT,
    ]


def run(bench: Bench) -> Table:
    table = Table(
        f"A job of tables with {ROWS} rows each",
        ["name", "first run", "nothing changed", "separate calls", "job / calls", "dbt", "against dbt"],
        notes=["The server has its default settings, but max_locks_per_transaction = 512 for 5,000 tables."],
    )
    for name, (count, settings) in SIZES.items():
        if bench.wants(name):
            tables = max(2, round(count * bench.options.scale))
            table.rows.append([name, *race(bench, tables, settings, has_goals=name == "200-tables")])
    return table
