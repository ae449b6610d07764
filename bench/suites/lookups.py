"""Lookups against hand-written SQL, on one million keys with ten million versions."""

import re
import tempfile
import time
from dataclasses import replace
from functools import partial
from statistics import median

from bench import lookup_sql as sql
from bench.peak import peak_megabytes
from bench.report import ABSENT, Table, duration, ratio, verdict
from bench.session import Bench, progress
from harness.database import Database, rows, snapshot

KEYS = 1_000_000
FACTS = 1_000_000
CALLS = 20_000
# What the repeats of one query may take.
BUDGET_SECONDS = 15
# How near to the fastest hand-written query another must come to be timed again.
NEAR = 1.25
SMALL_WORK_MEM = "4MB"
MEMORY_LIMIT_MB = 64

# A name, pgbench's protocol, our query, the hand-written one, and the goal.
POINT_QUERIES = [
    ("as-of-prepared", "prepared", sql.AS_OF, sql.BY_HAND, 1.2),
    ("as-of", "simple", sql.AS_OF, sql.BY_HAND, 2),
    ("lookup-prepared", "prepared", sql.LOOKUP, sql.BY_HAND, 2),
    ("lookup", "simple", sql.LOOKUP, sql.BY_HAND, 2),
]


def load(database: Database, keys: int, facts: int, wanted: set[str]) -> None:
    progress(f"lookups: loading {keys * sql.VERSIONS:,} versions")
    with database.connect() as conn:
        conn.execute(sql.TYPES)
        for table, query in sql.histories(keys).items():
            if table not in wanted:
                continue
            conn.execute(f"CREATE TABLE {table} AS {query}")
            columns = rows(conn, f"SELECT jsonb_object_keys(to_jsonb(t)) FROM (TABLE {table} LIMIT 1) AS t")
            data = ", ".join(name for (name,) in columns if not name.startswith("dbt_"))
            snapshot(conn, f"SELECT {data} FROM {table} WHERE dbt_valid_to IS NULL", table, sql.key_of(table))
        conn.execute(f"CREATE TABLE facts AS {sql.facts(facts, keys)}")
        conn.execute("VACUUM (FREEZE, ANALYZE)")
        conn.execute("CHECKPOINT")


def warm_up(database: Database, tables: tuple[str, ...]) -> None:
    """A scan of a large table leaves little of it in shared buffers."""
    with database.connect() as conn:
        conn.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm")
        for table in tables:
            rows(conn, "SELECT pg_prewarm(%s)", table)


def check_first_query_uses_index(database: Database) -> None:
    with database.connect() as conn:
        plan = str(rows(conn, f"EXPLAIN {sql.AS_OF.replace(':id', '7').replace(':at', 'now()')}"))
    if "Index" not in plan:
        raise AssertionError(f"a new connection's first lookup uses no index: {plan}")


