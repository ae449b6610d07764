"""Whatever changes history takes turns, is atomic and logged, and runs with the caller's rights."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import contents, load, new_role, refused, wait_for_waiters

CHANGES = {
    "undo": "SELECT scd2_undo('snap')",
    "repair": "SELECT scd2_repair('snap')",
    "prune": "SELECT scd2_prune('snap', now())",
    "alter": "SELECT scd2_alter('snap', first_valid_from => '-infinity')",
}
READS = ["SELECT scd2_validate('snap')", "SELECT scd2_stats('snap')"]
each_change = pytest.mark.parametrize("action", CHANGES)


@pytest.fixture(autouse=True)
def history(conn):
    """A table on which each of the functions has work to do."""
    conn.execute("CREATE TABLE src (id int, v text)")
    for day, values in enumerate(["(1, 'a'), (2, 'a')", "(1, 'a'), (2, 'b')", "(1, 'b'), (2, 'b')"], start=1):
        load(conn, values)
        snapshot(conn, "src", "snap", "id", as_of=f"2024-01-0{day}")
    conn.execute("INSERT INTO snap SELECT * FROM snap WHERE (id, v) = (2, 'a')")


def state(conn):
    return (
        contents(conn),
        contents(conn, "scd2_runs"),
        value(conn, "SELECT to_regclass('snap_before_repair')"),
    )


@each_change
def test_it_waits_for_a_run_and_is_logged(conn, database, action):
    with (
        database.connect(autocommit=False) as running,
        database.connect() as other,
        ThreadPoolExecutor() as pool,
    ):
        load(running, "(1, 'c'), (2, 'b')")
        snapshot(running, "src", "snap", "id")
        waiting = pool.submit(other.execute, CHANGES[action])
        try:
            wait_for_waiters(conn, 1, [waiting])
        finally:
            running.commit()
        waiting.result()
    logged = "SELECT action, updated + deleted FROM scd2_runs ORDER BY run_id DESC LIMIT 1"
    assert rows(conn, logged) == [(action, {"undo": 2, "repair": 1, "prune": 4, "alter": 2}[action])]
    assert value(conn, "SELECT v FROM scd2_current(NULL::snap) WHERE id = 1") == (
        "b" if action == "undo" else "c"
    )


@each_change
def test_an_outdated_view_is_refused(conn, database, action):
    with database.connect() as late:
        late.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        snapshot(conn, "src", "snap", "id")
        with refused("40001"):
            late.execute(CHANGES[action])


@pytest.mark.parametrize("action", ["undo", "repair"])
def test_a_hand_edit_beside_it_is_not_lost(conn, database, action):
    with (
        database.connect(autocommit=False) as editing,
        database.connect() as other,
        ThreadPoolExecutor() as pool,
    ):
        editing.execute("UPDATE snap SET v = 'edited'")
        waiting = pool.submit(other.execute, CHANGES[action])
        try:
            wait_for_waiters(conn, 1, [waiting])
        finally:
            editing.commit()
        with refused("40001"):
            waiting.result()
    assert value(conn, "SELECT count(*) FROM snap WHERE v = 'edited'") == 5


@each_change
def test_a_failure_leaves_nothing_behind(conn, action):
    conn.execute(
        """
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
        CREATE TRIGGER fail AFTER UPDATE OR DELETE ON snap FOR EACH ROW EXECUTE FUNCTION fail();
        """
    )
    before = state(conn)
    with refused("P0001"):
        conn.execute(CHANGES[action])
    assert state(conn) == before


def test_dry_runs_need_only_select_and_leave_no_trace(conn):
    before = state(conn)
    reader = new_role(conn, "reader")
    conn.execute(
        f"GRANT SELECT ON snap TO {reader}; SET ROLE {reader}; SET default_transaction_read_only = on"
    )
    assert call(conn, "scd2_undo", "snap", dry_run=True)[0].removed == 1
    assert call(conn, "scd2_prune", "snap", "infinity", dry_run=True)[0].removed == 3
    assert len(call(conn, "scd2_repair", "snap", dry_run=True)) == 1
    conn.execute("RESET ROLE")
    assert state(conn) == before


@pytest.mark.parametrize(
    ("action", "rights"),
    [("undo", ["UPDATE (dbt_valid_to)", "DELETE"]), ("repair", ["UPDATE", "DELETE"]), ("prune", ["DELETE"])],
)
def test_it_needs_the_rights_of_the_same_edit_by_hand(conn, action, rights):
    role = new_role(conn, "operator")
    for withheld in ["SELECT", *rights, None]:
        granted = ", ".join(right for right in ["INSERT", "SELECT", *rights] if right != withheld)
        conn.execute(f"RESET ROLE; REVOKE ALL ON snap FROM {role}; GRANT {granted} ON snap TO {role}")
        conn.execute(f"SET ROLE {role}")
        if withheld:
            with refused("42501"):
                conn.execute(CHANGES[action])
    conn.execute(CHANGES[action])
    assert value(conn, "SELECT role FROM scd2_runs WHERE action = %s", action) == role


def test_only_the_owner_alters(conn):
    role = new_role(conn, "operator")
    conn.execute(f"GRANT ALL ON snap TO {role}; SET ROLE {role}")
    with refused("42501", "must be owner"):
        conn.execute(CHANGES["alter"])
    conn.execute(f"RESET ROLE; ALTER TABLE snap OWNER TO {role}; SET ROLE {role}")
    conn.execute(CHANGES["alter"])


def test_the_saved_rows_are_the_owners_alone(conn):
    owner, other = new_role(conn, "owner"), new_role(conn, "other")
    conn.execute(
        f"ALTER TABLE snap OWNER TO {owner}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC"
    )
    conn.execute(f"SET ROLE {other}; CREATE TABLE snap_before_repair (); RESET ROLE")
    (action,) = call(conn, "scd2_repair", "snap")
    assert action.saved_in == "public.snap_before_repair1"
    may_read = "SELECT has_table_privilege(%s, %s, 'SELECT')"
    assert [value(conn, may_read, role, action.saved_in) for role in (owner, other)] == [True, False]


@pytest.mark.parametrize(
    ("grant", "sees"),
    [
        ("", False),
        ("GRANT SELECT ON snap TO {role}", True),
        ("GRANT SELECT (id, dbt_valid_from, dbt_valid_to) ON snap TO {role}", False),
        ("GRANT ALL ON snap TO {role}; {secure}; CREATE POLICY p ON snap USING (id = 1)", False),
        ("GRANT SELECT ON snap TO {role}; {secure}; CREATE POLICY p ON snap USING (true)", True),
        ("GRANT SELECT ON snap TO {role}; CREATE SCHEMA shut; ALTER TABLE snap SET SCHEMA shut", False),
        ("GRANT SELECT ON snap TO {role}; DROP TABLE snap", False),
    ],
)
def test_a_role_learns_nothing_of_a_table_that_it_cannot_read(conn, grant, sees):
    role = new_role(conn, "reader")
    relid = value(conn, "SELECT 'snap'::regclass::oid")
    conn.execute(grant.format(role=role, secure="ALTER TABLE snap ENABLE ROW LEVEL SECURITY"))
    conn.execute(f"SET ROLE {role}")
    assert rows(conn, "SELECT count(*), count(arguments) FROM scd2_runs") == [(3 * sees, 0)]
    assert value(conn, "SELECT count(*) FROM scd2_status") == sees
    assert value(conn, "SELECT count(*) > 0 FROM scd2_dump.entries()") == sees
    for table in ("scd2_run_log", "scd2_tables", "scd2_undo_marks"):
        with refused("42501"):
            conn.execute(f"TABLE scd2_internal.{table}")
    if sees or "DROP" in grant:
        return
    for hidden in ["scd2_validate({})", "scd2_repair({}, dry_run => true)", "scd2_undo({}, dry_run => true)"]:
        with refused("42501"):
            conn.execute(f"SELECT {hidden.format(relid)}")


def test_stats_count_what_row_level_security_shows(conn):
    role = new_role(conn, "reader")
    conn.execute(f"GRANT SELECT ON snap TO {role}; ALTER TABLE snap ENABLE ROW LEVEL SECURITY")
    conn.execute(f"CREATE POLICY p ON snap USING (id = 1); SET ROLE {role}")
    (stats,) = call(conn, "scd2_stats", "snap")
    assert (stats.total_rows, stats.busiest_keys) == (2, [{"key": {"id": 1}, "versions": 2}])


@each_change
def test_no_search_path_redirects_it(conn, action):
    conn.execute("CREATE SCHEMA odd; CREATE TABLE odd.e (); CREATE TABLE odd.scd2_run_log ()")
    for type_ in ("oid", "tid", "timestamptz", "uuid"):
        conn.execute(
            f"CREATE FUNCTION odd.trap({type_}, {type_}) RETURNS bool LANGUAGE sql AS 'SELECT 1 / 0 = 1'"
        )
        for operator in ("=", "<="):
            conn.execute(
                f"CREATE OPERATOR odd.{operator} (FUNCTION = odd.trap, LEFTARG = {type_}, RIGHTARG = {type_})"
            )
    before = contents(conn)
    conn.execute("SET search_path = odd, public, pg_catalog")
    for statement in [CHANGES[action], *READS, "TABLE scd2_runs", "TABLE scd2_status"]:
        conn.execute(statement)
    assert contents(conn) != before


def test_it_all_works_under_a_publication_of_all_tables(conn):
    conn.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    for statement in CHANGES.values():
        conn.execute(statement)
    assert conn.execute("DELETE FROM snap_before_repair").rowcount == 1


def test_a_long_call_reports_its_progress(conn):
    role = new_role(conn, "reader")
    conn.execute(f"GRANT SELECT ON snap TO {role}; ALTER TABLE snap ENABLE ROW LEVEL SECURITY")
    conn.execute(f"CREATE POLICY slow ON snap USING (pg_sleep(0.65) IS NOT NULL); SET ROLE {role}")
    notices = []
    conn.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    call(conn, "scd2_stats", "snap")
    assert notices[0].startswith("public.snap: sorting versions, ")
