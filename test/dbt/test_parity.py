"""On ordinary workloads, scd2 and real dbt write the same table, and can take turns writing one."""

import random
from dataclasses import dataclass, field

import pytest

from harness.database import fresh_database, rows, snapshot, value
from harness.dbt import DbtProject

# Who writes the shared table in each round. The last run of each sees a source that did not change.
TURNS = {
    "dbt_first": ["dbt", "dbt", "scd2", "dbt", "scd2", "scd2", "dbt"],
    "scd2_first": ["scd2", "dbt", "scd2", "scd2", "dbt", "dbt", "scd2"],
}
ROUNDS = 7
META_COLUMNS = ["dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted"]
KEYS = [(number, shop) for number in range(1, 16) for shop in ("north", "south")]
CHOICES = {
    "name": ["Ada", "ada", "O'Brien", "", "Zoë", None],
    "amount": ["0", "1.5", "1.50", "-7", None],
    "tags": ["{}", "{a}", "{a,b}", None],
    "details": ['{"a": 1}', '{"a": 1.0}', "null", None],
}


@dataclass
class Scenario:
    name: str
    strategy: str
    hard_deletes: str = "ignore"
    key: str | list[str] = "id"
    check_cols: str | list[str] = "all"
    dated: bool = False
    time_type: str = "timestamp"
    open_end: str | None = None
    renamed: dict[str, str] = field(default_factory=dict)

    def __post_init__(self):
        self.dated |= self.strategy == "timestamp"
        self.source = f"{self.name}_source"

    def dbt_config(self):
        return without_empty(
            unique_key=self.key,
            strategy=self.strategy,
            hard_deletes=self.hard_deletes,
            check_cols=self.strategy == "check" and self.check_cols,
            updated_at=self.dated and "changed_at",
            dbt_valid_to_current=self.open_end and f"'{self.open_end}'::timestamp",
            snapshot_meta_column_names=self.renamed,
        )

    def scd2_options(self):
        return without_empty(
            key=self.key,
            strategy=self.strategy,
            hard_deletes=self.hard_deletes,
            cols=self.check_cols if self.strategy == "check" else "changed_at",
            updated_at=self.strategy == "check" and self.dated and "changed_at",
            valid_to_current=self.open_end,
            meta_columns=self.renamed,
            time_zone="UTC",
        )


def without_empty(**settings):
    return {name: setting for name, setting in settings.items() if setting}


SCENARIOS = [
    *(
        Scenario(f"{strategy}_{mode}", strategy, mode)
        for strategy in ("check", "timestamp")
        for mode in ("ignore", "invalidate", "new_record")
    ),
    Scenario("some_columns", "check", "invalidate", key=["number", "shop"], check_cols=["name", "tags"]),
    Scenario("dated_check", "check", "invalidate", check_cols=["amount", "details"], dated=True),
    Scenario("composite_key", "timestamp", "new_record", key=["shop", "number"], time_type="timestamptz"),
    Scenario("expression_key", "timestamp", "invalidate", key="number || '-' || shop"),
    Scenario(
        "own_layout",
        "timestamp",
        "new_record",
        open_end="9999-12-31",
        renamed={name: name.removeprefix("dbt_") for name in META_COLUMNS},
    ),
]


@pytest.fixture(scope="module")
def database(cluster):
    """One database for all scenarios, so that dbt parses one project."""
    with fresh_database(cluster) as database:
        yield database


@pytest.fixture(scope="module")
def dbt(database, tmp_path_factory):
    project = DbtProject(tmp_path_factory.mktemp("parity"), database)
    for scenario in SCENARIOS:
        for table in ("dbt", *TURNS):
            query = f"select * from {scenario.source}"
            project.add_snapshot(f"{scenario.name}_{table}", query, **scenario.dbt_config())
    return project


def edit_source(conn, table, rng):
    """What an application does: inserts, updates, deletions and returns, each stamping its row."""
    for index, (number, shop) in enumerate(KEYS):
        roll = rng.random()
        if roll < 0.15:
            conn.execute(f"DELETE FROM {table} WHERE id = %s", [index])
        elif roll < 0.6:
            edited = rng.choice(list(CHOICES))
            conn.execute(
                f"""
                INSERT INTO {table} VALUES (%s, %s, %s, %s, %s, %s, %s, now())
                ON CONFLICT (id) DO UPDATE SET {edited} = excluded.{edited}, changed_at = now()
                """,
                [index, number, shop, *(rng.choice(choices) for choices in CHOICES.values())],
            )


def clock(conn):
    return value(conn, "SELECT clock_timestamp()::timestamp")


def history(conn, scenario, table, runs):
    """The table's rows, with each engine's reading of the clock replaced by the number of the run."""

    def comparable(time):
        return next(
            (f"run {n}" for n, (start, end) in enumerate(runs) if time and start <= time <= end), time
        )

    meta = {name: scenario.renamed.get(name, name) for name in META_COLUMNS}
    is_tombstone = f"{meta['dbt_is_deleted']} = 'True'" if scenario.hard_deletes == "new_record" else "false"
    # An id that hashes a run time cannot be equal.
    scd_id = f"CASE WHEN NOT {is_tombstone} THEN {meta['dbt_scd_id']} END" if scenario.dated else "NULL"
    query = f"""
        SELECT (id, number, shop, name, amount, tags, details, changed_at)::text, {is_tombstone}, {scd_id},
               ARRAY[{meta["dbt_updated_at"]}, {meta["dbt_valid_from"]}, {meta["dbt_valid_to"]}]::timestamp[]
        FROM {scenario.name}_{table} ORDER BY id, {meta["dbt_valid_from"]}
    """
    return [(*row, *map(comparable, times)) for *row, times in rows(conn, query)]


def column_names(conn, table):
    return [column.name for column in conn.execute(f"TABLE {table}").description]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_scd2_and_dbt_write_the_same_table(conn, dbt, scenario):
    rng = random.Random(scenario.name)
    conn.execute(
        f"""
        CREATE TABLE {scenario.source} (id int PRIMARY KEY, number int, shop text, name text, amount numeric,
                                        tags text[], details jsonb, changed_at {scenario.time_type})
        """
    )
    runs = []
    for turn in range(ROUNDS):
        if turn < ROUNDS - 1:
            edit_source(conn, scenario.source, rng)
        tables = {engine: [f"{scenario.name}_{engine}"] for engine in ("dbt", "scd2")}
        for table, writers in TURNS.items():
            tables[writers[turn]].append(f"{scenario.name}_{table}")

        start = clock(conn)
        dbt.snapshot(*tables["dbt"])
        for table in tables["scd2"]:
            snapshot(conn, scenario.source, table, **scenario.scd2_options())
        runs.append((start, clock(conn)))

        expected = history(conn, scenario, "dbt", runs)
        for table in ("scd2", *TURNS):
            assert history(conn, scenario, table, runs) == expected, f"table {table} after run {turn}"

    assert len(expected) > len(KEYS), "the workload replaced too few versions to show anything"
    assert column_names(conn, f"{scenario.name}_scd2") == column_names(conn, f"{scenario.name}_dbt")
