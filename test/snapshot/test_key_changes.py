"""A table's key changes, and its versions keep their ids."""

import pytest

from harness.database import call, rows, value
from support import admin
from support.history import META, assert_sound, column_types, day, make_source, refused, run, timeline


@pytest.fixture
def history(conn):
    make_source(conn)
    run(conn, as_of=day(1))
    conn.execute("UPDATE src SET v = 'new' WHERE id = 1")
    run(conn, as_of=day(2))
    conn.execute("ALTER TABLE src ADD shop int; UPDATE src SET shop = id * 10")


def ids(conn):
    return rows(conn, "SELECT id, v, dbt_scd_id FROM snap ORDER BY 1, 2")


@pytest.mark.parametrize("key", ["id, shop", "shop", "shop || '-' || id"])
@pytest.mark.parametrize("column_exists", [False, True])
@pytest.mark.parametrize("source", ["src", "TABLE src UNION ALL TABLE src"])
def test_a_new_key_is_filled_in_all_versions(conn, history, key, column_exists, source):
    if column_exists:
        conn.execute("ALTER TABLE snap ADD shop smallint")
    before = ids(conn)
    with admin.refused("55000", "fill_from"):
        call(conn, "scd2_alter", "snap", key=key)
    assert call(conn, "scd2_alter", "snap", key=key, fill_from=source)[0].changed_rows == 4
    assert ids(conn) == before
    assert run(conn, key=key) == {"unchanged": 3}
    assert timeline(conn, "id, shop") == ["1 10 1-2", "1 10 2-", "2 20 1-", "3 30 1-"]


@pytest.mark.parametrize(
    ("sqlstate", "message", "key", "source"),
    [
        ("55000", "2 versions", "id, shop", "SELECT * FROM src WHERE id > 1"),
        ("23505", "several new keys", "id, shop", "TABLE src UNION ALL SELECT 2, '', 5"),
        ("23505", "break an invariant", "shop", "SELECT id, 5 AS shop FROM src"),
        ("23502", "null_key", "shop", "SELECT id, nullif(shop, 20) AS shop FROM src"),
        ("55000", "NULL throughout", "id, shop", "SELECT id, NULL::int AS shop FROM src"),
        ("42703", "fill_from", "id, shop", "SELECT shop FROM src"),
        ("22023", "needs a new key", None, "src"),
    ],
)
def test_a_fill_that_would_go_wrong(conn, history, sqlstate, message, key, source):
    with admin.refused(sqlstate, message):
        call(conn, "scd2_alter", "snap", key=key, fill_from=source)
    assert "shop" not in column_types(conn)


def test_a_fill_keeps_the_values_that_were_observed(conn, history):
    run(conn, "SELECT * FROM src WHERE id = 2", as_of=day(3))
    call(conn, "scd2_alter", "snap", key="id, shop", fill_from="SELECT id, 7 AS shop FROM src")
    assert timeline(conn, "id, shop")[2:4] == ["2 7 1-3", "2 20 3-"]


def test_a_takeover_needs_its_key_to_be_stored(conn, history):
    conn.execute("ALTER TABLE snap DROP CONSTRAINT scd2_layout")
    refused(conn, "55000", "missing from", key="id, shop")
    conn.execute("ALTER TABLE snap ADD shop int")
    refused(conn, "55000", "NULL throughout", key="id, shop")
    assert run(conn, "SELECT id, v, NULL::int AS shop FROM src", key="id, shop") == {"unchanged": 3}


@pytest.mark.parametrize(
    ("size", "key", "trips"), [(1, "k", True), (19, "id, k", False), (20, "id, k", True)]
)
def test_a_repair_by_a_key_that_was_never_stored(conn, size, key, trips):
    conn.execute(f"""
        CREATE TABLE snap (id int, k int, {META});
        INSERT INTO snap SELECT 1, NULL, n, NULL, now() FROM generate_series(1, {size}) AS n""")
    if trips:
        with admin.refused("23000", "force"):
            call(conn, "scd2_repair", "snap", key)
        assert call(conn, "scd2_repair", "snap", key, dry_run=True)
    assert value(conn, "SELECT count(*) FROM snap") == size
    call(conn, "scd2_repair", "snap", key, force=trips)
    assert value(conn, "SELECT count(*) FROM snap") == (key != "k")


@pytest.mark.parametrize(
    ("change", "later_row"),
    [
        ({"first_valid_from": "-infinity"}, "1, 2, 'b'"),
        ({"time_zone": "America/Lima"}, "1, 2, 'b'"),
        ({"key": "code"}, "2, 1, 'b'"),
    ],
    ids=str,
)
def test_an_id_that_a_version_kept_is_not_given_again(conn, change, later_row):
    source = "SELECT *, timestamp '2024-01-01' AS u FROM (VALUES ({})) AS s (id, code, v)"
    run(conn, source.format("1, 2, 'a'"), updated_at="u")
    before = ids(conn)
    call(conn, "scd2_alter", "snap", **change)
    run(conn, source.format(later_row), key=None, updated_at="u")
    assert value(conn, "SELECT dbt_valid_from::date::text FROM snap WHERE v = 'b'") == day(1)
    assert ids(conn)[:1] == before
    assert_sound(conn)


def test_a_repair_changes_only_ids_that_are_null_or_repeated(conn):
    conn.execute(f"""
        CREATE TABLE snap (id int, v text, {META});
        INSERT INTO snap VALUES
            (1, 'moves', md5('1|2024-01-01 00:00:00+00'), NULL, '2024-01-01', NULL),
            (1, 'has none', NULL, NULL, '2024-01-01', '2024-01-02'),
            (2, 'stays', 'shared', NULL, '2024-01-01', '2024-01-02'),
            (2, 'returns', 'shared', NULL, '2024-01-01', NULL)""")
    before = ids(conn)
    call(conn, "scd2_repair", "snap", "id")
    assert [v for _, v, _ in set(ids(conn)) & set(before)] in (["moves", "stays"], ["stays", "moves"])
    assert_sound(conn)
