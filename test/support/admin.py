"""What the tests of the operating functions share."""

from contextlib import contextmanager

import psycopg
import pytest

from harness.database import call, rows, value
from support.waiting import wait_for


@contextmanager
def refused(sqlstate, match=None):
    with pytest.raises(psycopg.Error, match=match) as raised:
        yield raised
    assert raised.value.sqlstate == sqlstate, str(raised.value)


def load(conn, values, table="src"):
    """Replace the table's rows by a VALUES list or a query."""
    conn.execute(f"DELETE FROM {table}")
    if values:
        conn.execute(f"INSERT INTO {table} {'VALUES' if values.startswith('(') else ''} {values}")


def contents(conn, table="snap"):
    return [row for (row,) in rows(conn, f"SELECT to_jsonb(t)::text FROM {table} t ORDER BY 1")]


def timeline(conn, show="id, v", table="snap"):
    """A line per version, such as "1 a 01-03": the days of the month on which it starts and ends."""
    day = (
        "CASE WHEN {0} < '2000-01-01' THEN 'past' WHEN {0} < '9000-01-01' THEN to_char({0}, 'DD') END".format
    )
    period = f"concat({day('dbt_valid_from')}, '-', {day('dbt_valid_to')})"
    query = f"SELECT concat_ws(' ', {show}, {period}) FROM {table} ORDER BY id, dbt_valid_from"
    return [line for (line,) in rows(conn, query)]


def problems(conn, table="snap", **options):
    return {found.problem for found in call(conn, "scd2_validate", table, **options)}


def age_the_log(conn, interval):
    """Make everything that is logged this much older."""
    conn.execute(
        f"""
        UPDATE scd2_internal.scd2_run_log SET started_at = started_at - interval '{interval}',
                                finished_at = finished_at - interval '{interval}';
        UPDATE scd2_internal.scd2_undo_marks SET logged_at = logged_at - interval '{interval}';
        UPDATE scd2_internal.scd2_kept SET logged_at = logged_at - interval '{interval}'
                               WHERE kind <> 'observed';
        UPDATE scd2_internal.scd2_tables SET logged_at = logged_at - interval '{interval}',
                               snapshot_at = snapshot_at - interval '{interval}',
                               alerted_at = ARRAY(SELECT unnest(alerted_at) - interval '{interval}');
        """
    )


def wait_for_waiters(conn, count, running):
    """Wait until this many sessions are blocked. None of the futures in `running` may end before that."""
    waiting = """SELECT count(*) FROM pg_stat_activity
                 WHERE datname = current_database() AND wait_event_type = 'Lock'"""

    def blocked():
        for future in running:
            assert not future.done(), f"it did not wait, but returned {future.result()}"
        return value(conn, waiting) >= count

    wait_for(blocked)


def new_role(conn, name):
    """Roles belong to the whole cluster, so this one's name includes the database's."""
    role = f"{name}_{conn.info.dbname}"
    conn.execute(f"CREATE ROLE {role} LOGIN; GRANT CREATE ON SCHEMA public TO {role}")
    return role
