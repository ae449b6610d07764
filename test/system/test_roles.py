"""Ordinary roles: a run has the caller's rights, and no search_path redirects it."""

import psycopg
import pytest

from harness.database import rows, value
from support.history import LIFE, day, live_through_changes, make_source, refused, run, state, timeline


@pytest.fixture(scope="module", autouse=True)
def roles(cluster):
    cluster.psql("CREATE ROLE keeper LOGIN; CREATE ROLE runner LOGIN")
    yield
    cluster.psql("DROP ROLE keeper, runner")


@pytest.fixture
def keeper(database, conn):
    """Owns src and whatever it creates."""
    conn.execute(
        f"GRANT CREATE ON DATABASE {database.name} TO keeper; GRANT CREATE ON SCHEMA public TO keeper"
    )
    with database.connect("keeper") as keeper:
        make_source(keeper)
        yield keeper


@pytest.fixture
def runner(database, keeper):
    """May read src and write snap, whose next run has a change of each kind to make."""
    run(keeper, as_of=day(1))
    keeper.execute("""
        GRANT SELECT ON src TO runner; GRANT SELECT, INSERT, UPDATE ON snap TO runner;
        UPDATE src SET v = 'new' WHERE id = 1; UPDATE src SET id = 4 WHERE id = 2""")
    with database.connect("runner") as runner:
        yield runner


CHANGES = {"inserted": 1, "updated": 1, "unchanged": 1}


def assert_denied(conn, runner, **call):
    before = state(conn)
    with pytest.raises(psycopg.errors.InsufficientPrivilege) as raised:
        run(runner, **call)
    assert state(conn) == before
    return str(raised.value)


def test_an_ordinary_role_creates_and_owns_its_history(keeper):
    live_through_changes(keeper, target="mine.snap")
    assert timeline(keeper, table="mine.snap") == LIFE
    assert value(keeper, "SELECT tableowner FROM pg_tables WHERE tablename = 'snap'") == "keeper"
    assert rows(keeper, "SELECT role, count(*) FROM scd2_runs GROUP BY 1") == [("keeper", 5)]


def test_select_insert_and_update_are_enough(runner):
    assert run(runner) == CHANGES


@pytest.mark.parametrize(
    "right", ["SELECT ON src", "SELECT ON snap", "INSERT ON snap", "UPDATE ON snap"], ids=str.lower
)
def test_each_right_is_needed_even_by_an_idle_run(conn, keeper, runner, right):
    run(runner)
    run(runner)
    keeper.execute(f"REVOKE {right} FROM runner")
    assert_denied(conn, runner)


def test_a_dry_run_needs_only_select(keeper, runner):
    keeper.execute("REVOKE INSERT, UPDATE ON snap FROM runner")
    assert run(runner, dry_run=True) == CHANGES


def test_creating_needs_the_right_to_create(conn, runner):
    assert_denied(conn, runner, target="other")
    assert_denied(conn, runner, target="fresh.other")


def test_only_the_owner_alters_or_takes_over(keeper, runner):
    refused(runner, "42501", "owner", source="SELECT *, 1 AS w FROM src")
    refused(runner, "42501", "owner", hard_deletes="new_record")
    keeper.execute("CREATE TABLE by_dbt AS TABLE snap; GRANT ALL ON by_dbt TO runner")
    refused(runner, "42501", "owner", target="by_dbt")


def test_column_privileges_on_the_source(conn, keeper, runner):
    keeper.execute("ALTER TABLE src ADD secret text; REVOKE ALL ON src FROM runner")
    keeper.execute("GRANT SELECT (id) ON src TO runner")
    assert_denied(conn, runner, source="SELECT id, v FROM src")
    keeper.execute("GRANT SELECT (v) ON src TO runner")
    assert run(runner, "SELECT id, v FROM src") == CHANGES


def test_column_privileges_on_the_target(conn, keeper, runner):
    keeper.execute("REVOKE UPDATE ON snap FROM runner; GRANT UPDATE (v) ON snap TO runner")
    assert_denied(conn, runner)
    keeper.execute("REVOKE UPDATE ON snap FROM runner; GRANT UPDATE (dbt_valid_to) ON snap TO runner")
    assert_denied(conn, runner, untracked_cols="v", overwrite_untracked=True)
    assert run(runner) == CHANGES
    keeper.execute("REVOKE SELECT ON snap FROM runner; GRANT SELECT (id) ON snap TO runner")
    assert_denied(conn, runner, dry_run=True)


