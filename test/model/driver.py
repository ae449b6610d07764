"""Runs a machine's examples: the same ones every time, unless SCD2_MODEL_SEED says otherwise."""

import itertools
import os
from contextlib import closing

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.stateful import run_state_machine_as_test

from model.machine import Sessions

EXAMPLES_PER_SEED = 25
GIVE_UP_RUNS = 12_000


def explore(machine, database, runs, reach=None):
    """Try examples until they have made `runs` snapshot runs. Returns the tally of what happened.

    Agreement means little unless the examples get everywhere, so they go on until each tally in `reach` is
    above its number. What a seed draws changes with the code, so no fixed number of seeds would do.
    """
    runs = int(os.environ.get("SCD2_MODEL_RUNS", runs))
    shrink = [Phase.shrink] if os.environ.get("SCD2_MODEL_SHRINK") else []
    settings = hypothesis.settings(
        max_examples=EXAMPLES_PER_SEED,
        stateful_step_count=30,
        phases=[Phase.generate, *shrink],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with closing(Sessions(database)) as sessions:
        for seed in itertools.count(int(os.environ.get("SCD2_MODEL_SEED", 0))):
            print(f"SCD2_MODEL_SEED={seed} starts after {sessions.tally['runs']} runs", flush=True)
            run_state_machine_as_test(hypothesis.seed(seed)(lambda: machine(sessions)), settings=settings)
            short = [name for name, least in (reach or {}).items() if sessions.tally[name] <= least]
            if sessions.tally["runs"] >= runs and not short:
                break
            assert sessions.tally["runs"] < max(runs, GIVE_UP_RUNS), f"the examples rarely reach {short}"
    print(*(f"{count:8} {name}" for name, count in sorted(sessions.tally.items())), sep="\n")
    return sessions.tally
