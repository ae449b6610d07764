"""What Hypothesis chooses from. The values are few, so that they often collide."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from hypothesis import strategies as st

from model.reference import Call

# No time here is near a change of clocks in these zones.
ZONES = ("UTC", "Asia/Kolkata", "America/Los_Angeles")
PAST = [f"2024-01-0{day} {time}" for day in range(1, 5) for time in ("00:00:00", "20:30:00.25+02")]
MISTYPED = ["2204-01-01 00:00:00", "2204-01-02 00:00:00"]

IDS = range(6)
COLUMNS = {
    "id": "int",
    "shop": "text",
    "day": "timestamptz",
    "v": "varchar(5)",
    "n": "numeric",
    "j": "json",
    "seen": "int",
    "gone": "bool",
    "lsn": "int",
    "born": "timestamptz",
    "u": "timestamp",
}
VALUES = {
    "shop": ["n", "N", "p|q", "p\\", None],
    "day": ["2024-01-01 00:00+00", "2024-01-01 23:00:00.5+00", None],
    "v": ["a", "b", "A", "", "hide", None],
    "n": ["1.0", "1.00", "2.5", None],
    "j": ["[1]", "[ 1]", None, "long", "compressed", "toasted"],
    "seen": [1, 2, None],
    "gone": [False, False, None, True],
    "lsn": [1, 2, 3, None],
    "born": ["2020-01-01 00:00+00", "2024-01-02 12:00+00", "2300-01-01 00:00+00", None],
    "u": [*PAST, "soon", *MISTYPED],
}
# Columns that come and go, and their types. Every type takes every value.
EXTRAS = ("a", "b")
EXTRA_TYPES = ("int2", "int4", "int8", "numeric", "text")
EXTRA_VALUES = (1, 2, None)

FILTERED = "SELECT * FROM src WHERE v IS DISTINCT FROM 'hide'"
# Only the executor can run a volatile condition.
SOURCES = ("src", "SELECT * FROM src", FILTERED, f"{FILTERED} AND random() < 2")
KEYS = (("id",), ("id", "shop"), ("day", "id"), ("id || '-' || shop",), ("id", "lower(shop)"))
KEY_COLUMNS = dict(zip(KEYS, ("id", "id, shop", "day, id", "id, shop", "id, lower(shop)"), strict=True))
PARTITIONS = {"low": "FOR VALUES FROM (0) TO (3)", "rest": "DEFAULT"}

STRATEGIES = [
    {"strategy": strategy, "cols": cols, "updated_at": updated_at, "untracked_cols": untracked}
    for strategy, cols, updated_at, untracked in [
        ("check", None, None, ()),
        ("timestamp", ("u",), None, ()),
        ("check", None, "u", ()),
        ("check", ("v", "n"), None, ()),
        ("check", ("v", "j"), "u", ()),
        ("check", ("lower(v)", "seen"), None, ()),
        ("check", None, "u", ("u", "j", "lsn")),
        ("check", None, None, ("seen", "u", "lsn")),
        ("timestamp", ("u",), None, ("seen", "lsn")),
    ]
]
# Each group's first entry is the default.
OPTIONS = [
    STRATEGIES,
    [{"source": source} for source in ("src", "src", *SOURCES)],
    [{"hard_deletes": mode} for mode in ("ignore", "invalidate", "new_record")],
    [{"overwrite_untracked": on} for on in (False, False, True)],
    [{"delete_scope": scope} for scope in (None, None, None, "id < 3", "v = 'a'")],
    [{"deleted_when": when} for when in (None, None, "gone", "v IS NULL")],
    [{"on_duplicate": mode} for mode in ("error", "error", "error", "latest", "sequence")],
    [{"order_by": order} for order in (None, "lsn")],
    [{"on_new_column": mode} for mode in ("version", "version", "fill", "fill", "error")],
    [{"first_valid_from": start} for start in (None, None, "born", "'-infinity'")],
    [{"max_delete_ratio": ratio} for ratio in (0.5, 1.0, 0.9)],
    [{"max_change_ratio": ratio} for ratio in (None, None, 0.5)],
    [{"max_future": timedelta(days=days)} for days in (1, 1, 1, 0, 365_000)],
]


@dataclass(frozen=True)
class Setup:
    """What stays the same throughout one example."""

    key: tuple[str, ...]
    id_type: str
    u_type: str
    source_kind: str
    target_kind: str
    valid_to_current: str | None
    meta_columns: dict[str, str] | None
    time_zone: str | None
    recent_rows: bool
    replayed: bool


setups = st.builds(
    Setup,
    key=st.sampled_from([KEYS[0], *KEYS]),
    id_type=st.sampled_from(["int", "bigint", "smallint", "numeric"]),
    u_type=st.sampled_from(["timestamp", "timestamptz", "date", "text"]),
    source_kind=st.sampled_from(["plain", "unique", "partitioned"]),
    target_kind=st.sampled_from(["new", "new", "triggered", "partitioned"]),
    valid_to_current=st.sampled_from([None, None, "9999-12-30", "infinity"]),
    meta_columns=st.sampled_from([None, None, {"dbt_valid_to": "Valid To", "dbt_is_deleted": "dead"}]),
    time_zone=st.sampled_from([None, *ZONES]),
    recent_rows=st.sampled_from([True, True, True, False]),
    replayed=st.sampled_from([False, False, True]),
)
all_options = st.tuples(*map(st.sampled_from, OPTIONS))
one_option = st.sampled_from(OPTIONS).flatmap(st.sampled_from)

ids = st.sampled_from(IDS)
cells = st.sampled_from(
    [(name, value) for name, values in VALUES.items() for value in values]
    + [(name, value) for name in EXTRAS for value in EXTRA_VALUES]
)
# Each draw is slow, so one number stands for a row's values.
rows = st.tuples(ids, st.integers(0, 2**16))
edits = st.lists(
    st.one_of(
        st.tuples(st.just("set"), ids, cells),
        st.tuples(st.just("put"), rows),
        st.tuples(st.just("touch"), ids, cells),
        st.tuples(st.just("delete"), ids),
        st.tuples(st.just("append"), rows),
    ),
    min_size=1,
    max_size=4,
)


def stand_ins():
    """SQL for the values that VALUES only names."""
    return {
        # Ahead of the clock, but by less than the default max_future.
        "soon": f"'{datetime.now(UTC).replace(microsecond=0) + timedelta(hours=2)}'",
        "long": "to_json(repeat('x', 300))",
        "compressed": "to_json(repeat('x', 3000))",
        "toasted": "(SELECT json_agg(md5(i::text)) FROM generate_series(1, 100) i)",
    }


def coherent(call: Call) -> Call:
    """The call without the options that its other options make meaningless."""
    if not call.dated_by and call.on_duplicate == "sequence":
        call = replace(call, on_duplicate="error")
    if call.on_duplicate == "error":
        call = replace(call, order_by=None)
    if call.hard_deletes == "ignore" or call.on_duplicate == "sequence":
        call = replace(call, delete_scope=None)
    if call.on_new_column == "fill" and (call.delete_scope or call.on_duplicate == "sequence"):
        call = replace(call, on_new_column="version")
    return call
