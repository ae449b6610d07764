"""What a run must do, by docs/behaviour.md. It is slow and plain, and shares nothing with the extension."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

from model.values import EXPRESSIONS, INFINITY, Scale, evaluate

COUNTS = ("inserted", "updated", "deleted", "overwritten", "unchanged", "stale")
WRITES = COUNTS[:4]
NUMBERS = ("int2", "int4", "int8", "numeric")
WIDENINGS = (NUMBERS, ("varchar", "text"), ("date", "timestamp"))
GUARD_MINIMUM = 20


@dataclass(frozen=True)
class Call:
    """The arguments of scd2_snapshot, with its defaults."""

    source: str
    key: tuple[str, ...]
    strategy: str = "check"
    cols: tuple[str, ...] | None = None
    hard_deletes: str = "ignore"
    updated_at: str | None = None
    untracked_cols: tuple[str, ...] = ()
    overwrite_untracked: bool = False
    delete_scope: str | None = None
    deleted_when: str | None = None
    on_duplicate: str = "error"
    order_by: str | None = None
    on_new_column: str = "version"
    first_valid_from: str | None = None
    max_delete_ratio: float = 0.5
    max_change_ratio: float | None = None
    max_future: timedelta = timedelta(days=1)
    valid_to_current: str | None = None
    meta_columns: dict[str, str] | None = None
    time_zone: str | None = None
    as_of: str | None = None
    dry_run: bool = False
    force: bool = False

    @property
    def dated_by(self):
        return self.cols[0] if self.strategy == "timestamp" else self.updated_at


@dataclass(frozen=True)
class Source:
    types: dict[str, str]
    rows: list[dict]


@dataclass(frozen=True)
class Version:
    values: dict
    scd_id: str
    updated_at: datetime
    valid_from: datetime
    valid_to: datetime | None = None
    tombstone: bool = False

    def __str__(self):
        values = " ".join(f"{name}={value!s:.32}" for name, value in self.values.items())
        period = f"{self.valid_from} to {self.valid_to}"
        return f"{'tombstone ' * self.tombstone}{period}, at {self.updated_at}, {self.scd_id[:6]}, {values}"


@dataclass(frozen=True)
class Events:
    """What is remembered of a log, or of the rows that deleted keys: each a key, a time and a rank."""

    kind: tuple | None = None
    known: frozenset = frozenset()
    inherited_until: datetime | None = None
    had_rows: bool = False


@dataclass(frozen=True)
class History:
    """A history table. Times are on its scale, and an open version ends at None whatever the layout."""

    key: tuple[str, ...]
    scale: Scale
    types: dict[str, str]
    open_end: datetime | None = None
    meta_columns: dict[str, str] = field(default_factory=dict)
    has_tombstones: bool = False
    versions: dict[tuple, tuple[Version, ...]] = field(default_factory=dict)
    written_at: datetime | None = None
    observed_at: datetime | None = None
    ids_reserved_until: datetime | None = None
    pruned_until: datetime | None = None
    events: Events = field(default_factory=Events)

    def key_of(self, row):
        return tuple(evaluate(part, row) for part in self.key)


@dataclass(frozen=True)
class Outcome:
    """`refusals` has the SQLSTATE of each cause that applies. The extension may name any one of them.

    With `splices`, a log has late events, and the versions and counts are not predicted.
    test_late_model.py has the oracle for those.
    """

    history: History | None
    refusals: set[str]
    counts: dict[str, int] | None = None
    warns_of_guard: bool = False
    splices: bool = False


def new_history(call, source, session_zone):
    zoned = source.types.get(call.dated_by) not in ("timestamp", "date")
    scale = Scale(zoned, ZoneInfo(call.time_zone or session_zone))
    return History(call.key, scale, source.types, scale.read(call.valid_to_current), call.meta_columns or {})


def snapshot(history, source, call, clock, session_zone):
    """The outcome of a call at `clock`. `history` is None if the table does not exist."""
    run = Run(history or new_history(call, source, session_zone), source, call, clock)
    after = None if run.refusals else run.apply()
    if run.splices and not run.refusals:
        return Outcome(history if call.dry_run else after, set(), splices=True)
    guard = run.refusals & {"23000"} if call.force or call.dry_run else set()
    if run.refusals - guard:
        return Outcome(history, run.refusals - guard)
    counts = {name: run.counts[name] for name in COUNTS}
    return Outcome(history if call.dry_run else after, set(), counts, bool(guard) and not call.force)


class Run:
    def __init__(self, history, source, call, clock):
        self.history, self.source, self.call = history, source, call
        self.scale = history.scale
        self.instant = self.scale.instant(call.as_of) if call.as_of else clock
        self.time = self.scale.read(call.as_of or clock)
        self.horizon = self.scale.read(clock + call.max_future)
        self.needs_updated_at = call.dated_by and (
            call.strategy == "timestamp" or call.on_duplicate != "error"
        )
        self.counts = Counter()
        self.refusals = set()

        self.added = [name for name in source.types if name not in history.types]
        self.filled = self.added if call.on_new_column == "fill" else []
        named = () if call.strategy == "timestamp" else call.cols or source.types
        self.tracked = [name for name in named if name not in (*call.untracked_cols, *self.filled)]
        untracked = {*call.untracked_cols, *(source.types.keys() - named if named else ())}
        in_key = re.findall(r"\w+", " ".join(history.key))
        self.overwritable = {
            *self.filled,
            *(untracked.difference(in_key) if call.overwrite_untracked else ()),
        }
        self.types = history.types | {name: self._stored_type(name) for name in source.types}
        self._check_call()
        self.splices = False
        self.events = self._recall()

    def _recall(self):
        call, history = self.call, self.history
        is_log = call.on_duplicate == "sequence"
        self.remembers = is_log or (call.on_duplicate == "latest" and call.dated_by and call.deleted_when)
        kind = (is_log, bool(call.order_by), self.types.get("id") == "numeric" and "id" in history.key)
        emptied = history.events.had_rows and not history.versions
        if not self.remembers or (history.events.kind == kind and not emptied):
            return history.events
        times = [v.valid_to or v.valid_from for life in history.versions.values() for v in life]
        return Events(kind, inherited_until=max(times, default=None) if is_log else None)

    def event(self, row):
        return self.history.key_of(row), self.updated_at(row), self._rank(row)

    def _refuse_if(self, condition, sqlstate):
        if condition:
            self.refusals.add(sqlstate)

    def _check_call(self):
        call, history = self.call, self.history
        named = {*(call.cols or ()), *call.untracked_cols}
        self._refuse_if(named - {*self.source.types, *EXPRESSIONS}, "42703")
        self._refuse_if(call.on_duplicate == "sequence" and not call.dated_by, "22023")
        partial = call.delete_scope or call.on_duplicate == "sequence"
        self._refuse_if(call.on_new_column == "fill" and partial, "22023")
        self._refuse_if(call.on_new_column == "error" and self.added, "55000")
        self._refuse_if(call.key != history.key, "55000")
        self._refuse_if(call.time_zone not in (None, self.scale.zone.key), "55000")
        self._refuse_if(self.scale.read(call.valid_to_current) not in (None, history.open_end), "55000")
        self._refuse_if(call.as_of and history.observed_at and self.instant < history.observed_at, "55000")

    def _stored_type(self, name):
        new = self.source.types[name]
        old = self.history.types.get(name, new)
        for chain in WIDENINGS:
            if old in chain and new in chain:
                return max(old, new, key=chain.index)
        self._refuse_if(old != new, "42804")
        return old

    def apply(self):
        call = self.call
        arrivals = defaultdict(list)
        for row in self.source.rows:
            key = self.history.key_of(row)
            excused = self.is_deletion(row) and call.on_duplicate != "sequence"
            undated = self.needs_updated_at and row[call.dated_by] is None and not excused
            if undated or all(part is None for part in key):
                self.refusals.add("23502")
            else:
                arrivals[key].append(row)

        lives = {key: Life(self, versions) for key, versions in self.history.versions.items()}
        live = [key for key, life in lives.items() if life.live]
        scope = call.delete_scope
        in_scope = [key for key in live if not scope or evaluate(scope, lives[key].live.values)]
        deletes = call.hard_deletes != "ignore" and call.on_duplicate != "sequence"
        missing = [key for key in in_scope if deletes and key not in arrivals]
        for key in missing:
            lives[key].delete(None)

        known = defaultdict(list)
        for key, time, rank in self.events.known if self.remembers else ():
            known[key].append((time, rank))
        remembered = set()
        updated_keys = 0
        for key, rows in arrivals.items():
            life = lives.setdefault(key, Life(self, ()))
            life.known = known[key]
            updated_before = self.counts["updated"]
            if call.on_duplicate == "sequence":
                new = [row for row in rows if self.event(row) not in self.events.known]
                remembered.update(map(self.event, new))
                self.counts["unchanged"] += len(rows) - len(new)
                self.splices |= any(life.is_late(self.updated_at(row)) for row in new)
                life.replay([] if self.splices else self._by_time(new))
            elif call.on_duplicate == "latest":
                winner = self._winner(self._by_time(rows)[-1])
                life.see(winner)
                if self.remembers and self.is_deletion(winner) and self.updated_at(winner):
                    remembered.add(self.event(winner))
            else:
                self._refuse_if(len(rows) > 1, "23505")
                life.see(rows[0])
            updated_keys += self.counts["updated"] > updated_before
        if self.splices:
            self.refusals -= {"23505", "55000"}

        flagged = [key for key in live if key in arrivals and not lives[key].live]
        if call.on_duplicate != "sequence":
            self._guard(len(missing + flagged), len({*in_scope, *flagged}), call.max_delete_ratio)
        self._guard(0 if self.splices else updated_keys, len(live), call.max_change_ratio)
        self._refuse_if(missing and not arrivals and call.max_delete_ratio < 1, "23000")

        wrote = any(self.counts[name] for name in WRITES)
        versions = {key: tuple(life.versions) for key, life in lives.items() if life.versions}
        had_rows = bool(self.remembers and versions)
        return replace(
            self.history,
            events=replace(self.events, known=self.events.known | remembered, had_rows=had_rows),
            types=self.types,
            has_tombstones=self.history.has_tombstones or call.hard_deletes == "new_record",
            versions=versions,
            written_at=self.instant if wrote else self.history.written_at,
            observed_at=max(self.instant, self.history.observed_at or self.instant),
        )

    def _guard(self, count, total, ratio):
        self._refuse_if(ratio is not None and count >= GUARD_MINIMUM and count > ratio * total, "23000")

    def updated_at(self, row):
        return self.scale.read(row[self.call.dated_by]) if self.call.dated_by else None

    def is_deletion(self, row):
        return bool(self.call.deleted_when and evaluate(self.call.deleted_when, row))

    def _by_time(self, rows):
        def time(row):
            return self.updated_at(row) or INFINITY

        return [list(tied) for _, tied in groupby(sorted(rows, key=time), time)]

    def _rank(self, row):
        position = row[self.call.order_by] if self.call.order_by else None
        return (position is not None, position)

    def _winner(self, rows):
        last = max(map(self._rank, rows))
        winner, *rivals = (row for row in rows if self._rank(row) == last)
        self._refuse_if(any(rival != winner for rival in rivals), "23505")
        return winner


class Life:
    """One key's versions, oldest first, while a run works on them."""

    def __init__(self, run, versions):
        self.run, self.call = run, run.call
        blank = dict.fromkeys(run.added)
        self.stored = [replace(v, values=v.values | blank) for v in versions] if blank else list(versions)
        self.versions = list(self.stored)
        self.last_event = None
        self.known = []

    @property
    def live(self):
        last = self.versions[-1] if self.versions else None
        return last if last and last.valid_to is None and not last.tombstone else None

    def see(self, row):
        """`row` is the key's present state."""
        live, moment = self.live, self.run.updated_at(row)
        by_time = live and moment and self.call.strategy == "timestamp"
        event = self.run.event(row)[1:]
        deleted_later = moment and any(
            other > event and (other[0] <= self.run.horizon or other[0] == moment) for other in self.known
        )
        revives = not live and not self.run.is_deletion(row)
        if (by_time and moment < live.updated_at <= self.run.horizon) or (revives and deleted_later):
            self.run.counts["stale"] += 1
        else:
            self._take(row, moved=by_time and moment != live.updated_at)

    def is_late(self, moment):
        horizon = self.run.horizon
        times = [time for v in self.stored for time in (v.valid_from, v.valid_to, v.updated_at) if time]
        times += [time for time, _ in self.known]
        return moment in times if moment > horizon else any(moment <= time <= horizon for time in times)

    def replay(self, ties):
        for rows in ties:
            row = self.run._winner(rows)
            if self.run.updated_at(row) <= self.run.horizon:
                self.last_event = self.run.updated_at(row)
            self._take(row, moved=self.call.strategy == "timestamp")

    def _take(self, row, moved):
        live = self.live
        if self.run.is_deletion(row):
            if live:
                self.delete(self.run.updated_at(row))
            else:
                self.run.counts["unchanged"] += 1
        elif not live or moved or self._differs(row, self.run.tracked):
            self._add_version(row)
        else:
            self._overwrite(row)

    def _differs(self, row, expressions):
        return any(evaluate(each, row) != evaluate(each, self.live.values) for each in expressions)

    def _overwrite(self, row):
        """A stored version counts as overwritten once, and only if it ends up different."""
        before = self._is_overwritten()
        cells = {name: row[name] for name in self.run.overwritable}
        if self._differs(row, cells):
            self.versions[-1] = replace(self.live, values=self.live.values | cells)
        gained = self._is_overwritten() - before
        self.run.counts.update(overwritten=gained, unchanged=1 - gained)

    def _is_overwritten(self):
        return len(self.versions) == len(self.stored) and self.versions[-1] != self.stored[-1]

    def _add_version(self, row):
        self.run.counts["updated" if self.live else "inserted"] += 1
        moment = self.run.updated_at(row)
        start = self._date(moment)
        updated_at = moment or start
        if not self.versions and self.call.first_valid_from and self.last_event in (None, moment):
            wanted = self.run.scale.read(evaluate(self.call.first_valid_from, row)) or start
            start = min(start, max(wanted, self.run.history.pruned_until or wanted))
        self._close(start)
        self._open(row, updated_at, start)

    def delete(self, moment):
        self.run.counts["deleted"] += 1
        values, end = self.live.values, self._date(moment)
        self._close(end)
        if self.call.hard_deletes == "new_record":
            self._open({name: values[name] for name in self.run.source.types}, end, end, tombstone=True)

    def _date(self, moment):
        run = self.run
        believed = moment is not None and moment <= run.horizon
        boundary = self.versions and (self.versions[-1].valid_to or self.versions[-1].valid_from)
        if believed and (not boundary or moment > boundary):
            return moment
        if boundary and self._changed_at_this_as_of(boundary, moment):
            if (
                not self.live
                and boundary == run.time
                and (believed or (self.last_event or boundary) <= boundary)
            ):
                return boundary
            run.refusals.add("55000")
        passed = [time for time in (boundary, None if believed else self.last_event) if time]
        return max([run.time, *(time + timedelta(microseconds=1) for time in passed)])

    def _changed_at_this_as_of(self, boundary, moment):
        run, last = self.run, self.versions[-1]
        if not self.call.as_of or [v.valid_to for v in self.versions] != [v.valid_to for v in self.stored]:
            return False
        written_at = run.history.written_at
        if run.instant != written_at and (written_at or self.call.dated_by):
            return False
        if moment or run.needs_updated_at:
            return boundary == run.time
        return boundary >= run.time or (last.valid_to is None and last.updated_at == run.time)

    def _close(self, end):
        if self.versions and self.versions[-1].valid_from == end and self.versions[-1].tombstone:
            self.versions.pop()
        elif self.versions and self.versions[-1].valid_to is None:
            self.versions[-1] = replace(self.versions[-1], valid_to=end)

    def _open(self, row, updated_at, start, tombstone=False):
        history = self.run.history
        scd_id = self.run.scale.version_id(history.key_of(row), start, history.ids_reserved_until)
        values = dict.fromkeys(self.run.types) | row
        self.versions.append(Version(values, scd_id, updated_at, start, tombstone=tombstone))
