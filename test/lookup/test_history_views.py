"""scd2_create_views, and how runs keep its views in step."""

import re
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
import sqlalchemy

from harness.database import call, fresh_database, rows, snapshot, value
from harness.system import CHECKOUT
from support.admin import refused
from support.manual import run_page
from support.waiting import wait_for

ENUM_REPORT = "SELECT id, status FROM shop.orders WHERE status >= 'paid' ORDER BY status"


@pytest.fixture
def conn(conn):
    """On 2 March, order 1 is dispatched and order 2 deleted."""
    conn.execute("""
        CREATE SCHEMA shop;
        CREATE TYPE shop.status AS ENUM ('new', 'paid', 'dispatched');
        CREATE TABLE shop.orders (id int PRIMARY KEY, status shop.status, amount smallint, email text);
        INSERT INTO shop.orders
        VALUES (1, 'new', 10, 'old@a'), (2, 'paid', 20, 'gone@b'), (3, 'paid', 5, 'c');
        CREATE VIEW shop.total AS SELECT sum(amount) AS total FROM shop.orders""")
    run(conn, as_of="2026-03-01")
    conn.execute("UPDATE shop.orders SET status = 'dispatched', email = 'new@a' WHERE id = 1")
    conn.execute("DELETE FROM shop.orders WHERE id = 2")
    run(conn, as_of="2026-03-02")
    return conn


def run(conn, source="shop.orders", target="history.orders", **options):
    return snapshot(conn, source, target, "id", **{"hard_deletes": "invalidate", **options})


def create(conn):
    """The views that were skipped or have a message."""
    result = call(conn, "scd2_create_views", "history", "past", "shop")
    return {row.view: f"{row.outcome}: {row.message}" for row in result if row.message}


def columns(conn, view):
    return [column.name for column in conn.execute(f"TABLE {view} LIMIT 0").description]


def new_role(conn, *statements):
    role = f"role_{uuid4().hex}"
    conn.execute(f"CREATE ROLE {role} LOGIN")
    for statement in statements:
        conn.execute(statement.format(role))
    return role


def warnings_of(conn):
    found = []
    conn.add_notice_handler(
        lambda notice: notice.severity == "WARNING" and found.append(notice.message_primary)
    )
    return found


def assert_shows_history(conn):
    ids = "SELECT array_agg(id ORDER BY id) FROM past.{}"
    for moment, expected in {
        "2026-02-28": None,
        "2026-03-01 23:59": [1, 2, 3],
        "2026-03-02": [1, 3],
        "": [1, 3],
    }.items():
        conn.execute(f"SET scd2.as_of = '{moment}'")
        assert value(conn, ids.format("orders")) == expected
        assert value(conn, ids.format("orders_current")) == [1, 3]
    versions = "SELECT id, version, is_current, valid_to IS NULL FROM past.orders_versions ORDER BY 1, 2"
    assert rows(conn, versions) == [
        (1, 1, False, False),
        (1, 2, True, True),
        (2, 1, False, False),
        (3, 1, True, True),
    ]


def test_the_three_views_follow_the_layout(conn):
    assert create(conn) == {}
    assert (
        columns(conn, "past.orders") == columns(conn, "past.orders_current") == columns(conn, "shop.orders")
    )
    assert_shows_history(conn)
    call(
        conn,
        "scd2_alter",
        "history.orders",
        valid_to_current="9999-12-31",
        meta_columns={"dbt_valid_to": "Ends"},
    )
    assert_shows_history(conn)
    conn.execute("INSERT INTO shop.orders VALUES (4)")
    inserted = run(conn, as_of="2026-03-03")
    conn.execute("DELETE FROM shop.orders WHERE id = 4")
    assert run(conn, as_of="2026-03-04", hard_deletes="new_record").deleted == inserted.inserted == 1
    for view, count in {"orders": 0, "orders_current": 0, "orders_versions": 1}.items():
        assert value(conn, f"SELECT count(*) FROM past.{view} WHERE id = 4") == count


