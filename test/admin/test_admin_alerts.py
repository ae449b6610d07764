"""Each alert fires on its accident, and none on ordinary runs."""

import random
import time

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import age_the_log

ORDINARY_DAYS = 12


class Job:
    """A daily snapshot of a table in which a few rows change, come and go."""

    def __init__(self, conn, **options):
        self.conn, self.options = conn, {"hard_deletes": "invalidate", **options}
        self.chance = random.Random(1)
        conn.execute(
            "CREATE TABLE src AS SELECT generate_series(1, 2000) id, 0 v, date '2024-01-01' updated_at"
        )
        self.run()

    def run(self, change=None, after="1 day", **options):
        """Returns the run's alerts."""
        age_the_log(self.conn, after)
        if change:
            self.conn.execute(change)
        run_id = snapshot(self.conn, "src", "snap", "id", **self.options | options).run_id
        return value(self.conn, "SELECT alerts FROM scd2_runs WHERE run_id = %s", run_id)

    def ordinary_day(self):
        some = "id IN (SELECT id FROM src ORDER BY md5(id || '{}') LIMIT {})".format
        pick = self.chance.randint
        return self.run(
            f"""UPDATE src SET v = v + 1, updated_at = updated_at + 1
                WHERE {some(pick(0, 999), pick(30, 80))};
                DELETE FROM src WHERE {some(pick(0, 999), pick(0, 25))};
                INSERT INTO src SELECT max(id) + generate_series(1, 10), 0, '2024-01-01' FROM snap"""
        )

    def status(self):
        return value(self.conn, "SELECT alerts FROM scd2_status")


@pytest.mark.parametrize(
    ("alerts", "change", "options"),
    [
        (["unusual_deletes"], "DELETE FROM src WHERE id % 5 = 0", {}),
        (["unusual_updates"], "UPDATE src SET updated_at = updated_at + 1", {}),
        (["stale_rows"], "UPDATE src SET updated_at = '2020-01-01' WHERE id < 9", {}),
        (["future_rows"], "UPDATE src SET updated_at = '2924-01-01' WHERE id < 9", {}),
        (["forced", "unusual_deletes"], "DELETE FROM src WHERE id % 5 > 0", {"force": True}),
        (["columns_changed"], "ALTER TABLE src ADD extra int", {}),
        (["definition_changed"], None, {"hard_deletes": "ignore"}),
    ],
    ids=lambda given: given[0] if isinstance(given, list) else "",
)
def test_an_accident_among_ordinary_runs(conn, alerts, change, options):
    job = Job(conn, strategy="timestamp")
    for _ in range(ORDINARY_DAYS):
        assert job.ordinary_day() == job.status() == []
    assert job.run(change, **options) == job.status() == alerts


def test_a_quiet_table_with_a_weekly_batch(conn):
    job = Job(conn)
    batch = "UPDATE src SET v = v + 1 WHERE id % 4 = 0"
    raised = [job.run(batch) if day % 7 == 0 else job.ordinary_day() for day in range(36)]
    # Until it has been seen twice, a batch looks like an accident.
    assert not any(raised[8:])
    assert not any(job.run(after="1 minute") for _ in range(40))
    assert job.run(batch) == []


def test_one_accident_does_not_hide_the_next(conn):
    job = Job(conn)
    for _ in range(2):
        for _ in range(5):
            job.ordinary_day()
        assert job.run("DELETE FROM src WHERE id % 5 = (SELECT min(id) % 5 FROM src)") == ["unusual_deletes"]


def test_status_keeps_an_alert_for_a_day_or_until_the_next_run(conn):
    job = Job(conn)
    job.run("ALTER TABLE src ADD extra int")
    age_the_log(conn, "2 days")
    assert job.status() == ["columns_changed"]
    job.run()
    assert job.status() == []

    job.run("ALTER TABLE src DROP extra")
    job.run(after="20 hours")
    assert job.status() == ["columns_changed"]
    age_the_log(conn, "5 hours")
    assert job.status() == []


def test_overdue(conn):
    job = Job(conn)
    # A run by hand and a missed one do not change what is usual.
    for pause in ["1 hour", "1 hour", "5 minutes", "55 minutes", "2 hours", "1 hour", "1 hour"]:
        job.run(after=pause)
        assert job.status() == []
    assert value(conn, "SELECT extract(epoch FROM usual_interval) FROM scd2_status") == pytest.approx(
        3600, 0.01
    )
    age_the_log(conn, "170 minutes")
    assert job.status() == []
    age_the_log(conn, "20 minutes")
    call(conn, "scd2_prune", "snap", "2000-01-01")
    snapshot(conn, "src", "snap", "id", dry_run=True)
    assert job.status() == ["overdue"]
    job.run(after="0")
    assert job.status() == []


def test_a_replay_is_no_schedule(conn):
    conn.execute("SELECT scd2_snapshot('SELECT 1 AS id', 'snap', 'id') FROM generate_series(1, 9)")
    age_the_log(conn, "1 day")
    assert rows(conn, "SELECT usual_interval, alerts FROM scd2_status") == [(None, [])]


def test_a_burst_of_runs_is_no_schedule(conn):
    for _ in range(3):
        snapshot(conn, "SELECT 1 AS id", "snap", "id")
        time.sleep(0.3)
    time.sleep(3 * value(conn, "SELECT usual_interval FROM scd2_status").total_seconds())
    assert value(conn, "SELECT alerts FROM scd2_status") == []


@pytest.mark.parametrize(("runs", "alerts"), [(9, []), (14, ["overdue"])])
def test_a_short_interval_counts_once_it_has_been_kept_for_an_hour(conn, runs, alerts):
    snapshot(conn, "SELECT 1 AS id", "snap", "id")
    age_the_log(conn, "1 day")
    for _ in range(runs):
        snapshot(conn, "SELECT 1 AS id", "snap", "id")
        age_the_log(conn, "5 minutes")
    assert value(conn, "SELECT alerts FROM scd2_status") == []
    age_the_log(conn, "11 minutes")
    assert value(conn, "SELECT alerts FROM scd2_status") == alerts


def test_the_chart(conn):
    for count in (49, 49, 50, 66):
        snapshot(conn, f"SELECT generate_series(1, {count}) AS id", "snap", "id")
    assert rows(conn, "SELECT last_changes, chart FROM scd2_status") == [(16, "█▁▂▅")]
    conn.execute("SET client_encoding = 'LATIN1'")
    assert value(conn, "SELECT chart FROM scd2_status") == "#_.="
