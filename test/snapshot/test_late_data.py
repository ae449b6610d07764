"""Ties, late events, old extracts and stacked extracts. test_late_model.py tries them at random."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.database import call, fresh_database, rows, snapshot, value
from support.admin import age_the_log
from support.history import assert_sound, day, digest, need_caseless_collation, refused, run, timeline

LOG = {"source": "log", "on_duplicate": "sequence", "order_by": "pos", "deleted_when": "v IS NULL"}
CHECK = LOG | {"cols": "v", "updated_at": "at"}
TIMESTAMP = LOG | {"strategy": "timestamp", "cols": "at"}


def land(conn, *events, trim=False):
    """Each event is a key, a value or None for a deletion, a day and perhaps a position."""
    conn.execute("CREATE TABLE IF NOT EXISTS log (id int, v text, at timestamptz, pos int)")
    if trim:
        conn.execute("TRUNCATE log")
    for key, v, when, *pos in events:
        conn.execute("INSERT INTO log VALUES (%s, %s, %s, %s)", [key, v, day(when), [*pos, when][0]])


def alerts(conn):
    return value(conn, "SELECT alerts FROM scd2_runs ORDER BY run_id DESC LIMIT 1")


def forget_events(conn):
    """As in a table that 0.1.0 wrote."""
    conn.execute(
        "DELETE FROM scd2_internal.scd2_kept; UPDATE scd2_internal.scd2_tables SET events_kind = NULL"
    )


def test_a_late_event_is_counted_and_raises_an_alert_but_a_tie_does_not(conn):
    land(conn, (1, "a", 1), (1, "c", 3))
    run(conn, **TIMESTAMP)
    land(conn, (1, "d", 3, 4))
    assert (run(conn, **TIMESTAMP), alerts(conn)) == ({"updated": 1, "unchanged": 2}, [])
    land(conn, (1, "b", 2), (1, "lost the tie", 3, 0), trim=True)
    assert run(conn, dry_run=True, **TIMESTAMP) == {"late": 1, "unchanged": 1}
    assert (run(conn, **TIMESTAMP), alerts(conn)) == ({"late": 1, "unchanged": 1}, ["late_rows"])
    assert timeline(conn) == ["1 a 1-2", "1 b 2-3", "1 d 3-"]


def test_a_mistyped_deletion_applies_once_and_freezes_nothing(conn):
    land(conn, (1, "a", 1))
    conn.execute("INSERT INTO log VALUES (1, NULL, '2999-01-01', 2)")
    assert run(conn, **TIMESTAMP) == {"inserted": 1, "deleted": 1}
    conn.execute("INSERT INTO log VALUES (1, 'back', clock_timestamp(), 3); SET scd2.recent_rows = off")
    assert run(conn, **TIMESTAMP) == {"inserted": 1, "unchanged": 2}
    assert run(conn, **TIMESTAMP) == {"unchanged": 3}


def test_events_in_the_hour_that_repeats(conn):
    conn.execute("""
        CREATE TABLE snap (id int, v text, at timestamptz, pos int, dbt_scd_id text, dbt_updated_at timestamp,
                           dbt_valid_from timestamp, dbt_valid_to timestamp)""")
    land(conn)
    for v, at in [("c", "01:20+00"), ("a", "00:50+00"), ("b", "01:10+00")]:
        conn.execute(f"INSERT INTO log VALUES (1, '{v}', '2024-10-27 {at}', 1)")
        run(conn, time_zone="Europe/London", **TIMESTAMP)
    assert rows(conn, "SELECT v, dbt_valid_from::time::text FROM snap ORDER BY 2") == [
        ("a", "01:50:00"),
        ("c", "01:59:59.999999"),
    ]


def test_every_spelling_of_a_key_shares_its_events(conn):
    need_caseless_collation(conn)
    conn.execute("CREATE TABLE log (id text COLLATE caseless, v text, at timestamptz, pos int)")
    land(conn, ("ada", None, 3))
    run(conn, **CHECK)
    land(conn, ("ADA", "a", 1), trim=True)
    run(conn, **CHECK)
    assert timeline(conn) == ["ADA a 1-3"]


def test_an_undone_runs_events_apply_again_once_mended(conn):
    land(conn, (1, "a", 1))
    run(conn, **CHECK)
    land(conn, (1, "junk", 2))
    run(conn, **CHECK)
    conn.execute("SELECT scd2_undo('snap'); UPDATE log SET v = 'b' WHERE v = 'junk'")
    assert run(conn, **CHECK) == {"updated": 1, "unchanged": 1}
    assert timeline(conn) == ["1 a 1-2", "1 b 2-"]


def test_reading_again_brings_back_nothing_that_was_corrected(conn):
    land(conn, (1, "a", 1), (1, "b", 2), (2, "x", 1))
    run(conn, **CHECK)
    call(conn, "scd2_correct", "snap", "v = 'b'", set="v = 'B'")
    call(conn, "scd2_correct", "snap", "id = 2", remove=True)
    assert run(conn, **CHECK) == {"unchanged": 3}
    assert timeline(conn) == ["1 a 1-2", "1 B 2-"]


def test_rows_that_were_removed_by_hand_come_back_on_request(conn):
    land(conn, (1, "a", 1), (1, "b", 2), (2, "x", 1))
    run(conn, **CHECK)
    whole = timeline(conn)
    conn.execute("DELETE FROM snap WHERE id = 1")
    assert run(conn, **CHECK) == {"unchanged": 3}
    run(conn, backfill=True, **CHECK)
    assert timeline(conn) == whole
    run(conn, **CHECK)
    conn.execute("TRUNCATE snap")
    run(conn, **CHECK)
    assert timeline(conn) == whole


def test_late_events_around_a_prune(conn):
    land(conn, (1, "a", 2), (1, "b", 4), (2, "x", 1))
    run(conn, first_valid_from="-infinity", **TIMESTAMP)
    call(conn, "scd2_prune", "snap", day(5))
    land(conn, (1, "in pruned time", 3), (2, "still counts", 3), (3, "new", 7))
    assert run(conn, first_valid_from="-infinity", **TIMESTAMP)["stale"] == 1
    call(conn, "scd2_alter", "snap", first_valid_from="2020-01-01")
    assert rows(
        conn,
        "SELECT v, extract(day FROM dbt_valid_from)::int FROM snap WHERE dbt_valid_to IS NULL ORDER BY id",
    ) == [("b", 4), ("still counts", 3), ("new", 5)]


def test_an_event_that_needs_forgotten_ones_is_stale(conn):
    land(conn, (1, "a", 1), (1, "a", 4))
    run(conn, **CHECK)
    age_the_log(conn, "31 days")
    call(conn, "scd2_prune", "snap", day(5))
    land(conn, (1, "b", 2), trim=True)
    assert (run(conn, **CHECK), alerts(conn)) == ({"stale": 1}, ["stale_rows"])
    assert timeline(conn) == ["1 a 1-"]


@pytest.mark.parametrize("options", [CHECK, TIMESTAMP], ids=["check", "timestamp"])
def test_a_history_without_remembered_events_heals(conn, options):
    land(conn, (1, "a", 2, 1), (2, "x", 2, 2), (3, "pruned", 1), (3, "p", 3), (3, "r", 5), (4, "right", 2, 9))
    run(conn, **options)
    conn.execute("DELETE FROM snap WHERE v = 'pruned'")
    forget_events(conn)
    land(conn, (1, "b", 2, 3), (2, None, 2, 4), (3, "q", 4), (4, "wrong", 2, 8))
    conn.execute("DELETE FROM log WHERE v IN ('a', 'right')")
    run(conn, **options)
    assert timeline(conn) == ["1 b 2-", "3 p 3-4", "3 q 4-5", "3 r 5-", "4 right 2-"]
    assert set(run(conn, **options)) == {"unchanged"}


def test_a_late_event_is_stale_if_repeats_after_it_may_be_unknown(conn):
    land(conn, (1, "a", 1), (1, "a", 3), (1, "c", 5))
    run(conn, **CHECK)
    forget_events(conn)
    land(conn, (1, "b", 2), trim=True)
    assert run(conn, **CHECK) == {"stale": 1}


def test_events_and_kept_versions_survive_a_dump(cluster, database, conn, tmp_path):
    conn.execute("CREATE TABLE log (gone int, id int, v text, at timestamptz, pos int)")
    conn.execute("INSERT INTO log VALUES (0, 1, 'a', '2024-01-01', 1), (0, 1, 'a', '2024-01-05', 5)")
    run(conn, **CHECK)
    (corrected,) = call(conn, "scd2_correct", "snap", "true", set="v = 'wrong'")
    conn.execute("ALTER TABLE log DROP gone; ALTER TABLE snap DROP gone; ALTER TABLE snap RENAME v TO w")
    cluster.run_client("pg_dump", "--file", tmp_path / "dump", database=database.name)
    with fresh_database(cluster) as copy, copy.connect() as restored:
        cluster.run_client("psql", "-v", "ON_ERROR_STOP=1", "--file", tmp_path / "dump", database=copy.name)
        restored.execute("ALTER TABLE snap RENAME w TO v; ALTER TABLE snap ALTER pos TYPE bigint")
        call(restored, "scd2_undo", "snap", corrected.run_id)
        land(restored, (1, "b", 3), trim=True)
        run(restored, **CHECK)
        assert timeline(restored, "id, v, pos") == ["1 a 1 1-3", "1 b 3 3-5", "1 a 1 5-"]


@pytest.mark.slow
def test_a_feed_with_whole_seconds_ends_equal_to_its_source(database, conn):
    conn.execute("""
        CREATE TABLE src AS SELECT id, NULL::text AS v FROM generate_series(1, 200) AS id;
        CREATE TABLE log (id int, v text, at timestamptz, pos bigserial)""")
    until = time.monotonic() + 3

    def write(seed):
        rng = random.Random(seed)
        with database.connect() as client:
            while time.monotonic() < until:
                event = [rng.randint(1, 200), rng.choice([None, *"abcd"])]
                with client.transaction():
                    client.execute("UPDATE src SET v = %s WHERE id = %s", event[::-1])
                    client.execute(
                        "INSERT INTO log VALUES (%s, %s, date_trunc('second', clock_timestamp()))", event
                    )

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, seed) for seed in range(4)]
        while not all(writer.done() for writer in writers):
            run(conn, **TIMESTAMP)
        for writer in writers:
            writer.result()
    run(conn, **TIMESTAMP)
    run(conn, target="at_once", **TIMESTAMP)
    assert digest(conn, "SELECT id, v FROM scd2_current(NULL::snap)") == digest(
        conn, "SELECT * FROM src WHERE v IS NOT NULL"
    )
    assert digest(conn, "TABLE snap") == digest(conn, "TABLE at_once")
    assert value(conn, "SELECT count(*) FROM scd2_runs WHERE updated > 0") > 3


def extract(conn, when, values, **options):
    source = f"SELECT * FROM (VALUES {values}) AS s (id, v)"
    return run(conn, source, **{"hard_deletes": "invalidate", "as_of": day(when), "backfill": True} | options)


def test_a_backfill_ends_at_a_run_that_has_left_the_log(conn):
    for when in (1, 3, 9):
        extract(conn, when, "(1, 'a')")
    conn.execute("""
        SELECT count(scd2_snapshot($$SELECT 1 AS id, 'a' AS v$$, 'snap', as_of => '2024-01-09'))
        FROM generate_series(1, 1000)""")
    age_the_log(conn, "31 days")
    extract(conn, 10, "(1, 'a')")
    assert value(conn, "SELECT count(*) FROM scd2_runs WHERE run_at = '2024-01-03'") == 0
    assert extract(conn, 2, "(1, 'b')") == {"updated": 1}
    assert timeline(conn) == ["1 a 1-2", "1 b 2-3", "1 a 3-"]


def test_without_a_log_a_backfill_ends_at_the_next_boundary_of_any_key(conn):
    extract(conn, 1, "(1, 'a'), (2, 'x')")
    extract(conn, 5, "(1, 'a'), (2, 'y')")
    conn.execute("CREATE TABLE copy AS TABLE snap")
    extract(conn, 3, "(1, 'b'), (2, 'x')", target="copy")
    assert timeline(conn, table="copy") == ["1 a 1-3", "1 b 3-5", "1 a 5-", "2 x 1-5", "2 y 5-"]


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 0, 2), (2, 0, 1)], ids=str)
def test_dated_extracts_in_any_order(conn, order):
    extracts = [
        (10, "(1, 'a', 2), (2, 'x', 3)"),
        (20, "(1, 'b', 15)"),
        (30, "(1, 'b', 15), (2, 'x', 3), (3, 'n', 25)"),
    ]
    for target, numbers in (("in_order", range(3)), ("snap", order)):
        for when, values in (extracts[number] for number in numbers):
            source = (
                f"SELECT id, v, date '2023-12-31' + d AS updated_at FROM (VALUES {values}) AS s (id, v, d)"
            )
            run(
                conn,
                source,
                target,
                strategy="timestamp",
                hard_deletes="invalidate",
                as_of=day(when),
                backfill=True,
            )
    assert timeline(conn) == timeline(conn, table="in_order")


def test_what_a_backfill_refuses(conn):
    conn.execute("CREATE TABLE src AS SELECT id, 'a' AS v FROM generate_series(1, 50) AS id")
    late = {"hard_deletes": "invalidate", "as_of": day(3), "backfill": True}
    run(conn, as_of=day(1))
    run(conn, as_of=day(5))
    refused(conn, "55000", "backfill => true", as_of=day(3))
    refused(conn, "22023", "invalidate", **late | {"hard_deletes": None})
    refused(conn, "22023", "delete_scope", **late | {"delete_scope": "id < 3"})
    refused(conn, "22023", "as_of", **late | {"as_of": None})
    refused(conn, "23000", "45 of the 50", source="SELECT * FROM src WHERE id <= 5", **late)
    call(conn, "scd2_prune", "snap", day(4))
    refused(conn, "55000", "pruned", **late)


@pytest.mark.parametrize("hard_deletes", ["ignore", "invalidate", "new_record"])
def test_stacked_extracts_equal_a_call_for_each(conn, hard_deletes):
    conn.execute("""
        CREATE TABLE daily AS
        SELECT id, date '2023-12-31' + n AS ds, hashint4(id * 7 + n / 2) % 2 AS v
        FROM generate_series(1, 6) AS n, generate_series(1, 50) AS id
        WHERE hashint4(id * 9 + n) % 5 <> 0 ORDER BY hashint4(id + n)""")
    results = [
        snapshot(
            conn,
            f"SELECT id, v FROM daily WHERE ds = '{day(n)}'",
            "each",
            "id",
            as_of=day(n),
            hard_deletes=hard_deletes,
        )
        for n in range(1, 7)
    ]
    counts = run(conn, "daily", extracted_at="ds", hard_deletes=hard_deletes)
    assert digest(conn, "TABLE snap") == digest(conn, "TABLE each")
    assert counts["updated"] == sum(result.updated for result in results)
    assert run(conn, "daily", extracted_at="ds", hard_deletes=hard_deletes) == {}
    assert_sound(conn)


def test_stacked_extracts_that_are_late_pruned_or_wrong(conn):
    conn.execute("""
        CREATE TABLE src AS SELECT date '2023-12-31' + n AS ds, id, 'v' || n AS v
        FROM unnest('{1, 3, 5}'::int[]) AS n, generate_series(1, 30) AS id""")
    stacked = {"extracted_at": "ds", "hard_deletes": "invalidate"}
    run(conn, **stacked)
    call(conn, "scd2_prune", "snap", day(3))
    conn.execute("INSERT INTO src SELECT ds + 1, id, 'late' FROM src WHERE ds < '2024-01-05'")
    refused(conn, "55000", "backfill => true", **stacked)
    assert run(conn, backfill=True, **stacked) == {"updated": 30}
    assert timeline(conn)[:3] == ["1 v3 3-4", "1 late 4-5", "1 v5 5-"]

    conn.execute("INSERT INTO src VALUES ('2024-01-06', 1, 'alone')")
    refused(conn, "23000", "29 of the 30", **stacked)
    refused(conn, "22023", "as_of", as_of=day(9), **stacked)
    refused(conn, "22023", "roll back", dry_run=True, **stacked)
    conn.execute("UPDATE src SET ds = NULL WHERE v = 'alone'")
    refused(conn, "23502", "ds is NULL", **stacked)