def test_the_setting(database, conn):
    create(conn)
    with database.connect() as fresh:
        fresh.execute("SET scd2.as_of = 'last March'")
        with refused("22023", "scd2.as_of"):
            fresh.execute("TABLE past.total")
    conn.execute("PREPARE total AS TABLE past.total; SET TimeZone = 'Pacific/Auckland'")
    for moment, total in {"2026-03-01 23:00": 35, "2026-03-01 23:00-02": 15, "2026-03-01": 35}.items():
        conn.execute(f"SET scd2.as_of = '{moment}'")
        assert value(conn, "EXECUTE total") == total
    with conn.transaction():
        conn.execute("RESET scd2.as_of; UPDATE shop.orders SET amount = 1")
        run(conn)
        assert value(conn, "EXECUTE total") == 2


def test_filters_reach_the_indexes(conn):
    run(conn, "SELECT generate_series(1, 5000) AS id, 1 AS v", "history.many")
    create(conn)
    conn.execute("ANALYZE history.many")
    for view in ("many", "many_current", "many_versions"):
        plan = str(rows(conn, f"EXPLAIN SELECT * FROM past.{view} WHERE id = 7"))
        assert re.search(r"Index Cond: \(+id = 7", plan)


def test_a_role_with_rights_on_one_view_sees_nothing_else(database, conn):
    create(conn)
    role = new_role(
        conn, "GRANT USAGE ON SCHEMA past, history TO {}", "GRANT ALL ON past.orders_current TO {}"
    )
    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: database.connect(role))
    with engine.connect() as reader:
        tables = sqlalchemy.MetaData()
        tables.reflect(reader, schema="past", views=True)
        tables.reflect(reader, schema="history")
        current = tables.tables["past.orders_current"]
        reader.exec_driver_sql("SET scd2.as_of = '2026-03-01'")
        assert reader.scalars(sqlalchemy.select(current.c.email).order_by(current.c.id)).all() == [
            "new@a",
            "c",
        ]
        assert len(tables.tables) == 6
        for table in set(tables.tables.values()) - {current}:
            with pytest.raises(sqlalchemy.exc.ProgrammingError, match="permission denied"):
                reader.execute(table.select())
    engine.dispose()

    with database.connect(role) as reader:
        reader.execute("""
            CREATE FUNCTION pg_temp.shown(text) RETURNS boolean COST 0.0001 LANGUAGE plpgsql
            AS $$ BEGIN RAISE WARNING '%', $1; RETURN true; END $$;
            SET enable_indexscan = off; SET enable_bitmapscan = off""")
        seen = warnings_of(reader)
        reader.execute("SELECT FROM past.orders_current WHERE pg_temp.shown(email)")
        assert sorted(seen) == ["c", "new@a"]
        with refused("55000", "cannot delete from view"):
            reader.execute("DELETE FROM past.orders_current")


def test_runs_add_rename_and_widen_columns(conn):
    conn.execute("""
        CREATE VIEW shop.doubled AS
        SELECT total * 2 AS doubled, (SELECT max(amount) FROM shop.orders) FROM shop.total""")
    create(conn)
    role = new_role(
        conn, "GRANT SELECT (amount) ON past.orders_versions TO {}", "GRANT SELECT ON past.total TO {}"
    )
    conn.execute("""
        CREATE VIEW mine AS SELECT id FROM past.orders_current;
        COMMENT ON VIEW past.orders IS 'mine';
        DROP VIEW shop.total CASCADE;
        ALTER TABLE shop.orders ALTER amount TYPE numeric, ADD version int;
        ALTER TABLE shop.orders RENAME amount TO valid_to;
        UPDATE shop.orders SET valid_to = 40000.5 WHERE id = 1""")
    warnings = warnings_of(conn)
    run(conn)
    assert warnings == []
    own = ["id", "status", "valid_to", "email", "version"]
    assert columns(conn, "past.orders") == columns(conn, "past.orders_current") == own
    added = ["version_id", "scd2_version", "valid_from", "scd2_valid_to", "is_current"]
    assert columns(conn, "past.orders_versions") == added + own
    assert rows(conn, "TABLE past.doubled") == [(80011, 40000.5)]
    assert rows(conn, "TABLE mine ORDER BY id") == [(1,), (3,)]
    assert value(conn, "SELECT obj_description('past.orders'::regclass)") == "mine"
    conn.execute(f"GRANT USAGE ON SCHEMA past TO {role}; SET ROLE {role}")
    assert value(conn, "SELECT max(valid_to) FROM past.orders_versions") == 40000.5
    assert value(conn, "TABLE past.total") == 40005.5


