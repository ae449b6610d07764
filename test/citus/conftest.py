"""Here `database` and `conn` are those of a Citus coordinator with two workers."""

import pytest

from harness.citus import MISSING, citus_cluster

SHARDS = 4


@pytest.fixture(scope="session")
def citus(installation):
    if not installation.has_extension("citus"):
        pytest.skip(MISSING)
    # The tests decide when prepared transactions are recovered.
    settings = {"citus.shard_count": SHARDS, "citus.recover_2pc_interval": -1, "search_path": "test, public"}
    with citus_cluster(installation, settings) as citus:
        yield citus


@pytest.fixture
def database(citus):
    """Citus is set up database by database, which is slow, so a test gets only a new schema."""
    with citus.database.connect() as conn:
        conn.execute("DROP SCHEMA IF EXISTS test CASCADE")
        conn.execute("CREATE SCHEMA test")
    return citus.database
