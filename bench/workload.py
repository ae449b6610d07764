"""A source table, and how it changes between runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from bench.session import TUNED
from harness.cluster import Settings
from harness.database import Connection

# Each column is an expression of the row's number. Edits need id, amount and updated_at.
MIXED_COLUMNS = {
    "id": "n",
    "name": "'Customer ' || n",
    "email": "'customer' || n || '@example.com'",
    "city": "(ARRAY['Lisbon', 'Oslo', 'Buenos Aires', 'Nairobi', 'Osaka'])[n % 5 + 1]",
    "note": "CASE WHEN n % 4 = 0 THEN md5(n::text) END",
    "tier": "(n % 7)::smallint",
    "visits": "(n % 1000)::int",
    "amount": "(n % 100000 / 100.0)::numeric(12, 2)",
    "score": "n % 977 / 9.77::float8",
    "active": "n % 3 > 0",
    "born": "date '1950-01-01' + (n % 20000)::int",
    "updated_at": "timestamp '2020-01-01' + n * interval '1 second'",
}
PARTITIONS = 8
EVENTS_PER_KEY = 10


@dataclass(frozen=True)
class Workload:
    name: str
    description: str
    rows: int
    # The share of rows updated before each run. A tenth as many are inserted, and as many deleted.
    updated: float = 0.01
    # A log only grows: its updates are new events.
    source: Literal["table", "rebuilt", "view", "partitioned", "log"] = "table"
    columns: Mapping[str, str] = field(default_factory=lambda: MIXED_COLUMNS)
    key: tuple[str, ...] = ("id",)
    strategy: Literal["check", "timestamp"] = "check"
    first_load: bool = False
    # Whether the hand-written SQL has scd2's index for lookups too.
    same_indexes: bool = False
    # A query for the history that every engine starts from, in place of its own first run.
    earlier_history: str | None = None
    called_through: Literal["sql", "dbt", "pg_cron"] = "sql"
    settings: Settings = field(default_factory=lambda: TUNED)
    max_repeats: int | None = None
    # How many times faster than each peer scd2 is meant to be.
    goals: Mapping[str, float] = field(default_factory=dict)

    @property
    def relation(self) -> str:
        return "source_view" if self.source == "view" else "source"

    def create_source(self, conn: Connection) -> None:
        columns = self.columns
        if self.source == "log":
            columns = {**columns, "id": f"n % {self.rows // EVENTS_PER_KEY}"}
        if self.source == "partitioned":
            conn.execute(f"CREATE TEMP TABLE shape AS {_generate(columns, 1, 0)}")
            conn.execute("CREATE TABLE source (LIKE shape) PARTITION BY HASH (id)")
            for part in range(PARTITIONS):
                bounds = f"MODULUS {PARTITIONS}, REMAINDER {part}"
                conn.execute(f"CREATE TABLE source_{part} PARTITION OF source FOR VALUES WITH ({bounds})")
            conn.execute(f"INSERT INTO source {_generate(columns, 1, self.rows)}")
        else:
            conn.execute(f"CREATE TABLE source AS {_generate(columns, 1, self.rows)}")
        if self.source not in ("rebuilt", "log"):
            conn.execute(f"ALTER TABLE source ADD PRIMARY KEY ({', '.join(self.key)})")
        if self.source == "view":
            conn.execute("CREATE VIEW source_view AS SELECT * FROM source WHERE id > 0")
        conn.execute("VACUUM (ANALYZE) source")

    def change_source(self, conn: Connection, turn: int) -> None:
        """Each turn edits other rows, spread evenly over the table, so no state has to be restored."""
        if not self.updated:
            return
        every = round(1 / self.updated)
        if self.source == "log":
            events = {**self.columns, "updated_at": "localtimestamp + n * interval '1 microsecond'"}
            events["id"] = f"(n * {every // EVENTS_PER_KEY} + {turn}) % {self.rows // EVENTS_PER_KEY}"
            conn.execute(f"INSERT INTO source {_generate(events, 1, self.rows // every)}")
        else:
            added = self.rows // (10 * every)
            first = self.rows + turn * added + 1
            conn.execute(
                f"""
                DELETE FROM source WHERE (id + {turn + every // 2}) % {10 * every} = 0;
                UPDATE source SET amount = amount + 1, updated_at = now() WHERE (id + {turn}) % {every} = 0;
                INSERT INTO source {_generate(self.columns, first, first + added - 1)};
                """
            )
        if self.source == "rebuilt":
            conn.execute("CREATE TABLE next AS TABLE source; DROP TABLE source")
            conn.execute("ALTER TABLE next RENAME TO source; ANALYZE source")
        # Sets hint bits, which the first engine to read would otherwise pay for.
        conn.execute("SELECT count(amount) FROM source")


def _generate(columns: Mapping[str, str], first: int, last: int) -> str:
    select_list = ", ".join(f"{expression} AS {name}" for name, expression in columns.items())
    return f"SELECT {select_list} FROM (SELECT generate_series({first}::bigint, {last}) AS n) AS numbers"
