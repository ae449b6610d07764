"""The state that all steps share, and the comparison that follows every run."""

import functools
import inspect
import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
from hypothesis import note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from harness.database import value
from model import choices, invariants, reference, server
from model.reference import COUNTS, WRITES, Call, History
from model.server import literal
from model.values import Scale

SCHEMA = "model"
REPLAY_START = datetime(2023, 12, 31, 12, tzinfo=UTC)


def step(**strategies):
    """A Hypothesis rule that the scheduled run usually follows."""

    def decorate(change):
        @functools.wraps(change)
        def change_and_run(self, *arguments, then_run, **named):
            change(self, *arguments, **named)
            if then_run:
                self.scheduled_run()

        signature = inspect.signature(change)
        extra = inspect.Parameter("then_run", inspect.Parameter.KEYWORD_ONLY)
        change_and_run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), extra])
        return rule(then_run=st.sampled_from([True, True, True, False]), **strategies)(change_and_run)

    return decorate


def _first_difference(actual, expected):
    for key in sorted(actual.versions.keys() | expected.versions.keys(), key=str):
        lives = [history.versions.get(key, ()) for history in (actual, expected)]
        if lives[0] != lives[1]:
            lines = [
                f"{side}: {v}" for side, life in zip(("server", "model"), lives, strict=True) for v in life
            ]
            return "\n".join([f"key {key} differs", *lines])


def _numerals(history):
    """1.0 equals 1.00, but a version must hold the one that it was given."""
    return {v.scd_id: str(v.values["n"]) for life in history.versions.values() for v in life}


class Sessions:
    """The connections that all examples use, and a tally of what they did."""

    def __init__(self, database):
        self.database = database
        self.main, self.other = server.connect(database), server.connect(database)
        self.tally = Counter()
        self.warnings = []
        self.main.add_notice_handler(lambda notice: self.warnings.append(notice.sqlstate))

    def close(self):
        self.main.close()
        self.other.close()


