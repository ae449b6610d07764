"""Capture is refused for tables in shards."""

import psycopg
import pytest

from harness.citus import MISSING, citus_cluster
from support.capture import SETTINGS, SHOP
from support.jobs import track


def test_a_distributed_source_is_refused(installation):
    if not installation.has_extension("citus"):
        pytest.skip(MISSING)
    with citus_cluster(installation, SETTINGS, workers=0) as citus, citus.database.connect() as conn:
        conn.execute(SHOP)
        conn.execute("SELECT create_reference_table('shop.t')")
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="shards") as raised:
            track(conn, publication="shop")
        assert "without a publication" in raised.value.diag.message_hint
        assert [row.message for row in track(conn)] == [None]
