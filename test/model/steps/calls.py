"""Changes to the call and to the session that makes it."""

from dataclasses import replace

import psycopg
from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from model import choices, server
from model.machine import step
from model.steps.source_edits import SourceEdits

MISTAKES = [
    {"key": ("id", "lsn")},
    {"time_zone": "Asia/Tokyo"},
    {"valid_to_current": "2999-01-01"},
    {"strategy": "check", "cols": ("v", "nothing"), "untracked_cols": ()},
    {"strategy": "check", "cols": None, "updated_at": None, "on_duplicate": "sequence"},
    {"on_new_column": "fill", "hard_deletes": "invalidate", "delete_scope": "id < 3"},
]


class Calls(SourceEdits):
    @step(option=choices.one_option)
    def change_option(self, option):
        self.options = replace(self.options, **option)

    @step(option=choices.one_option, dry_run=st.booleans(), edits=choices.edits)
    def one_off_call(self, option, dry_run, edits):
        self.apply_edits(edits)
        self.run(self.timed(choices.coherent(replace(self.options, **option, dry_run=dry_run))))

    @precondition(lambda self: self.history and self.history.written_at)
    @rule(mistake=st.sampled_from(MISTAKES))
    def mistaken_call(self, mistake):
        assert self.run(replace(self.call, **mistake)) is None

    @precondition(lambda self: self.history and self.history.written_at)
    @rule()
    def omit_layout(self):
        self.run(replace(self.call, valid_to_current=None, meta_columns=None, time_zone=None))

    @precondition(lambda self: self.setup.replayed and self.history and self.history.written_at)
    @rule(edits=choices.edits, as_of=st.sampled_from([None] * 8 + choices.PAST))
    def replay_out_of_turn(self, edits, as_of):
        """With the latest as_of again, or with any."""
        self.apply_edits(edits)
        self.run(replace(self.call, as_of=as_of or str(self.history.observed_at)))

    @step(zone=st.sampled_from(choices.ZONES), style=st.sampled_from(["ISO", "SQL, DMY", "German"]))
    def change_session(self, zone, style):
        self.finish_transactions()
        self.sql(f"SET TimeZone = '{zone}'; SET DateStyle = '{style}'")
        self.session_zone = zone

    @precondition(lambda self: self.setup.target_kind == "triggered")
    @step(edits=choices.edits, operation=st.sampled_from(["INSERT", "UPDATE"]))
    def fail_while_writing(self, edits, operation):
        self.apply_edits(edits)
        self.tally["runs"] += 1
        try:
            with self.conn.transaction():
                self.sql(f"SET LOCAL model.fail_on = '{operation}'")
                server.call_snapshot(self.conn, "snap", self.call)
                raise psycopg.Rollback
        except psycopg.errors.AssertFailure:
            self.tally["failed while writing"] += 1
        except (psycopg.IntegrityError, psycopg.OperationalError, psycopg.errors.DatatypeMismatch):
            pass  # Refused before it wrote. The next run checks the reason.
        self.check_table()
