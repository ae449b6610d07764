"""Every function at sizes ten times apart, on the server's default settings."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from psycopg.errors import QueryCanceled

from bench.report import Table, duration, ratio
from bench.session import Bench, progress, seconds
from harness.cluster import Settings
from harness.database import Connection, value

GOAL = 15
# A call is given up at this many times what it took at the size before, so that a cliff cannot take all day.
PATIENCE = 100
LEAST_TIMEOUT = 5
FILLERS = ("n + {}", "'v' || n % (7 + {})")


@dataclass(frozen=True)
class Call:
    """Runs in a transaction that is rolled back. The timed query and `expected` each give one number."""

    name: str
    query: str
    expected: str
    before: str = ""
    # A call that is kept runs once, after `before` is committed.
    kept: bool = False


def counted(name: str, call: str, expected: str, before: str = "") -> Call:
    return Call(name, f"SELECT count(*) FROM {call}", expected, before)


def summed(name: str, column: str, call: str, expected: str, before: str = "", kept: bool = False) -> Call:
    return Call(name, f"SELECT sum({column}) FROM {call}", expected, before, kept)


def events(condition: str = "true") -> str:
    return f"SELECT count(*) FROM events WHERE {condition}"


def keys(condition: str = "true") -> str:
    return f"SELECT count(DISTINCT n) FROM events WHERE {condition}"


def load(source: str) -> str:
    return f"""scd2_snapshot('{source}', 'h', 'id', updated_at => 'at', on_duplicate => 'sequence',
                             as_of => '2023-01-01')"""


def correct(since: str) -> str:
    return f"scd2_correct('h', 'n % 10 = 0', {since}, NULL, set => 'v = -1 - v')"


def edit(condition: str) -> str:
    return f"UPDATE source SET v = -1 WHERE {condition}"


# Each key's events are spread evenly over 1,000 days, and each makes a version in h.
EARLY, LATE = "'2020-02-01 00:00:00.5'", "'2022-01-01'"
BETWEEN = f"at > {EARLY} AND at <= {LATE}"
RUN = "scd2_snapshot('source', 'h', hard_deletes => 'invalidate')"
CHANGE_ALL = f"{edit('true')}; SELECT {RUN}"
FIRST_RUN = "(SELECT min(run_id) FROM scd2_runs)"
LAST_RUN = "(SELECT max(run_id) FROM scd2_runs)"
HOT_KEY = "(SELECT id FROM hot)"
OVERLAP = "UPDATE h SET dbt_valid_to = dbt_valid_to + interval '1 ms' WHERE n % 10 = 0"
OVERLAPS = f"SELECT ({events('n % 10 = 0')}) - ({keys('n % 10 = 0')})"
COPY = "CREATE TABLE copy AS TABLE h"
DELAYED = """CREATE TABLE delayed AS SELECT * FROM events WHERE v % 4 = 0;
             UPDATE delayed SET at = at + interval '1 ms', v = -1"""
EXTRACTS = """CREATE TABLE daily AS
              SELECT id, v + day AS v, date '2024-01-01' + day AS ds FROM source, generate_series(1, 3) day"""
BACKFILL = (
    "scd2_snapshot('source', 'h', hard_deletes => 'invalidate', as_of => '2021-01-01', backfill => true)"
)

HISTORY_CALLS = [
    summed("load a log", "inserted + updated", load("events"), events(), kept=True),
    counted("current", "scd2_current(NULL::h)", keys()),
    counted("as_of", f"scd2_as_of(NULL::h, {LATE})", keys()),
    counted("as_of for each fact", "events e, scd2_as_of(NULL::h, e.at, e.id)", events()),
    counted("between", f"scd2_between(NULL::h, NULL, {LATE})", events(f"at < {LATE}")),
    summed(
        "lookup for each key", "(scd2_lookup('h', id) ->> 'v')::int", "source", "SELECT sum(v) FROM source"
    ),
    counted("history", f"scd2_history('h', {HOT_KEY})", events("n = 0")),
    counted("diff", f"scd2_diff(NULL::h, {EARLY}, {LATE})", keys(BETWEEN)),
    counted("changes", f"scd2_changes(NULL::h, {EARLY}, {LATE})", events(BETWEEN)),
    counted("spells", "scd2_spells(NULL::h, 'phase')", events("v % 2 = 0")),
    counted("join", "scd2_join(NULL::h, NULL::h, 'a.id = b.id')", events()),
    summed("stats", "total_rows", "scd2_stats('h')", events()),
    counted("validate", "scd2_validate('h')", "SELECT 0"),
    counted(
        "versions view",
        "past.h_versions WHERE version > 0",
        events(),
        "SELECT scd2_create_views('public', 'past')",
    ),
    summed("first snapshot", "inserted", "scd2_snapshot('source', 'new', 'id')", keys()),
    summed("snapshot, no change", "unchanged", RUN, keys()),
    summed("snapshot, 1%", "updated", RUN, keys("n % 100 = 0"), edit("n % 100 = 0")),
    summed("snapshot, all", "updated", RUN, keys(), edit("true")),
    summed("snapshot, deletions", "deleted", RUN, keys("n % 3 = 0"), "DELETE FROM source WHERE n % 3 = 0"),
    summed(
        "duplicates",
        "inserted",
        "scd2_snapshot('events', 'new', 'id', on_duplicate => 'latest', order_by => 'v')",
        keys(),
    ),
    summed("takeover", "unchanged", "scd2_snapshot('source', 'copy', 'id')", keys(), COPY),
    summed("new column", "updated", RUN, keys(), "ALTER TABLE source ADD extra int DEFAULT 1"),
    summed("the log again", "unchanged", load("events"), events()),
    summed("late events", "late", load("delayed"), events("v % 4 = 0"), DELAYED),
    summed("backfill", "updated", BACKFILL, keys(), edit("true")),
    summed(
        "extracts",
        "inserted + updated",
        "scd2_snapshot('daily', 'new', 'id', extracted_at => 'ds')",
        f"SELECT 3 * ({keys()})",
        EXTRACTS,
    ),
    summed("correct", "matched", correct("NULL"), events("n % 10 = 0")),
    counted(
        "since",
        f"scd2_since(NULL::h, {FIRST_RUN})",
        f"SELECT 2 * ({keys()})",
        CHANGE_ALL,
    ),
    summed("undo a snapshot", "reopened", "scd2_undo('h')", keys(), CHANGE_ALL),
    summed("undo a log", "removed", "scd2_undo('h', force => true)", events()),
    summed(
        "undo a correction",
        "removed",
        f"scd2_undo('h', {LAST_RUN})",
        keys("n % 10 = 0"),
        f"SELECT {correct(EARLY)}",
    ),
    counted("validate, faults", "scd2_validate('h')", OVERLAPS, OVERLAP),
    counted("repair", "scd2_repair('h')", OVERLAPS, OVERLAP),
    counted(
        "repair, all open",
        "scd2_repair('copy', 'id')",
        events("v > 0"),
        f"{COPY}; UPDATE copy SET dbt_valid_to = NULL",
    ),
    summed("erase", "versions", "scd2_erase('h', 'n % 10 = 0')", events("n % 10 = 0")),
    summed(
        "erase a column", "versions", "scd2_erase('h', 'n % 10 = 0', columns => 'note')", events("n % 10 = 0")
    ),
    summed("prune", "removed", f"scd2_prune('h', {LATE})", events(f"v > 0 AND at <= {LATE}")),
    summed("alter the open end", "changed_rows", "scd2_alter('h', valid_to_current => '9999-12-31')", keys()),
    summed(
        "alter the first start", "changed_rows", "scd2_alter('h', first_valid_from => '2000-01-01')", keys()
    ),
    counted("alter the key", "scd2_alter('h', key => 'n')", "SELECT 1"),
]

LOAD_EXTRACTS = "scd2_snapshot({}, 'h', 'id', extracted_at => 'at', hard_deletes => 'invalidate')"
BATCH = "format('SELECT * FROM events WHERE v BETWEEN %s AND %1$s + 99', low)"
IN_BATCHES = f"""
    CREATE INDEX ON events (v);
    CREATE PROCEDURE load_in_batches(INOUT versions bigint = 0) LANGUAGE plpgsql AS $$ BEGIN
        FOR low IN 0 .. (SELECT max(v) FROM events) BY 100 LOOP
            SELECT versions + inserted + updated INTO versions
            FROM {LOAD_EXTRACTS.format(BATCH)};
            COMMIT;
        END LOOP;
    END $$"""
RUN_CALLS = [
    summed("extracts in one call", "inserted + updated", LOAD_EXTRACTS.format("'events'"), events()),
    Call("extracts, 100 to a call", "CALL load_in_batches()", events(), IN_BATCHES, kept=True),
    summed("one more", "unchanged", "scd2_snapshot('source', 'h', exclude_cols => 'at')", keys()),
    Call("status", "SELECT count(s::text) FROM scd2_status s", "SELECT 1"),
    Call("runs", "SELECT count(r::text) FROM scd2_runs r", events("n = 0")),
    counted("changes", "scd2_changes(NULL::h)", events()),
    counted("since the first", f"scd2_since(NULL::h, {FIRST_RUN})", events()),
    summed("undo the first", "removed", f"scd2_undo('h', {FIRST_RUN})", keys()),
    summed("erase", "versions", "scd2_erase('h', 'n = 0')", events("n = 0")),
    summed("prune", "removed", f"scd2_prune('h', {LATE})", events(f"v > 0 AND at <= {LATE}")),
]

TABLES = "SELECT count(*) FROM pg_tables WHERE schemaname = 'shop'"
JOB_CALLS = [
    summed("track", "1", "scd2_track('shop.*', 'history.*')", TABLES, kept=True),
    summed("first run", "inserted", "scd2_run()", TABLES, kept=True),
    summed("run", "unchanged", "scd2_run()", TABLES),
    Call("status", "SELECT count(s::text) FROM scd2_status s", TABLES),
    Call("runs", "SELECT count(r::text) FROM scd2_runs r", TABLES),
    counted("create_views", "scd2_create_views('history', 'past', 'shop')", f"SELECT 3 * ({TABLES})"),
    counted("untrack", "scd2_untrack('history.*')", "SELECT 1"),
]

CAPTURE_CALLS = [
    summed("track", "1", "scd2_track('source', 'h', publication => 'p')", "SELECT 1", kept=True),
    summed("baseline", "inserted", "scd2_run()", "SELECT count(*) FROM source", kept=True),
    summed(
        "one transaction", "updated", "scd2_run()", "SELECT count(*) FROM source", edit("true"), kept=True
    ),
    summed(
        "a commit for each version of one key",
        "updated",
        "scd2_run()",
        "SELECT count(*) / 10 FROM source",
        """
        DO $$ BEGIN FOR i IN 1 .. (SELECT count(*) / 10 FROM source) LOOP
            SET LOCAL synchronous_commit = off; UPDATE source SET v = i WHERE id = 1; COMMIT;
        END LOOP; END $$""",
        kept=True,
    ),
]


def history(depths: str, key: str = "n", fillers: int = 0) -> str:
    """`depths` gives each key's number and its count of versions."""
    more = "".join(f", {FILLERS[i % 2].format(i)} AS c{i}" for i in range(fillers))
    return f"""
        CREATE TABLE events AS
        SELECT {key} AS id, n, v, v / 2 AS phase, md5(n::text) AS note {more},
               timestamptz '2020-01-01' + interval '24000 hours' * (v::float8 / depth) AS at
        FROM ({depths}) AS k (n, depth), generate_series(0, depth - 1) AS v ORDER BY at, hashint4(n);
        CREATE TABLE source AS SELECT DISTINCT ON (n) * FROM events ORDER BY n, v DESC;
        CREATE TABLE hot AS SELECT id FROM source WHERE n = 0;
        ANALYZE events, source, hot"""


