"""scd2_snapshot agrees with the reference model, whatever happens between runs."""

from model.driver import explore
from model.reference import COUNTS
from model.steps import Everything


def test_runs_agree_with_the_model(database):
    tally = explore(Everything, database, runs=3000)

    # Agreement means little unless the examples reached all of these.
    assert tally["finder recent rows"] > tally["runs"] / 10
    assert tally["finder fingerprint"] > tally["runs"] / 10
    assert all(tally[f"runs with {name}"] > 10 for name in COUNTS)
    assert all(tally[f"refused {state}"] for state in ("22023", "23000", "23502", "23505", "55000"))