def test_a_users_view_holds_the_columns_that_it_uses(conn):
    create(conn)
    conn.execute("CREATE VIEW mine AS SELECT amount FROM past.orders_current")
    with refused("42804", "mine") as raised:
        run(conn, "SELECT id, status, 40000 AS amount, email FROM shop.orders")
    with refused("2BP01", "view public.mine"):
        conn.execute("ALTER TABLE history.orders ALTER amount TYPE int")
    assert "past." not in str(raised.value)
    assert_shows_history(conn)


def test_statements_by_hand(conn):
    create(conn)
    role = new_role(conn, "GRANT SELECT (amount, email) ON past.orders_current TO {}")
    conn.execute("GRANT SELECT ON past.orders TO pg_monitor WITH GRANT OPTION")
    conn.execute("ALTER DEFAULT PRIVILEGES IN SCHEMA past GRANT SELECT ON TABLES TO PUBLIC")
    conn.execute("ALTER TABLE history.orders RENAME TO sales")
    warnings = warnings_of(conn)
    conn.execute("ALTER TABLE history.sales DROP email, ADD secret text, ALTER amount TYPE bigint")
    assert columns(conn, "past.orders_current") == ["id", "status", "amount", "secret"]
    allowed = "SELECT has_column_privilege(%s, 'past.orders_current', %s, 'SELECT')"
    assert [value(conn, allowed, role, name) for name in ("amount", "secret")] == [True, False]
    assert value(conn, "SELECT has_table_privilege('pg_monitor', 'past.orders', 'SELECT WITH GRANT OPTION')")
    assert_shows_history(conn)

    assert warnings == ["view past.total could not follow its history table"]
    with refused("55000", "no longer fits"):
        conn.execute("TABLE past.total")
    conn.execute("ALTER TABLE history.sales RENAME TO orders")
    assert create(conn) == {}
    assert value(conn, "TABLE past.total") == 15


def test_new_tables_get_views_that_belong_to_the_schemas_maker(conn):
    maker = new_role(
        conn,
        f"GRANT CREATE ON DATABASE {conn.info.dbname} TO {{}}",
        'CREATE SCHEMA "The past"; GRANT USAGE ON SCHEMA "The past" TO {}',
        'ALTER DEFAULT PRIVILEGES IN SCHEMA "The past" GRANT SELECT ON TABLES TO {}',
        "SET ROLE {}",
    )
    assert call(conn, "scd2_create_views", '"The past"', "Past") == []
    conn.execute("CREATE TABLE past.s_versions (); RESET ROLE")
    warnings = warnings_of(conn)
    run(conn, "SELECT 1 AS id", '"The past".s')
    assert warnings == ["view past.s_versions was not made: its name is taken"]
    assert rows(conn, "TABLE past.s_current") == [(1,)]
    assert rows(conn, "SELECT DISTINCT viewowner FROM pg_views WHERE schemaname = 'past'") == [(maker,)]

    # Once its owner may not replace a view, it counts as any other.
    conn.execute(f"REVOKE CREATE ON SCHEMA past FROM {maker}")
    assert run(conn, "SELECT 1::bigint AS id, 2 AS v", '"The past".s').updated == 1
    run(conn, "SELECT 1 AS id", '"The past".t')
    assert "view past.t was not made: permission denied for schema past" in warnings


