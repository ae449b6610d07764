"""The model-based test, on distributed tables."""

from dataclasses import replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize

from harness.database import value
from model import choices
from model.driver import explore
from model.reference import COUNTS
from model.server import literal
from model.steps.calls import Calls
from model.steps.columns import ColumnChanges
from model.steps.hand_edits import HandEdits
from model.steps.transactions import Transactions
from model.test_lookup_model import LookupChecks
from support.citus import distribute, distribution

REFUSED_BY_CITUS = ("INSERT INTO src (v, u)", "ALTER TABLE src ALTER id TYPE", "REINDEX TABLE")
AN_HOUR_LATER = "dbt_valid_from + interval '1 hour'"


def shardable(setup):
    """Citus needs id as a part of the key, and has neither triggers nor one snapshot for all shards."""
    key = setup.key if "id" in setup.key else ("id", "shop")
    return replace(setup, key=key, target_kind=setup.target_kind.replace("triggered", "plain"))


class Distributed(Transactions, HandEdits, ColumnChanges, Calls):
    """Table snap is distributed on id. Table src is too, and beside it, unless `place` says otherwise."""

    place = "beside"

    @initialize(
        setup=choices.setups.map(shardable),
        options=choices.all_options,
        rows=st.lists(choices.rows, max_size=6),
    )
    def start(self, setup, options, rows):
        super().start(setup=setup, options=options, rows=rows)

    def create_source(self):
        super().create_source()
        if self.place != "local":
            distribute(self.conn, "src")

    def target_created(self):
        if self.place == "apart" and distribution(self.conn, "snap"):
            self.sql("SELECT update_distributed_table_colocation('snap', 'none')")
        elif not distribution(self.conn, "snap"):
            distribute(self.conn, "snap", colocate_with="src" if self.place == "beside" else "none")

    def literal(self, cell):
        """Citus takes no subquery in VALUES."""
        text = super().literal(cell)
        return literal(value(self.conn, f"SELECT {text}::text")) if text.startswith("(SELECT") else text

    def mend_source(self):
        """Citus takes no subquery on ctid."""
        self.finish_transactions()
        self.sql("DELETE FROM src WHERE u IS NULL OR id IS NULL")
        groups = ", ".join([*self.setup.key, *(["u"] if self.call.on_duplicate != "error" else [])])
        ranked = f"SELECT id, ctid::text AS place, row_number() OVER (PARTITION BY {groups}) AS n FROM src"
        for id_, place in self.sql(f"SELECT id, place FROM ({ranked}) r WHERE n > 1").fetchall():
            self.sql(f"DELETE FROM src WHERE id = {id_} AND ctid = '{place}'")

    def sql(self, statement, conn=None):
        """Keeps the steps' own statements within what Citus allows."""
        if statement.startswith(REFUSED_BY_CITUS):
            return None
        # An UPDATE may not add to a time that has a zone.
        zoned = self.history and self.history.scale.zoned
        later = "timezone('UTC', timezone('UTC', dbt_valid_from) + interval '1 hour')"
        statement = statement.replace(AN_HOUR_LATER, later) if zoned else statement
        # Citus garbles an edit's times unless the session prints them in ISO form. Runs must not mind.
        style = (conn or self.conn).info.parameter_status("DateStyle")
        if style.startswith("ISO") or not statement.startswith(("INSERT", "UPDATE", "DELETE")):
            return super().sql(statement, conn)
        super().sql("SET DateStyle = ISO", conn)
        result = super().sql(statement, conn)
        super().sql(f"SET DateStyle = '{style}'", conn)
        return result


class DistributedLookups(LookupChecks, Distributed):
    def check_join(self, condition):
        """Citus cannot plan the usual oracle, so the join of a local copy is the oracle here."""
        joined = "SELECT valid_from, valid_to, a::text, b::text FROM scd2_join(NULL::{0}, NULL::{0}, %s)"
        layout = self.query(
            "SELECT pg_get_expr(conbin, conrelid) FROM pg_constraint"
            " WHERE conrelid = 'snap'::regclass AND conname = 'scd2_layout'"
            " UNION ALL SELECT replace(pg_get_expr(indpred, indrelid), 'false AND', 'true OR') FROM pg_index"
            " WHERE indrelid = 'snap'::regclass AND indexrelid::regclass::text ~ 'scd2_layout'"
        )
        self.sql("CREATE TABLE copy AS TABLE snap")
        self.sql(f"ALTER TABLE copy ADD CONSTRAINT scd2_layout CHECK ({layout[0][0]}) NOT VALID")
        ours, theirs = (self.query(joined.format(table), condition) for table in ("snap", "copy"))
        self.sql("DROP TABLE copy")
        assert sorted(map(str, ours)) == sorted(map(str, theirs)), condition


def test_runs_agree_with_the_model(database):
    tally = explore(Distributed, database, runs=3000)

    assert tally["finder pushdown"] > tally["runs"] / 2
    assert all(tally[f"runs with {name}"] for name in COUNTS)
    assert all(tally[f"refused {state}"] for state in ("23000", "23502", "23505", "55000"))


@pytest.mark.parametrize("place", ["apart", "local"])
def test_runs_from_a_source_elsewhere_agree_with_the_model(database, place):
    tally = explore(type(place, (Distributed,), {"place": place}), database, runs=500)

    assert tally["finder fingerprint"] > tally["runs"] / 2
    assert not tally["finder pushdown"]


def test_lookups_agree_with_the_model(database):
    assert explore(DistributedLookups, database, runs=200)["checks"] > 30
