"""What operators do to a history: undo, repair, prune and alter it."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import zip_longest

from hypothesis import strategies as st
from hypothesis.stateful import precondition

from harness.database import rows
from model import choices, reference
from model.machine import Machine, step


def boundaries(history):
    lives = history.versions.items() if history else ()
    return {(key, time) for key, life in lives for v in life for time in (v.valid_from, v.valid_to) if time}


@dataclass(frozen=True)
class PastRun:
    run_at: datetime
    boundaries: set
    compared: set
    overwrites: bool


def without(life, dropped, compared, stored, overwrites):
    """One key's versions once the boundaries at the times in `dropped` are gone."""
    events = []
    for version, following in zip_longest(life, life[1:]):
        events.append((version.valid_from, version))
        if version.valid_to and version.valid_to != (following and following.valid_from):
            events.append((version.valid_to, None))

    kept, disturbed = [], False
    for time, version in events:
        last = kept[-1][1] if kept else None
        live = last and not last.tombstone
        if time in dropped:
            disturbed = True
        elif not disturbed:
            kept.append((time, version))
        elif not version or version.tombstone:
            if live:
                inherited = {name: last.values[name] for name in stored}
                kept.append((time, version and replace(version, values=version.values | inherited)))
                disturbed = not version
        elif live and all(last.values[name] == version.values[name] for name in compared):
            kept[-1] = (last.valid_from, replace(last, values=version.values) if overwrites else last)
            disturbed = False
        else:
            kept.append((time, version))
            disturbed = False
    ends = [time for time, _ in kept[1:]]
    return tuple(replace(v, valid_to=end) for (_, v), end in zip_longest(kept, ends) if v)


