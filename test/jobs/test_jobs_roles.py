"""Whose a job is, who sees it, and how it travels."""

import json

import pytest

from harness.database import Database, call, fresh_database, rows, snapshot, value
from support.admin import new_role, refused
from support.history import warnings_of
from support.jobs import BOTH_DONE, SHOP, alerts, leaks, let_in, outcomes, run_job, track
from support.waiting import wait_for


@pytest.fixture
def etl(shop, database):
    role = new_role(shop, "etl")
    let_in(shop, role)
    with database.connect(role) as conn:
        yield conn


def test_each_role_has_its_own_jobs(shop, etl):
    track(etl, "SELECT 1 AS id, current_user::text AS who", "who", key="id")
    with refused("42704"):
        run_job(shop)
    with refused("42704"):
        call(shop, "scd2_untrack", "who")
    track(shop, "shop.orders", "history.orders")
    assert outcomes(shop) == {"orders": "done"}
    assert rows(etl, "SELECT target FROM scd2_jobs") == [("public.who",)]
    assert value(shop, "SELECT count(*) FROM scd2_jobs") == 2

    shop.execute(f"ALTER ROLE {etl.info.user} RENAME TO {etl.info.user}_2; CREATE ROLE {etl.info.user}")
    assert outcomes(etl) == {"who": "done"}
    assert value(shop, "SELECT who FROM who") == f"{etl.info.user}_2"
    shop.execute(f"SET ROLE {etl.info.user}")
    with refused("42704"):
        run_job(shop)


def test_stored_text_cannot_switch_back_to_the_sessions_role(shop, etl):
    track(etl, "SELECT 1 AS id, set_config('role', 'none', false) AS role", "a", key="id")
    shop.execute(f"SET ROLE {etl.info.user}")
    assert 'cannot set parameter "role"' in run_job(shop)["a"].message
    assert value(shop, "SELECT current_user") == etl.info.user


def test_tracking_needs_the_rights_to_run(shop, etl):
    snapshot(shop, "shop.orders", "theirs", "id")
    shop.execute(
        f"GRANT SELECT ON theirs TO {etl.info.user}; REVOKE SELECT ON shop.staff FROM {etl.info.user}"
    )
    for source, target in [("shop.orders", "theirs"), ("shop.orders", "shop.x"), ("shop.staff", "history.x")]:
        with refused("42501"):
            track(etl, source, target)
    with warnings_of(etl) as warnings:
        assert "permission denied" in track(etl)[1].message
    assert warnings[0].startswith("history.staff will fail")
    assert outcomes(etl) == {"orders": "done", "staff": "failed"}


def test_the_guard_holds_against_other_roles_and_their_jobs(shop, etl):
    track(etl, "shop.staff", "history.staff", exclude_cols="password")
    with refused("23000"):
        snapshot(shop, "shop.staff", "history.staff", "id")
    run_job(etl)
    track(shop)
    assert outcomes(shop) == {"orders": "done", "staff": "failed"}
    assert outcomes(etl) == {"staff": "done"}
    assert leaks(shop) == []


def test_a_pattern_gives_no_hold_on_another_roles_table(shop, etl):
    snapshot(shop, "shop.staff", "history.staff", "id")
    shop.execute(f"GRANT USAGE, CREATE ON SCHEMA history TO {etl.info.user}")
    track(etl)
    assert outcomes(etl) == {"orders": "done", "staff": "failed"}
    assert snapshot(shop, "shop.staff", "history.staff", "id").unchanged == 1
    assert rows(etl, "SELECT last_run_id, chart FROM scd2_status WHERE target = 'history.staff'") == [
        (None, None)
    ]


def test_a_monitor_sees_every_table_and_no_message(shop, etl, database):
    snapshot(shop, "shop.orders", "plain", "id")
    track(etl, "SELECT password AS id FROM shop.staff, shop.orders", "history.twice", key="id")
    assert "secret" in run_job(etl)["twice"].message
    monitor, stranger = new_role(shop, "monitor"), new_role(shop, "stranger")
    shop.execute(f"GRANT pg_monitor TO {monitor}")
    status = "SELECT target_name, last_run_id, alerts, last_error FROM scd2_status ORDER BY 1"
    with database.connect(monitor) as conn:
        assert rows(conn, status) == [
            ("history.twice", None, ["failed"], None),
            ("public.plain", 1, [], None),
        ]
        assert rows(conn, "TABLE scd2_runs") == rows(conn, "TABLE scd2_jobs") == []
    with database.connect(stranger) as conn:
        assert rows(conn, status) == rows(conn, "SELECT * FROM scd2_dump.entries()") == []


def set_up_to_travel(shop, etl):
    """A job whose exclusions have been renamed since its last run."""
    shop.execute(f"""
        CREATE TABLE shop.sessions (token text PRIMARY KEY); INSERT INTO shop.sessions VALUES ('secret');
        ALTER TABLE shop.staff RENAME password TO pass; GRANT SELECT ON shop.sessions TO {etl.info.user}""")
    track(etl, exclude="sessions")
    track(etl, "shop.staff", "history.staff", exclude_cols="pass")
    call(etl, "scd2_schedule", "1 hour", cron=False)
    shop.execute("ALTER TABLE shop.staff RENAME pass TO passphrase")
    assert outcomes(etl) == BOTH_DONE
    shop.execute("ALTER TABLE shop.sessions RENAME TO logins; ALTER TABLE shop.orders RENAME TO sales")


