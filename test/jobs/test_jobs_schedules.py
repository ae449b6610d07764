"""Schedules, with real pg_cron in both of its modes, and other schedulers."""

import re
import time

import pytest

from harness.database import Database, call, fresh_database, rows, value
from harness.system import CHECKOUT, CommandError
from support.admin import age_the_log, refused
from support.jobs import SHOP, alerts, let_in, run_job, track
from support.waiting import wait_for

MODES = {"connections": {"cron.host": "127.0.0.1"}, "workers": {"cron.use_background_workers": "on"}}


@pytest.fixture
def cron_cluster(installation, new_cluster):
    if not installation.has_extension("pg_cron"):
        pytest.skip("this server has no pg_cron")

    def start(settings=None):
        cluster = new_cluster({"shared_preload_libraries": "pg_cron", **(settings or {})}, tcp=True)
        cluster.psql(
            f"CREATE EXTENSION scd2; CREATE USER etl; CREATE USER monitor IN ROLE pg_monitor; {SHOP}"
        )
        with Database(cluster).connect() as conn:
            let_in(conn, "etl")
        return cluster

    return start


def schedule(conn, every, **options):
    return call(conn, "scd2_schedule", every, **options)[0][0]


def age(conn, interval):
    age_the_log(conn, interval)
    conn.execute(f"""
        UPDATE scd2_internal.job_tables SET tracked_at = tracked_at - interval '{interval}';
        UPDATE scd2_internal.job_schedules SET scheduled_at = scheduled_at - interval '{interval}'""")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_monitor_sees_a_cron_job_fail_and_stop(cron_cluster, mode):
    cluster = cron_cluster(MODES[mode])
    cluster.psql("CREATE EXTENSION pg_cron; GRANT USAGE ON SCHEMA cron TO etl")
    cluster.psql("SELECT scd2_track('shop.*', 'history.*', job => 'it''s'), 1", user="etl")
    cluster.psql("SELECT scd2_schedule('5 minutes', 'it''s')", user="etl")
    # Any other schedule would wait for a whole minute.
    cluster.psql("UPDATE cron.job SET schedule = '@reboot'")

    def seen_by_monitor():
        with Database(cluster).connect("monitor") as monitor:
            return alerts(monitor)

    for runs, change, seen in [
        (1, "SELECT", {}),
        (2, "REVOKE ALL ON shop.staff FROM etl", {"staff": ["failed"]}),
    ]:
        cluster.psql(change)
        cluster.restart()
        finished = "SELECT count(*) FROM cron.job_run_details WHERE status = 'succeeded'"
        wait_for(lambda runs=runs, finished=finished: int(cluster.psql(finished)) >= runs)
        assert seen_by_monitor() == seen
    assert cluster.psql("SELECT DISTINCT role FROM scd2_runs") == "etl"

    with Database(cluster).connect() as conn:
        age(conn, "9 minutes")
        assert seen_by_monitor() == {"staff": ["failed"]}
        age(conn, "2 minutes")
    assert seen_by_monitor() == {"orders": ["overdue"], "staff": ["failed", "overdue"]}


def test_each_hint_of_scd2_schedule_leads_to_a_job(cron_cluster):
    cluster = cron_cluster()

    def statement(raised):
        return raised.value.diag.message_hint.split("do: ")[1]

    with Database(cluster).connect() as admin, Database(cluster).connect("etl") as etl:
        track(etl)
        for sqlstate in ("55000", "42501"):
            with refused(sqlstate, "cron => false") as raised:
                schedule(etl, "1 day")
            admin.execute(statement(raised))
        for every, fields in [
            ("1 minute", "*/1 * * * *"),
            ("360 minutes", "0 */6 * * *"),
            ("24 hours", "0 0 * * *"),
            ("1 week", "0 0 * * 0"),
            ("3 months", "0 0 1 */3 *"),
            ("1 year", "0 0 1 */12 *"),
        ]:
            assert schedule(etl, every) == fields
            assert rows(etl, "SELECT jobname, schedule FROM cron.job") == [("scd2 default", fields)]
        for every in ("7 minutes", "90 seconds", "2 days", "0", "-1 hour", "0.5 seconds"):
            with refused("22023"):
                schedule(etl, every)
        if value(admin, "SELECT extversion < '1.5' FROM pg_extension WHERE extname = 'pg_cron'"):
            with refused("22023", "once a minute"):
                schedule(etl, "10 seconds")
        else:
            assert schedule(etl, "10 seconds") == "10 seconds"

        for leave in [
            "scd2_schedule(NULL)",
            "scd2_schedule('7 min', cron => false)",
            "scd2_untrack('history.*')",
        ]:
            schedule(etl, "1 day")
            etl.execute(f"SELECT {leave}")
            assert rows(admin, "TABLE cron.job") == []

        with fresh_database(cluster) as elsewhere, elsewhere.connect() as conn:
            track(conn, "SELECT 1 AS id", "one", key="id")
            with refused("55000", "another database") as raised:
                schedule(conn, "1 day")
            admin.execute(statement(raised))
            ((name, command),) = rows(admin, "SELECT database, command FROM cron.job")
            assert (name, rows(conn, command)[0][1]) == (elsewhere.name, "done")


def test_overdue_follows_the_schedule_by_the_real_clock(shop):
    with refused("42704"):
        schedule(shop, "1 hour", cron=False)
    track(shop, "shop.orders", "history.orders")
    assert schedule(shop, "0.2 seconds", cron=False) is None
    time.sleep(0.4)
    assert alerts(shop) == {"orders": ["overdue"]}
    # Saying it again is no excuse.
    schedule(shop, "0.2 seconds", cron=False)
    assert alerts(shop) == {"orders": ["overdue"]}
    schedule(shop, None)
    assert alerts(shop) == {}


def test_a_schedule_overrules_the_usual_interval(shop):
    track(shop)
    schedule(shop, "1 day", cron=False)
    for _ in range(4):
        run_job(shop)
        age(shop, "1 hour")
    age(shop, "46 hours")
    assert alerts(shop) == {}
    age(shop, "2 hours")
    assert alerts(shop) == {"orders": ["overdue"], "staff": ["overdue"]}
    run_job(shop)
    assert alerts(shop) == {}


def test_the_shell_recipe_commits_what_succeeded_and_exits_non_zero(shop, database):
    page = (CHECKOUT / "docs/scheduling.md").read_text()
    (recipe,) = [text for text in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) if "psql" in text]
    track(shop)
    database.cluster.run_client("sh", "-c", recipe, database=database.name)
    track(shop, "SELECT 1 AS id FROM shop.orders", "history.twice", key="id")
    with pytest.raises(CommandError, match=r"history\.twice failed"):
        database.cluster.run_client("sh", "-c", recipe, database=database.name)
    assert value(shop, "SELECT count(*) FROM scd2_runs WHERE action = 'snapshot'") == 4
