"""What applications and loaders do to the source's rows."""

from dataclasses import replace
from datetime import UTC, datetime

from hypothesis import strategies as st
from hypothesis.stateful import rule

from model import choices
from model.machine import Machine, step

CROWD = 110


class SourceEdits(Machine):
    def may_edit(self, id_, conn):
        return True

    def apply_edits(self, edits, conn=None):
        conn = conn or self.conn
        for edit in edits:
            match edit:
                case "set" | "touch" as kind, id_, (name, cell) if self.may_edit(id_, conn):
                    cells = {name: cell} | ({"u": datetime.now(UTC)} if kind == "touch" else {})
                    self._update(id_, cells, conn)
                case "put", (id_, seed) if self.may_edit(id_, conn):
                    self.sql(f"DELETE FROM src WHERE id = {id_}", conn)
                    self.insert(self.row(id_, seed), conn)
                case "append", (id_, seed) if self.may_edit(id_, conn):
                    self.insert(self.row(id_, seed), conn)
                case "delete", id_ if self.may_edit(id_, conn):
                    self.sql(f"DELETE FROM src WHERE id = {id_}", conn)

    def _update(self, id_, cells, conn):
        changes = [f"{name} = {self.literal(cell)}" for name, cell in cells.items() if name in self.columns]
        where = f"id = {id_}"
        if self.setup.source_kind == "unique":
            where += f" AND (SELECT count(*) FROM src WHERE id = {id_}) = 1"
        self.sql(f"UPDATE src SET {', '.join(changes) or 'id = id'} WHERE {where}", conn)

    @step(edits=choices.edits)
    def edit_source(self, edits):
        self.apply_edits(edits)

    @rule(batches=st.lists(choices.edits, min_size=2, max_size=5))
    def edit_and_run_repeatedly(self, batches):
        for edits in batches:
            self.apply_edits(edits)
            self.scheduled_run()

    @step(rows=st.lists(choices.rows, max_size=8), truncate=st.booleans())
    def reload_source(self, rows, truncate):
        self.finish_transactions()
        self.sql("TRUNCATE src" if truncate else "DELETE FROM src")
        for id_, seed in dict(rows).items() if self.call.on_duplicate == "error" else rows:
            self.insert(self.row(id_, seed))

    @step(
        statement=st.sampled_from(
            [
                "INSERT INTO src SELECT * FROM src WHERE id = {} ON CONFLICT DO NOTHING",
                "INSERT INTO src (v, u) VALUES ('{}', '2024-01-01')",
                "UPDATE src SET u = NULL WHERE id = {}",
            ]
        ),
        id_=choices.ids,
    )
    def spoil_source(self, statement, id_):
        self.finish_transactions()
        self.sql(statement.format(id_))

    @rule(affected=st.sampled_from([99, 100, CROWD]), delete=st.booleans(), dry_run=st.booleans())
    def change_a_crowd(self, affected, delete, dry_run):
        """Enough keys to reach the guards."""
        self.finish_transactions()
        self.sql(f"""
            INSERT INTO src (id, shop, v, u) SELECT i, 'n', 'a', '2024-01-01'
            FROM generate_series(100, {99 + CROWD}) i""")
        self.scheduled_run()
        change = "DELETE FROM src" if delete else "UPDATE src SET v = 'b', u = '2024-01-02'"
        self.sql(f"{change} WHERE id BETWEEN 100 AND {99 + affected}")
        if dry_run:
            self.run(replace(self.call, dry_run=True))
        self.scheduled_run()

        # They would slow every later step.
        self.sql("DELETE FROM src WHERE id >= 100")
        if self.history:
            self.sql("DELETE FROM snap WHERE id >= 100")
            self.reread_history()