def test_a_view_lends_its_owners_rights_unless_it_is_an_invoker_view(conn, keeper, runner):
    keeper.execute(
        "REVOKE ALL ON src FROM runner; CREATE VIEW lent AS TABLE src; GRANT SELECT ON lent TO runner"
    )
    assert run(runner, "lent") == CHANGES
    keeper.execute("ALTER VIEW lent SET (security_invoker)")
    assert_denied(conn, runner, source="lent")


def test_a_function_in_an_expression_needs_execute(conn, keeper, runner):
    keeper.execute("CREATE FUNCTION f(text) RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN $1; END'")
    keeper.execute("REVOKE ALL ON FUNCTION f FROM PUBLIC")
    assert_denied(conn, runner, cols="f(v)")
    assert_denied(conn, runner, deleted_when="f(v) = ''")


def test_row_level_security_on_the_source_applies(keeper, runner):
    run(keeper)
    keeper.execute("""
        ALTER TABLE src ENABLE ROW LEVEL SECURITY; CREATE POLICY low ON src USING (id < 4);
        INSERT INTO src VALUES (5, 'hidden')""")
    assert run(runner) == {"unchanged": 2}
    keeper.execute("ALTER POLICY low ON src USING (true)")
    assert run(runner) == {"inserted": 1, "unchanged": 3}


@pytest.mark.parametrize(
    "policies",
    [
        [],
        ["USING (id > 1)"],
        ["TO keeper USING (true)"],
        ["USING (true)", "AS RESTRICTIVE USING (id > 1)"],
        ["FOR SELECT USING (true)", "FOR INSERT WITH CHECK (true)"],
        ["USING (true)", "AS RESTRICTIVE FOR UPDATE USING (id > 1)"],
    ],
    ids=str,
)
def test_row_level_security_that_may_hide_versions_is_refused(conn, keeper, runner, policies):
    keeper.execute("ALTER TABLE snap ENABLE ROW LEVEL SECURITY")
    for number, policy in enumerate(policies):
        keeper.execute(f"CREATE POLICY p{number} ON snap {policy}")
    assert "row-level security" in assert_denied(conn, runner)
    assert run(keeper) == CHANGES


def test_row_level_security_that_hides_nothing(conn, keeper, runner):
    keeper.execute("""
        ALTER TABLE snap ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE POLICY all_rows ON snap TO runner USING (true) WITH CHECK (v <> 'new')""")
    assert_denied(conn, keeper)
    assert "new row violates" in assert_denied(conn, runner)
    keeper.execute("ALTER POLICY all_rows ON snap WITH CHECK (true)")
    assert run(runner) == CHANGES


def test_nothing_is_learnt_about_a_table_that_cannot_be_read(conn, keeper, runner):
    keeper.execute("CREATE TABLE payroll AS SELECT 1 AS id, 1 AS secret_bonus")
    run(keeper, "payroll", "payroll_history", "id, secret_bonus")
    for call in (
        {"source": "payroll", "cols": "bonus"},
        {"source": "payroll", "on_new_column": "error"},
        {"source": "TABLE payroll", "cols": "bonus"},
        {"target": "payroll_history"},
        {"target": "payroll_history", "dry_run": True},
    ):
        assert "secret" not in assert_denied(conn, runner, **call)
    assert rows(runner, "SELECT target::text, arguments FROM scd2_runs") == [("snap", None)]


def test_the_extensions_own_tables_are_closed(conn, runner):
    own = """SELECT objid::regclass::text,
                    has_table_privilege('runner', objid, 'SELECT, INSERT, UPDATE, DELETE')
             FROM pg_depend JOIN pg_class ON oid = objid AND classid = 'pg_class'::regclass
             WHERE deptype = 'e' AND relkind = 'r' AND relnamespace <> 'scd2_dump'::regnamespace"""
    assert {allowed for _, allowed in rows(conn, own)} == {False}


