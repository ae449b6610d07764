"""scd2_correct, scd2_erase, scd2_since, and undoing edits."""

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import age_the_log, contents, new_role, refused, timeline
from support.history import META, day, run, warnings_of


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
    for each in (third, corrected, second):
        call(conn, "scd2_undo", "snap", each.run_id)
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
    for edit in (corrected, removed):
        call(conn, "scd2_undo", "snap", edit.run_id)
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


def test_a_correction_copies_columns_that_have_defaults(conn):
    conn.execute(f"""
        CREATE TABLE src (id serial, v text DEFAULT 'new', n int); INSERT INTO src VALUES (7, 'paid', 1);
        CREATE TABLE snap (LIKE src INCLUDING DEFAULTS, surrogate serial UNIQUE, {META})""")
    snapshot(conn, "src", "snap", "id", as_of=day(1))
    correct(conn, since=2, until=3, set="n = 2")
    assert timeline(conn, "id, v, n") == ["7 paid 1 01-02", "7 paid 2 02-03", "7 paid 1 03-"]


def test_a_kept_version_does_not_erase_a_key_that_is_still_there(conn, take):
    take(1, "(1, 'closed'), (2, 'x'), (3, NULL)")
    correct(conn, "id = 1", set="v = 'open'")
    call(conn, "scd2_alter", "snap", first_valid_from="2020-01-01")
    assert call(conn, "scd2_erase", "snap", "v IS NULL OR v = 'closed'")[0].keys == 1


def test_an_erasure_finds_kept_versions_of_another_spelling_or_type(conn, take):
    take(1, "(1.0, 'secret'), (2, '2')")
    correct(conn, "id = 1", set="v = '1'")
    conn.execute("ALTER TABLE snap ALTER id TYPE numeric(9, 2), ALTER v TYPE int USING v::int")
    call(conn, "scd2_erase", "snap", "id = 1")
    assert (
        value(conn, "SELECT count(*) FROM scd2_internal.scd2_kept WHERE position('secret' IN data) > 0") == 0
    )


@pytest.mark.parametrize("change", [{"set": "v = 'b'"}, {"remove": True}], ids=str)
def test_an_undo_is_refused_once_the_version_that_was_cut_is_pruned(conn, take, change):
    take(1, "(1, 'a'), (2, 'x')")
    corrected = correct(conn, "id = 1", 2, 4, **change)
    call(conn, "scd2_prune", "snap", day(3))
    with refused("55000", "a prune has removed"):
        call(conn, "scd2_undo", "snap", corrected.run_id)


def test_a_dump_shows_no_kept_value_of_a_dropped_column(conn, take):
    take(1, "(1, 'secret')")
    correct(conn, set="v = 'other'")
    role = new_role(conn, "reader")
    conn.execute(f"ALTER TABLE snap DROP v; GRANT SELECT ON snap TO {role}")
    found = f"SELECT count(*) FROM scd2_dump.entries() WHERE entry::text ~ '{b'secret'.hex()}'"
    assert value(conn, found) == 1
    conn.execute(f"SET ROLE {role}")
    assert value(conn, found) == 0


@pytest.mark.parametrize("order_by", ["pos, mail", "lower(mail)"])
@pytest.mark.parametrize("on_duplicate", ["sequence", "latest"])
def test_an_erased_column_leaves_the_remembered_events(cluster, database, conn, order_by, on_duplicate):
    conn.execute(f"""
        CREATE TABLE log (id, v, mail, pos, at) AS
        VALUES (1, 'a', 'secret 1', 1, timestamptz '{day(1)}'), (1, 'b', 'secret 2', 2, '{day(1)}'),
               (1, 'b', 'secret 3', 3, '{day(2)}'), (2, 'a', 'open 1', 1, '{day(1)}')""")

    def read():
        options = {"updated_at": "at", "on_duplicate": on_duplicate, "deleted_when": "v IS NULL"}
        return run(conn, "log", cols="v", order_by=order_by, **options)

    def traces():
        dump = cluster.run_client("pg_dump", "--exclude-table=log", database=database.name)
        return dump.count("secret") + dump.count(b"secret".hex())

    read()
    conn.execute("INSERT INTO log VALUES (1, NULL, 'secret 4', 4, %s)", [day(3)])
    read()
    conn.execute("ALTER TABLE log RENAME mail TO email")
    order_by = order_by.replace("mail", "email")
    read()
    call(conn, "scd2_erase", "snap", "id = 1", "email")
    erased = contents(conn)
    assert traces() == 0
    for edit in ("SELECT", "UPDATE log SET email = NULL WHERE id = 1"):
        conn.execute(edit)
        assert set(read()) == {"unchanged"}
        assert (contents(conn), traces()) == (erased, 0)
    conn.execute("INSERT INTO log VALUES (2, 'b', 'open 2', 2, %s)", [day(1 + (on_duplicate == "latest"))])
    assert read()["updated"] == 1