def even(versions: int, depth: int = 2) -> str:
    return f"SELECT generate_series(0, {versions // depth - 1}), {depth}"


def many_tables(count: int) -> str:
    table = "CREATE TABLE shop.t{0} (id int PRIMARY KEY, v text); INSERT INTO shop.t{0} VALUES (1);"
    return "CREATE SCHEMA shop;" + "".join(map(table.format, range(count)))


def published(count: int) -> str:
    return f"""
        CREATE TABLE source AS SELECT generate_series(1, {count}) AS id, 0 AS v;
        ALTER TABLE source ADD PRIMARY KEY (id);
        CREATE PUBLICATION p FOR TABLE source"""


@dataclass(frozen=True)
class Shape:
    setup: Callable[[int], str]
    calls: list[Call] = field(default_factory=lambda: HISTORY_CALLS)
    unit: str = "versions"
    smallest: int = 1000
    largest: int = 100_000
    settings: Settings = field(default_factory=dict)
    by_default: bool = True


LOGICAL: Settings = {"wal_level": "logical", "max_slot_wal_keep_size": "10GB"}
SHAPES = {
    "plain": Shape(lambda n: history(even(n))),
    "skewed": Shape(
        lambda n: history(f"SELECT generate_series(1, {n // 4}), 2 UNION ALL SELECT 0, {n // 2}")
    ),
    "deep": Shape(lambda n: history(even(n, n // 100))),
    "wide": Shape(lambda n: history(even(n), fillers=50)),
    "float-key": Shape(lambda n: history(even(n), "n / 8::float8"), by_default=False),
    "array-key": Shape(lambda n: history(even(n), "ARRAY[n / 100, n % 100]"), by_default=False),
    "columns": Shape(lambda n: history(even(1000), fillers=n), HISTORY_CALLS, "columns", 10, 100),
    "runs": Shape(lambda n: history(even(10 * n, n)), RUN_CALLS, "runs", 10, 1000),
    "tables": Shape(many_tables, JOB_CALLS, "tables", 5, 500, {"max_locks_per_transaction": 512}),
    "captured": Shape(published, CAPTURE_CALLS, "rows", settings=LOGICAL),
}


def time_call(conn: Connection, call: Call, timeout: float) -> float:
    """Infinite if it was given up."""
    expected = value(conn, call.expected)

    def check() -> None:
        if (result := value(conn, call.query)) != expected:
            raise AssertionError(f"{call.name} gave {result}, not {expected}")

    if call.kept:
        conn.execute(call.before)
        return seconds(check)
    try:
        with conn.transaction(force_rollback=True):
            conn.execute(call.before)
            conn.execute(f"SET LOCAL statement_timeout = {round(timeout * 1000)}")
            return seconds(check)
    except QueryCanceled:
        return math.inf


def time_size(conn: Connection, shape: Shape, size: int, times: dict[str, list[float]]) -> None:
    conn.execute(shape.setup(size))
    for call in shape.calls:
        # Clears away what the call before rolled back.
        conn.execute("VACUUM")
        earlier = times[call.name][-1] if times[call.name] else LEAST_TIMEOUT
        if earlier == math.inf:
            continue
        timeout = max(PATIENCE * earlier, LEAST_TIMEOUT)
        taken = time_call(conn, call, timeout)
        # Once more, in case the machine was busy.
        if GOAL * earlier < taken < math.inf and not call.kept:
            conn.execute("VACUUM")
            taken = min(taken, time_call(conn, call, timeout))
        times[call.name].append(taken)


def sweep(bench: Bench, name: str, shape: Shape) -> list[list[str]]:
    largest = max(shape.largest * bench.options.scale, shape.smallest * 10)
    sizes = [shape.smallest * 10**step for step in range(10) if shape.smallest * 10**step <= largest]
    times: dict[str, list[float]] = {call.name: [] for call in shape.calls}
    for size in sizes:
        progress(f"scaling: {name}, {size:,}")
        with bench.database(shape.settings) as database, database.connect(prepare_threshold=None) as conn:
            time_size(conn, shape, size, times)
    lines = []
    for call, taken in times.items():
        before, after = max(itertools.pairwise(taken), key=lambda pair: pair[1] / pair[0])
        cells = ["given up" if time == math.inf else duration(time) for time in taken]
        lines.append(
            [name, call, f"{sizes[0]:,} {shape.unit}", ", ".join(cells), ratio(after, before, at_most=GOAL)]
        )
    return lines


def run(bench: Bench) -> Table:
    table = Table(
        "Scaling",
        ["name", "call", "first size", "times, at ten times the size each", "worst step"],
        notes=[
            "`--scale 10` adds a step, such as that to a million versions. The jobs have a larger lock table."
        ],
    )
    for name, shape in SHAPES.items():
        if bench.wants(name, shape.by_default):
            table.rows += sweep(bench, name, shape)
    return table
