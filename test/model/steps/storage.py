"""Changes below the rows, which must not mislead the recent-rows finder."""

import tempfile
from dataclasses import replace
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import precondition, rule

from model import choices
from model.machine import SCHEMA, step
from model.reference import Events
from model.steps.source_edits import SourceEdits


class StorageChanges(SourceEdits):
    @step(
        edits=choices.edits,
        command=st.sampled_from(["VACUUM FREEZE", "VACUUM", "VACUUM FULL", "ANALYZE"]),
        table=st.sampled_from(["src", "src", "snap"]),
    )
    def vacuum(self, edits, command, table):
        self.apply_edits(edits)
        if self.in_transaction() or command == "VACUUM FULL":
            self.finish_transactions()
        self.sql(f"{command} {table if self.history else 'src'}")

    @rule(edits=choices.edits, partition=st.booleans())
    def swap_in_an_older_table(self, edits, partition):
        """Its rows are older than the last run, which did not see them."""
        self.finish_transactions()
        partition &= self.setup.source_kind == "partitioned"
        table = "src_low" if partition else "src"
        self.sql(f"CREATE TABLE spare (LIKE {table} INCLUDING ALL); INSERT INTO spare TABLE {table}")
        self.apply_edits(edits)
        self.scheduled_run()
        self.sql(f"DROP TABLE {table}")
        if partition:
            self.sql(f"ALTER TABLE src ATTACH PARTITION spare {choices.PARTITIONS['low']}")
        elif self.setup.source_kind == "partitioned":
            self.create_source()
            self.sql(
                f"INSERT INTO src ({', '.join(self.columns)}) SELECT {', '.join(self.columns)} FROM spare"
            )
            self.sql("DROP TABLE spare")
        self.sql(f"ALTER TABLE IF EXISTS spare RENAME TO {table}")
        self.scheduled_run()

    @precondition(lambda self: self.setup.source_kind == "partitioned")
    @rule()
    def detach_and_attach(self):
        self.finish_transactions()
        self.sql("ALTER TABLE src DETACH PARTITION src_low")
        self.scheduled_run()
        self.sql(f"ALTER TABLE src ATTACH PARTITION src_low {choices.PARTITIONS['low']}")
        self.scheduled_run()

    @precondition(lambda self: self.history)
    @rule(edits=choices.edits, truncate=st.booleans())
    def restore_history_from_a_copy(self, edits, truncate):
        self.finish_transactions()
        self.scheduled_run()
        columns = self.sql("CREATE TABLE backup AS TABLE snap; TABLE backup").set_result(-1).description
        self.apply_edits(edits)
        self.scheduled_run()
        names = ", ".join(f'"{column.name}"' for column in columns)
        self.sql("TRUNCATE snap" if truncate else "DELETE FROM snap")
        self.sql(f"INSERT INTO snap ({names}) TABLE backup; DROP TABLE backup")
        self.reread_history()
        self.scheduled_run()

    @precondition(lambda self: self.history and self.history.written_at)
    @rule(edits=choices.edits, tables=st.sampled_from([None] * 9 + ["snap*", "src*", "*"]))
    def restore_from_a_dump(self, edits, tables):
        """Starting the client programs is slow, so most draws only edit."""
        self.finish_transactions()
        if tables is None:
            self.apply_edits(edits)
            return
        database = self.sessions.database
        with tempfile.TemporaryDirectory() as directory:
            dump = Path(directory) / "dump.sql"
            database.cluster.run_client(
                "pg_dump", "-t", f"{SCHEMA}.{tables}", "-f", dump, database=database.name
            )
            self.apply_edits(edits)
            self.scheduled_run()
            self.sql(f"DROP TABLE {'src, snap' if tables == '*' else tables.rstrip('*')}")
            database.cluster.run_client("psql", "-Xqv", "ON_ERROR_STOP=1", "-f", dump, database=database.name)
        self.tally["restores"] += 1
        if tables != "src*":
            # The runs since the dump are gone, so they cannot hold as_of back.
            self.history = replace(
                self.history, written_at=None, observed_at=None, pruned_until=None, events=Events()
            )
        self.reread_history()
        self.scheduled_run()
