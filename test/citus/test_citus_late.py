"""Edits of the past give a table in shards the versions that they give a local one."""

import pytest

from harness.database import call, rows, snapshot, value
from support.citus import distribute


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
def test_late_data_and_edits(conn, hard_deletes):
    conn.execute("CREATE TABLE log (id int, v text, pos int, at timestamptz); CREATE TABLE plain (LIKE log)")
    distribute(conn, "log")
    sources = {"snap": "log", "local": "plain"}
    options = {"hard_deletes": hard_deletes, "force": True}

    def on_both(action):
        for target, source in sources.items():
            action(target, source)
        sharded, local = (sorted(rows(conn, f"TABLE {target}"), key=str) for target in sources)
        assert sharded == local

    def last_run(target):
        return value(conn, "SELECT max(run_id) FROM scd2_runs WHERE target = %s::regclass", target)

    def feed(target, source):
        conn.execute(f"""
            INSERT INTO {source}
            SELECT i % 20, nullif(hashint4(i) % 3, 0), i, date '2024-01-10' + hashint4(-i) % 4
            FROM generate_series({batch * 50}, {batch * 50 + 49}) AS i""")
        log = {"on_duplicate": "sequence", "order_by": "pos", "deleted_when": "v IS NULL", "updated_at": "at"}
        snapshot(conn, source, target, "id", cols="v", as_of="2024-02-01", **log, **options)

    for batch in range(3):  # noqa: B007
        on_both(feed)
    assert value(conn, "SELECT count(*) FROM citus_tables WHERE table_name = 'snap'::regclass") == 1
    before = last_run("snap")
    for action in [
        lambda t, s: snapshot(
            conn,
            f"SELECT * FROM {s} WHERE pos < 15",
            t,
            "id",
            as_of="2024-01-09 12:00",
            backfill=True,
            **options,
        ),
        lambda t, s: call(
            conn, "scd2_correct", t, "id % 2 = 0", "2024-01-08 06:00", "2024-01-11 06:00", set="v = 'c'"
        ),
        lambda t, s: call(conn, "scd2_undo", t, last_run(t)),
        lambda t, s: call(conn, "scd2_undo", t, last_run(t)),
        lambda t, s: call(conn, "scd2_erase", t, "id = 3"),
        lambda t, s: snapshot(
            conn,
            f"SELECT id, v, date '2100-01-01' + pos / 20 AS ds FROM {s}",
            t,
            "id",
            extracted_at="ds",
            **options,
        ),
    ]:
        on_both(action)
    assert value(conn, f"SELECT count(*) FROM scd2_since(NULL::snap, {before}) WHERE removed") > 0