def assert_arrived(conn):
    assert value(conn, "SELECT DISTINCT every::text FROM scd2_jobs") == "01:00:00"
    assert {name: row.unchanged for name, row in run_job(conn).items()} == {"orders": 2, "staff": 1}
    assert leaks(conn) == []


@pytest.mark.parametrize("by", ["a superuser", "its owner"])
def test_a_job_survives_a_dump(shop, etl, database, cluster, tmp_path, by):
    set_up_to_travel(shop, etl)
    track(shop, "SELECT 1 AS id FROM shop.sales", "mine", key="id")
    failure = run_job(shop)["mine"].run_id
    role, dump = etl.info.user, tmp_path / "dump"
    cluster.run_client("pg_dump", "-Fc", "-f", dump, database=database.name)
    with (
        fresh_database(cluster, f"OWNER {role}") as copy,
        copy.connect(role) as conn,
        copy.connect() as admin,
    ):
        as_owner = ["-U", role, "--no-owner", "--no-acl", "--no-comments"] if by == "its owner" else []
        cluster.run_client("pg_restore", "--exit-on-error", *as_owner, "-d", copy.name, dump)
        assert_arrived(conn)
        theirs = rows(
            admin, "SELECT last_error IS NOT NULL FROM scd2_status WHERE target_name = 'public.mine'"
        )
        assert theirs == ([] if as_owner else [(True,)])
        if not as_owner:
            assert value(admin, "SELECT count(*) FROM scd2_runs WHERE run_id = %s", failure) == 1


def test_nobody_restores_a_definition_for_another_role(shop, etl):
    track(etl, "SELECT 1 AS id", "one", key="id")
    entries = rows(etl, "SELECT * FROM scd2_dump.entries()")
    call(etl, "scd2_untrack", "one")
    with warnings_of(etl) as warnings:
        for kind, entry in entries:
            etl.execute(
                "INSERT INTO scd2_dump.gate VALUES (%s, %s)",
                [kind, json.dumps(entry | {"owner": "postgres"})],
            )
    assert "is not restored" in warnings[0]
    assert rows(shop, "TABLE scd2_jobs") == []


def test_a_job_goes_on_after_a_failover(new_cluster):
    primary = new_cluster()
    primary.psql(f"CREATE EXTENSION scd2; CREATE ROLE etl LOGIN; {SHOP}")
    with Database(primary).connect() as shop, Database(primary).connect("etl") as etl:
        let_in(shop, "etl")
        set_up_to_travel(shop, etl)
    standby = new_cluster(standby_of=primary)
    with Database(standby).connect("etl") as etl:
        assert outcomes(etl, dry_run=True) == BOTH_DONE
        primary.crash()
        standby.promote()
        assert_arrived(etl)
        assert alerts(etl) == {"orders": ["definition_changed"]}


def test_a_subscriber_that_lacks_the_role_does_not_stall(new_cluster):
    publisher, subscriber = new_cluster({"wal_level": "logical"}), new_cluster()
    for cluster in (publisher, subscriber):
        cluster.psql("CREATE EXTENSION scd2; CREATE TABLE marker (id int PRIMARY KEY)")
    publisher.psql(
        "CREATE ROLE etl LOGIN; GRANT CREATE ON SCHEMA public TO etl; CREATE PUBLICATION p FOR ALL TABLES"
    )
    subscriber.psql("CREATE ROLE other LOGIN")
    subscriber.psql(
        f"CREATE SUBSCRIPTION s CONNECTION '{publisher.conninfo()}' PUBLICATION p WITH (copy_data = false)"
    )
    for _ in range(2):
        publisher.psql("SELECT scd2_track('SELECT 1 AS id', 'one', 'id')", user="etl")
    publisher.psql("INSERT INTO marker VALUES (1)")
    wait_for(lambda: subscriber.psql("TABLE marker") == "1")
    assert subscriber.psql("SELECT count(*) FROM scd2_internal.job_definitions") == "1"
    assert subscriber.psql("SELECT count(*) FROM scd2_jobs") == "0"


def test_erasing_reaches_the_message_of_a_failure(shop, database):
    shop.execute("CREATE TABLE people AS VALUES ('ada@example.com'), ('other')")
    track(shop, "people", "history.people", key="column1")
    run_job(shop)
    shop.execute("INSERT INTO people VALUES ('ada@example.com')")
    assert "ada@example.com" in run_job(shop)["people"].message
    shop.execute("DELETE FROM people WHERE column1 LIKE 'ada%'")
    call(shop, "scd2_erase", "history.people", "column1 = 'ada@example.com'")
    assert "ada@example.com" not in database.cluster.run_client("pg_dump", database=database.name)
    assert alerts(shop) == {"people": ["failed"]}
