"""What capture needs of the server, the role and the tables, and how its slot comes and goes."""

import re

import psycopg
import pytest

from harness.database import Database, call, value
from support.capture import SHOP, assert_current, assert_settled, commit, last_run, lives, run, slots, start
from support.history import warnings_of
from support.jobs import let_in, run_job, track


def refusal(conn, sqlstate, source="shop.*", target="history.*", publication="shop", **options):
    with pytest.raises(psycopg.Error) as raised:
        track(conn, source, target, publication=publication, **options)
    assert raised.value.sqlstate == sqlstate, raised.value
    assert raised.value.diag.message_hint
    return raised.value.diag


def follow(conn, error):
    commit(conn, *re.findall(r"(?:ALTER|CREATE|GRANT|SELECT pg_)[^;]*;", error.message_hint))


@pytest.mark.parametrize(
    ("fault", "key", "steps"),
    [
        ("DROP PUBLICATION shop", None, ["42704", "55000"]),
        ("ALTER PUBLICATION shop SET (publish = 'insert')", None, ["55000"]),
        ("ALTER PUBLICATION shop SET TABLE shop.t WHERE (id > 1)", None, ["55000"]),
        ("ALTER PUBLICATION shop SET TABLE shop.t (id, v)", None, ["55000"]),
        ("ALTER PUBLICATION shop DROP TABLE shop.t; ALTER TABLE shop.t SET UNLOGGED", None, ["55000"] * 2),
        ("ALTER TABLE shop.t REPLICA IDENTITY NOTHING", None, ["55000"]),
        ("ALTER TABLE shop.t DROP CONSTRAINT t_pkey, ALTER id DROP NOT NULL", "id", ["55000"] * 3),
        ("ALTER TABLE shop.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id) DEFERRABLE", None, ["55000"] * 2),
        (
            """CREATE TABLE whole (LIKE shop.t) PARTITION BY RANGE (id);
               ALTER TABLE whole ATTACH PARTITION shop.t DEFAULT;
               ALTER PUBLICATION shop SET TABLE whole;
               ALTER PUBLICATION shop SET (publish_via_partition_root)""",
            None,
            ["55000"],
        ),
    ],
)
def test_each_hint_leads_to_capture(conn, fault, key, steps):
    conn.execute(f"{SHOP} {fault}")
    for sqlstate in steps:
        follow(conn, refusal(conn, sqlstate, "shop.t", "history.t", key=key))
    track(conn, "shop.t", "history.t", key=key, publication="shop")
    run(conn)
    assert_settled(conn)


def test_the_hints_about_the_server_lead_to_capture(new_cluster):
    cluster = new_cluster({"max_replication_slots": 0})
    cluster.psql(f"CREATE EXTENSION scd2; {SHOP}")
    for setting in ("wal_level", "max_replication_slots", "max_slot_wal_keep_size"):
        with Database(cluster).connect() as conn:
            error = refusal(conn, "55000")
            assert setting in error.message_primary
            follow(conn, error)
        cluster.restart()
    with Database(cluster).connect() as conn:
        start(conn, "SELECT")
        assert_settled(conn)
    cluster.psql("ALTER SYSTEM RESET max_slot_wal_keep_size")
    cluster.restart()
    with Database(cluster).connect() as conn:
        assert "max_slot_wal_keep_size is unlimited" in run_job(conn)["t"].message


def test_the_role_needs_its_rights_at_tracking_and_at_every_run(conn, database):
    role = f"keeper_{database.name}"
    conn.execute(f"{SHOP} CREATE ROLE {role} LOGIN")
    let_in(conn, role)
    conn.execute(f"""
        REVOKE SELECT ON shop.t FROM {role};
        ALTER TABLE shop.t ENABLE ROW LEVEL SECURITY; CREATE POLICY first ON shop.t USING (id = 1)""")
    with database.connect(role) as keeper:
        for lacking in ("REPLICATION", "SELECT", "BYPASSRLS"):
            error = refusal(keeper, "42501")
            assert lacking in error.message_hint
            follow(conn, error)
        start(keeper, "SELECT")
        for take, give in [
            (f"ALTER ROLE {role} NOREPLICATION", f"ALTER ROLE {role} REPLICATION"),
            (f"ALTER ROLE {role} NOBYPASSRLS", f"ALTER ROLE {role} BYPASSRLS"),
            (f"REVOKE SELECT ON shop.t FROM {role}", f"GRANT SELECT ON shop.t TO {role}"),
        ]:
            commit(conn, take, "UPDATE shop.t SET v = v || '.'")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                run_job(keeper, on_error="abort")
            assert run_job(keeper)["t"].outcome == "failed"
            conn.execute(give)
        assert run(keeper) == {"updated": 6}


