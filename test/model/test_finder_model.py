"""The finders for large tables agree with the reference model."""

from dataclasses import replace

import pytest

from model.driver import explore
from model.steps import Everything, SteadyJob

pytestmark = pytest.mark.slow


class Large:
    def create_source(self):
        self.sql("SET scd2.debug_assume_large_tables = on")
        super().create_source()


class Probing(Large, Everything):
    def begin(self, setup, options, seeds):
        super().begin(setup, [option for option in options if option != {"on_duplicate": "sequence"}], seeds)


class Dense(Large, SteadyJob):
    def begin(self, setup, options, seeds):
        setup = replace(setup, key=("id",), id_type="int" if setup.id_type == "int" else "bigint")
        # Under "ignore" the probe comes first.
        deleting = [option for option in options if option != {"hard_deletes": "ignore"}]
        super().begin(setup, [{"hard_deletes": "invalidate"}, *deleting], seeds)


class Workers:
    """A finder's name says "in parallel" only if a worker started. Half the time the workers read all."""

    def create_source(self):
        self.sql("SET min_parallel_table_scan_size = 0")
        self.sql(f"SET parallel_leader_participation = {self.setup.u_type.startswith('time')}")
        super().create_source()


class AnythingInParallel(Workers, Everything):
    pass


class SteadyInParallel(Workers, SteadyJob):
    pass


class DenseInParallel(Workers, Dense):
    pass


def test_probes_miss_no_change(database):
    explore(Probing, database, runs=600, reach={"finder probe": 150})


def test_dense_keys_miss_no_change(database):
    explore(Dense, database, runs=600, reach={"finder recent rows, dense keys": 150})


@pytest.mark.parametrize(
    ("machine", "finder"),
    [
        (AnythingInParallel, "fingerprint"),
        (SteadyInParallel, "recent rows"),
        (DenseInParallel, "recent rows, dense keys"),
    ],
)
def test_workers_miss_no_change(database, machine, finder):
    explore(machine, database, runs=100, reach={f"finder {finder}, in parallel": 40})
