"""Capture agrees with the reference model, for which each committed transaction is a run at its commit."""

from dataclasses import replace

import psycopg
from hypothesis import strategies as st
from hypothesis.stateful import rule

from harness.database import call as call_function
from harness.database import fresh_database, value
from model import choices, reference, server
from model.driver import explore
from model.machine import Machine, step
from model.reference import WRITES
from model.steps.source_edits import SourceEdits
from support.capture import SETTINGS

NOT_CAPTURED = {
    "source": "src",
    "strategy": "check",
    "updated_at": None,
    "on_duplicate": "error",
    "order_by": None,
    "delete_scope": None,
    "on_new_column": "version",
}
COMMITTED_AT = "SELECT pg_xact_commit_timestamp(%s::xid)"


class Captured(Machine):
    """`self.pending` is the history as it will be once the committed changes have been applied."""

    may_edit, apply_edits, _update = SourceEdits.may_edit, SourceEdits.apply_edits, SourceEdits._update

    def begin(self, setup, options, seeds):
        self.sql("SELECT scd2_untrack(target) FROM scd2_jobs; DROP PUBLICATION IF EXISTS model")
        kind = "partitioned" if setup.source_kind == "partitioned" else "plain"
        super().begin(
            replace(setup, key=("id",), source_kind=kind, replayed=False), [*options, NOT_CAPTURED], seeds
        )
        self.options = choices.coherent(self.options)
        # The log need not have the values of a large column that no version holds.
        exact = not (self.options.cols or self.options.untracked_cols or self.options.deleted_when)
        for table in ["src", *(f"src_{name}" for name in choices.PARTITIONS if kind == "partitioned")]:
            self.sql(f"ALTER TABLE {table} REPLICA IDENTITY {'DEFAULT' if exact else 'FULL'}")
        self.sql(
            f"CREATE PUBLICATION model FOR TABLE src WITH (publish_via_partition_root = {setup.recent_rows})"
        )
        given = {
            name: list(v) if isinstance(v, tuple) else v for name, v in server.arguments(self.options).items()
        }
        given["hard_deletes"] = self.options.hard_deletes
        call_function(self.conn, "scd2_track", target="snap", publication="model", **given)
        self.pending, self.compares = self.history, True
        self.scheduled_run()

    def create_source(self):
        super().create_source()
        self.sql("ALTER TABLE src ADD PRIMARY KEY (id)")

    def observe(self, clock, first_valid_from=None):
        call = replace(self.options, force=True, first_valid_from=first_valid_from)
        outcome = reference.snapshot(self.pending, server.read_source(self.conn, "src"), call, clock, "UTC")
        assert not outcome.refusals
        self.pending = outcome.history

    def transact(self, change, ending="COMMIT"):
        self.sql("BEGIN")
        writer = value(self.conn, "SELECT pg_current_xact_id()::text")
        try:
            change()
        except psycopg.errors.UniqueViolation:
            ending = "ROLLBACK"
        self.sql(ending)
        if ending == "COMMIT" and not self.compares:
            self.observe(value(self.conn, COMMITTED_AT, writer))

    def scheduled_run(self):
        self.sql("SELECT scd2_run(force => true, on_error => 'abort')")
        (run,) = self.conn.cursor(row_factory=psycopg.rows.namedtuple_row).execute(
            "SELECT * FROM scd2_runs WHERE target = 'snap' ORDER BY run_id DESC LIMIT 1"
        )
        if self.compares:
            self.observe(run.run_at, self.options.first_valid_from)
        else:
            assert run.finder.startswith("capture") and "capture_gap" not in run.alerts
        self.history, self.compares = self.pending, False
        self.check_table()
        self.tally.update(
            ["runs", f"finder {run.finder}", *(f"runs with {name}" for name in WRITES if getattr(run, name))]
        )

    @step(
        transactions=st.lists(
            st.tuples(choices.edits, st.sampled_from(["COMMIT"] * 4 + ["ROLLBACK"])), max_size=4
        )
    )
    def edit_source(self, transactions):
        for edits, ending in transactions:
            self.transact(lambda edits=edits: self.apply_edits(edits), ending)

    @step(old=choices.ids, new=choices.ids, edits=choices.edits)
    def change_key(self, old, new, edits):
        self.transact(lambda: self.sql(f"UPDATE src SET id = {new} WHERE id = {old}"))
        self.transact(lambda: self.apply_edits(edits))

    @step(rows=st.lists(choices.rows, max_size=6))
    def reload_source(self, rows):
        def reload():
            self.sql("TRUNCATE src")
            for id_, seed in rows:
                self.insert(self.row(id_, seed))

        self.transact(reload)

    @rule(dry_run=st.booleans())
    def run_in_vain(self, dry_run):
        self.sql(f"BEGIN; SELECT scd2_run(dry_run => {dry_run}, force => true)")
        self.sql("COMMIT" if dry_run else "ROLLBACK")

    @step()
    def rewrite_source(self):
        self.sql("VACUUM FULL src")

    @rule(edits=choices.edits)
    def lose_slot(self, edits):
        self.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
        self.pending, self.compares = self.history, True
        self.transact(lambda: self.apply_edits(edits))
        self.scheduled_run()


def test_capture_agrees_with_the_model(new_cluster):
    reach = {"finder capture": 100} | {f"runs with {name}": 3 for name in WRITES}
    with fresh_database(new_cluster(SETTINGS)) as database:
        explore(Captured, database, runs=400, reach=reach)
