"""Late events, a log that is read again, and stacked extracts."""

import statistics
from collections.abc import Callable
from functools import partial

from bench.report import Table, duration, ratio
from bench.session import Bench, seconds
from harness.database import Connection, rows, snapshot

KEYS = 1_000_000
LATE_EVENTS = 10_000
EXTRACTS = 100
EXTRACT_ROWS = 20_000
LOG = {"strategy": "timestamp", "cols": "at", "on_duplicate": "sequence"}

# It handles one late event for a key, and no tie, deletion or repeat.
SPLICE = """
    WITH hit AS MATERIALIZED (
        SELECT l.*, h.ctid AS place, h.dbt_valid_to AS until FROM log l
        JOIN by_hand h ON h.id = l.id AND h.dbt_valid_from < l.at AND l.at < h.dbt_valid_to),
    cut AS (UPDATE by_hand h SET dbt_valid_to = hit.at FROM hit WHERE h.ctid = hit.place)
    INSERT INTO by_hand SELECT id, v, at, md5(id || '|' || at), at, at, until FROM hit"""


def check_equal(conn: Connection, *tables: str) -> None:
    digest = "SELECT count(*), sum(hash_record_extended(ROW(id, v, dbt_valid_from, dbt_valid_to), 0)) FROM"
    if len({rows(conn, f"{digest} {table}")[0] for table in tables}) > 1:
        raise AssertionError(f"{' and '.join(tables)} disagree")


def take_turns(bench: Bench, prepare: Callable[[int], object], *actions: Callable[[], object]) -> list[float]:
    samples = []
    for turn in range(bench.options.repeats):
        prepare(turn)
        samples.append([seconds(action) for action in actions])
    return [statistics.median(times) for times in zip(*samples, strict=True)]


def splice(bench: Bench, conn: Connection) -> list[str]:
    keys, late = bench.scaled(KEYS), bench.scaled(LATE_EVENTS)
    conn.execute(f"""
        CREATE TABLE log AS SELECT id::bigint, md5(id || at::text) AS v, at
        FROM unnest('{{2024-01-01, 2024-12-01}}'::timestamp[]) AS at, generate_series(1, {keys}) AS id""")
    run = partial(snapshot, conn, "log", "spliced", "id", **LOG)
    run()
    conn.execute("CREATE TABLE by_hand (LIKE spliced INCLUDING INDEXES); INSERT INTO by_hand TABLE spliced")
    conn.execute("VACUUM ANALYZE")

    def land(turn: int) -> None:
        conn.execute(f"""
            TRUNCATE log;
            INSERT INTO log SELECT id, 'late', timestamp '2024-02-01' + {turn} * interval '1 day'
            FROM generate_series({turn + 1}, {keys}, {keys // late}) AS id;
            ANALYZE log""")

    ours, theirs = take_turns(bench, land, run, partial(conn.execute, SPLICE))
    check_equal(conn, "spliced", "by_hand")
    return [
        f"{late:,} late events into {keys:,} keys",
        duration(ours),
        "SQL",
        duration(theirs),
        ratio(theirs, ours, at_least=2),
    ]


def reread(bench: Bench, conn: Connection) -> list[str]:
    events = bench.scaled(KEYS)
    conn.execute(f"""
        CREATE TABLE log AS
        SELECT n / 4 AS id, n AS v, timestamp '2020-01-01' + n * interval '1 s' AS at,
               n % 4 = 3 AND n / 4 % 10 > 0 AS gone
        FROM generate_series(0, {events - 1}) AS n""")
    runs = [
        partial(snapshot, conn, "log", "deleted", "id", deleted_when="gone", **LOG),
        partial(snapshot, conn, "log", "live", "id", **LOG),
    ]
    for run in runs:
        run()
    conn.execute("VACUUM ANALYZE")
    deleted, live = take_turns(bench, lambda _: None, *runs)
    return [
        f"{events:,} events again, 90% of keys deleted",
        duration(deleted),
        "none deleted",
        duration(live),
        ratio(live, deleted),
    ]


def extracts(bench: Bench, conn: Connection, indexed: bool) -> list[str]:
    size = bench.scaled(EXTRACT_ROWS)
    conn.execute(f"""
        CREATE TABLE daily AS SELECT date '2024-01-01' + n AS ds, id, md5(id || '-' || (n + id) / 100) AS v
        FROM generate_series(1, {EXTRACTS}) AS n, generate_series(1, {size}) AS id""")
    if indexed:
        conn.execute("CREATE INDEX ON daily (ds)")
    conn.execute("VACUUM ANALYZE")

    def loop() -> None:
        for (day,) in rows(
            conn, f"SELECT (date '2024-01-01' + n)::text FROM generate_series(1, {EXTRACTS}) AS n"
        ):
            snapshot(conn, f"SELECT id, v FROM daily WHERE ds = '{day}'", "looped", "id", as_of=day)

    stacked = partial(snapshot, conn, "daily", "stacked", "id", extracted_at="ds")
    ours, theirs = take_turns(
        bench, lambda _: conn.execute("DROP TABLE IF EXISTS stacked, looped"), stacked, loop
    )
    check_equal(conn, "stacked", "looped")
    peer = "a loop of calls" + ", with an index" * indexed
    return [
        f"{EXTRACTS} extracts of {size:,} rows",
        duration(ours),
        peer,
        duration(theirs),
        ratio(theirs, ours, at_least=2),
    ]


def run(bench: Bench) -> Table:
    table = Table("Late data", ["name", "workload", "scd2", "against", "its time", "faster"])
    workloads: dict[str, Callable[[Bench, Connection], list[str]]] = {
        "splice": splice,
        "reread": reread,
        "extracts": partial(extracts, indexed=False),
        "indexed-extracts": partial(extracts, indexed=True),
    }
    for name, measure in workloads.items():
        if bench.wants(name):
            with bench.database() as database, database.connect() as conn:
                table.rows.append([name, *measure(bench, conn)])
    return table