def test_a_copy_of_a_view_and_a_schema_without_its_anchor_are_left_alone(conn):
    create(conn)
    definition = value(conn, "SELECT pg_get_viewdef('past.orders_current')")
    conn.execute(f"CREATE VIEW past.copy AS {definition}")
    run(conn, "SELECT *, 1 AS a FROM shop.orders")
    conn.execute("DROP VIEW past.scd2_views_of_history")
    run(conn, "SELECT *, 1 AS a, 2 AS b FROM shop.orders")
    assert columns(conn, "past.copy")[-1] == "email"
    assert columns(conn, "past.orders_current")[-1] == "a"


@pytest.mark.parametrize(
    "query",
    [
        ENUM_REPORT,
        "SELECT o.id, o.email, count(*) FROM shop.orders o JOIN shop.orders p USING (status) GROUP BY 1, 2",
        "SELECT id, email, count(*) FROM shop.orders, generate_series(1, 2) GROUP BY id HAVING amount > 5",
        "WITH orders AS (SELECT 'shop.orders é' AS t) SELECT t, total FROM orders, shop.total",
        "SELECT a, (SELECT max(id) FROM shop.orders WHERE status = b) FROM shop.orders AS o (a, b)",
        "SELECT to_jsonb(o) FROM shop.orders o UNION ALL SELECT to_jsonb(t) FROM shop.total t",
    ],
)
@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_report_gives_what_it_gave_then(conn, kind, query):
    conn.execute(f'CREATE {kind} shop."A report" (first) AS {query}')
    then = sorted(rows(conn, query), key=str)
    conn.execute("UPDATE shop.orders SET status = 'new', amount = 99")
    run(conn, as_of="2026-03-03")
    assert create(conn) == {}
    assert sorted(rows(conn, 'TABLE past."A report"'), key=str) == sorted(rows(conn, query), key=str) != then
    conn.execute("SET search_path = past; SET scd2.as_of = '2026-03-02'")
    assert sorted(rows(conn, 'TABLE "A report"'), key=str) == then
    assert columns(conn, '"A report"')[0] == "first"


def test_a_report_that_cannot_be_made_is_reported(conn):
    conn.execute("""
        CREATE TABLE shop.rates (rate int);
        CREATE TABLE elsewhere (n int);
        ALTER TABLE shop.orders ADD note text;
        CREATE FUNCTION shop.rate() RETURNS int STABLE RETURN (SELECT max(rate) FROM shop.rates);
        CREATE VIEW shop.converted AS SELECT amount * rate AS amount FROM shop.orders, shop.rates;
        CREATE VIEW shop.above AS TABLE shop.converted;
        CREATE VIEW shop.mixed AS SELECT n FROM shop.orders, elsewhere;
        CREATE VIEW shop.notes AS SELECT note FROM shop.orders AS o, shop.total;
        CREATE VIEW shop.dated AS SELECT current_date, shop.rate();
        CREATE VIEW shop.orders_current AS SELECT 1 AS n""")
    warnings = warnings_of(conn)
    assert create(conn) == {
        "past.converted": "skipped: it reads shop.rates, which has no history",
        "past.above": "skipped: it reads shop.converted, which was not made again",
        "past.mixed": "skipped: it reads public.elsewhere, which is outside source_schema",
        "past.notes": "skipped: column o.note does not exist",
        "past.orders_current": "skipped: its name is taken",
        "past.dated": "done: it reads the clock, which scd2.as_of does not set back; "
        "it calls rate(), which may read today's rows",
    }
    assert len(warnings) == 6

    run(conn)
    conn.execute("CREATE OR REPLACE VIEW shop.total AS SELECT sum(rate) AS total FROM shop.rates")
    assert "past.total" in create(conn)
    with refused("55000", "no longer fits"):
        conn.execute("TABLE past.total")


