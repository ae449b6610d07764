"""What users do to the history table themselves."""

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from model import choices
from model.machine import Machine, step

statements = st.sampled_from(
    [
        "DELETE FROM snap WHERE id = {id}",
        "DELETE FROM snap WHERE id = {id} AND {open}",
        "DELETE FROM snap WHERE id = {id} AND NOT {open}",
        "UPDATE snap SET v = 'hand', seen = 9 WHERE id = {id} AND {open}",
        "UPDATE snap SET dbt_updated_at = '2024-01-02' WHERE id = {id} AND {open}",
        "UPDATE snap SET {valid_to} = dbt_valid_from + interval '1 hour'"
        " WHERE id = {id} AND {open} AND isfinite(dbt_valid_from)",
        "UPDATE snap SET v = v WHERE id = {id}",
    ]
)


class HandEdits(Machine):
    def _edit_history(self, statement, id_, conn=None):
        valid_to = '"{}"'.format(self.history.meta_columns.get("dbt_valid_to", "dbt_valid_to"))
        is_open = f"coalesce({valid_to} > '9000-01-01', true)"
        self.sql(statement.format(id=id_, valid_to=valid_to, open=is_open), conn)

    @precondition(lambda self: self.history)
    @step(statement=statements, id_=choices.ids)
    def edit_history(self, statement, id_):
        self._edit_history(statement, id_)
        self.reread_history()

    @precondition(lambda self: self.history)
    @step(
        statement=st.sampled_from(
            [
                "ALTER TABLE snap ADD IF NOT EXISTS remark text",
                "ALTER TABLE snap DROP IF EXISTS remark",
                "ALTER TABLE snap DROP IF EXISTS b",
                "ALTER TABLE snap ALTER seen TYPE int USING seen + 1",
                "CREATE INDEX ON snap (v, dbt_valid_from)",
                "REINDEX TABLE snap",
            ]
        )
    )
    def alter_history(self, statement):
        self.finish_transactions()
        self.sql(statement)
        self.reread_history()

    @precondition(lambda self: self.history)
    @rule(statement=statements, id_=choices.ids, commit=st.booleans())
    def edit_history_across_a_run(self, statement, id_, commit):
        """The edit begins before a run and commits after it. That run is idle, or it would wait."""
        self.finish_transactions()
        self.scheduled_run()
        if self.run(self.call):
            self.sql("BEGIN", self.sessions.other)
            self._edit_history(statement, id_, self.sessions.other)
            self.run(self.call)
            self.sql("COMMIT" if commit else "ROLLBACK", self.sessions.other)
            self.reread_history()
            self.scheduled_run()
