import pytest

from harness.cluster import Cluster
from support.capture import SETTINGS, capturing_database


@pytest.fixture(scope="session")
def logical_cluster(installation):
    with Cluster(installation, SETTINGS) as cluster:
        yield cluster


@pytest.fixture
def database(logical_cluster):
    with capturing_database(logical_cluster) as database:
        yield database