class Operations(Machine):
    def __init__(self, sessions):
        super().__init__(sessions)
        self._past_runs = {}
        self._source_columns = {}
        self._run_times = {}
        self._events = {}

    def _compare(self, call, source):
        before = self.history
        result = super()._compare(call, source)
        if result and not call.dry_run:
            self._source_columns[result.run_id] = set(source.types)
            self._run_times[result.run_id] = result.run_at
            old = before.events if before else reference.Events()
            continued = old.kind == self.history.events.kind and old.known <= self.history.events.known
            self._events = self._events if continued else {}
            self._events[result.run_id] = self.history.events.known - (old.known if continued else set())
            if result.late or any(getattr(result, name) for name in reference.WRITES):
                tracked = reference.Run(before or self.history, source, call, result.run_at).tracked
                used = {
                    name for name in source.types for entry in tracked if name in re.findall(r"\w+", entry)
                }
                self._past_runs[result.run_id] = PastRun(
                    result.run_at,
                    boundaries(self.history) - boundaries(before),
                    set(source.types) if call.strategy == "timestamp" else used,
                    call.overwrite_untracked or result.overwritten > 0,
                )
        return result

    def _committed_runs(self):
        self.finish_transactions()
        query = (
            "SELECT run_id FROM scd2_runs WHERE target = 'snap'::regclass AND action = 'snapshot' ORDER BY 1"
        )
        return [run_id for (run_id,) in rows(self.conn, query)]

    def _operate(self, name, arguments, change=lambda key, life: life, **layout):
        """Call scd2_`name`, and expect each key's versions to become what `change` returns."""
        self.sql(f"SELECT FROM scd2_{name}('snap'{arguments})")
        layout["events"] = replace(layout.get("events", self.history.events), had_rows=False)
        lives = {key: tuple(change(key, life)) for key, life in self.history.versions.items()}
        self.history = replace(
            self.history, versions={key: life for key, life in lives.items() if life}, **layout
        )
        self.check_table()
        assert self.sql("SELECT * FROM scd2_validate('snap')").fetchall() == []
        self.tally[name] += 1

    @step(loads=st.lists(st.lists(choices.rows, max_size=5), min_size=2, max_size=4), back=st.integers(0, 3))
    def undo_one_of_several_loads(self, loads, back):
        """Few seeds, so that a key often returns to an earlier state."""
        self.finish_transactions()
        for load in loads:
            self.sql("DELETE FROM src")
            for id_, seed in dict(load).items():
                self.insert(self.row(id_, seed % 3))
            self.scheduled_run()
        self._undo(back)

    @precondition(lambda self: self._past_runs)
    @step(back=st.integers(0, 5))
    def undo(self, back):
        self._undo(back)

    def _undo(self, back):
        committed = self._committed_runs() if self.history else []
        runs = {run_id: self._past_runs[run_id] for run_id in committed if run_id in self._past_runs}
        # An undo beneath a splice or later events is not modelled.
        with_events = [run_id - 1 for run_id in committed if self._events.get(run_id)]
        last_splice = max([*self.spliced.intersection(runs), *with_events], default=0)
        if not (undoable := [run_id for run_id in runs if run_id > last_splice]):
            return
        run_id = undoable[-1 - back % len(undoable)]
        victim = runs.pop(run_id)
        del self._past_runs[run_id]
        later = [run for other, run in runs.items() if other > run_id]
        dropped = victim.boundaries.difference(*(run.boundaries for run in later))
        compared = victim.compared.union(*(run.compared for run in later))
        stored = compared | self._source_columns[committed[-1]]
        compared, stored = (
            names if names <= self.history.types.keys() else self.history.types
            for names in (compared, stored)
        )

        def change(key, life):
            times = {time for other, time in dropped if other == key}
            return without(life, times, compared, stored, any(run.overwrites for run in later))

        written_at = max((run.run_at for run in runs.values()), default=None)
        del self._run_times[run_id]
        observed_at = max((self._run_times[run] for run in committed if run in self._run_times), default=None)
        events = replace(
            self.history.events, known=self.history.events.known - self._events.pop(run_id, set())
        )
        self._operate(
            "undo",
            f", {run_id}, force => true",
            change,
            written_at=written_at,
            observed_at=observed_at,
            events=events,
        )

    @precondition(lambda self: self.history)
    @step(position=st.integers(0, 50))
    def prune(self, position):
        if self._committed_runs():
            times = sorted(
                time
                for _, time in boundaries(self.history)
                if time.year > 1 and time <= self.history.scale.read(datetime.now(UTC))
            ) or [self.history.scale.read("2024-01-01")]
            before = times[position % len(times)]
            self._operate(
                "prune",
                f", '{before}{'+00' if self.history.scale.zoned else ''}'",
                lambda key, life: [v for v in life if not v.valid_to or v.valid_to > before],
                pruned_until=max(before, self.history.pruned_until or before),
            )

    @precondition(lambda self: self.history)
    @step(id_=choices.ids)
    def copy_closed_versions_and_repair(self, id_):
        if self._committed_runs():
            valid_to = self.history.meta_columns.get("dbt_valid_to", "dbt_valid_to")
            self.sql(
                f"""INSERT INTO snap SELECT * FROM snap WHERE id = {id_} AND "{valid_to}" < '9000-01-01'"""
            )
            self._operate("repair", "")

    @precondition(lambda self: self.history)
    @step(end=st.sampled_from([None, "infinity", "9999-12-01"]))
    def move_the_open_end(self, end):
        if self._committed_runs():
            self.options = replace(self.options, valid_to_current=end)
            self._operate(
                "alter", f", valid_to_current => '{end or 'null'}'", open_end=self.history.scale.read(end)
            )

    @precondition(lambda self: self.history)
    @step()
    def backdate(self):
        if not self._committed_runs():
            return
        start = self.history.scale.read("2020-01-01")
        start = max(start, self.history.pruned_until or start)

        def change(key, life):
            first, *rest = life
            if first.tombstone or first.valid_from <= start:
                return life
            for run in self._past_runs.values():
                run.boundaries.discard((key, start))
                if (key, first.valid_from) in run.boundaries:
                    run.boundaries.symmetric_difference_update({(key, first.valid_from), (key, start)})
            return [replace(first, valid_from=start), *rest]

        firsts = [life[0] for life in self.history.versions.values()]
        vacated = [first.valid_from for first in firsts if not first.tombstone and first.valid_from > start]
        reserved = self.history.ids_reserved_until
        if vacated:
            reserved = max(vacated + ([reserved + timedelta(microseconds=1)] if reserved else []))
        self._operate("alter", ", first_valid_from => '2020-01-01'", change, ids_reserved_until=reserved)
