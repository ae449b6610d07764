import pytest

from support.jobs import SHOP


@pytest.fixture
def shop(conn):
    """A connection to a database with the shop in it."""
    conn.execute(SHOP)
    return conn
