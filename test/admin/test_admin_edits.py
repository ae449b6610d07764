"""scd2_correct, scd2_erase, scd2_since, and undoing edits."""

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import age_the_log, contents, new_role, refused, timeline
from support.history import day, warnings_of


@pytest.fixture
def take(conn):
    def take(when, values, **options):
        source = f"SELECT * FROM (VALUES {values}) AS s (id, v)"
        return snapshot(
            conn, source, "snap", "id", **{"hard_deletes": "invalidate", "as_of": day(when)} | options
        )

    return take


def correct(conn, condition="true", since=None, until=None, **options):
    return call(
        conn, "scd2_correct", "snap", condition, since and day(since), until and day(until), **options
    )[0]


def last_run(conn):
    return value(conn, "SELECT max(run_id) FROM scd2_runs")


def test_a_correction_splits_at_its_edges_and_merges_equal_neighbours(conn, take):
    for when, v in [(1, "a"), (3, "b"), (6, "c")]:
        take(when, f"(1, '{v}'), (2, 'x')")
    before = contents(conn)
    assert correct(conn, "id = 1", 2, 4, set="V = 'a'", dry_run=True)[:2] == (None, 2)
    assert contents(conn) == before
    correct(conn, "snap.id = 1", 2, 4, set="V = 'a'")
    correct(conn, "id = 2", 2, 3, remove=True)
    correct(conn, "v = 'c'", set="v = (SELECT upper(v) || ', it''s')")
    assert timeline(conn) == ["1 a 01-04", "1 b 04-06", "1 C, it's 06-", "2 x 01-02", "2 x 03-"]


@pytest.mark.parametrize(
    ("sqlstate", "arguments"),
    [
        ("22023", {}),
        ("22023", {"set": "v = 'a'", "remove": True}),
        ("22023", {"set": "id = 2"}),
        ("22023", {"set": "dbt_valid_to = NULL"}),
        ("22023", {"set": "v = 'a', v = 'b'"}),
        ("22023", {"set": "v"}),
        ("22023", {"set": "v = 'a'; DROP TABLE snap"}),
        ("22023", {"set": "v = 'a' WHERE false"}),
        ("22023", {"condition": "true) OR (true", "remove": True}),
        ("22023", {"condition": None, "remove": True}),
        ("22023", {"since": 3, "until": 3, "remove": True}),
        ("42703", {"set": "w = 1"}),
        ("42804", {"set": "n = now()"}),
        ("22001", {"set": "code = 'too long'"}),
    ],
    ids=str,
)
def test_what_a_correction_refuses(conn, take, sqlstate, arguments):
    take(1, "(1, 'a')")
    conn.execute("ALTER TABLE snap ADD n int, ADD code varchar(3)")
    with refused(sqlstate):
        correct(conn, **arguments)


def test_a_run_cannot_be_undone_under_a_correction_of_its_versions(conn, take):
    take(1, "(1, 'a'), (2, 'x')")
    second = take(2, "(1, 'b'), (2, 'x')")
    third = take(3, "(1, 'b'), (2, 'y')")
    corrected = correct(conn, "id = 1", 4, 5, set="v = 'c'")
    with refused("55000", f"run {corrected.run_id} has changed"):
        call(conn, "scd2_undo", "snap", second.run_id)
    for run in (third, corrected, second):
        call(conn, "scd2_undo", "snap", run.run_id)
    assert timeline(conn) == ["1 a 01-", "2 x 01-"]


def test_an_edit_is_undone_beneath_later_runs(conn, take):
    take(1, "(1, 'a'), (2, 'x')")
    removed = correct(conn, "id = 1", since=2, remove=True)
    take(5, "(1, 'a'), (2, 'y')")
    call(conn, "scd2_undo", "snap", removed.run_id)
    assert timeline(conn) == ["1 a 01-", "2 x 01-05", "2 y 05-"]


def test_an_undo_restores_no_key_that_was_erased_by_hand_and_says_so(conn, take):
    take(1, "(1, 'a'), (2, 'x'), (3, 'p')")
    corrected = correct(conn, set="v = '?'")
    conn.execute("DELETE FROM snap WHERE id < 3")
    take(5, "(2, 'anew'), (3, '?')")
    with warnings_of(conn) as warnings:
        call(conn, "scd2_undo", "snap", corrected.run_id)
    assert timeline(conn) == ["2 anew 05-", "3 p 01-"]
    assert "only 2 of the 6 changes" in warnings[0]


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
def test_some_kinds_of_change_are_undone_alone(conn, take, hard_deletes):
    take(1, "(1, 'a'), (2, 'x')", hard_deletes=hard_deletes)
    mixed = take(2, "(1, 'b'), (3, 'n')", hard_deletes=hard_deletes)
    call(conn, "scd2_undo", "snap", mixed.run_id, changes="{Delete, INSERT}")
    assert timeline(conn) == ["1 a 01-02", "1 b 02-", "2 x 01-"]
    with refused("22023"):
        call(conn, "scd2_undo", "snap", mixed.run_id, changes="upsert")