class Machine(RuleBasedStateMachine):
    """Keeps table `snap` as the history of table `src`, on the server and in `self.history`.

    A subclass adds `@step`s, `@rule`s and `@invariant`s, and may override `create_source`, `create_target`
    and `target_created`. `self.history` is None while there is no `snap`. After changing `snap` by other
    means than `run`, call `reread_history`.
    """

    def __init__(self, sessions):
        super().__init__()
        self.sessions, self.conn, self.tally = sessions, sessions.main, sessions.tally
        self.history = None
        self._runs_that_wrote = 0
        self.spliced = set()
        self.session_zone = "UTC"
        for conn in (sessions.other, sessions.main):
            conn.rollback()
            # A step that waits for the other session would wait for ever.
            conn.execute(f"RESET ALL; SET search_path = {SCHEMA}, public; SET lock_timeout = '20s'")
        self.conn.execute(f"DROP SCHEMA IF EXISTS {SCHEMA} CASCADE; CREATE SCHEMA {SCHEMA}")

    def teardown(self):
        self.sessions.other.rollback()
        self.conn.rollback()

    @initialize(setup=choices.setups, options=choices.all_options, rows=st.lists(choices.rows, max_size=6))
    def start(self, setup, options, rows):
        self.begin(setup, options, dict(rows))

    def begin(self, setup, options, seeds):
        """Make the tables. `seeds` has the source's first rows, by id."""
        self.setup = setup
        self.columns = choices.COLUMNS | {"id": setup.id_type, "u": setup.u_type}
        self.stand_ins = choices.stand_ins()
        layout = {name: getattr(setup, name) for name in ("valid_to_current", "meta_columns", "time_zone")}
        self.options = Call("src", setup.key, **layout)
        for option in options:
            self.options = replace(self.options, **option)
        self.sql(f"SET scd2.recent_rows = {setup.recent_rows}")
        self.create_source()
        for id_, seed in seeds.items():
            self.insert(self.row(id_, seed))
        if setup.target_kind != "new":
            self.create_target()
            self.target_created()

    # How tables are made

    def create_source(self):
        partitioned = self.setup.source_kind == "partitioned"
        self.create_table("src", self.columns, partitioned)
        if self.setup.source_kind == "unique":
            self.sql(f"CREATE UNIQUE INDEX ON src ({choices.KEY_COLUMNS[self.setup.key]})")

    def create_target(self):
        """As a user who wants a trigger or partitions would, before the first run."""
        zoned = self.setup.u_type not in ("timestamp", "date")
        self.options = call = replace(self.options, time_zone=self.setup.time_zone or "UTC")
        names = [(call.meta_columns or {}).get(name, name) for name in server.META_COLUMNS]
        meta = dict(zip(names, ["text", *["timestamptz" if zoned else "timestamp"] * 3], strict=False))
        self.create_table("snap", self.columns | meta, self.setup.target_kind == "partitioned")
        if self.setup.target_kind == "triggered":
            self.sql("""
                CREATE FUNCTION pass_or_fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                    ASSERT current_setting('model.fail_on', true) IS DISTINCT FROM TG_OP;
                    RETURN NEW;
                END $$;
                CREATE TRIGGER pass_or_fail BEFORE INSERT OR UPDATE ON snap
                    FOR EACH ROW EXECUTE FUNCTION pass_or_fail()
            """)
        scale = Scale(zoned, ZoneInfo(call.time_zone))
        self.history = History(
            call.key, scale, {}, scale.read(call.valid_to_current), call.meta_columns or {}
        )
        self.reread_history()

    def target_created(self):
        """Called once `snap` exists, whoever made it."""

    def create_table(self, name, columns, partitioned):
        definitions = ", ".join(f'"{column}" {type_}' for column, type_ in columns.items())
        self.sql(f"CREATE TABLE {name} ({definitions}) {'PARTITION BY RANGE (id)' if partitioned else ''}")
        for suffix, bounds in choices.PARTITIONS.items() if partitioned else ():
            self.sql(f"CREATE TABLE {name}_{suffix} PARTITION OF {name} {bounds}")

    # Tools for steps

    def sql(self, statement, conn=None):
        note(f"    {'other: ' if conn is self.sessions.other else ''}{statement};")
        return (conn or self.conn).execute(statement)

    def in_transaction(self, conn=None):
        return (conn or self.conn).info.transaction_status != psycopg.pq.TransactionStatus.IDLE

    def finish_transactions(self):
        """Commit both sessions' work, as a step must before it takes a strong lock."""
        for conn in (self.sessions.other, self.conn):
            if self.in_transaction(conn):
                self.sql("COMMIT", conn)

    def reread_history(self):
        self.history = server.read_history(self.conn, "snap", self.history)

    def row(self, id_, seed):
        """The source row that `seed` stands for."""
        rng = random.Random(seed)
        row = {name: rng.choice(choices.VALUES.get(name, choices.EXTRA_VALUES)) for name in self.columns}
        # Most rows of one id share a key.
        for name in ("shop", "day") if rng.random() < 0.8 else ():
            row[name] = choices.VALUES[name][id_ % len(choices.VALUES[name])]
        if self.setup.key == choices.KEYS[3]:
            row["shop"] = row["shop"] or "n"
        equal_spelling = self.columns["id"] == "numeric" and rng.random() < 0.3
        return row | {"id": f"{id_}.0" if equal_spelling else id_}

    def literal(self, cell):
        return self.stand_ins.get(cell) or literal(cell)

    def insert(self, row, conn=None):
        values = ", ".join(map(self.literal, row.values()))
        self.sql(f"INSERT INTO src ({', '.join(row)}) VALUES ({values}) ON CONFLICT DO NOTHING", conn)

    # Runs

    @property
    def call(self):
        """The call that the schedule makes."""
        return self.timed(choices.coherent(self.options))

    def timed(self, call):
        """In a replay, the call with an as_of after the last one, until a run has gone by the clock."""
        latest = self.history and self.history.observed_at
        if not self.setup.replayed or (latest and latest.year > 2024):
            return call
        return replace(call, as_of=str((latest or REPLAY_START).astimezone(UTC) + timedelta(hours=9)))

    def scheduled_run(self):
        """Run, and if that is refused, do as its user would: remove the cause and run again."""
        call = self.call
        if self.run(call) is None:
            self.mend_source()
            self.run(replace(call, force=True, on_new_column="version"))

    def mend_source(self):
        self.finish_transactions()
        self.sql(f"DELETE FROM src WHERE u IS NULL OR ROW({', '.join(self.setup.key)}) IS NULL")
        groups = ", ".join(
            [*self.setup.key, *(["u"] if self.call.on_duplicate != "error" and self.call.dated_by else [])]
        )
        self.sql(
            "DELETE FROM src WHERE (tableoid, ctid) NOT IN "
            f"(SELECT DISTINCT ON ({groups}) tableoid, ctid FROM src ORDER BY {groups}, ctid DESC)"
        )

    def run(self, call):
        """Make the call on both sides and compare. Returns the server's result, or None if it refused."""
        source = server.read_source(self.conn, call.source)
        result = self._compare(call, source)
        wrote = result and any(getattr(result, name) for name in WRITES)
        if wrote and not call.dry_run:
            # Leaving it out now and then lets a run follow one that wrote.
            self._runs_that_wrote += 1
            if self._runs_that_wrote % 3:
                self._check_second_run(call, source)
        return result

    def _check_second_run(self, call, source):
        before = self.history
        again = self._compare(call, source)
        assert again and not any(getattr(again, name) for name in WRITES), "a second run wrote"
        assert replace(self.history, observed_at=before.observed_at) == before

    def _compare(self, call, source):
        note(f"    run {server.arguments(call)}")
        before, began = self.history, datetime.now(UTC)

        def predict(clock):
            return reference.snapshot(before, source, call, clock, self.session_zone)

        self.sessions.warnings.clear()
        # Only a refusal gets a savepoint, so that runs in a top-level transaction are tested too.
        foreseen = predict(began)
        refusals = {"23505", "55000"} if foreseen.splices else foreseen.refusals
        protect = self.in_transaction() and refusals
        try:
            with self.conn.transaction() if protect else nullcontext():
                result = server.call_snapshot(self.conn, "snap", call)
        except psycopg.Error as error:
            assert error.sqlstate in refusals, f"{error.sqlstate}: {error}"
            self.tally.update(["runs", f"refused {error.sqlstate}"])
            self.check_table()
            return None

        expected = predict(began if call.as_of else result.run_at)
        assert not expected.refusals, "the run was not refused"
        if not call.as_of:
            assert began <= result.run_at <= datetime.now(UTC)
        elif expected.history:
            assert result.run_at == expected.history.scale.instant(call.as_of)
        self.history = expected.history
        if expected.splices:
            return self._accept_splice(call, result, before)
        actual = self.check_table()
        assert {name: getattr(result, name) for name in COUNTS} == expected.counts
        assert result.created == (before is None)
        assert ("23000" in self.sessions.warnings) == expected.warns_of_guard
        self.tally.update(["runs", *(f"runs with {name}" for name in COUNTS if expected.counts[name])])
        if not call.dry_run:
            self._count_finder(result.run_id)
            if before is None:
                self.target_created()
            else:
                invariants.check_run(before, actual, source, call)
        return result

    def _accept_splice(self, call, result, before):
        if not call.dry_run:
            self.reread_history()
            wrote = result.late or any(getattr(result, name) for name in WRITES)
            self.history = replace(
                self.history,
                written_at=result.run_at if wrote else before.written_at,
                events=replace(self.history.events, had_rows=bool(self.history.versions)),
            )
            self.spliced.add(result.run_id)
        self.check_table()
        self.tally.update(["runs", "runs that splice"])
        return result

    def _count_finder(self, run_id):
        finder = value(self.conn, "SELECT finder FROM scd2_runs WHERE run_id = %s", run_id)
        assert self.setup.recent_rows or "recent rows" not in (finder or "")
        self.tally[f"finder {finder}"] += 1

    def check_table(self):
        """The server's table is the model's, and is sound. Returns it."""
        if self.history is None:
            assert value(self.conn, "SELECT to_regclass('snap')") is None
            return None
        actual = server.read_history(self.conn, "snap", self.history)
        assert (actual.types, actual.has_tombstones) == (self.history.types, self.history.has_tombstones)
        assert actual.versions == self.history.versions, _first_difference(actual, self.history)
        assert _numerals(actual) == _numerals(self.history)
        invariants.check_table(actual)
        return actual
