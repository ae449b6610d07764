"""Views and lookups on deep keys against hand-written SQL, and lookups at ten times the input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench import lookup_sql as sql
from bench.report import Table, duration, ratio
from bench.session import Bench, progress
from bench.suites.lookups import check_results_agree, load, race_point_query
from harness.database import Connection, Database, rows, snapshot, value

KEYS = 100_000
DEEP_VERSIONS = 200_000
FACTS = 50_000
SMALL_VERSIONS = 40_000
VIEW_GOAL = 1.2
DEEP_GOAL = 2
GROWTH_GOAL = 15
# The server's defaults, but for work that would land on one query by chance.
SETTINGS = {"autovacuum": "off", "jit": "off"}
SETUP = f"SET scd2.as_of = '{sql.MIDDLE}'"

COLUMNS = ", ".join(sql.COLUMNS)
BY_HAND = {
    "customers": f"SELECT {COLUMNS} FROM customers WHERE {sql.valid_at(repr(sql.MIDDLE))}",
    "customers_current": f"SELECT {COLUMNS} FROM customers WHERE dbt_valid_to IS NULL",
    "customers_versions": f"""
        SELECT dbt_scd_id, row_number() OVER (PARTITION BY id ORDER BY dbt_valid_from), dbt_valid_from,
               dbt_valid_to, dbt_valid_to IS NULL, {COLUMNS} FROM customers""",
}
LATEST = """
    SELECT f.at, c.v FROM {facts} AS f LEFT JOIN LATERAL (
        SELECT * FROM deep WHERE id = f.id AND dbt_valid_from <= f.at ORDER BY dbt_valid_from DESC LIMIT 1
    ) AS c ON c.dbt_valid_to > f.at OR c.dbt_valid_to IS NULL
