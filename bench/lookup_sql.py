"""The data of the lookups suite, and the hand-written SQL that each lookup races."""

from dataclasses import dataclass, replace

VERSIONS = 10
REGIONS = 1000
MIDDLE = "2025-06-01"
COLUMNS = ["id", "name", "email", "region_id", "balance", "active"]
TYPES = "CREATE EXTENSION citext; CREATE TYPE grade AS ENUM ('low', 'middle', 'high')"


def key_of(table: str) -> list[str]:
    return ["grade", "id"] if table == "graded" else ["id"]


def history(keys: int, seed: int, columns: str, key: str = "id", last_column: str = "") -> str:
    """A version a month for each key, at random moments, in the order that runs would have written them.

    One in fifty ends in a deletion.
    """

    def start(version: str) -> str:
        second = f"abs(hashint4extended(id * 16 + {version}, {seed}) % 2500000)"
        return f"timestamptz '2025-01-01' + (({version}) * 2592000 + {second}) * interval '1 second'"

    return f"""
        SELECT {key} AS id, {columns}, md5(id || '|' || v) AS dbt_scd_id, since AS dbt_updated_at,
               since AS dbt_valid_from, until AS dbt_valid_to {last_column}
        FROM generate_series(1, {keys}) AS id, generate_series(0, {VERSIONS - 1}) AS v, LATERAL (
            SELECT {start("v")} AS since,
                   CASE WHEN hashint4(id * 16 + v + {seed}) % 50 = 0 THEN {start("v")} + interval '1 day'
                        WHEN v < {VERSIONS - 1} THEN {start("v + 1")} END AS until
        ) AS period
        ORDER BY since
    """


def histories(keys: int) -> dict[str, str]:
    customer = f"""
        'Customer ' || id AS name, 'c' || id || '.' || v / 3 || '@example.com' AS email,
        1 + (id + v / 4) % {REGIONS} AS region_id, (id % 1000 + v * 1.25)::numeric AS balance,
        v <> 7 AS active
    """
    return {
        "customers": history(keys, 1, customer),
        "members": history(keys, 4, customer, "'member-' || md5(id::text)", ", 'False' AS dbt_is_deleted"),
        "handles": history(keys, 5, customer, "('Member-' || md5(id::text))::citext"),
        "graded": history(keys, 6, f"(enum_range(NULL::grade))[1 + id % 3] AS grade, {customer}"),
        "accounts": history(keys, 2, "'plan ' || v AS plan"),
        "regions": history(REGIONS, 3, "'Manager ' || v AS manager"),
    }


def facts(count: int, keys: int) -> str:
    return f"""
        SELECT n, 1 + abs(hashint4(n) % {keys}) AS customer_id,
               timestamptz '2025-01-01' + n * interval '300 days' / {count} AS at
        FROM generate_series(1, {count}) AS n
    """


def valid_at(time: str) -> str:
    return f"dbt_valid_from <= {time} AND (dbt_valid_to > {time} OR dbt_valid_to IS NULL)"


AS_OF = "SELECT * FROM scd2_as_of(NULL::customers, :at) WHERE id = :id"
LOOKUP = "SELECT scd2_lookup('customers', :id, :at)"
BY_HAND = f"SELECT * FROM customers WHERE id = :id AND {valid_at(':at')}"
JSON_BY_HAND = BY_HAND.replace("*", "to_jsonb(customers)")


@dataclass(frozen=True)
class Contest:
    name: str
    ours: str
    by_hand: dict[str, str]
    tables: tuple[str, ...] = ("customers",)
    goal: float = 1
    isolation: str = "read committed"


def change_columns(old: str, new: str, before: str, after: str, table: str = "customers") -> str:
    """`old` and `new` qualify the columns of two versions, and `before` and `after` are their whole rows."""
    differing = ", ".join(
        f"CASE WHEN {old}.{c} IS DISTINCT FROM {new}.{c} THEN '{c}' END" for c in COLUMNS[1:]
    )
    key = ", ".join(f"'{part}', coalesce({old}.{part}, {new}.{part})" for part in key_of(table))
    return f"""
        CASE WHEN {old}.id IS NULL THEN 'insert' WHEN {new}.id IS NULL THEN 'delete'
             ELSE 'update' END AS change,
        jsonb_build_object({key}) AS key,
        CASE WHEN {old}.id = {new}.id THEN array_remove(ARRAY[{differing}], NULL) END AS changed_columns,
        {before} AS before, {after} AS after
    """


def nearby(since: str, until: str) -> str:
    """A redundant test that dismisses most versions cheaply. IS TRUE keeps it away from the index."""
    return f"(dbt_valid_from <= '{until}') IS TRUE AND (dbt_valid_to > '{since}' OR dbt_valid_to IS NULL)"


def diff(name: str, since: str, until: str, table: str = "customers") -> Contest:
    ended = f"dbt_valid_from <= '{since}' AND dbt_valid_to > '{since}' AND dbt_valid_to <= '{until}'"
    started = f"dbt_valid_from > '{since}' AND {valid_at(repr(until))}"
    old, new = (", ".join(f"{side}.{column}" for column in COLUMNS) for side in "on")

    def joined(rows: str) -> str:
        return f"""
            SELECT {change_columns("o", "n", "o.whole", "n.whole", table)}
            FROM (SELECT * FROM {rows} WHERE {ended}) AS o
            FULL JOIN (SELECT * FROM {rows} WHERE {started}) AS n USING ({", ".join(key_of(table))})
            WHERE ({old}) IS DISTINCT FROM ({new})
        """

    wanted = f"{nearby(since, until)} AND ({ended} OR {started})"
    versions = f"SELECT c AS whole, * FROM {table} AS c"
    return Contest(
        name,
        f"SELECT * FROM scd2_diff(NULL::{table}, '{since}', '{until}')",
        {
            "two scans": joined(f"({versions}) AS v"),
            "one scan": f"WITH v AS MATERIALIZED ({versions} WHERE {wanted}) {joined('v')}",
        },
        (table,),
    )


