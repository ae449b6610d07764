"""scd2_undo takes one run back and keeps the others."""

import itertools
import random

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import age_the_log, contents, load, problems, refused, timeline

DELETIONS = ["ignore", "invalidate", "new_record"]


def undo(conn, run=None, table="snap", **options):
    (result,) = call(conn, "scd2_undo", table, run and run.run_id, **options)
    return result


@pytest.fixture
def run(conn):
    """Loads src and takes a snapshot on a day of January."""
    conn.execute("CREATE TABLE src (id int, v text, u timestamptz)")

    def run(day, values, **options):
        load(conn, values)
        options = {"hard_deletes": "invalidate", "as_of": f"2024-01-{day:02}", "force": True} | options
        return snapshot(conn, "src", "snap", "id", **options)

    return run


@pytest.mark.parametrize("hard_deletes", DELETIONS)
@pytest.mark.parametrize("strategy", ["check", "timestamp"])
def test_history_is_as_though_the_bad_load_had_never_run(conn, strategy, hard_deletes):
    conn.execute("CREATE TABLE good AS SELECT generate_series(1, 300) id, 0 v, date '2023-01-01' updated_at")
    options = {"strategy": strategy, "hard_deletes": hard_deletes, "force": True}

    def good_run(day):
        conn.execute(f"UPDATE good SET v = {day}, updated_at = '2024-01-{day:02}' WHERE id % 7 = {day % 7}")
        conn.execute(f"DELETE FROM good WHERE id % 10 = 0 AND id / 10 % 12 = {day}")
        for table in ("snap", "twin"):
            snapshot(conn, "good", table, "id", as_of=f"2024-01-{day:02} 12:00", **options)

    for day in (1, 2, 3):
        good_run(day)
    # It loses the odd keys, garbles some and invents others.
    junk = """SELECT id, -1 AS v, date '2024-01-04' AS updated_at FROM good WHERE id % 4 = 0
              UNION ALL SELECT * FROM good WHERE id % 4 = 2
              UNION ALL SELECT generate_series(1000, 1020), -1, '2024-01-04'"""
    bad = snapshot(conn, junk, "snap", "id", as_of="2024-01-04 12:00", **options)
    # Under the timestamp strategy, a run can tell that garbled rows are right again only by their time.
    conn.execute("UPDATE good SET updated_at = '2024-01-05' WHERE id % 4 = 0")
    for day in range(5, 12):
        good_run(day)

    before = contents(conn)
    preview = undo(conn, bad, dry_run=True)
    assert contents(conn) == before != contents(conn, "twin")
    assert undo(conn, bad) == preview
    assert contents(conn) == contents(conn, "twin")


class Boundaries:
    """An independent account of a history: for each key, which run set which state at what time."""

    QUERY = """SELECT id, dbt_valid_from, nullif(dbt_valid_to, 'infinity'), v, u,
                      to_jsonb(snap) ->> 'dbt_is_deleted' = 'True' FROM snap"""

    def __init__(self, conn):
        self.conn = conn
        self.known = {}

    def stored(self):
        versions = rows(self.conn, self.QUERY)
        states = {(key, end): "gone" for key, _, end, *_ in versions if end}
        return states | {(key, start): (bool(dead), v, u) for key, start, _, v, u, dead in versions}

    def learn(self, run):
        for boundary, state in self.stored().items():
            self.known.setdefault(boundary, (run.run_id, state))

    def undo(self, run):
        kept = {}
        for _, boundaries in itertools.groupby(sorted(self.known.items()), lambda item: item[0][0]):
            live = None
            for boundary, (run_id, state) in boundaries:
                deletes = state == "gone" or state[0]
                if run_id == run.run_id or (live is None if deletes else live == state):
                    continue
                kept[boundary] = (run_id, (True, *live[1:]) if deletes and state != "gone" else state)
                live = None if deletes else state
        self.known = kept

    def expected(self):
        return {boundary: state for boundary, (_, state) in self.known.items()}


