"""The server's side of the comparison: calls to scd2_snapshot, and tables read into the model's terms."""

from collections import defaultdict
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta

from psycopg import postgres, sql
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb
from psycopg.types.string import TextBinaryLoader

from model.reference import Source, Version
from model.values import INFINITY, MINUS_INFINITY

META_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to", "dbt_is_deleted")


class TimestampLoader(Loader):
    """Unlike psycopg's own, it reads the infinities."""

    format = Format.BINARY
    epoch = datetime(2000, 1, 1)

    def load(self, data):
        microseconds = int.from_bytes(data, signed=True)
        if abs(microseconds) >= 2**63 - 1:
            return INFINITY if microseconds > 0 else MINUS_INFINITY
        return self.epoch + timedelta(microseconds=microseconds)


class TimestamptzLoader(TimestampLoader):
    epoch = datetime(2000, 1, 1, tzinfo=UTC)


class DateLoader(TimestampLoader):
    def load(self, data):
        return self.epoch + timedelta(days=int.from_bytes(data, signed=True))


def connect(database):
    conn = database.connect(prepare_threshold=None)
    conn.adapters.register_loader("timestamp", TimestampLoader)
    conn.adapters.register_loader("timestamptz", TimestamptzLoader)
    conn.adapters.register_loader("date", DateLoader)
    conn.adapters.register_loader("json", TextBinaryLoader)
    return conn


def literal(value):
    return "NULL" if value is None else sql.quote(str(value))


def arguments(call):
    """Those at their defaults are left out, so the defaults are tested too."""
    return {f.name: getattr(call, f.name) for f in fields(call) if getattr(call, f.name) != f.default}


def call_snapshot(conn, target, call):
    given = arguments(call)
    adapt = {tuple: list, dict: Jsonb}
    values = [adapt[type(value)](value) if type(value) in adapt else value for value in given.values()]
    query = f"SELECT * FROM scd2_snapshot(target => %s, {', '.join(f'{name} => %s' for name in given)})"
    with conn.cursor(binary=True, row_factory=namedtuple_row) as cursor:
        return cursor.execute(query, [target, *values]).fetchone()


def read_source(conn, source):
    """Results are binary, so that the session's output settings do not matter."""
    cursor = conn.execute(source if " " in source else f"TABLE {source}", binary=True)
    result = cursor.pgresult
    types = {result.fname(i).decode(): postgres.types[result.ftype(i)].name for i in range(result.nfields)}
    return Source(types, [dict(zip(types, row, strict=True)) for row in cursor.fetchall()])


def read_history(conn, target, like):
    """What `target` holds, given that it has the layout of the history `like`."""
    table = read_source(conn, target)
    meta = [like.meta_columns.get(name, name) for name in META_COLUMNS]
    assert {table.types[name] for name in meta[1:4]} == {"timestamptz" if like.scale.zoned else "timestamp"}

    versions = defaultdict(list)
    for row in table.rows:
        scd_id, *times, is_deleted = (row.pop(name, "False") for name in meta)
        updated_at, start, end = map(like.scale.read, times)
        assert end is not None or like.open_end is None, "an open version lacks valid_to_current"
        end = None if end == like.open_end else end
        tombstone = {"True": True, "False": False}[is_deleted]
        versions[like.key_of(row)].append(Version(row, scd_id, updated_at, start, end, tombstone))

    return replace(
        like,
        types={name: type_ for name, type_ in table.types.items() if name not in meta},
        has_tombstones=meta[-1] in table.types,
        versions={key: tuple(sorted(life, key=lambda v: v.valid_from)) for key, life in versions.items()},
    )
