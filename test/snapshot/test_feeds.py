"""Change feeds and soft deletes, in the shapes in which loaders land them."""

import json
import random

import pytest

from harness.database import rows
from support.history import assert_sound, day, digest, refused, run, timeline

DEBEZIUM = {
    "source": """
        SELECT (coalesce(nullif(payload -> 'after', 'null'), payload -> 'before') ->> 'id')::int AS id,
               payload #>> '{after,v}' AS v,
               payload ->> 'op' AS op,
               (payload #>> '{source,lsn}')::bigint AS lsn,
               to_timestamp((payload #>> '{source,ts_ms}')::bigint / 1000.0) AS changed_at
        FROM landing""",
    "cols": "v",
    "updated_at": "changed_at",
    "on_duplicate": "sequence",
    "order_by": "lsn",
    "deleted_when": "op = 'd'",
}


def land(conn, events):
    """Each event is a log position, a day, an operation, a key and a value."""
    conn.execute("CREATE TABLE IF NOT EXISTS landing (payload jsonb)")
    payloads = [
        {
            "op": op,
            "before": {"id": key} if op in "ud" else None,
            "after": None if op == "d" else {"id": key, "v": v},
            "source": {"lsn": lsn, "ts_ms": (19722 + when) * 86_400_000},
        }
        for lsn, when, op, key, v in events
    ]
    conn.execute("INSERT INTO landing SELECT jsonb_array_elements(%s)", [json.dumps(payloads)])


EVENTS = [
    (10, 1, "r", 1, "a"),
    (10, 1, "r", 2, "a"),
    (20, 2, "u", 1, "within the transaction"),
    (21, 2, "u", 1, "b"),
    (30, 3, "u", 1, "b"),
    (40, 4, "d", 2, None),
    (50, 5, "c", 3, "never committed alone"),
    (51, 5, "d", 3, None),
    (60, 6, "c", 2, "again"),
    (70, 7, "d", 1, None),
]


def test_debezium_events_become_history(conn):
    land(conn, reversed(EVENTS))
    run(conn, **DEBEZIUM)
    assert timeline(conn) == ["1 a 1-2", "1 b 2-7", "2 a 1-4", "2 again 6-"]


def test_a_tombstone_keeps_the_values_that_the_delete_event_lacks(conn):
    land(conn, EVENTS)
    run(conn, hard_deletes="new_record", **DEBEZIUM)
    assert timeline(conn, "id, v, dbt_is_deleted") == [
        "1 a False 1-2",
        "1 b False 2-7",
        "1 b True 7-",
        "2 a False 1-4",
        "2 a True 4-6",
        "2 again False 6-",
    ]


@pytest.mark.parametrize("hard_deletes", ["ignore", "invalidate", "new_record"])
@pytest.mark.parametrize(
    "strategy", [{}, {"strategy": "timestamp", "cols": None}], ids=["check", "timestamp"]
)
def test_batches_and_redelivery_give_the_history_of_one_run(conn, hard_deletes, strategy):
    rng = random.Random(1)
    call = DEBEZIUM | strategy | {"hard_deletes": hard_deletes}
    events = [(lsn, lsn // 5, rng.choice("uuud"), rng.randrange(8), rng.choice("ab")) for lsn in range(300)]
    for end in range(25, len(events) + 1, 25):
        # At-least-once delivery: from some earlier moment on, with repeats, in any order.
        batch = events[5 * rng.randrange(end // 5 - 4) : end]
        land(conn, rng.sample(batch * 2, 2 * len(batch)))
        run(conn, **call)
        conn.execute("TRUNCATE landing")
    assert run(conn, **call) == {}
    land(conn, events)
    run(conn, target="at_once", **call)
    assert digest(conn, "TABLE snap") == digest(conn, "TABLE at_once")
    assert set(run(conn, **call)) <= {"unchanged", "stale"}
    assert_sound(conn)


def test_events_of_one_moment_need_an_order(conn):
    land(conn, EVENTS)
    refused(conn, "23505", "(id)=(1)", "order_by", **DEBEZIUM | {"order_by": None})


@pytest.mark.parametrize(
    "call",
    [
        {"strategy": "timestamp", "cols": "_fivetran_synced"},
        {"untracked_cols": "_fivetran_synced", "updated_at": "_fivetran_synced"},
    ],
    ids=["timestamp", "check"],
)
def test_fivetran_soft_deletes(conn, call):
    conn.execute("CREATE TABLE src (id int, v text, _fivetran_deleted boolean, _fivetran_synced timestamptz)")

    def sync(when, *changed):
        for key, v, deleted in changed:
            conn.execute("DELETE FROM src WHERE id = %s", [key])
            conn.execute("INSERT INTO src VALUES (%s, %s, %s, %s)", [key, v, deleted, day(when)])
        return run(conn, deleted_when="_fivetran_deleted", **call)

    assert sync(1, (1, "a", False), (2, "a", None), (3, "gone before", True))["inserted"] == 2
    assert sync(2, (1, "a", True), (2, "b", None)) == {"deleted": 1, "updated": 1, "unchanged": 1}
    assert sync(3) == {"unchanged": 3}
    assert sync(4, (1, "a", False)) == {"inserted": 1, "unchanged": 2}
    assert timeline(conn) == ["1 a 1-2", "1 a 4-", "2 a 1-2", "2 b 2-"]


def test_a_resync_that_only_moves_the_loaders_time_adds_no_version(conn):
    source = "SELECT 1 AS id, 'a' AS v, timestamptz '{}' AS _fivetran_synced"
    call = {"untracked_cols": "_fivetran_synced", "updated_at": "_fivetran_synced"}
    run(conn, source.format(day(1)), **call)
    assert run(conn, source.format(day(2)), **call) == {"unchanged": 1}
    assert run(conn, source.format(day(2)), overwrite_untracked=True, **call) == {"overwritten": 1}
    assert rows(conn, "SELECT _fivetran_synced::date::text, dbt_valid_from::date::text FROM snap") == [
        (day(2), day(1))
    ]


def test_an_append_only_table_keeps_each_keys_latest_row(conn):
    conn.execute(f"""
        CREATE TABLE src (id int, v text, updated_at date);
        INSERT INTO src VALUES (1, 'b', '{day(2)}'), (1, 'a', '{day(1)}')""")
    call = {"strategy": "timestamp", "on_duplicate": "latest"}
    run(conn, **call)
    conn.execute(f"INSERT INTO src VALUES (1, 'd', '{day(4)}'), (1, 'c', '{day(3)}')")
    assert run(conn, **call) == {"updated": 1}
    assert timeline(conn) == ["1 b 2-4", "1 d 4-"]


def test_many_extracts_replay_in_one_statement(conn):
    conn.execute("""
        SELECT scd2_snapshot(format('SELECT 1 AS id, %s / 2 AS v', n), 'snap', 'id',
                             as_of => date '2023-12-31' + n)
        FROM generate_series(1, 5) AS n""")
    assert timeline(conn) == ["1 0 1-2", "1 1 2-4", "1 2 4-"]
