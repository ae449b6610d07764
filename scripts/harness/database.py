"""A database on a throwaway cluster, and calls to the extension through psycopg."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import sql
from psycopg.rows import namedtuple_row
from psycopg.types.json import Jsonb

from harness.cluster import SUPERUSER, Cluster

Connection = psycopg.Connection[Any]

_serial = itertools.count(1)


@dataclass(frozen=True)
class Database:
    cluster: Cluster
    name: str = "postgres"

    def conninfo(self, user: str = SUPERUSER) -> str:
        return self.cluster.conninfo(self.name, user)

    def connect(self, user: str = SUPERUSER, **options: Any) -> Connection:
        """A connection in autocommit mode, unless `options` say otherwise."""
        return psycopg.connect(self.conninfo(user), **{"autocommit": True, **options})


@contextmanager
def fresh_database(cluster: Cluster, create_options: str = "") -> Iterator[Database]:
    """A new database that has the extension. `create_options` go to CREATE DATABASE."""
    database = Database(cluster, f"db{next(_serial)}")
    with Database(cluster).connect() as admin:
        admin.execute(f"CREATE DATABASE {database.name} {create_options}")
    try:
        with database.connect() as conn:
            conn.execute("CREATE EXTENSION IF NOT EXISTS scd2")
        yield database
    finally:
        with Database(cluster).connect() as admin:
            admin.execute(f"DROP DATABASE {database.name} WITH (FORCE)")


def call(conn: Connection, function: str, *arguments: Any, **options: Any) -> list[Any]:
    """The rows of `function(arguments, option => value)`, as named tuples. A dict is passed as jsonb."""
    holes: list[sql.Composable] = [sql.Placeholder() for _ in arguments]
    holes += [sql.SQL("{} => %s").format(sql.Identifier(name)) for name in options]
    query = sql.SQL("SELECT * FROM {}({})").format(sql.Identifier(function), sql.SQL(", ").join(holes))
    values = [Jsonb(value) if isinstance(value, dict) else value for value in (*arguments, *options.values())]
    with conn.cursor(row_factory=namedtuple_row) as cursor:
        return cursor.execute(query, values).fetchall()


def snapshot(conn: Connection, source: str, target: str, key: str | list[str], **options: Any) -> Any:
    """Run scd2_snapshot and return its row: `.run_at`, `.inserted` and so on."""
    (result,) = call(conn, "scd2_snapshot", source, target, key, **options)
    return result


def rows(conn: Connection, query: str, *parameters: Any) -> list[Any]:
    return conn.execute(query, parameters or None).fetchall()


def value(conn: Connection, query: str, *parameters: Any) -> Any:
    """The result of a query that returns one row of one column."""
    ((result,),) = rows(conn, query, *parameters)
    return result
