"""Rules of a run that each keep one kind of mistake out of the history."""

import pytest

from harness.database import call, rows, value
from support import admin
from support.history import META, assert_sound, day, make_source, refused, run, timeline, warnings_of


def alerts(conn):
    return value(conn, "SELECT alerts FROM scd2_runs ORDER BY run_id DESC LIMIT 1")


def test_as_of_cannot_go_behind_a_run_that_wrote_nothing(conn):
    make_source(conn)
    run(conn, as_of=day(1))
    run(conn, as_of=day(3))
    refused(conn, "55000", "backfill", as_of=day(2))
    call(conn, "scd2_undo", "snap", 2)
    assert run(conn, as_of=day(2)) == {"unchanged": 3}


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
@pytest.mark.parametrize("strategy", ["check", "timestamp"])
@pytest.mark.parametrize("order", [("east", "west"), ("west", "east")])
def test_a_key_moves_between_scopes(conn, hard_deletes, strategy, order):
    conn.execute("""
        CREATE TABLE src (id int, v text, updated_at timestamptz DEFAULT '2024-01-01');
        INSERT INTO src VALUES (1, 'east'), (2, 'east'), (3, 'west')""")

    def load(number):
        for part in order:
            options = {"hard_deletes": hard_deletes, "strategy": strategy, "as_of": day(number)}
            run(conn, f"SELECT * FROM src WHERE v = '{part}'", delete_scope=f"v = '{part}'", **options)

    load(1)
    conn.execute("UPDATE src SET v = 'west', updated_at = '2024-01-02' WHERE id = 2")
    load(2)
    load(2)
    assert timeline(conn) == ["1 east 1-", "2 east 1-2", "2 west 2-", "3 west 1-"]
    assert [change.change for change in call(conn, "scd2_history", "snap", 2)] == ["insert", "update"]
    assert_sound(conn)


@pytest.mark.parametrize("on_duplicate", ["error", "latest", "sequence"])
def test_a_deletion_needs_no_time_except_in_a_log(conn, on_duplicate):
    options = {"strategy": "timestamp", "deleted_when": "v IS NULL", "on_duplicate": on_duplicate}
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 'a' AS v, timestamptz '2024-01-01' AS updated_at")
    run(conn, as_of=day(1), **options)
    conn.execute("DELETE FROM src" if on_duplicate == "error" else "SELECT")
    conn.execute("INSERT INTO src VALUES (1), (2)")
    if on_duplicate == "sequence":
        refused(conn, "23502", **options)
        return
    assert run(conn, as_of=day(5), **options) == {"deleted": 1, "unchanged": 1}
    assert run(conn, as_of=day(6), **options) == {"unchanged": 2}
    assert timeline(conn) == ["1 a 1-5"]


def test_latest_without_a_time(conn):
    twice = "SELECT 1 AS id, 5 AS v FROM generate_series(1, 2)"
    assert run(conn, twice, on_duplicate="latest") == {"inserted": 1}
    assert run(conn, twice, on_duplicate="latest") == {"unchanged": 1}
    differing = "SELECT 1 AS id, generate_series(5, 6) AS v"
    refused(conn, "23505", "order_by", source=differing, on_duplicate="latest")
    assert run(conn, differing, on_duplicate="latest", order_by="v") == {"updated": 1}


@pytest.mark.parametrize("time_type", ["timestamptz", "text"])
@pytest.mark.parametrize("on_duplicate", ["error", "latest"])
def test_a_clock_that_is_set_back_hides_no_change(conn, time_type, on_duplicate):
    """New York shows 01:00 to 02:00 twice: from 05:00 UTC and from 06:00."""
    conn.execute(f"""
        CREATE TABLE src (id int, v text, updated_at {time_type});
        CREATE TABLE snap (LIKE src, {META.replace("timestamptz", "timestamp")})""")
    options = {"strategy": "timestamp", "time_zone": "America/New_York", "deleted_when": "v = 'gone'"}

    def load(*times, v):
        conn.execute("DELETE FROM src" if on_duplicate == "error" else "SELECT")
        for key, time in enumerate(times):
            conn.execute(f"INSERT INTO src VALUES ({key}, '{v[key]}', '2025-11-02 {time}Z')")
        return run(conn, on_duplicate=on_duplicate, **options)

    load("05:50", "05:30", "05:50", "07:05", v="aaaa")
    second_time_round = ("06:10", "06:30", "06:10", "06:59")
    values = ["b", "b", "gone", "b"]
    last = "stale" if on_duplicate == "error" else "unchanged"
    assert load(*second_time_round, v=values) == {"updated": 2, "deleted": 1, last: 1}
    assert load(*second_time_round, v=values).keys() <= {"unchanged", "stale"}
    assert rows(conn, "SELECT id, v FROM scd2_current(NULL::snap) ORDER BY 1") == [
        (0, "b"),
        (1, "b"),
        (3, "a"),
    ]
    assert_sound(conn)


