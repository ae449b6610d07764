"""pg_upgrade to the server that SCD2_UPGRADE_TO names. scripts/versions sets it."""

import os

import pytest

from harness.cluster import Cluster
from harness.database import Database, rows, snapshot, value
from harness.installation import staged
from harness.system import CommandError

NEWER = os.environ.get("SCD2_UPGRADE_TO")
CHECKSUMS = ["--data-checksums"]  # the default differs between versions, and the two must agree
LAYOUT = {
    "meta_columns": {"dbt_valid_to": "Until"},
    "valid_to_current": "infinity",
    "time_zone": "Asia/Tokyo",
}


def forget_column_versions(old, new):
    """Since 15.20 every column has this option, which a new server built before then cannot restore."""
    if b"pg_attver" not in (new.installation.bindir / "postgres").read_bytes():
        old.psql("UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ '^{pg_attver=[0-9]+}$'")


def upgrade(old, new):
    forget_column_versions(old, new)
    old.stop()
    options = ["--username=postgres", "--no-sync"]
    for side, cluster in {"old": old, "new": new}.items():
        places = {"bindir": cluster.installation.bindir, "datadir": cluster.data, "port": cluster.port}
        options += [f"--{side}-{name}={place}" for name, place in places.items()]
    try:
        new.run_as_server("pg_upgrade", *options)
    except CommandError as error:
        logs = [log.read_text()[-2000:] for log in new.data.glob("pg_upgrade_output.d/*/log/*_dump_*.log")]
        pytest.fail("\n".join([str(error), *logs]), pytrace=False)


@pytest.mark.skipif(not NEWER, reason="needs a newer server: `make versions` runs it")
def test_history_layout_and_log_survive(new_cluster):
    old = new_cluster(initdb_options=CHECKSUMS)
    with Database(old).connect() as conn:
        conn.execute("""
            CREATE EXTENSION scd2;
            CREATE TABLE src (id int PRIMARY KEY, shop text, v int);
            INSERT INTO src SELECT n, 'north', 0 FROM generate_series(1, 1000) n
        """)
        for _ in range(2):
            conn.execute("UPDATE src SET v = v + 1 WHERE id <= 10")
            snapshot(conn, "src", "snap", "id || '-' || shop", hard_deletes="new_record", **LAYOUT)
        conn.execute("CREATE VIEW latest AS SELECT id, v FROM scd2_current(NULL::snap)")
        # The old server saw these changes, but no run did.
        conn.execute("UPDATE src SET v = -1 WHERE id = 500; DELETE FROM src WHERE id = 501")
        before = rows(conn, "SELECT snap::text FROM snap ORDER BY 1")

    with staged(NEWER) as newer, Cluster(newer, initdb_options=CHECKSUMS, start=False) as new:
        upgrade(old, new)
        new.start()
        with Database(new).connect() as conn:
            assert conn.info.server_version // 10000 == newer.major_version > old.installation.major_version
            assert rows(conn, "SELECT snap::text FROM snap ORDER BY 1") == before

            result = snapshot(conn, "src", "snap", None, hard_deletes="new_record")
            assert (result.inserted, result.updated, result.deleted, result.unchanged) == (0, 1, 1, 998)
            assert rows(conn, "SELECT * FROM latest WHERE id IN (500, 501)") == [(500, -1)]
            assert value(conn, "SELECT count(*) FROM snap WHERE \"Until\" = 'infinity'") == 1000
            assert rows(conn, "SELECT * FROM scd2_validate('snap')") == []
            assert rows(conn, "SELECT run_id, target::text FROM scd2_runs ORDER BY 1") == [
                (number, "snap") for number in (1, 2, 3)
            ]
