"""The harness itself: the other tests rely on its isolation and its clean-up."""

import pytest

from harness.cluster import Cluster
from harness.database import Database, value
from harness.system import CommandError


def test_the_server_uses_the_private_installation(conn, installation):
    assert value(conn, "SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'") == str(
        installation.pkglibdir
    )
    assert not (installation.pkglibdir / "scd2.so").is_symlink()
    assert value(conn, "SHOW listen_addresses") == ""
    conn.execute("CREATE EXTENSION citext")


def test_a_crashed_cluster_recovers_and_feeds_a_standby(new_cluster):
    primary = new_cluster()
    primary.psql("CREATE TABLE t AS SELECT 7 AS n")
    primary.crash()
    primary.start()
    assert "automatic recovery" in primary.log_text()
    with Database(new_cluster(standby_of=primary)).connect() as standby:
        assert value(standby, "SELECT n FROM t WHERE pg_is_in_recovery()") == 7


def test_a_cluster_that_cannot_start_says_why_and_is_removed(installation):
    cluster = Cluster(installation, {"shared_buffers": "plenty"})
    with pytest.raises(CommandError, match="shared_buffers"), cluster:
        pass
    assert not cluster.directory.exists()