def test_an_undo_that_is_undone_puts_its_run_back_in_effect(conn, take):
    take(1, "(1, 'a')")
    second = take(2, "(1, 'b')")
    call(conn, "scd2_undo", "snap")
    call(conn, "scd2_undo", "snap", last_run(conn))
    assert call(conn, "scd2_undo", "snap")[0].run_id == second.run_id
    assert timeline(conn) == ["1 a 01-"]


def since(conn, run_id, columns="removed, (version).v"):
    return sorted(rows(conn, f"SELECT {columns} FROM scd2_since(NULL::snap, {run_id})"), key=str)


def test_what_scd2_since_gives_for_removed_versions(conn, take):
    take(1, "(1, 'a'), (2, 'x')")
    take(2, "(1, 'b'), (2, 'x')")
    third = take(3, "(1, 'c'), (2, 'x')")
    call(conn, "scd2_undo", "snap")
    call(conn, "scd2_prune", "snap", day(2))
    assert since(conn, third.run_id) == [(False, "b"), (True, "c"), (True, None)]
    assert since(conn, 0) == since(conn, "NULL") == [(False, "b"), (False, "x")]


def test_scd2_since_follows_overwrites_repairs_and_layouts(conn, take):
    first = take(1, "(1, 'a'), (2, 'x')")
    second = take(2, "(1, 'b'), (2, 'x')", untracked_cols="v", overwrite_untracked=True)
    assert since(conn, first.run_id) == [(False, "b")]
    conn.execute("UPDATE snap SET dbt_scd_id = NULL WHERE id = 2; SELECT scd2_repair('snap')")
    assert since(conn, second.run_id) == [(False, "x")]
    repaired = last_run(conn)
    call(conn, "scd2_alter", "snap", valid_to_current="infinity")
    assert since(conn, repaired) == [(False, "b"), (False, "x")]


def test_what_scd2_since_refuses(conn, take):
    first = take(1, "(1, 'a')")
    second = take(2, "(1, 'b')")
    with refused("22023", "has no run"):
        since(conn, 99)
    age_the_log(conn, "31 days")
    with refused("55000", "too old"):
        since(conn, first.run_id)
    assert since(conn, second.run_id) == []
    role = new_role(conn, "reader")
    conn.execute(f"GRANT SELECT (id) ON snap TO {role}; SET ROLE {role}")
    with refused("42501"):
        since(conn, second.run_id)


@pytest.mark.parametrize("columns", [None, "v"])
def test_after_an_erasure_a_dump_has_none_of_the_values(cluster, database, conn, take, columns):
    take(1, "(1, 'secret one'), (2, 'x'), (3, 'secret three')")
    take(2, "(1, 'secret two'), (2, 'y'), (3, 'secret three')")
    conn.execute(
        "INSERT INTO snap SELECT * FROM snap WHERE dbt_valid_to IS NOT NULL; SELECT scd2_repair('snap')"
    )
    removed = correct(conn, "id = 3", remove=True)
    corrected = correct(conn, "v IN ('secret one', 'x')", set="v = 'changed'")

    def traces():
        dump = cluster.run_client("pg_dump", database=database.name)
        return dump.count("secret"), dump.count(b"secret".hex())

    assert min(traces()) > 0
    assert call(conn, "scd2_erase", "snap", "v LIKE 'secret%'", columns)[0].keys == 2
    assert traces() == (0, 0)
    for run in (corrected, removed):
        call(conn, "scd2_undo", "snap", run.run_id)
    assert traces() == (0, 0)
    nulls = ["1 01-02", "1 02-", "3 01-"] if columns else []
    assert sorted(timeline(conn)) == sorted([*nulls, "2 x 01-02", "2 y 02-"])


@pytest.mark.parametrize(
    "arguments", [[None], ["true", "id"], ["true", "dbt_valid_to"], ["true", ""]], ids=str
)
def test_what_an_erasure_refuses(conn, take, arguments):
    take(1, "(1, 'a')")
    with refused("42703" if "dbt_valid_to" in arguments else "22023"):
        call(conn, "scd2_erase", "snap", *arguments)