@pytest.mark.parametrize(
    ("sqlstate", "setup", "options"),
    [
        ("22023", "ALTER TABLE shop.t ADD updated_at timestamptz", {"strategy": "timestamp"}),
        ("22023", "ALTER TABLE shop.t ADD u timestamptz", {"updated_at": "u"}),
        ("22023", "", {"on_duplicate": "latest"}),
        ("22023", "", {"delete_scope": "id > 0"}),
        ("0A000", "", {"key": "id + 1"}),
        ("0A000", "", {"deleted_when": "v < now()::text"}),
        ("0A000", "", {"deleted_when": "id IN (SELECT 1)"}),
        ("0A000", "CREATE TABLE heir () INHERITS (shop.t)", {}),
        (
            "0A000",
            "ALTER TABLE shop.t ADD g int GENERATED ALWAYS AS (length(big)) STORED",
            {"exclude_cols": "big"},
        ),
        ("42809", "CREATE VIEW w AS TABLE shop.t", {"source": "w", "target": "history.w", "key": "id"}),
        ("42809", "", {"source": "SELECT * FROM shop.t", "target": "history.w", "key": "id"}),
    ],
)
def test_what_cannot_be_captured(conn, sqlstate, setup, options):
    conn.execute(f"{SHOP} {setup}")
    refusal(conn, sqlstate, **options)
    assert value(conn, "SELECT count(*) FROM scd2_jobs") == 0


def test_a_job_has_one_publication(conn):
    start(conn, f"{SHOP} CREATE TABLE u (id int PRIMARY KEY); CREATE PUBLICATION other FOR TABLE u")
    assert "already captures" in refusal(conn, "22023", "u", "history.u", "other").message_primary


def test_a_column_list_may_leave_out_excluded_columns(conn):
    start(conn, f"{SHOP} ALTER PUBLICATION shop SET TABLE shop.t (id, v)", exclude_cols="big")
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    assert run(conn) == {"updated": 4}


def test_a_table_that_can_no_longer_be_captured_is_compared(conn):
    start(conn)
    commit(conn, "ALTER PUBLICATION shop SET TABLE shop.t WHERE (id > 1)", "UPDATE shop.t SET v = 'b'")
    with warnings_of(conn) as warnings:
        assert run(conn) == {"updated": 2}
    assert "ALTER PUBLICATION shop DROP TABLE" in warnings[0]
    assert last_run(conn)[1] == ["capture_gap"]
    assert_current(conn)


def test_untracking_drops_the_slot_when_it_commits(conn):
    start(conn)
    commit(conn, "UPDATE shop.t SET v = 'b'", "UPDATE shop.t SET v = 'c'")
    with conn.transaction(force_rollback=True):
        call(conn, "scd2_untrack", "history.*")
    with conn.transaction(), conn.transaction(force_rollback=True):
        call(conn, "scd2_untrack", "history.*")
    track(conn, publication="shop")
    run(conn)
    assert lives(conn)[1] == "a b c"
    call(conn, "scd2_untrack", "history.*")
    assert slots(conn) == 0


def test_tracking_without_the_publication_drops_the_slot(conn):
    start(conn)
    assert value(conn, "SELECT slot FROM scd2_status") == value(
        conn, "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
    )
    track(conn)
    assert slots(conn) == 0
    assert value(conn, "SELECT retained_wal FROM scd2_status") is None


def test_capture_leaves_the_application_alone(conn):
    conn.execute(SHOP)
    catalogs = """
        SELECT (SELECT xmin::text FROM pg_class WHERE oid = 'shop.t'::regclass)
               || (SELECT string_agg(xmin::text, '') FROM pg_publication_rel)
               || (SELECT xmin FROM pg_publication)
               || (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'shop.t'::regclass)"""
    before = value(conn, catalogs)
    start(conn, "SELECT")
    assert_settled(conn)
    assert value(conn, catalogs) == before


def test_a_publication_of_all_tables(conn):
    start(conn, f"{SHOP} DROP PUBLICATION shop; CREATE PUBLICATION shop FOR ALL TABLES")
    assert_settled(conn)
    conn.execute("CREATE TABLE shop.u (id int PRIMARY KEY, v text); INSERT INTO shop.u VALUES (1, 'a')")
    run(conn)
    assert_settled(conn, "u")
    assert_settled(conn)