def test_erasing_another_column_keeps_the_order_of_events(conn):
    conn.execute(f"CREATE TABLE log (id, v, pos, at) AS VALUES (1, 'secret', 1, timestamptz '{day(1)}')")
    options = {"updated_at": "at", "on_duplicate": "sequence", "order_by": "pos"}
    run(conn, "log", **options)
    call(conn, "scd2_erase", "snap", "id = 1", "v")
    conn.execute("UPDATE log SET v = 'next', pos = 2")
    run(conn, "log", **options)
    assert timeline(conn) == ["1 next 01-"]


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
@pytest.mark.parametrize("portion", [(None, None), (2, None), (2, 3)], ids=str)
@pytest.mark.parametrize("assignment", ["u = 'set'", "v = 'a', u = 'set', w = 'set'"])
def test_an_undo_leaves_what_was_overwritten_since(conn, hard_deletes, portion, assignment):
    def take(when):
        run(conn, cols="v", overwrite_untracked=True, hard_deletes=hard_deletes, as_of=day(when))

    conn.execute("CREATE TABLE src (id, v, u, w) AS VALUES (1, 'a', 'old', 'w'), (2, 'a', 'old', 'w')")
    take(1)
    take(4)
    corrected = correct(conn, "true", *portion, set=assignment)
    conn.execute("UPDATE src SET u = 'new' WHERE id = 1; UPDATE src SET v = 'b' WHERE id = 2")
    take(5)
    conn.execute("DELETE FROM src WHERE id = 1")
    take(6)
    before = contents(conn)
    call(conn, "scd2_undo", "snap", corrected.run_id)
    tombstone = ["1 a new w 06-"] if hard_deletes == "new_record" else []
    assert timeline(conn, "id, v, u, w") == [
        "1 a new w 01-06",
        *tombstone,
        "2 a old w 01-05",
        "2 b old w 05-",
    ]
    call(conn, "scd2_undo", "snap", last_run(conn))
    assert contents(conn) == before


def test_undoing_a_backfill_leaves_what_was_overwritten_since(conn):
    def take(when, v, u, **options):
        options |= {"cols": "v", "overwrite_untracked": True, "hard_deletes": "invalidate"}
        source = f"SELECT 1 AS id, '{v}' AS v, '{u}' AS u"
        return snapshot(conn, source, "snap", "id", as_of=day(when), **options)

    take(1, "a", "old")
    take(3, "a", "old")
    backfill = take(2, "b", "old", backfill=True)
    take(4, "a", "new")
    call(conn, "scd2_undo", "snap", backfill.run_id)
    assert timeline(conn, "id, v, u") == ["1 a new 01-"]


@pytest.mark.parametrize("remover", ["correction", "undo"])
@pytest.mark.parametrize("dating", ["clock", "as_of", "updated_at"])
def test_an_undo_restores_no_key_that_came_back_and_was_deleted_by_hand(conn, remover, dating):
    def take(when, keys):
        source = f"SELECT id, 'v{when}' AS v, date '{day(when)}' AS at FROM unnest(ARRAY{keys}) AS id"
        options = {"clock": {}, "as_of": {"as_of": day(when)}, "updated_at": {"updated_at": "at"}}
        return snapshot(conn, source, "snap", "id", **options[dating])

    take(1, [0])
    take(2, [1, 2, 3, 4, 5])
    correct(conn, "id > 0", remove=True) if remover == "correction" else call(conn, "scd2_undo", "snap")
    removal = last_run(conn)
    take(3, [1, 2, 3, 4])
    conn.execute("DELETE FROM snap WHERE id IN (1, 2)")
    correct(conn, "id = 4", remove=True)
    take(4, [2])
    with warnings_of(conn) as warnings:
        call(conn, "scd2_undo", "snap", removal)
    kept = rows(conn, "SELECT id, string_agg(v, ' ' ORDER BY v) FROM snap GROUP BY id ORDER BY id")
    assert kept == [(0, "v1"), (2, "v4"), (3, "v2 v3"), (4, "v2"), (5, "v2")]
    assert "only 3 of the 5 changes" in warnings[0]


def test_a_kept_value_that_no_longer_reads_blocks_nothing(conn):
    conn.execute("""
        CREATE TABLE src (id, v, n) AS
        VALUES ('1', 'a', 'n/a'), ('2', 'a', 'n/a'), ('3', 'a', '3'),
               ('four', 'a', '4'), ('5', 'a', 'n/a')""")
    first = snapshot(conn, "src", "snap", "id", as_of=day(1)).run_id
    changed = correct(conn, "id = '1'", set="v = 'b'").run_id
    removed = correct(conn, "id <> '1'", remove=True).run_id
    conn.execute("ALTER TABLE snap ALTER n TYPE int USING 0, ALTER id TYPE int USING id::int")

    since = "SELECT removed, (version).id, (version).n FROM scd2_since(NULL::snap, %s) ORDER BY 2"
    assert rows(conn, since, first) == [
        (False, 1, 0), (True, 2, None), (True, 3, 3), (True, 5, None), (True, None, 4)
    ]  # fmt: skip
    assert call(conn, "scd2_erase", "snap", "id = 5 OR n = 9")[0].keys == 1
    with warnings_of(conn) as warnings:
        for run_id in (removed, changed):
            call(conn, "scd2_undo", "snap", run_id)
    assert timeline(conn, "id, v, n") == ["1 a 0 01-", "2 a 01-", "3 a 3 01-"]
    assert sum('values of column "n"' in warning for warning in warnings) == 2
