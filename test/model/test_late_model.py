"""Late data, against oracles that only sort. Each key is a case of its own, so one call tries many.

SCD2_CUTTINGS=100000 makes a long run.
"""

import os
import random
from collections import defaultdict
from datetime import date, timedelta
from itertools import groupby, pairwise

import pytest

from harness.database import rows, snapshot, value
from support.history import assert_sound, warnings_of

CUTTINGS = int(os.environ.get("SCD2_CUTTINGS", 3600))
STRATEGIES = {
    "check": {"cols": "v", "updated_at": "at"},
    "timestamp": {"strategy": "timestamp", "cols": "at"},
}
MODES = ["ignore", "invalidate", "new_record"]
LOG = {"on_duplicate": "sequence", "order_by": "pos", "deleted_when": "v IS NULL", "force": True}
EPOCH = date(2024, 1, 1)


def day(number):
    return EPOCH + timedelta(number)


def periods(states, merges, tombstones):
    """From (time, value or None) in order, to (value, deleted, start, end)."""
    boundaries = []
    for time, v in states:
        live = boundaries[-1][1] if boundaries and not boundaries[-1][2] else None
        if v is None and live is not None:
            boundaries.append((time, live, True))
        elif v is not None and not (merges and v == live):
            boundaries.append((time, v, False))
    return [
        (v, deleted, start, end)
        for (start, v, deleted), (end, *_) in pairwise([*boundaries, (None,)])
        if tombstones or not deleted
    ]


def stored(conn, tombstones):
    deleted = "dbt_is_deleted = 'True'" if tombstones else "false"
    lives = defaultdict(list)
    query = f"SELECT id, v, {deleted}, dbt_valid_from::date, dbt_valid_to::date FROM snap ORDER BY 1, 4"
    for key, *version in rows(conn, query):
        lives[key].append(tuple(version))
    return lives


def land(conn, table, records):
    with conn.cursor().copy(f"COPY {table} FROM STDIN") as copy:
        for record in records:
            copy.write_row(record)


def random_log(rng, key):
    size = rng.randrange(1, 12)
    return [(key, rng.choice(["a", "a", "b", None]), pos, day(rng.randrange(6))) for pos in range(size)]


