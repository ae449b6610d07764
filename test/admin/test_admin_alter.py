"""After scd2_alter, a table is, but for its ids, the one that the new layout would always have given."""

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import contents, load, problems, refused

LOADS = [
    "(1, 'n', 'a', '2023-05-01'), (2, 's', 'a', NULL), (3, 'n', 'a', '2025-01-01')",
    "(1, 'n', 'b', '2023-05-01'), (3, 'n', 'a', '2025-01-01')",
    "(1, 'n', 'b', '2023-05-01'), (2, 's', 'c', NULL), (3, 'n', 'c', '2025-01-01')",
]
SWAPPED = {"dbt_valid_from": "dbt_valid_to", "dbt_valid_to": "dbt_valid_from"}


@pytest.fixture(autouse=True)
def source(conn):
    conn.execute("CREATE TABLE src (id int, shop text, v text, born date)")


def take(conn, table, day, **options):
    load(conn, LOADS[day - 1])
    options = {"key": "id", "hard_deletes": "new_record", "as_of": f"2024-01-0{day} 12:00+00"} | options
    return snapshot(conn, "src", table, **options)


def without_ids(conn, table="snap"):
    return contents(conn, f"(SELECT to_jsonb(t) - 'dbt_scd_id' FROM {table} t)")


def ids(conn, table="snap"):
    return {scd_id for (scd_id,) in rows(conn, f"SELECT dbt_scd_id FROM {table}")}


def indexes(conn, table):
    query = """SELECT regexp_replace(indexdef, ' INDEX .* USING', '') FROM pg_indexes
               WHERE tablename = %s ORDER BY 1"""
    return rows(conn, query, table)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"key": ["shop", "id"]}),
        ({"key": "id, shop"}, {"key": "id || '-' || shop"}),
        ({}, {"valid_to_current": "9999-12-31"}),
        ({"valid_to_current": "9999-12-31"}, {"valid_to_current": "infinity"}),
        ({"valid_to_current": "infinity"}, {"valid_to_current": " NULL "}),
        ({}, {"meta_columns": {"dbt_valid_to": "Until", "dbt_is_deleted": "gone"}}),
        ({}, {"meta_columns": SWAPPED}),
        ({"valid_to_current": "9999-12-31"}, {"time_zone": "Asia/Tokyo"}),
        ({}, {"first_valid_from": "born"}),
        ({}, {"first_valid_from": "-infinity"}),
        (
            {},
            {"key": "shop, id", "valid_to_current": "infinity", "meta_columns": SWAPPED, "time_zone": "CET"},
        ),
    ],
    ids=str,
)
def test_it_is_as_though_the_layout_had_always_been_so(conn, old, new):
    wanted = {name: given for name, given in (old | new).items() if given != " NULL "}
    for day in (1, 2):
        take(conn, "snap", day, **old)
        take(conn, "twin", day, **wanted)
    old_ids, twin_ids = ids(conn), ids(conn, "twin")
    assert {change.option for change in call(conn, "scd2_alter", "snap", **new)} >= set(new)
    assert ids(conn) == old_ids
    assert without_ids(conn) == without_ids(conn, "twin")
    assert indexes(conn, "snap") == indexes(conn, "twin")
    assert not any(change.changed_rows for change in call(conn, "scd2_alter", "snap", **new))

    for table in ("snap", "twin"):
        take(conn, table, 3, **wanted)
    assert without_ids(conn) == without_ids(conn, "twin")
    assert ids(conn) - old_ids == ids(conn, "twin") - twin_ids
    assert not problems(conn)


def test_runs_can_still_be_undone_if_their_times_and_keys_stayed(conn):
    take(conn, "snap", 1)
    take(conn, "snap", 2)
    call(conn, "scd2_alter", "snap", valid_to_current="infinity", meta_columns={"dbt_scd_id": "version"})
    call(conn, "scd2_undo", "snap")
    assert rows(conn, "SELECT v, dbt_valid_to::text FROM snap") == [("a", "infinity")] * 3


