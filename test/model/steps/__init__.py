"""What can happen to a source and its history, a mixin for each kind."""

from model.steps.calls import Calls
from model.steps.columns import ColumnChanges
from model.steps.hand_edits import HandEdits
from model.steps.source_edits import SourceEdits
from model.steps.storage import StorageChanges
from model.steps.transactions import Transactions


class Everything(Transactions, StorageChanges, HandEdits, ColumnChanges, Calls, SourceEdits):
    pass