@pytest.mark.parametrize("first_valid_from", [None, "2020-01-01"])
@pytest.mark.parametrize("hard_deletes", MODES)
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_any_cutting_of_a_log_gives_the_history_of_the_whole(conn, strategy, hard_deletes, first_valid_from):
    rng = random.Random(f"{strategy} {hard_deletes} {CUTTINGS}")
    logs = [random_log(rng, key) for key in range(CUTTINGS // 12 + 1)]
    batches = [[] for _ in range(6)]
    for event in (event for log in logs for event in log):
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            rng.choice(batches).append(event)
    conn.execute("CREATE TABLE log (id int, v text, pos int, at date)")
    call = STRATEGIES[strategy] | LOG | {"hard_deletes": hard_deletes, "first_valid_from": first_valid_from}

    for batch in batches:
        # Each key's log is trimmed, or not, by a chance of its own.
        conn.execute("DELETE FROM log WHERE hashint4(id + %s) %% 3 <> 0", [rng.randrange(10**6)])
        land(conn, "log", rng.sample(batch, len(batch)))
        assert snapshot(conn, rng.choice(["log", "TABLE log OFFSET 0"]), "snap", "id", **call).stale == 0

    tombstones = hard_deletes == "new_record"
    lives = stored(conn, tombstones)
    for key, log in enumerate(logs):
        ordered = sorted(log, key=lambda event: (event[3], event[2]))
        states = [(time, [*ties][-1][1]) for time, ties in groupby(ordered, lambda event: event[3])]
        expected = periods(states, strategy == "check", tombstones)
        if expected and first_valid_from:
            expected[0] = (*expected[0][:2], date(2020, 1, 1), expected[0][3])
        assert lives[key] == expected, ordered
    assert_sound(conn)


def load_extract(conn, number, extract, **call):
    conn.execute("CREATE TABLE IF NOT EXISTS extract (id int, v text); TRUNCATE extract")
    land(conn, "extract", ((key, v) for key, v in enumerate(extract) if v))
    return snapshot(conn, "extract", "snap", "id", as_of=str(day(number)), backfill=True, force=True, **call)


@pytest.mark.parametrize("first_valid_from", [None, "2020-01-01"])
@pytest.mark.parametrize("hard_deletes", MODES[1:])
@pytest.mark.parametrize("seed", range(3))
def test_extracts_in_any_order_give_the_history_of_those_in_order(conn, seed, hard_deletes, first_valid_from):
    rng = random.Random(seed)
    extracts = [[rng.choice(["a", "a", "b", None]) for _ in range(300)] for _ in range(7)]
    for number in rng.sample(range(7), 7) + rng.sample(range(7), 2):
        load_extract(
            conn, number, extracts[number], hard_deletes=hard_deletes, first_valid_from=first_valid_from
        )

    tombstones = hard_deletes == "new_record"
    lives = stored(conn, tombstones)
    for key in range(300):
        expected = periods([(day(n), extract[key]) for n, extract in enumerate(extracts)], True, tombstones)
        if expected and first_valid_from:
            expected[0] = (*expected[0][:2], date(2020, 1, 1), expected[0][3])
        assert lives[key] == expected
    assert_sound(conn)


class Edits:
    """Every kind of call on one table, with a copy that follows it by scd2_since."""

    def __init__(self, conn, rng, hard_deletes):
        self.conn, self.rng, self.hard_deletes = conn, rng, hard_deletes
        self.position = 0
        conn.execute("CREATE TABLE log (id int, v text, pos int, at date); SET client_min_messages = warning")
        self.splice()
        conn.execute("""
            ALTER TABLE snap ADD surrogate int GENERATED ALWAYS AS IDENTITY, ADD note text;
            UPDATE snap SET note = 'by hand ' || id WHERE id % 2 = 0;
            CREATE TABLE copy AS TABLE snap""")
        self.copied = self.last_run()

    def last_run(self):
        return value(self.conn, "SELECT max(run_id) FROM scd2_runs")

    def contents(self, table="snap"):
        return sorted(rows(self.conn, f"SELECT t::text FROM {table} AS t"))

    def splice(self):
        events = [event for key in range(12) for event in random_log(self.rng, key)[:2]]
        self.position += 100
        land(self.conn, "log", [(key, v, pos + self.position, at) for key, v, pos, at in events])
        snapshot(self.conn, "log", "snap", "id", hard_deletes=self.hard_deletes, **STRATEGIES["check"], **LOG)

    def backfill(self):
        letter = f"chr(98 + hashint4(id + {self.rng.randrange(999)}) % 2)"
        source = f"SELECT id, {letter} AS v FROM generate_series(0, 8) AS id"
        as_of = f"{day(self.rng.randrange(6))} 12:00"
        snapshot(
            self.conn,
            source,
            "snap",
            "id",
            hard_deletes=self.hard_deletes,
            as_of=as_of,
            backfill=True,
            force=True,
        )

    def correct(self):
        since, until = sorted(self.rng.sample(range(-1, 7), 2))
        bounds = [None if self.rng.random() < 0.2 else str(day(bound)) for bound in (since, until)]
        change = self.rng.choice(
            ["set => $$v = 'a'$$", "set => $$v = v || '!', note = NULL$$", "remove => true"]
        )
        condition = self.rng.choice(["id % 3 = 0", "v = 'b'", "id = 5"])
        self.conn.execute(f"SELECT scd2_correct('snap', %s, %s, %s, {change})", [condition, *bounds])

    def backdate(self):
        self.conn.execute(
            f"SELECT scd2_alter('snap', first_valid_from => '{day(-self.rng.randrange(2, 99))}')"
        )

    def undo(self, run_id=None):
        self.conn.execute("SELECT scd2_undo('snap', %s, force => true)", [run_id or self.last_run()])

    def check_copy(self):
        self.conn.execute(f"""
            CREATE TEMP TABLE news AS SELECT removed, (version).* FROM scd2_since(NULL::snap, {self.copied});
            DELETE FROM copy WHERE dbt_scd_id IN (SELECT dbt_scd_id FROM news);
            DELETE FROM news WHERE removed;
            ALTER TABLE news DROP removed;
            INSERT INTO copy TABLE news;
            DROP TABLE news""")
        self.copied = self.last_run()
        assert self.contents("copy") == self.contents()
        assert rows(self.conn, "SELECT * FROM scd2_validate('snap')") == []


@pytest.mark.parametrize("hard_deletes", MODES[1:])
@pytest.mark.parametrize("seed", range(max(3, CUTTINGS // 2500)))
def test_edits_are_undone_exactly_and_a_copy_follows(conn, seed, hard_deletes):
    rng = random.Random(seed)
    edits = Edits(conn, rng, hard_deletes)
    stack = []
    with warnings_of(conn) as warnings:
        for _ in range(25):
            before = edits.contents()
            rng.choice([edits.splice, edits.backfill, edits.correct, edits.correct, edits.backdate])()
            after = edits.contents()
            if after != before:
                stack.append((edits.last_run(), before))
            if rng.random() < 0.5:
                edits.check_copy()
            if after != before and rng.random() < 0.3:
                for expected in (before, after):
                    edits.undo()
                    assert edits.contents() == expected
            while stack and rng.random() < 0.3:
                run_id, before = stack.pop()
                edits.undo(run_id)
                assert edits.contents() == before
    assert [warning for warning in warnings if "were found" in warning] == []
    conn.execute(f"SELECT scd2_prune('snap', '{day(3)}'), scd2_erase('snap', 'id = 4')")
    edits.check_copy()
