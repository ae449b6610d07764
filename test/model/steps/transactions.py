"""Transactions that span runs: the running session's own, and another session's."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from model import choices
from model.machine import step
from model.steps.source_edits import SourceEdits

# More than a backend advertises to other sessions' snapshots.
MANY_SUBTRANSACTIONS = 70


class Transactions(SourceEdits):
    def __init__(self, sessions):
        super().__init__(sessions)
        self._editors = {}
        # The model's history at BEGIN, and at each savepoint.
        self._saved = []

    def may_edit(self, id_, conn):
        """While a transaction is open, each id is left to one session, so that neither waits."""
        if not (self.in_transaction() or self.in_transaction(self.sessions.other)):
            self._editors.clear()
            return True
        return self._editors.setdefault(id_, conn) is conn

    @step(
        isolation=st.sampled_from(["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]), edits=choices.edits
    )
    def begin_or_add_savepoint(self, isolation, edits):
        if self.in_transaction():
            self.sql(f"SAVEPOINT s{len(self._saved)}")
        else:
            self._saved.clear()
            self.sql(f"BEGIN ISOLATION LEVEL {isolation}")
        self._saved.append(self.history)
        self.apply_edits(edits)

    @precondition(lambda self: self.in_transaction())
    @step(keep=st.booleans())
    def end_innermost(self, keep):
        saved = self._saved.pop()
        if self._saved:
            savepoint = f"s{len(self._saved)}"
            self.sql(f"RELEASE {savepoint}" if keep else f"ROLLBACK TO {savepoint}; RELEASE {savepoint}")
        else:
            self.sql("COMMIT" if keep else "ROLLBACK")
        if not keep:
            self.history = saved
        self.check_table()

    @step(edits=choices.edits, subtransactions=st.sampled_from([0, 0, 1, MANY_SUBTRANSACTIONS]))
    def other_session_edits(self, edits, subtransactions):
        other = self.sessions.other
        if not self.in_transaction(other):
            self.sql("BEGIN", other)
        if subtransactions:
            self.sql("CREATE TEMP TABLE IF NOT EXISTS scratch ()", other)
            self.sql("; ".join(["SAVEPOINT s; INSERT INTO scratch SELECT"] * subtransactions), other)
        self.apply_edits(edits, other)

    @precondition(lambda self: self.in_transaction(self.sessions.other))
    @step(ending=st.sampled_from(["COMMIT", "COMMIT", "ROLLBACK"]))
    def other_session_ends(self, ending):
        self.sql(ending, self.sessions.other)

    @rule(
        theirs=choices.edits,
        ours=choices.edits,
        subtransactions=st.sampled_from([0, 1, MANY_SUBTRANSACTIONS]),
    )
    def other_session_commits_after_a_run(self, theirs, ours, subtransactions):
        self.other_session_edits(edits=theirs, subtransactions=subtransactions, then_run=False)
        self.edit_source(edits=ours, then_run=True)
        if self.in_transaction(self.sessions.other):
            self.other_session_ends(ending="COMMIT", then_run=True)
