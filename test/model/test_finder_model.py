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


def test_probes_miss_no_change(database):
    explore(Probing, database, runs=600, reach={"finder probe": 150})


def test_dense_keys_miss_no_change(database):
    explore(Dense, database, runs=600, reach={"finder recent rows, dense keys": 150})