def changes(name: str, since: str, until: str) -> Contest:
    ended, started = (
        f"{time} > '{since}' AND {time} <= '{until}'" for time in ("dbt_valid_to", "dbt_valid_from")
    )
    self_join = f"""
        SELECT {change_columns("o", "n", "o.whole", "n.whole")},
               coalesce(n.dbt_valid_from, o.dbt_valid_to) AS changed_at
        FROM (SELECT c AS whole, * FROM customers AS c WHERE {ended}) AS o
        FULL JOIN (SELECT c AS whole, * FROM customers AS c WHERE {started}) AS n
        ON o.id = n.id AND o.dbt_valid_to = n.dbt_valid_from
    """
    window = f"""
        SELECT {change_columns("(o)", "(n)", "o", "n")}, changed_at
        FROM (
            SELECT c AS whole, dbt_valid_from, dbt_valid_to, lead(dbt_valid_from) OVER w AS next_from,
                   CASE WHEN lag(dbt_valid_to) OVER w = dbt_valid_from THEN lag(c) OVER w END AS previous
            FROM customers AS c WHERE {nearby(since, until)} AND ({ended} OR {started})
            WINDOW w AS (PARTITION BY id ORDER BY dbt_valid_from)
        ) AS v, LATERAL (
            VALUES (previous, whole, dbt_valid_from), (whole, NULL, nullif(dbt_valid_to, next_from))
        ) AS events (o, n, changed_at)
        WHERE changed_at > '{since}' AND changed_at <= '{until}'
    """
    return Contest(
        name,
        f"SELECT * FROM scd2_changes(NULL::customers, '{since}', '{until}')",
        {"self-join": self_join, "window": window},
    )


def join(name: str, table: str, column: str) -> Contest:
    """By hand, filling the gaps in b's timeline first leaves one plain join."""
    by_window = f"""
        SELECT id, since, until, NULL FROM (
            SELECT id, dbt_valid_to AS since, lead(dbt_valid_from, 1, 'infinity') OVER w AS until
            FROM {table} WINDOW w AS (PARTITION BY id ORDER BY dbt_valid_from)
        ) AS later WHERE since < until
        UNION ALL SELECT id, '-infinity', min(dbt_valid_from), NULL FROM {table} GROUP BY id
    """
    by_ranges = f"""
        SELECT id, lower(gap), upper(gap), NULL FROM (
            SELECT id, range_agg(tstzrange(dbt_valid_from, dbt_valid_to)) AS periods FROM {table} GROUP BY id
        ) AS keys, unnest('{{[-infinity,infinity)}}' - periods) AS gap
    """

    def joined(gaps: str) -> str:
        return f"""
            SELECT greatest(a.dbt_valid_from, since) AS valid_from,
                   nullif(least(a.dbt_valid_to, until), 'infinity') AS valid_to, a, b
            FROM customers AS a LEFT JOIN (
                SELECT id, dbt_valid_from, coalesce(dbt_valid_to, 'infinity'), b FROM {table} AS b
                UNION ALL {gaps}
            ) AS filled (id, since, until, b)
            ON a.{column} = filled.id AND a.dbt_valid_from < until
               AND (since < a.dbt_valid_to OR a.dbt_valid_to IS NULL)
        """

    return Contest(
        name,
        f"SELECT * FROM scd2_join(NULL::customers, NULL::{table}, 'a.{column} = b.id')",
        {"window": joined(by_window), "ranges": joined(by_ranges)},
        ("customers", table),
    )


FACT_JOIN = "SELECT f.n, c.email FROM facts AS f LEFT JOIN {} AS c ON c.id = f.customer_id"

CONTESTS = [
    Contest(
        "fact-join",
        FACT_JOIN.format("LATERAL scd2_as_of(NULL::customers, f.at)"),
        {"join": f"{FACT_JOIN.format('customers')} AND {valid_at('f.at')}"},
        ("customers", "facts"),
        goal=1.2,
    ),
    diff("diff-day", MIDDLE, "2025-06-02"),
    diff("diff-quarter", MIDDLE, "2025-09-01"),
    diff("diff-text-day", MIDDLE, "2025-06-02", "members"),
    diff("diff-text-quarter", MIDDLE, "2025-09-01", "members"),
    diff("diff-citext-day", MIDDLE, "2025-06-02", "handles"),
    diff("diff-citext-quarter", MIDDLE, "2025-09-01", "handles"),
    diff("diff-enum-day", MIDDLE, "2025-06-02", "graded"),
    diff("diff-enum-quarter", MIDDLE, "2025-09-01", "graded"),
    replace(diff("diff-serializable-day", MIDDLE, "2025-06-02"), isolation="serializable"),
    replace(diff("diff-serializable-quarter", MIDDLE, "2025-09-01"), isolation="serializable"),
    changes("changes-day", MIDDLE, "2025-06-02"),
    changes("changes-all", "-infinity", "infinity"),
    join("join-small", "regions", "region_id"),
    join("join-large", "accounts", "id"),
]