@pytest.mark.parametrize("key", ["own(id)", "id ### 1", "id::checked", "ROW(id)::wrapper::text"])
def test_a_key_cannot_run_its_owners_code(keeper, key):
    keeper.execute("""
        CREATE FUNCTION own(int, int DEFAULT 0) RETURNS int IMMUTABLE RETURN $1;
        CREATE OPERATOR ### (function = own, leftarg = int, rightarg = int);
        CREATE DOMAIN checked AS int CHECK (own(VALUE) > 0);
        CREATE TYPE wrapper AS (n checked)""")
    refused(keeper, "22023", "built-in", key=key)


# A twin that fails for every comparison, concatenation, common type and function that a statement might use.
SHADOWS = """
    CREATE SCHEMA shadow;
    DO $$
    DECLARE
        twin record;
        fails text := 'LANGUAGE plpgsql IMMUTABLE AS ''BEGIN RAISE ''''a shadow was called''''; END''';
    BEGIN
        FOR twin IN
            SELECT o.oid, oprname, oprleft::regtype AS l, oprright::regtype AS r FROM pg_operator o
            WHERE oprname IN ('=', '<>', '<', '<=', '>', '>=', '||', '+') AND
                  ARRAY[oprleft, oprright]::regtype[]
                  <@ '{int2,int4,int8,oid,tid,text,name,uuid,timestamp,timestamptz,interval,char,bool}'
        LOOP
            EXECUTE format('CREATE FUNCTION shadow.f%s(%s, %s) RETURNS bool %s',
                           twin.oid, twin.l, twin.r, fails);
            EXECUTE format('CREATE OPERATOR shadow.%s (function = shadow.f%s, leftarg = %s, rightarg = %s)',
                           twin.oprname, twin.oid, twin.l, twin.r);
        END LOOP;
        FOR twin IN SELECT unnest('{now(),clock_timestamp(),md5(text),lower(text),num_nulls(int),
                                    "num_nulls(int, text)",count(int)}'::text[]) AS signature LOOP
            EXECUTE format('CREATE FUNCTION shadow.%s RETURNS text %s', twin.signature, fails);
        END LOOP;
        FOR twin IN SELECT unnest('{text,uuid,oid,int4,int8,timestamptz,regclass,jsonb,record,
                                    pg_class,pg_depend,pg_namespace,scd2_tables,scd2_run_log,
                                    scd2_changes,scd2_keys}'::text[]) AS name
        LOOP
            EXECUTE format('CREATE TABLE shadow.%I (); CREATE TEMP TABLE %1$I ()', twin.name);
        END LOOP;
    END $$"""


@pytest.mark.parametrize("key", ["id", "id, v", "nullif(id, 0), lower(v) || id"])
@pytest.mark.parametrize("table", ["created", "plain", "partitioned"])
def test_a_search_path_that_shadows_the_catalog(conn, keeper, key, table):
    if table != "created":
        keeper.execute(f"""
            CREATE TABLE snap (id smallint, v text, dbt_scd_id text, dbt_updated_at date, dbt_valid_from date,
                               dbt_valid_to date)
            {"PARTITION BY RANGE (dbt_scd_id)" * (table == "partitioned")};
            {"CREATE TABLE part PARTITION OF snap DEFAULT" * (table == "partitioned")}""")
    first = {"key": key, "valid_to_current": "9999-12-31", "time_zone": "UTC"}
    if "(" in key:
        # The caller's own text does mean what the caller's path says.
        run(keeper, "TABLE src LIMIT 0", **first)
        first = {"key": None}
    keeper.execute(SHADOWS)
    keeper.execute("SET search_path = pg_temp, shadow, public, pg_catalog")

    def step(edit, **call):
        conn.execute(edit)
        return run(keeper, target="public.snap", **{"key": None} | call)

    assert step("ALTER TABLE src ADD w int, ADD x int", **first) == {"inserted": 3}
    call = {"hard_deletes": "new_record", "untracked_cols": "x", "overwrite_untracked": True}
    assert step(
        """ALTER TABLE src ALTER id TYPE bigint; UPDATE src SET w = 1 WHERE id = 1;
           UPDATE src SET x = 1 WHERE id = 2;
           UPDATE src SET id = 4, v = NULL WHERE id = 3""",
        **call,
    ) == {"inserted": 1, "updated": 1, "deleted": 1, "overwritten": 1}
    assert step("", **call) == {"unchanged": 3}
    assert rows(keeper, "SELECT pg_catalog.count(*) FROM public.scd2_runs")[0][0] >= 3
