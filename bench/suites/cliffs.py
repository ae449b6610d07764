"""Shapes next to the everyday ones, each beside what it should cost."""

import statistics
from collections.abc import Callable
from functools import partial

from bench.handwritten import small_batch
from bench.report import ABSENT, Table, duration, ratio
from bench.session import Bench, progress, seconds
from harness.database import Connection, rows, value

# Our time, the other side's, and the finder that we used.
Timing = tuple[float, float, str]
SCOPE = "id BETWEEN 500 AND 600"


def _last_finder(conn: Connection, target: str) -> str:
    query = "SELECT finder FROM scd2_runs WHERE target = %s::regclass ORDER BY run_id DESC LIMIT 1"
    return str(value(conn, query, target) or "")


def _race(bench: Bench, conn: Connection, change: str, ours: str, other: str) -> Timing:
    """The statements keep tables `ours` and `other`, of a source with columns id and v."""
    samples: list[list[float]] = [[], []]
    for _ in range(bench.options.repeats):
        conn.execute(change)
        for times, statement in zip(samples, (ours, other), strict=True):
            times.append(seconds(partial(conn.execute, statement)))
    digest = "SELECT count(*), sum(hash_record_extended(ROW(id, v, dbt_valid_to IS NULL), 0)) FROM {}"
    if rows(conn, digest.format("ours")) != rows(conn, digest.format("other")):
        raise AssertionError(f"the tables disagree after {ours}")
    return statistics.median(samples[0]), statistics.median(samples[1]), _last_finder(conn, "ours")


def _create_source(conn: Connection, count: int) -> None:
    conn.execute(f"""
        CREATE TABLE source AS SELECT n AS id, 1 AS region, 0 AS v, md5(n::text) AS note
        FROM generate_series(1::bigint, {count}) AS n""")
    conn.execute("VACUUM (ANALYZE) source")


def _batch(scope: str | None, bench: Bench, conn: Connection) -> Timing:
    _create_source(conn, bench.scaled(1_000_000))
    conn.execute("""
        SELECT scd2_snapshot('source', 'ours', 'id');
        CREATE TABLE other AS TABLE ours;
        CREATE UNIQUE INDEX ON other (id) WHERE dbt_valid_to IS NULL;
        CREATE TABLE batch AS SELECT * FROM source WHERE id BETWEEN 500 AND 599""")
    conn.execute("VACUUM (ANALYZE)")
    options = f", hard_deletes => 'invalidate', delete_scope => '{scope}'" if scope else ""
    ours = f"SELECT scd2_snapshot('batch', 'ours'{options})"
    return _race(bench, conn, "UPDATE batch SET v = v + 1", ours, small_batch("batch", "other", scope))


def _deep(key: str, new_region: str, bench: Bench, conn: Connection) -> Timing:
    """Each run has a new key, whose past must be looked up. The other table's never has a NULL part."""
    _create_source(conn, bench.scaled(10_000))
    conn.execute("CREATE TABLE plain AS TABLE source")
    ours = f"SELECT scd2_snapshot('source', 'ours', $${key}$$)"
    other = "SELECT scd2_snapshot('plain', 'other', 'id, region')"
    past = """
        SELECT s.*, md5(id || 'x' || n), now(), date '2020-01-01' + n, date '2020-01-02' + n
        FROM source s, generate_series(1, 99) AS n ORDER BY hashint8(id * 100 + n)"""
    conn.execute(f"{ours}; {other}; INSERT INTO ours {past}; INSERT INTO other {past}")
    conn.execute("VACUUM (ANALYZE)")
    change = "".join(
        f"""UPDATE {table} SET v = v + 1 WHERE id % 100 = 0;
            INSERT INTO {table} SELECT max(id) + 1, {region}, 0, '' FROM {table};"""
        for table, region in (("source", new_region), ("plain", "1"))
    )
    return _race(bench, conn, change, ours, other)


def _filter(bench: Bench, conn: Connection) -> Timing:
    """The other source has the same filter, and a plan without workers."""
    _create_source(conn, bench.scaled(1_000_000))
    call = "SELECT scd2_snapshot('SELECT * FROM source WHERE id % 10 = 0', '{}', 'id')"
    ours, other = (
        call.format("ours"),
        f"SET LOCAL max_parallel_workers_per_gather = 0; {call.format('other')}",
    )
    conn.execute(f"{ours}; {other}")
    return _race(bench, conn, "UPDATE source SET v = v + 1 WHERE id % 10000 = 0", ours, other)


def _statistics(bench: Bench, conn: Connection) -> Timing:
    numbers = f"FROM generate_series(1, {bench.scaled(200_000)}) AS n"
    conn.execute(f"""
        SELECT scd2_snapshot('SELECT n AS id, n AS account, n % 10 AS region {numbers}', 'c', 'id'),
               scd2_snapshot('SELECT n AS id, n AS customer, n % 5 AS kind {numbers}', 'o', 'id') AS o""")
    join = """
        SELECT count(*) FROM scd2_current(NULL::c) c JOIN scd2_current(NULL::o) o ON o.customer = c.account
        WHERE region = 1 AND kind = 1"""
    query = {"join": partial(conn.execute, join)}
    count, before = value(conn, join), bench.medians(query)["join"]
    conn.execute("ANALYZE c, o")
    if value(conn, join) != count:
        raise AssertionError("the joins disagree")
    return before, bench.medians(query)["join"], ""


# What is timed, beside what, and the most that it may cost.
SHAPES: dict[str, tuple[str, str, float, Callable[[Bench, Connection], Timing]]] = {
    "batch": ("100 rows into a million keys", "SQL", 0.67, partial(_batch, None)),
    "scope": ("the same with a delete_scope", "SQL", 0.67, partial(_batch, SCOPE)),
    "concat": (
        "a concat() key, 100 versions each",
        "two columns",
        2,
        partial(_deep, "concat(id, '-', region)", "1"),
    ),
    "null-part": ("a new key with a NULL part", "no NULL", 2, partial(_deep, "id, region", "NULL")),
    "filter": ("a filter with a parallel plan", "a serial plan", 1.2, _filter),
    "statistics": ("a join straight after a first load", "after ANALYZE", 1.5, _statistics),
}


def run(bench: Bench) -> Table:
    table = Table("Cliffs", ["name", "shape", "scd2", "beside", "its time", "cost", "finder"])
    for name, (description, peer, goal, measure) in SHAPES.items():
        if not bench.wants(name):
            continue
        progress(f"{name}: {description}")
        with bench.database() as database, database.connect(prepare_threshold=None) as conn:
            ours, other, finder = measure(bench, conn)
        cost = ratio(ours, other, at_most=goal)
        table.rows.append([name, description, duration(ours), peer, duration(other), cost, finder or ABSENT])
    return table