@pytest.mark.parametrize("seed", range(18))
def test_any_runs_can_be_undone_in_any_order(conn, seed):
    chance = random.Random(seed)
    dating = ["clock", "as_of", "timestamp", "dated check", "log", "backdated"][seed % 6]
    options = {
        "hard_deletes": DELETIONS[seed // 6 % 3],
        "valid_to_current": chance.choice([None, "infinity"]),
        "deleted_when": "v = 'x'",
        "force": True,
    } | {
        "timestamp": {"strategy": "timestamp", "cols": "u"},
        "dated check": {"updated_at": "u"},
        "log": {"updated_at": "u", "on_duplicate": "sequence"},
        "backdated": {"first_valid_from": "'2001-01-01'::date + id"},
    }.get(dating, {})
    dated = dating in ("timestamp", "dated check", "log")
    conn.execute("CREATE TABLE src (id int, v text, u timestamptz)")
    account = Boundaries(conn)
    in_effect = []
    undone = 0
    for step in range(1, 29):
        if in_effect and step % 4 == 0:
            victim = in_effect.pop(chance.randrange(len(in_effect)))
            undo(conn, victim)
            account.undo(victim)
            undone += 1
            assert account.stored() == account.expected()
            assert not problems(conn)
            continue
        events = [
            f"({key}, '{chance.choice('aabx')}', " + (f"'2024-01-{day:02} {hour}:00')" if dated else "NULL)")
            for key in chance.sample(range(6), 4)
            for day in [chance.choice([1, step, step])]
            for hour in (range(3) if dating == "log" else [0])
        ]
        load(conn, ", ".join(events))
        as_of = f"2024-01-{step:02} 12:00" if dating in ("as_of", "backdated") else None
        result = snapshot(conn, "src", "snap", "id", as_of=as_of, **options)
        account.learn(result)
        if result.inserted + result.updated + result.deleted:
            in_effect.append(result)
    assert undone == 7


def test_by_default_it_walks_back_and_lets_as_of_follow(conn, run):
    run(1, "(1, 'a')")
    second = run(5, "(1, 'b')")
    third = run(9, "(1, 'c')")
    idle = run(10, "(1, 'c')")
    assert undo(conn).run_id == third.run_id
    with refused("55000"):
        run(9, "(1, 'd')")
    assert undo(conn, idle)[1:] == (0, 0, 0, 0)
    with refused("55000"):
        run(4, "(1, 'd')")
    assert undo(conn).run_id == second.run_id
    run(4, "(1, 'd')")
    assert timeline(conn) == ["1 a 01-04", "1 d 04-"]
    undo(conn)
    undo(conn)
    assert timeline(conn) == []
    with refused("55000", "no run to undo"):
        undo(conn)


@pytest.mark.parametrize("first_by_clock", [False, True])
def test_runs_at_one_time_are_told_apart(conn, run, first_by_clock):
    run(1, "(1, 'a'), (2, 'a'), (3, 'a'), (4, 'a')")
    first = run(2, "(1, 'b')", delete_scope="id < 3", **({"as_of": None} if first_by_clock else {}))
    run(2, "(3, 'b')", delete_scope="id >= 3", as_of=first.run_at)
    undo(conn, first)
    day = f"{first.run_at:%d}"
    assert timeline(conn) == ["1 a 01-", "2 a 01-", f"3 a 01-{day}", f"3 b {day}-", f"4 a 01-{day}"]


def test_rows_erased_or_pruned_since(conn, run):
    run(1, "(1, 'a'), (2, 'a'), (3, 'a')")
    bad = run(2, "(1, '?'), (2, '?'), (3, '?')")
    run(3, "(1, 'a'), (2, 'b'), (3, 'a')")
    conn.execute("DELETE FROM snap WHERE id = 1 OR (id, v) = (2, '?')")
    conn.execute("DELETE FROM snap WHERE id = 3 AND dbt_valid_to = '2024-01-02'")
    undo(conn, bad)
    assert timeline(conn) == ["2 a 01-03", "2 b 03-", "3 a 03-"]

    bad = run(4, "(2, '?'), (3, 'a')")
    run(5, "(2, 'b'), (3, 'a')")
    call(conn, "scd2_prune", "snap", "2024-01-05")
    assert undo(conn, bad)[1:] == (0, 0, 0, 0)
    assert timeline(conn) == ["2 b 05-", "3 a 03-"]


def test_a_version_that_a_later_run_made_again_is_that_runs(conn, run):
    first = run(2, "(1, 'a', '2024-01-01'), (2, 'a', '2024-01-01')", updated_at="u")
    conn.execute("DELETE FROM snap WHERE id = 1")
    run(3, "(1, 'b', '2024-01-01'), (2, 'a', '2024-01-01')", updated_at="u")
    undo(conn, first)
    assert timeline(conn) == ["1 b 01-"]


@pytest.mark.parametrize(("overwrite", "kept"), [(False, "01"), (True, "03")])
def test_neighbours_that_differ_only_in_untracked_columns_merge(conn, run, overwrite, kept):
    options = {"untracked_cols": "u", "overwrite_untracked": overwrite}
    run(1, "(1, 'a', '2024-01-01')", **options)
    first_id = value(conn, "SELECT dbt_scd_id FROM snap")
    bad = run(2, "", **options)
    run(3, "(1, 'a', '2024-01-03')", **options)
    assert undo(conn, bad).merged == 1
    assert timeline(conn, "id, v, to_char(u, 'DD'), dbt_scd_id") == [f"1 a {kept} {first_id} 01-"]


def test_a_merge_keeps_the_values_that_filled_a_new_column(conn, run):
    run(1, "(1, 'a')", cols="v")
    bad = run(2, "(1, '?')", cols="v")
    run(3, "(1, 'a')", cols="v")
    conn.execute("ALTER TABLE src ADD extra int")
    run(4, "(1, 'a', NULL, 5)", cols="v", on_new_column="fill")
    assert undo(conn, bad).merged == 1
    assert timeline(conn, "id, v, extra") == ["1 a 5 01-"]


def test_neighbours_that_differ_in_a_renamed_column_do_not_merge(conn, run):
    run(1, "(1, 'a')")
    bad = run(2, "(1, '?')")
    run(3, "(1, 'b')")
    conn.execute("ALTER TABLE snap RENAME v TO w")
    undo(conn, bad)
    assert timeline(conn, "id, w") == ["1 a 01-03", "1 b 03-"]


@pytest.mark.parametrize("own", ["int GENERATED ALWAYS AS IDENTITY", "serial UNIQUE"])
def test_a_surrogate_key_is_not_taken_for_a_renamed_column(conn, run, own):
    run(1, "(1, 'a')", hard_deletes="new_record")
    conn.execute(f"ALTER TABLE snap ADD sk {own}")
    bad = run(2, "(1, '?')", hard_deletes="new_record")
    run(3, "", hard_deletes="new_record")
    conn.execute("ALTER TABLE snap RENAME v TO w")
    undo(conn, bad)
    assert timeline(conn, "sk, w") == ["1 a 01-03", "3 a 03-"]


def test_added_columns_stay(conn, run):
    run(1, "(1, 'a')")
    conn.execute("ALTER TABLE src ADD extra int")
    undo(conn, run(2, "(1, '?', NULL, 5)"))
    assert rows(conn, "SELECT v, extra FROM snap") == [("a", None)]


@pytest.mark.parametrize(
    ("key", "old_type", "new_type"),
    [
        ("-7", "smallint", "bigint"),
        ("7", "int", "numeric"),
        ("seven", "varchar", "text"),
        ("2024-07-07", "date", "timestamp"),
        ("2024-07-07 07:00+00", "timestamptz", "timestamptz"),
        ("7" * 32, "uuid", "uuid"),
        ("7 days", "interval", "interval"),
    ],
)
def test_a_key_is_recognized_in_a_wider_type_and_another_session(conn, run, key, old_type, new_type):
    conn.execute(f"ALTER TABLE src ALTER id TYPE {old_type} USING NULL")
    run(1, f"('{key}', 'a')")
    bad = run(2, f"('{key}', '?')")
    conn.execute(f"ALTER TABLE src ALTER id TYPE {new_type}")
    run(3, f"('{key}', 'a')")
    conn.execute("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German'; SET IntervalStyle = 'iso_8601'")
    undo(conn, bad)
    assert timeline(conn, "v") == ["a 01-"]


def test_equal_keys_in_other_spellings(conn, run):
    conn.execute("ALTER TABLE src ALTER id TYPE numeric")
    run(1, "(1.0, 'a'), (-1, 'a'), (2.0, 'a')")
    bad = run(2, "(1.00, '?'), (-1, 'a'), (2.00, 'x')", deleted_when="v = 'x'")
    run(2, "(-1, 'b')", hard_deletes="ignore")
    undo(conn, bad)
    assert timeline(conn) == ["-1 a 01-02", "-1 b 02-", "1.0 a 01-", "2.0 a 01-"]


def test_a_partitioned_table_whose_rows_move(conn, run):
    conn.execute(
        """
        CREATE TABLE snap (LIKE src, dbt_scd_id text, dbt_updated_at timestamptz, dbt_valid_from timestamptz,
                           dbt_valid_to timestamptz, dbt_is_deleted text) PARTITION BY LIST (dbt_valid_to);
        CREATE TABLE open PARTITION OF snap FOR VALUES IN (NULL);
        CREATE TABLE closed PARTITION OF snap DEFAULT;
        """
    )
    run(1, "(1, 'a'), (2, 'a')", hard_deletes="new_record")
    bad = run(2, "(1, '?'), (2, '?')", hard_deletes="new_record")
    run(3, "(1, '?')", hard_deletes="new_record")
    undo(conn, bad)
    assert timeline(conn, "id, v, dbt_is_deleted") == ["1 a False 01-", "2 a False 01-03", "2 a True 03-"]
    assert value(conn, "SELECT count(*) FROM scd2_status") == 1


def test_a_large_run_in_little_memory_keeps_no_values(conn, run):
    conn.execute("SET work_mem = '64kB'; SET maintenance_work_mem = '1MB'")
    run(1, "SELECT generate_series(1, 70000), 'a'")
    before = contents(conn)
    run(2, "SELECT generate_series(1, 70000), 'secret'")
    size, parts = rows(conn, "SELECT sum(length(marks)), count(*) FROM scd2_internal.scd2_undo_marks")[0]
    assert (size, parts) == (2 * 8 * 70000, 6)
    assert undo(conn)[1:] == (70000, 0, 70000, 0)
    assert contents(conn) == before


def test_a_run_dated_by_the_clock_needs_no_marks(conn, run):
    run(1, "(1, 'a'), (2, 'a')", as_of=None)
    run(1, "(1, 'b')", as_of=None)
    assert value(conn, "SELECT count(*) FROM scd2_internal.scd2_undo_marks") == 0


def test_what_cannot_be_undone(conn, run):
    first = run(1, "(1, 'a')")
    done = run(3, "(1, 'b')")
    other = snapshot(conn, "src", "other", "id")
    undo(conn, done)
    with refused("55000", "undone it already"):
        undo(conn, done)
    with refused("22023", "has no run"):
        undo(conn, other)
    call(conn, "scd2_prune", "snap", "2000-01-01")
    with refused("55000", "scd2_prune.. that kept nothing"):
        call(conn, "scd2_undo", "snap", value(conn, "SELECT max(run_id) FROM scd2_runs"))

    conn.execute("CREATE TABLE copy (LIKE snap INCLUDING ALL); INSERT INTO copy TABLE snap")
    for dry_run in (True, False):
        with refused("22023", "has no run"):
            undo(conn, first, "copy", dry_run=dry_run)

    age_the_log(conn, "29 days")
    assert undo(conn, first, dry_run=True, force=True).removed == 1
    age_the_log(conn, "2 days")
    with refused("55000", "more than 30 days old"):
        undo(conn, first)

    late = run(4, "(1, 'c')")
    call(conn, "scd2_alter", "snap", key="id, v")
    with refused("55000", "changed the key"):
        undo(conn, late)


def test_a_first_load_whose_marks_spill(conn):
    source = "SELECT 'key ' || n AS id FROM generate_series(1, 170000) AS n"
    snapshot(conn, source, "snap", "id", as_of="2024-01-01")
    assert undo(conn, force=True).removed == 170000
