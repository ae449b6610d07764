"""Changes to the source's columns."""

from dataclasses import replace

from hypothesis import strategies as st
from hypothesis.stateful import precondition

from model import choices
from model.machine import Machine, step
from model.server import literal

extras = st.sampled_from(choices.EXTRAS)
extra_types = st.sampled_from(choices.EXTRA_TYPES)


class ColumnChanges(Machine):
    def _drop(self, name):
        self.finish_transactions()
        if self.columns.pop(name, None):
            self.sql(f"ALTER TABLE src DROP {name}")

    def _set_type(self, name, type_):
        """The history refuses an unrelated type, so after one run to show that, its user converts it too."""
        self.columns[name] = type_
        stored = self.history and self.history.types.get(name)
        if stored and (stored == "text") != (type_ == "text"):
            assert self.run(replace(self.call, on_new_column="version")) is None
            self.sql(f"ALTER TABLE snap ALTER {name} TYPE {type_} USING {name}::{type_}")
            self.reread_history()

    @step(name=extras, type_=extra_types, default=st.sampled_from(choices.EXTRA_VALUES))
    def add_column(self, name, type_, default):
        """A default gives old rows a value without touching them. The column may replace its namesake."""
        self._drop(name)
        self.sql(f"ALTER TABLE src ADD {name} {type_} DEFAULT {literal(default)}")
        self._set_type(name, type_)

    @step(name=extras)
    def drop_column(self, name):
        self._drop(name)

    @precondition(lambda self: "a" in self.columns)
    @step(type_=extra_types)
    def change_type(self, type_):
        self.finish_transactions()
        self.sql(f"ALTER TABLE src ALTER a DROP DEFAULT, ALTER a TYPE {type_} USING a::{type_}")
        self._set_type("a", type_)

    @step(
        change=st.sampled_from(
            [("id", "bigint"), ("id", "int"), ("v", "text"), ("v", "varchar(9)"), ("n", "numeric(6, 2)")]
        )
    )
    def resize_column(self, change):
        name, type_ = change
        if name != "id" or self.setup.source_kind != "partitioned" != self.setup.target_kind:
            self.finish_transactions()
            self.sql(f"ALTER TABLE src ALTER {name} TYPE {type_}")
            self.columns[name] = type_

    @precondition(lambda self: self.columns["u"] in ("date", "timestamp"))
    @step(type_=st.sampled_from(["date", "timestamp"]))
    def resize_updated_at(self, type_):
        self.finish_transactions()
        self.sql(f"ALTER TABLE src ALTER u TYPE {type_}")
        self.columns["u"] = type_

    @step()
    def swap_column_names(self):
        self.finish_transactions()
        for old, new in [("seen", "swapped"), ("lsn", "seen"), ("swapped", "lsn")]:
            self.sql(f"ALTER TABLE src RENAME {old} TO {new}")
