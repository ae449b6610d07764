from contextlib import ExitStack

import pytest
from dbt_common.tests import enable_test_caching

from harness.cluster import Cluster
from harness.database import fresh_database
from harness.installation import staged
from harness.system import isolate_process

pytest.register_assert_rewrite("support", "model")


def pytest_configure():
    isolate_process()
    enable_test_caching()  # dbt then parses its own macros once, not for every project


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name in ("citus", "dbt", "model"):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def installation():
    """The server that PG_CONFIG names, with this checkout's build."""
    with staged() as installation:
        yield installation


@pytest.fixture(scope="session")
def cluster(installation):
    """Shared by all tests. One that restarts or reconfigures a server takes `new_cluster` instead."""
    with Cluster(installation) as cluster:
        yield cluster


@pytest.fixture
def new_cluster(installation):
    """Starts a cluster that lasts for one test. Takes the arguments of `Cluster`."""
    with ExitStack() as stack:

        def start(settings=None, installation=installation, **options):
            return stack.enter_context(Cluster(installation, settings, **options))

        yield start


@pytest.fixture(scope="session")
def template(cluster):
    """Copying it is quicker than creating the extension."""
    with fresh_database(cluster) as database:
        yield database.name


@pytest.fixture
def database(cluster, template):
    """A database of the test's own, with the extension."""
    with fresh_database(cluster, f"TEMPLATE {template}") as database:
        yield database


@pytest.fixture
def conn(database):
    """A superuser's connection to `database`, in autocommit mode."""
    with database.connect() as conn:
        yield conn


@pytest.fixture(scope="module")
def module_conn(cluster):
    """Like `conn`, but shared by a file's tests, for those that are many and small."""
    with fresh_database(cluster) as database, database.connect() as conn:
        yield conn