@pytest.mark.parametrize(
    ("zone", "hour"),
    [
        *[(zone, 12) for zone in ("", "Z", " utc", " GMT")],
        *[(zone, 10) for zone in ("+02", " +02:00", " Africa/Cairo", " Etc/GMT-2", " Egypt")],
        *[(zone, None) for zone in (" UTC+02:00", " GMT+2", " IST", " EST", " CEST", " EST5EDT")],
    ],
)
def test_a_zone_in_a_text_time(conn, zone, hour):
    time = f"2024-01-02T12:00:00{zone}"
    for target, options in {
        "by_row": {"source": f"SELECT 1 AS id, '{time}' AS u", "updated_at": "u"},
        "by_call": {"source": "SELECT 1 AS id", "as_of": time},
    }.items():
        if hour is None:
            refused(conn, "22009", zone.strip(), target=target, **options)
        else:
            run(conn, target=target, **options)
            assert value(conn, f"SELECT extract(hour FROM dbt_valid_from) FROM {target}") == hour


@pytest.mark.parametrize(
    ("size", "stamp", "v", "strategy", "warns"),
    [
        (20, "now()", "1", "check", True),
        (19, "now()", "1", "check", False),
        (100, "CASE WHEN id <= 90 THEN now() END", "CASE WHEN id < 30 THEN random() END", "check", True),
        (100, "CASE WHEN id <= 89 THEN now() END", "1", "check", False),
        (100, "now()", "random()", "check", False),
        (100, "now()", "1", "timestamp", True),
    ],
)
def test_one_column_that_versions_every_key(conn, size, stamp, v, strategy, warns):
    source = f"SELECT id, {stamp} AS updated_at, {v} AS v FROM generate_series(1, {size}) AS id"
    with warnings_of(conn) as warnings:
        run(conn, source, strategy=strategy)
        run(conn, source, strategy=strategy)
    assert ['"updated_at" alone' in warning for warning in warnings] == [True] * warns
    assert alerts(conn) == ["unusual_updates"] * warns


@pytest.mark.parametrize(("number", "fell"), [(1, True), (2, False), (3, False)])
def test_a_change_whose_time_fell(conn, number, fell):
    source = "SELECT 1 AS id, '{}' AS v, date '{}' AS u"
    conn.execute(f"CREATE TABLE src AS {source.format('a', day(2))}")
    run(conn, updated_at="u")
    admin.load(conn, source.format("b", day(number)))
    with warnings_of(conn) as warnings:
        assert run(conn, updated_at="u") == {"updated": 1}
    assert (len(warnings), alerts(conn)) == (fell, ["stale_rows"] * fell)


LOG = {"strategy": "timestamp", "on_duplicate": "sequence"}


@pytest.mark.parametrize(
    ("idle", "with_effect"),
    [
        ({**LOG, "hard_deletes": "invalidate"}, {"deleted_when": "false"}),
        ({**LOG, "hard_deletes": "new_record"}, {"on_duplicate": "latest"}),
        ({"max_delete_ratio": 0.1}, {"hard_deletes": "invalidate"}),
        ({"max_future": "1 hour"}, {"updated_at": "updated_at"}),
        ({"overwrite_untracked": True}, {"cols": "id"}),
        ({"strategy": "timestamp", "untracked_cols": "v"}, {"overwrite_untracked": True}),
        ({"delete_scope": "true"}, {"hard_deletes": "invalidate"}),
        ({"order_by": "v"}, {"on_duplicate": "latest"}),
    ],
    ids=str,
)
def test_an_option_that_cannot_act(conn, idle, with_effect):
    source = "SELECT 1 AS id, 1 AS v, now() AS updated_at"
    with warnings_of(conn) as warnings:
        run(conn, source, **idle)
        run(conn, source, **idle | with_effect)
    assert [warning.split("\n")[0] for warning in warnings] == [
        f"{list(idle)[-1]} has no effect in this call"
    ]


def test_one_meaning_of_open_before_a_takeover(conn):
    conn.execute(f"""
        CREATE TABLE snap (id int, {META});
        INSERT INTO snap
        SELECT hours, hours, now(), now(), now() + interval '1 year' + hours * interval '1 hour'
        FROM unnest('{{-12,12}}'::int[]) AS hours""")
    assert rows(conn, "SELECT id FROM scd2_current(NULL::snap)") == [(12,)]
    assert call(conn, "scd2_stats", "snap", "id")[0].active_rows == 1