def test_another_roles_report_gains_no_rights(conn):
    author = new_role(conn, "GRANT USAGE, CREATE ON SCHEMA shop TO {}")
    conn.execute(f"""
        SET ROLE {author};
        CREATE VIEW shop.emails AS SELECT email FROM shop.orders;
        CREATE FUNCTION shop.checked() RETURNS boolean LANGUAGE plpgsql
        AS $$ BEGIN RAISE WARNING 'ran as %', current_user; RETURN true; END $$;
        CREATE DOMAIN shop.d AS int CHECK (shop.checked());
        CREATE VIEW shop.constant AS SELECT '{{1}}'::shop.d[] AS c;
        RESET ROLE""")
    warnings = warnings_of(conn)
    messages = create(conn)
    assert messages["past.emails"] == "done: its readers need SELECT on the views that it reads"
    assert messages["past.constant"].startswith("skipped: it belongs to another role")
    run(conn, "SELECT id, status, amount::int, email FROM shop.orders")
    assert not [warning for warning in warnings if warning.startswith("ran as")]

    conn.execute(f"GRANT USAGE ON SCHEMA past, history TO {author}")
    conn.execute(f"GRANT SELECT ON past.emails, past.total TO {author}; SET ROLE {author}")
    assert value(conn, "TABLE past.total") == 15
    with refused("42501", "view orders"):
        conn.execute("TABLE past.emails")
    with refused("42501", "belong to role"):
        create(conn)


def test_a_dump_keeps_the_views_and_their_upkeep(database, conn, tmp_path):
    create(conn)
    cluster = database.cluster
    run(conn, "SELECT id, status, amount::int, email FROM shop.orders")
    cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", database=database.name)
    with fresh_database(cluster) as copy, copy.connect() as restored:
        for options in ([], ["--clean"]):
            cluster.run_client("pg_restore", "--exit-on-error", "-d", copy.name, *options, tmp_path / "dump")
            assert_shows_history(restored)
        run(restored, "SELECT id, status, 5000000000 AS amount, email FROM shop.orders")
        run(restored, "SELECT 1 AS id", "history.other")
        assert rows(restored, "SELECT total, id FROM past.total, past.other") == [(10000000000, 1)]


def test_readers_neither_hold_up_a_run_nor_deadlock_with_it(database, conn):
    create(conn)
    with database.connect() as reader, database.connect() as late, ThreadPoolExecutor() as pool:
        reader.execute("BEGIN; TABLE past.orders_current")
        conn.execute("SET lock_timeout = '20s'; UPDATE shop.orders SET amount = 2")
        assert run(conn).updated == 2

        waiting = (
            "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'past.orders_current'::regclass"
        )
        widening = pool.submit(run, conn, "SELECT id, status, 40000 AS amount, email FROM shop.orders")
        wait_for(lambda: value(reader, waiting) == 1)
        assert value(reader, "TABLE past.total") == 4
        largest = pool.submit(value, late, "SELECT max(amount) FROM past.orders_current")
        wait_for(lambda: value(reader, waiting) == 2)
        reader.execute("COMMIT")
        assert (widening.result().updated, largest.result()) == (2, 40000)


def test_a_job_gives_its_tables_views(conn):
    create(conn)
    conn.execute(
        "CREATE TABLE shop.staff (id int PRIMARY KEY, password text); INSERT INTO shop.staff VALUES (1, 'x')"
    )
    call(conn, "scd2_track", "shop.staff", "history.staff", exclude_cols="password")
    assert [row.outcome for row in call(conn, "scd2_run")] == ["done"]
    assert rows(conn, "TABLE past.staff_current") == [(1,)]


@pytest.mark.parametrize(
    ("arguments", "sqlstate"),
    [
        (("missing", "past"), "3F000"),
        (("history", None), "22023"),
        (("history", "a.b"), "22023"),
        (("history", "shop", "shop"), "22023"),
    ],
)
def test_refusals(conn, arguments, sqlstate):
    with refused(sqlstate):
        call(conn, "scd2_create_views", *arguments)


def test_the_manuals_mapping_in_sqlalchemy(database, conn):
    conn.execute("DROP SCHEMA shop, history CASCADE")
    page = CHECKOUT / "docs/views.md"
    run_page(database, page)
    code = page.read_text().split("```python\n")[1].split("```")[0]
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: database.connect(autocommit=False)
    )
    printed = []
    exec(code, {"engine": engine, "print": printed.append, "__name__": __name__})
    engine.dispose()
    assert "".join(f"{line}\n" for line in printed) == page.read_text().split("```text\n")[1].split("```")[0]