def check_point_queries_agree(database: Database, keys: int) -> None:
    with database.connect() as conn:
        for key in range(1, keys, keys // 100):
            ours, theirs, as_json, by_function = (
                rows(conn, query.replace(":id", str(key)).replace(":at", f"'{sql.MIDDLE}'"))
                for query in (sql.AS_OF, sql.BY_HAND, sql.JSON_BY_HAND, sql.LOOKUP)
            )
            if ours != theirs or (as_json or [(None,)]) != by_function:
                raise AssertionError(f"the lookups of key {key} disagree")


def latency(database: Database, query: str, mode: str, keys: int, calls: int) -> float:
    """Seconds per call as pgbench sees them: a client in Python would hide the difference."""
    at = f"'{sql.MIDDLE}'" if mode == "simple" else ":at"
    with tempfile.NamedTemporaryFile("w") as script:
        script.write(f"\\set id random(1, {keys})\n{query.replace(':at', f'CAST({at} AS timestamptz)')}\n")
        script.flush()
        options = ("-n", "-M", mode, "-t", str(calls), "-D", f"at={sql.MIDDLE}", "--random-seed=1")
        report = database.cluster.run_client("pgbench", *options, "-f", script.name)
    (rate,) = re.findall(r"tps = ([\d.]+)", report)
    return 1 / float(rate)


def check_results_agree(database: Database, queries: dict[str, str], setup: str) -> dict[str, float]:
    """Returns the seconds that each query took."""
    sums, times = {}, {}
    with database.connect() as conn:
        conn.execute(setup)
        for name, query in queries.items():
            start = time.perf_counter()
            (sums[name],) = rows(conn, f"SELECT count(*), sum(hash_record(r)) FROM ({query}) AS r")
            times[name] = time.perf_counter() - start
    if len(set(sums.values())) > 1:
        raise AssertionError(f"the results of {queries['scd2']} disagree: {sums}")
    return times


def race_point_query(bench: Bench, database: Database, mode: str, *queries: str, keys: int) -> list[float]:
    calls = bench.scaled(CALLS)
    # Every round asks for the same keys, so whichever query came first would pay for reading their pages.
    latency(database, queries[-1], mode, keys, calls)
    rounds = [
        [latency(database, query, mode, keys, calls) for query in queries]
        for _ in range(bench.options.repeats)
    ]
    return [median(times) for times in zip(*rounds, strict=True)]


def race(bench: Bench, database: Database, contest: sql.Contest) -> list[str]:
    queries = {"scd2": contest.ours, **contest.by_hand}
    warm_up(database, contest.tables)
    setup = f"SET default_transaction_isolation = '{contest.isolation}'"
    trial = check_results_agree(database, queries, setup)
    fastest = min(trial[name] for name in contest.by_hand)
    rivals = [name for name in contest.by_hand if trial[name] <= fastest * NEAR]

    with database.connect() as conn:
        conn.execute(setup)
        columns = [column.name for column in conn.execute(f"{contest.ours} LIMIT 0").description or []]
        # The server makes every column of every row, and sends none to the client.
        counts = ", ".join(f"count({column})" for column in columns)
        actions = {
            name: partial(rows, conn, f"SELECT count(*), {counts} FROM ({queries[name]}) AS r")
            for name in ("scd2", *rivals)
        }
        repeats = min(bench.options.repeats, 1 + int(BUDGET_SECONDS / fastest))
        times = replace(bench, options=replace(bench.options, repeats=repeats)).medians(actions)

    with database.connect() as conn:
        conn.execute(f"SET work_mem = '{SMALL_WORK_MEM}'")
        count = partial(rows, conn, f"SELECT count(*) FROM ({contest.ours}) AS r")
        ((found,),), peak = peak_megabytes(database, conn, count)

    best = min(rivals, key=times.__getitem__)
    return [
        f"{found:,}",
        duration(times["scd2"]),
        f"{duration(times[best])} ({best})",
        ratio(times["scd2"], times[best], at_most=contest.goal),
        f"{peak:.0f} MB ({verdict(peak <= MEMORY_LIMIT_MB)} {MEMORY_LIMIT_MB} MB)",
    ]


def run(bench: Bench) -> Table:
    keys = bench.scaled(KEYS)
    table = Table(
        f"Lookups on {keys:,} keys with {keys * sql.VERSIONS:,} versions",
        ["name", "rows", "scd2", "best by hand", "cost", "peak memory"],
        notes=[
            "A lookup by key uses an index in a new connection's first query. "
            f"Memory is measured with work_mem at {SMALL_WORK_MEM}. Long queries are repeated less often."
        ],
    )
    points = [point for point in POINT_QUERIES if bench.wants(point[0])]
    contests = [contest for contest in sql.CONTESTS if bench.wants(contest.name)]
    if not points and not contests:
        return table

    with bench.database() as database:
        wanted = {"customers", *(name for contest in contests for name in contest.tables)}
        load(database, keys, bench.scaled(FACTS), wanted)
        check_first_query_uses_index(database)
        check_point_queries_agree(database, keys)
        for name, mode, query, by_hand, goal in points:
            ours, theirs = race_point_query(bench, database, mode, query, by_hand, keys=keys)
            table.rows.append(
                [name, "1", duration(ours), duration(theirs), ratio(ours, theirs, at_most=goal), ABSENT]
            )
            progress(f"lookups: {', '.join(table.rows[-1])}")
        for contest in contests:
            table.rows.append([contest.name, *race(bench, database, contest)])
            progress(f"lookups: {', '.join(table.rows[-1])}")
    return table
