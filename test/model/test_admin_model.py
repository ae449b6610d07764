"""The operating functions agree with the reference model, between runs of every kind."""

from model.driver import explore
from model.steps import Everything
from model.steps.operations import Operations


class Operated(Operations, Everything):
    pass


def test_operations_agree_with_the_model(database):
    explore(Operated, database, runs=1500, reach=dict.fromkeys(("undo", "prune", "repair", "alter"), 10))
