"""The snapshot tests that dbt publishes for adapters, unmodified, through the scd2 materialization."""

import importlib
import pkgutil
from pathlib import Path

import pytest
from dbt.adapters.factory import reset_adapters
from dbt.tests.adapter import basic, simple_snapshot
from dbt.tests.fixtures.project import *  # noqa: F403

from harness.cluster import SUPERUSER
from harness.database import fresh_database, value
from harness.dbt import add_package

PUBLISHED_TESTS = 20

# dbt's tests are written for an older pytest, and its fixtures bring along a class that looks like a test.
pytestmark = pytest.mark.filterwarnings("ignore:Class-scoped fixtures defined as instance methods")
del TestProcessingException  # noqa: F821


def published_classes():
    """Found rather than listed, so that a newer dbt's tests cannot be missed."""
    for package, prefix in ((simple_snapshot, ""), (basic, "test_snapshot_")):
        for found in pkgutil.iter_modules(package.__path__):
            if found.name.startswith(prefix):
                module = importlib.import_module(f"{package.__name__}.{found.name}")
                for name, member in vars(module).items():
                    if name.startswith("Base") and member.__module__ == module.__name__:
                        yield member


for published in published_classes():
    name = published.__name__.replace("Base", "Test", 1)
    globals()[name] = type(name, (published,), {})
del published


def test_every_published_test_is_here():
    tests = [name for found in published_classes() for name in dir(found) if name.startswith("test_")]
    assert len(tests) == PUBLISHED_TESTS


@pytest.fixture(scope="class")
def database(cluster):
    # dbt keeps its last adapter, and its own fixtures would go on using that one's database.
    reset_adapters()
    with fresh_database(cluster) as database:
        yield database


@pytest.fixture(scope="class")
def dbt_profile_target(database):
    place = {"host": database.cluster.host, "port": database.cluster.port, "dbname": database.name}
    return {"type": "postgres", "threads": 4, "user": SUPERUSER, "pass": "", **place}


@pytest.fixture(scope="class")
def logs_dir(tmp_path_factory):
    """dbt's own fixture would write into the checkout."""
    return str(tmp_path_factory.mktemp("logs"))


@pytest.fixture(scope="class")
def project(project_setup, project_files, database):
    add_package(Path(project_setup.project_root), switch=True)
    yield project_setup
    with database.connect() as conn:
        assert value(conn, "SELECT count(*) FROM scd2_internal.scd2_run_log") > 0, "scd2 took no snapshot"
