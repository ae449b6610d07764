"""What can happen to a source and its history, a mixin for each kind."""

from dataclasses import replace

from model import choices
from model.steps.calls import Calls
from model.steps.columns import ColumnChanges
from model.steps.hand_edits import HandEdits
from model.steps.source_edits import SourceEdits
from model.steps.storage import StorageChanges
from model.steps.transactions import Transactions


class Everything(Transactions, StorageChanges, HandEdits, ColumnChanges, Calls, SourceEdits):
    pass


class SteadyJob(Transactions, StorageChanges, HandEdits, ColumnChanges, SourceEdits):
    """One call that the recent-rows finder can serve, on a source where most edits find their row."""

    def begin(self, setup, options, seeds):
        eligible = {"source": "src", "on_duplicate": "error", "delete_scope": None, "deleted_when": None}
        options = [option for option in options if "lower(v)" not in (option.get("cols") or ())]
        seeds = {id_: id_ for id_ in choices.IDS} | seeds
        super().begin(replace(setup, recent_rows=True), [*options, eligible], seeds)
