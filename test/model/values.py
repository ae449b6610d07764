"""SQL values and expressions, as the reference model sees them. NULL is None, and a date is its midnight."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

MINUS_INFINITY = datetime.min
INFINITY = datetime.max

# Every expression that the steps use, with its meaning. Anything else is a column's name.
EXPRESSIONS = {
    "lower(v)": lambda row: row["v"] and row["v"].lower(),
    "lower(shop)": lambda row: row["shop"] and row["shop"].lower(),
    "id || '-' || shop": lambda row: (
        None if None in (row["id"], row["shop"]) else f"{row['id']}-{row['shop']}"
    ),
    "id < 3": lambda row: row["id"] is not None and row["id"] < 3,
    "v = 'a'": lambda row: row["v"] == "a",
    "v IS NULL": lambda row: row["v"] is None,
    "'-infinity'": lambda row: MINUS_INFINITY,
}


def evaluate(expression, row):
    return EXPRESSIONS[expression](row) if expression in EXPRESSIONS else row[expression]


@dataclass(frozen=True)
class Scale:
    """How a table's time columns count: in UTC if they are zoned, otherwise by the wall clock of `zone`."""

    zoned: bool
    zone: ZoneInfo

    def instant(self, moment):
        moment = _as_datetime(moment)
        return moment if moment.tzinfo else moment.replace(tzinfo=self.zone)

    def read(self, moment):
        """Any kind of time as a naive datetime on this scale."""
        if moment is None:
            return None
        moment = _as_datetime(moment)
        if moment in (MINUS_INFINITY, INFINITY) or not (self.zoned or moment.tzinfo):
            return moment
        return self.instant(moment).astimezone(UTC if self.zoned else self.zone).replace(tzinfo=None)

    def version_id(self, key, valid_from, reserved_until=None):
        parts = [None if part is None else _text(part) for part in key]
        if len(parts) > 1 and any(part is None or "|" in part for part in parts):
            parts = ["", *map(_escaped, parts)]
        zoned = self.zoned and valid_from != MINUS_INFINITY
        start = _text(valid_from.replace(tzinfo=UTC) if zoned else valid_from)
        if reserved_until and valid_from <= reserved_until:
            start += f"|{(reserved_until - datetime(2000, 1, 1)) // timedelta(microseconds=1)}"
        return hashlib.md5("|".join([*parts, start]).encode()).hexdigest()


def _as_datetime(moment):
    if isinstance(moment, str):
        named = {"infinity": INFINITY, "-infinity": MINUS_INFINITY}
        return named.get(moment) or datetime.fromisoformat(moment)
    return moment


def _text(value):
    if not isinstance(value, datetime):
        return str(value)
    if value == MINUS_INFINITY:
        return "-infinity"
    return f"{value:%Y-%m-%d %H:%M:%S.%f}".rstrip("0").rstrip(".") + ("+00" if value.tzinfo else "")


def _escaped(part):
    return r"\N" if part is None else part.replace("\\", "\\\\").replace("|", r"\|")