@pytest.mark.parametrize(
    ("strategy", "change"),
    [
        ("check", {"first_valid_from": "-infinity"}),
        ("timestamp", {"time_zone": "Asia/Tokyo", "first_valid_from": "2020-01-01"}),
    ],
    ids=str,
)
def test_runs_can_still_be_undone_once_their_times_have_moved(conn, strategy, change):
    def take_keys(table, last, day):
        query = f"""SELECT id, CASE id % 2 WHEN 0 THEN {day} END AS v,
                           timestamp '2024-01-01' + (1 - id % 2) * interval '{day} days' AS updated_at
                    FROM generate_series({day}, {last}) AS id"""
        return snapshot(conn, query, table, "id", strategy=strategy, hard_deletes="invalidate", force=True)

    first = take_keys("snap", 40_000, 1)
    take_keys("snap", 40_010, 2)
    call(conn, "scd2_alter", "snap", **change)
    # The second run updated the even keys, deleted key 1 and inserted ten.
    (undone,) = call(conn, "scd2_undo", "snap")
    assert (undone.removed, undone.reopened) == (20_010, 20_001)
    assert rows(conn, "SELECT count(*), count(dbt_valid_to), max(v) FROM snap") == [(40_000, 0, 1)]
    assert call(conn, "scd2_undo", "snap", first.run_id, force=True)[0].removed == 40_000


def test_the_tombstone_column_can_be_named_before_it_exists(conn):
    take(conn, "snap", 1, hard_deletes="ignore")
    call(conn, "scd2_alter", "snap", meta_columns={"dbt_is_deleted": "gone"})
    take(conn, "snap", 2)
    assert value(conn, "SELECT id FROM snap WHERE gone = 'True'") == 2


def take_zoneless(conn, v, updated_at):
    query = f"SELECT 1 AS id, '{v}' AS v, timestamp '{updated_at}' AS updated_at"
    return snapshot(conn, query, "snap", "id", strategy="timestamp")


def test_zoneless_times_keep_their_instants(conn):
    take_zoneless(conn, "a", "2024-01-01 12:00")
    take_zoneless(conn, "b", "2024-01-02 12:00")
    call(conn, "scd2_alter", "snap", time_zone="Asia/Tokyo")
    for at, v in [("2024-01-02 11:59+00", "a"), ("2024-01-02 12:00+00", "b")]:
        assert value(conn, f"SELECT v FROM scd2_as_of(NULL::snap, timestamptz '{at}')") == v
    assert value(conn, "SELECT dbt_scd_id = md5('1|2024-01-02 12:00:00') FROM snap WHERE v = 'b'")
    assert take_zoneless(conn, "b", "2024-01-02 12:00").unchanged == 1


def test_a_zone_whose_clocks_go_back_would_invert_a_period(conn):
    take_zoneless(conn, "a", "2024-10-27 00:45")
    take_zoneless(conn, "b", "2024-10-27 01:15")
    before = contents(conn)
    with refused("23514", "inverted_period"):
        call(conn, "scd2_alter", "snap", time_zone="Europe/Paris")
    assert contents(conn) == before


def test_old_faults_are_tolerated_but_no_new_one(conn):
    take(conn, "snap", 1)
    take(conn, "snap", 2)
    conn.execute("UPDATE snap SET dbt_valid_to = '2200-01-01' WHERE (id, v) = (1, 'a')")
    call(conn, "scd2_alter", "snap", key="id, shop")
    before = contents(conn)
    with refused("23505", "would break an invariant"):
        call(conn, "scd2_alter", "snap", key="shop", meta_columns={"dbt_scd_id": "version"})
    with refused("23514", "end at or after"):
        call(conn, "scd2_alter", "snap", valid_to_current="2200-01-01")
    assert contents(conn) == before


@pytest.mark.parametrize("start", ["timestamptz '-infinity'", "timestamp '2020-01-01'", "date '2020-01-01'"])
def test_first_valid_from_may_be_a_typed_time(conn, start):
    take(conn, "snap", 1)
    conn.execute(f"SELECT scd2_alter('snap', first_valid_from => {start})")
    conn.execute(f"SELECT scd2_snapshot('src', 'twin', 'id', first_valid_from => {start})")
    for table in ("snap", "twin"):
        assert value(conn, f"SELECT count(*) FROM {table} WHERE dbt_valid_from = {start}") == 3


def test_first_valid_from_may_be_a_name_from_the_catalog(conn):
    take(conn, "snap", 1)
    assert value(conn, "SELECT changed_rows FROM scd2_alter('snap', first_valid_from => name 'born')") == 1