"""
KEYED = "SELECT f.at, c.v FROM {facts} AS f LEFT JOIN LATERAL scd2_as_of(NULL::deep, f.at, f.id) AS c ON true"
LOOKUP = "SELECT at, (scd2_lookup('deep', id, at) ->> 'v')::int FROM {facts}"
# It looks up a live key, and gives the same rows as LOOKUP does for a deleted one.
LIVE_LOOKUP = "SELECT at + interval '10 years', (scd2_lookup('deep', id, at) ->> 'none')::int FROM during"


@dataclass(frozen=True)
class Race:
    name: str
    ours: str
    by_hand: str
    goal: float


def view_races(kind: str, view: str) -> list[Race]:
    shapes = {
        "report": "SELECT region_id, sum(balance) FROM {} AS c GROUP BY 1",
        "join": "SELECT count(*), max(email) FROM facts JOIN {} AS c ON c.id = customer_id",
        "small-join": "SELECT count(*), max(email) FROM (TABLE facts LIMIT 100) AS f "
        "JOIN {} AS c ON c.id = customer_id",
    }
    return [
        Race(
            f"view-{kind}-{name}", query.format(f"past.{view}"), query.format(f"({BY_HAND[view]})"), VIEW_GOAL
        )
        for name, query in shapes.items()
    ]


VIEWS = {"as-of": "customers", "current": "customers_current", "versions": "customers_versions"}
RACES = [
    *(race for kind, view in VIEWS.items() for race in view_races(kind, view)),
    Race("deep-as-of", KEYED.format(facts="during"), LATEST.format(facts="during"), DEEP_GOAL),
    Race("deep-as-of-deleted", KEYED.format(facts="later"), LATEST.format(facts="later"), DEEP_GOAL),
    Race("deep-lookup-deleted", LOOKUP.format(facts="later"), LIVE_LOOKUP, DEEP_GOAL),
]

# For each call on a table of n versions of one key, and one version of another: the rows that it returns.
GROWING: dict[str, tuple[str, Callable[[int], int]]] = {
    "grow-join": ("scd2_join(NULL::{0}, NULL::{0}, 'a.id = b.id')", lambda n: n + 1),
    "grow-join-filter": ("scd2_join(NULL::{0}, NULL::{0}, 'a.id = b.id AND b.v >= 0')", lambda n: n + 1),
    "grow-join-inequality": (
        "scd2_join(NULL::{0}, NULL::{0}, 'a.id = b.id AND a.v <= b.v')",
        lambda n: n + 1,
    ),
    "grow-join-lasting": ("scd2_join(NULL::{0}, NULL::{0}, 'a.id * 0 = b.id * 0')", lambda n: 3 * n + 1),
    "grow-changes": ("scd2_changes(NULL::{0})", lambda n: n + 1),
    "grow-diff": ("scd2_diff(NULL::{0}, '2020-01-02')", lambda _: 1),
    "grow-spells": ("scd2_spells(NULL::{0}, 'v')", lambda n: n + 1),
    "grow-history": ("scd2_history('{0}', 1)", lambda n: n),
}


def load_deep(conn: Connection, table: str, versions: int, keys: int) -> None:
    log = f"""
        SELECT 1 AS id, v, timestamptz '2020-01-01' + v * interval '10 min' AS at
        FROM generate_series(1, {versions}) AS v
        UNION ALL SELECT id, 0, '2020-01-01' FROM generate_series(2, {keys}) AS id
    """
    snapshot(conn, log, table, "id", strategy="timestamp", updated_at="at", on_duplicate="sequence")


def load_all(bench: Bench, database: Database) -> None:
    load(database, bench.scaled(KEYS), bench.scaled(FACTS), {"customers"})
    versions, facts = bench.scaled(DEEP_VERSIONS), bench.scaled(FACTS)
    with database.connect() as conn:
        conn.execute("SELECT scd2_create_views('public', 'past')")
        load_deep(conn, "deep", versions, 10_000)
        load_deep(conn, "small", bench.scaled(SMALL_VERSIONS), 2)
        load_deep(conn, "large", 10 * bench.scaled(SMALL_VERSIONS), 2)
        conn.execute(f"""
            UPDATE deep SET dbt_valid_to = dbt_valid_from + interval '10 min' WHERE v = {versions};
            CREATE TABLE during AS
            SELECT 1 AS id, timestamptz '2020-01-01' + n * interval '10 min' * {versions} / {facts} AS at
            FROM generate_series(1, {facts}) AS n;
            CREATE TABLE later AS SELECT id, at + interval '10 years' AS at FROM during""")
        conn.execute("VACUUM (FREEZE, ANALYZE)")


def time_queries(bench: Bench, database: Database, *queries: str) -> list[float]:
    with database.connect() as conn:
        actions = {query: partial(rows, conn, f"SELECT count(r.*) FROM ({query}) AS r") for query in queries}
        return list(bench.medians(actions).values())


def run(bench: Bench) -> Table:
    table = Table(
        "Views, deep keys and growth, under default settings",
        ["name", "scd2", "compared with", "cost"],
        notes=[
            f"Views are on {bench.scaled(KEYS):,} keys with {sql.VERSIONS} versions each, and a deep key has "
            f"{bench.scaled(DEEP_VERSIONS):,}. Both are compared with hand-written SQL, except that "
            "scd2_lookup of a deleted key is compared with that of a live one. Growth compares a key of "
            f"{10 * bench.scaled(SMALL_VERSIONS):,} versions with one of {bench.scaled(SMALL_VERSIONS):,}."
        ],
    )
    races = [race for race in RACES if bench.wants(race.name)]
    points = [kind for kind in VIEWS if bench.wants(f"view-{kind}-key")]
    growing = [name for name in GROWING if bench.wants(name)]
    if not (races or points or growing):
        return table

    def add(name: str, times: list[float], goal: float) -> None:
        table.rows.append([name, *map(duration, times), ratio(times[0], times[1], at_most=goal)])
        progress(f"reading: {', '.join(table.rows[-1])}")

    with bench.database(SETTINGS) as database:
        load_all(bench, database)
        database.cluster.psql(f"ALTER DATABASE {database.name} {SETUP}")
        for race in races:
            check_results_agree(database, {"scd2": race.ours, "by hand": race.by_hand}, SETUP)
            add(race.name, time_queries(bench, database, race.ours, race.by_hand), race.goal)
        for kind in points:
            view = VIEWS[kind]
            ours, by_hand = (
                f"SELECT * FROM {rows} AS c WHERE id = :id" for rows in (f"past.{view}", f"({BY_HAND[view]})")
            )
            check_results_agree(
                database, {"scd2": ours.replace(":id", "7"), "by hand": by_hand.replace(":id", "7")}, SETUP
            )
            times = race_point_query(bench, database, "prepared", ours, by_hand, keys=bench.scaled(KEYS))
            add(f"view-{kind}-key", times, VIEW_GOAL)
        for name in growing:
            call, expected = GROWING[name]
            with database.connect() as conn:
                if value(conn, f"SELECT count(*) FROM {call.format('small')}") != expected(
                    bench.scaled(SMALL_VERSIONS)
                ):
                    raise AssertionError(f"{name} gives the wrong number of rows")
            queries = [f"SELECT * FROM {call.format(size)}" for size in ("large", "small")]
            add(name, time_queries(bench, database, *queries), GROWTH_GOAL)
    return table
