"""Lookups agree with the reference model, and with each other, on whatever history the model's steps make."""

import random
from datetime import UTC, timedelta
from itertools import pairwise

from hypothesis.stateful import invariant, precondition

from model.driver import explore
from model.machine import Machine
from model.steps import Everything
from model.values import INFINITY, MINUS_INFINITY
from support.lookups import JOIN_FAULTS

TICK = timedelta(microseconds=1)
MOMENTS_PER_CHECK = 4
METHODS = ["auto", "sort", "query"]
CONDITIONS = [
    "a.id = b.id + 1",
    "b.shop = a.shop",
    "a.id < b.id",
    "a.shop = b.shop AND b.id > 1",
    "a.id = b.id AND a.shop = b.shop AND a.v <= b.v",
]


class LookupChecks(Machine):
    """Versions are compared by their ids, which the machine has already checked."""

    checked = None
    dropped = frozenset()

    def _drop(self, name):
        if name in self.columns:
            self.dropped |= {name}
        super()._drop(name)

    @precondition(lambda self: self.history and self.history.versions and self.history != self.checked)
    @invariant()
    def lookups_agree(self):
        self.checked = self.history
        self.versions = {v.scd_id: v for life in self.history.versions.values() for v in life}
        self.id_column = '"' + self.history.meta_columns.get("dbt_scd_id", "dbt_scd_id") + '"'
        rng = random.Random(str(sorted(self.versions)))
        moments = sorted(rng.choices(self.moments(), k=MOMENTS_PER_CHECK))

        method = rng.choice(METHODS)
        self.conn.execute(f"SET scd2.lookup_method = {method}")
        self.tally[method] += 1

        assert self.ids("scd2_current(NULL::snap)") == sorted(self.state(INFINITY).values())
        for at in moments:
            assert self.ids("scd2_as_of(NULL::snap, %s)", at) == sorted(self.state(at).values())
        for since, until in (moments[::2], moments[1::2]):
            self.check_between(since, until)
            self.check_diff(since, until)
            self.check_changes(since, until)
        self.check_key(rng.choice(sorted(self.history.versions, key=str)), moments)
        self.check_join(rng.choice(CONDITIONS))
        self.check_spells()
        self.tally["checks"] += 1

    def moments(self):
        boundaries = {t for v in self.versions.values() for t in (v.valid_from, v.valid_to)}
        finite = boundaries - {None, MINUS_INFINITY, INFINITY}
        return sorted({MINUS_INFINITY, INFINITY, *finite, *(t - TICK for t in finite)})

    def state(self, at):
        """The id of each key's version at a moment."""
        return {
            key: v.scd_id
            for key, life in self.history.versions.items()
            for v in life
            if v.valid_from <= at and (v.valid_to is None or at < v.valid_to) and not v.tombstone
        }

    def query(self, statement, *arguments):
        return self.conn.execute(statement, arguments, binary=True).fetchall()

    def argument(self, moment):
        infinite = {MINUS_INFINITY: "-infinity", INFINITY: "infinity"}
        return infinite.get(moment) or moment.replace(tzinfo=UTC if self.history.scale.zoned else None)

    def ids(self, call, *moments):
        found = self.query(f"SELECT {self.id_column} FROM {call}", *map(self.argument, moments))
        return sorted(scd_id for (scd_id,) in found)

    def check_between(self, since, until):
        inside = [t for t in self.moments() if since <= t < until]
        expected = {scd_id for t in inside for scd_id in self.state(t).values()}
        assert self.ids("scd2_between(NULL::snap, %s, %s)", since, until) == sorted(expected)

    def apply(self, function, since, until):
        """Applies the function's rows to the state at `since`. Returns the new state and the rows' keys."""
        state, keys = self.state(since), []
        columns = f"change, changed_columns, (before).{self.id_column}, (after).{self.id_column}"
        for change, changed, before, after in self.query(
            f"SELECT {columns} FROM {function}(NULL::snap, %s, %s)", *map(self.argument, (since, until))
        ):
            key = self.history.key_of(self.versions[before or after].values)
            assert change == ("insert" if not before else "update" if after else "delete")
            assert state.pop(key, None) == before
            if before and after:
                assert self.surely_changed(before, after) <= set(changed) <= self.differing(before, after)
                assert len(changed) == len(set(changed))
            if after:
                state[key] = after
            keys.append(key)
            self.tally[f"{function} {change}"] += 1
        return state, keys

    def differing(self, before, after):
        old, new = self.versions[before].values, self.versions[after].values
        return {name for name in new if old[name] != new[name]}

    def surely_changed(self, before, after):
        """The model does not know whether a dropped column turned NULL before it was dropped, or by that."""
        new = self.versions[after].values
        return {
            name
            for name in self.differing(before, after)
            if name not in self.dropped or new[name] is not None
        }

    def check_changes(self, since, until):
        assert self.apply("scd2_changes", since, until)[0] == self.state(until)

    def check_diff(self, since, until):
        old, new = self.state(since), self.state(until)
        state, keys = self.apply("scd2_diff", since, until)
        assert len(keys) == len(set(keys))
        assert state.keys() == new.keys()
        for key in new:
            if key in keys:
                assert state[key] == new[key]
                assert key not in old or self.differing(old[key], new[key])
            else:
                assert not self.surely_changed(old[key], new[key])

    def check_key(self, key, moments):
        parts = [None if part is None else str(part) for part in key]
        for at in moments:
            ((found,),) = self.query(
                "SELECT scd2_lookup('snap', %s::text[], %s) ->> %s",
                parts,
                self.argument(at),
                self.id_column.strip('"'),
            )
            assert found == self.state(at).get(key)
            keyed = f"SELECT {self.id_column} FROM scd2_as_of(NULL::snap, %s, %s::text[])"
            assert self.query(keyed, self.argument(at), parts) == ([(found,)] if found else [])

        expected, alive = [], False
        for at in sorted({t for v in self.history.versions[key] for t in (v.valid_from, v.valid_to) if t}):
            was_alive, alive = alive, key in self.state(at)
            if alive or was_alive:
                expected.append(("delete" if not alive else "update" if was_alive else "insert",))
        assert self.query("SELECT change FROM scd2_history('snap', %s::text[])", parts) == expected

    def check_spells(self):
        """A spell starts where a key was absent just before, or had another value."""
        expected = [
            version.scd_id
            for life in self.history.versions.values()
            for before, version in pairwise([None, *life])
            if not version.tombstone
            and (
                not before
                or before.tombstone
                or before.valid_to != version.valid_from
                or before.values["id"] != version.values["id"]
            )
        ]
        found = self.query(f"SELECT (version).{self.id_column} FROM scd2_spells(NULL::snap, 'id')")
        assert sorted(scd_id for (scd_id,) in found) == sorted(expected)

    def check_join(self, condition):
        meta = {
            name: self.history.meta_columns.get(name, name) for name in ("dbt_valid_from", "dbt_valid_to")
        }
        boundaries = f"""
            SELECT scd2_internal.scd2_zoned(at, '{self.history.scale.zone.key}')
            FROM snap, unnest(ARRAY["{meta["dbt_valid_from"]}", "{meta["dbt_valid_to"]}"]) AS at
        """
        statement = JOIN_FAULTS.format(a="snap", b="snap", condition=condition, boundaries=boundaries)
        assert self.query(statement) == []


class Lookups(LookupChecks, Everything):
    pass


def test_lookups_agree_with_the_model(database):
    reach = {"checks": 100} | dict.fromkeys(METHODS, 10)
    for function in ("scd2_diff", "scd2_changes"):
        reach |= {f"{function} {change}": 5 for change in ("insert", "update", "delete")}
    explore(Lookups, database, runs=1000, reach=reach)
