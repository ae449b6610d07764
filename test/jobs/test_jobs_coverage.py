"""Which tables and columns a job stores, as the application's schema changes."""

import pytest

from harness.database import call, rows, snapshot, value
from support.admin import age_the_log, new_role, refused
from support.history import column_types, warnings_of
from support.jobs import BOTH_DONE, alerts, leaks, outcomes, run_job, track

SWAP = """
    ALTER TABLE shop.staff RENAME TO retired;
    CREATE TABLE shop.staff (id int PRIMARY KEY, name text, password text);
    INSERT INTO shop.staff VALUES (1, 'm', 'secret')"""


def test_what_a_pattern_covers(shop):
    shop.execute("""
        CREATE TABLE shop.notes (body text);
        CREATE VIEW shop.report AS TABLE shop.orders;
        CREATE TABLE shop."Odd, name" (b int, "A a" int, c int, PRIMARY KEY ("A a", b) INCLUDE (c));
        CREATE TABLE shop.events (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE shop.events_1 PARTITION OF shop.events DEFAULT""")
    snapshot(shop, "shop.orders", "shop.an_old_history", "id")
    assert [(row.target, row.key, row.message) for row in track(shop, " SHOP . * ")] == [
        ('history."Odd, name"', "A a, b", None),
        ("history.events", "id", None),
        ("history.notes", None, "shop.notes has no primary key"),
        ("history.orders", "id", None),
        ("history.staff", "id", None),
    ]
    assert value(shop, "SELECT to_regnamespace('history')") is None
    assert outcomes(shop) == BOTH_DONE | {'"Odd, name"': "done", "events": "done", "notes": "skipped"}
    shop.execute(
        "ALTER TABLE shop.notes ADD PRIMARY KEY (body); ALTER TABLE shop.staff DROP CONSTRAINT staff_pkey"
    )
    assert set(outcomes(shop).values()) == {"done"}


@pytest.mark.parametrize(
    ("sqlstate", "source", "target", "options"),
    [
        ("22023", "shop.*", "history.all", {}),
        ("22023", "shop.orders", "history.*", {}),
        ("22023", "shop.*", "shop.*", {}),
        ("22023", "shop.*", "history.*", {"strategy": "guess"}),
        ("22023", "shop.*", "history.*", {"job": ""}),
        ("22023", "shop.*", "history.*", {"exclude": "part"}),
        ("22023", "shop.orders", "history.orders", {"exclude": "staff"}),
        ("22023", "shop.orders", "pg_temp.orders", {}),
        ("22023", "scratch", "history.scratch", {}),
        ("22023", "SELECT * FROM scratch", "history.scratch", {"key": "id"}),
        ("22023", "SELECT 1 AS id", "history.one", {}),
        ("22023", "shop.orders", None, {}),
        ("3F000", "shoop.*", "history.*", {}),
        ("42P01", "shop.order", "history.orders", {}),
        ("42P01", "shop.*", "history.*", {"exclude": "stuff"}),
        ("42703", "shop.*", "history.*", {"exclude_cols": "pasword"}),
        ("42703", "shop.*", "history.*", {"strategy": "timestamp"}),
        ("42703", "shop.staff", "history.staff", {"exclude_cols": "pasword"}),
        ("42703", "shop.staff", "history.staff", {"exclude_cols": "id"}),
        ("42809", "shop.staff", "shop.orders", {}),
    ],
)
def test_a_bad_definition_is_refused_and_not_stored(module_conn, sqlstate, source, target, options):
    module_conn.execute("""
        CREATE SCHEMA IF NOT EXISTS shop;
        CREATE TABLE IF NOT EXISTS shop.orders (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE IF NOT EXISTS shop.part PARTITION OF shop.orders DEFAULT;
        CREATE TABLE IF NOT EXISTS shop.staff (id int PRIMARY KEY, password text);
        CREATE TEMP TABLE IF NOT EXISTS scratch (id int PRIMARY KEY)""")
    with refused(sqlstate):
        track(module_conn, source, target, **options)
    assert rows(module_conn, "TABLE scd2_jobs") == []


def test_a_definition_replaces_its_targets_old_one(shop):
    track(shop, "shop.orders", "history.orders", job="first")
    call(shop, "scd2_schedule", "1 hour", "first", False)
    track(shop, "shop.orders", "HISTORY.orders", job="second", hard_deletes="ignore")
    assert rows(shop, "SELECT job, source, options, every FROM scd2_jobs") == [
        ("second", "shop.orders", {"hard_deletes": "ignore"}, None)
    ]
    with refused("42704", "second"):
        run_job(shop, job="first")
    assert outcomes(shop, target="history.orders") == {"orders": "done"}
    with refused("42704"):
        run_job(shop, job="second", target="history.staff")
    with refused("42704"):
        call(shop, "scd2_untrack", "history.staff")


def test_a_tables_own_definition_overrides_the_pattern_of_another_job(shop):
    track(shop, "shop.staff", "audit.people", job="hr", exclude_cols="password")
    track(shop)
    assert outcomes(shop) == {"orders": "done"}
    assert outcomes(shop, job="hr") == {"people": "done"}


def test_a_renamed_table_keeps_its_history_until_another_takes_the_name(shop):
    track(shop)
    run_job(shop)
    shop.execute("ALTER TABLE shop.orders RENAME TO sales; UPDATE shop.sales SET v = 'b' WHERE id = 1")
    assert {name: row.updated for name, row in run_job(shop).items()} == {"orders": 1, "staff": 0}
    shop.execute(
        "CREATE TABLE shop.orders (LIKE shop.sales INCLUDING ALL); INSERT INTO shop.orders VALUES (1, 'b')"
    )
    result = run_job(shop)
    assert (result["orders"].unchanged, result["orders"].deleted, result["sales"].inserted) == (1, 1, 2)


def test_a_table_that_is_swapped_in_feeds_only_the_name_it_took(shop):
    shop.execute(
        "CREATE TABLE shop.next (LIKE shop.orders INCLUDING ALL); INSERT INTO shop.next VALUES (7, 'z')"
    )
    track(shop)
    run_job(shop)
    shop.execute("DROP TABLE shop.orders; ALTER TABLE shop.next RENAME TO orders")
    assert outcomes(shop) == BOTH_DONE | {"next": "skipped"}
    assert rows(shop, "SELECT id FROM scd2_current(NULL::history.orders)") == [(7,)]


@pytest.mark.parametrize("own", [False, True])
def test_a_renamed_history_table_goes_on(shop, own):
    track(shop)
    if own:
        track(shop, "shop.orders", "history.orders")
    run_job(shop)
    shop.execute("ALTER TABLE shop.orders RENAME TO sales; ALTER TABLE history.orders RENAME TO sales")
    for _ in range(2):
        assert {name: row.unchanged for name, row in run_job(shop).items()} == {"sales": 2, "staff": 1}
    call(shop, "scd2_untrack", "history.sales")
    assert outcomes(shop) == {"staff": "done"}


def test_a_dropped_source_is_skipped_with_one_alert(shop):
    track(shop)
    run_job(shop)
    shop.execute("DROP TABLE shop.orders")
    with warnings_of(shop) as warnings:
        for _ in range(2):
            assert run_job(shop)["orders"].message == "shop.orders no longer exists"
    assert len(warnings) == 1
    assert alerts(shop) == {"orders": ["source_missing"]}
    age_the_log(shop, "25 hours")
    shop.execute("UPDATE scd2_internal.job_tables SET missing_since = missing_since - interval '25 hours'")
    assert outcomes(shop)["orders"] == "skipped"
    assert alerts(shop) == {}
    shop.execute("CREATE TABLE shop.orders AS SELECT * FROM (VALUES (1, 'a'), (2, 'a')) t (id, v)")
    assert run_job(shop)["orders"].unchanged == 2


def leave_staff_out(conn, how):
    track(conn, **({"exclude": ["staff"]} if how == "exclude" else {}))
    if how == "query":
        track(conn, "SELECT 1 AS id", "history.staff", key="id")
    if how == "own, then untrack":
        track(conn, "shop.staff", "history.staff", exclude_cols="password")
    if "untrack" in how:
        call(conn, "scd2_untrack", "history.staff")


@pytest.mark.parametrize("how", ["exclude", "untrack", "own, then untrack", "query"])
def test_a_table_that_is_left_out_stays_out(shop, how):
    leave_staff_out(shop, how)
    for change in [SWAP, "ALTER TABLE shop.staff RENAME TO people", "ALTER TABLE shop.retired RENAME TO x"]:
        shop.execute(change)
        assert set(outcomes(shop).values()) == {"done"}
        assert leaks(shop) == []
    # A deployment repeats its script.
    track(shop, **({"exclude": "staff"} if how == "exclude" else {}))
    run_job(shop)
    assert leaks(shop) == []


@pytest.mark.parametrize("options", [{"exclude": "logins"}, {"exclude_cols": "token"}])
def test_a_detached_partition_does_not_bring_in_what_its_parent_kept_out(shop, options):
    shop.execute("""
        ALTER TABLE shop.staff DROP password;
        CREATE TABLE shop.logins (id int PRIMARY KEY, token text) PARTITION BY RANGE (id);
        CREATE TABLE shop.logins_1 PARTITION OF shop.logins DEFAULT;
        INSERT INTO shop.logins VALUES (1, 'secret')""")
    track(shop, **options)
    shop.execute(
        "ALTER TABLE shop.logins RENAME token TO t; ALTER TABLE shop.logins DETACH PARTITION shop.logins_1"
    )
    assert set(outcomes(shop).values()) == {"done"}
    assert leaks(shop) == []


def test_a_table_comes_back_when_it_is_named(shop):
    track(shop, exclude="shop.staff, ORDERS")
    assert value(shop, "SELECT left_out FROM scd2_jobs") == ["shop.orders", "shop.staff"]
    assert outcomes(shop) == {}
    track(shop, exclude="staff")
    track(shop, "shop.staff", "history.staff")
    assert outcomes(shop) == BOTH_DONE
    call(shop, "scd2_untrack", "history.*")
    assert outcomes(shop) == {"staff": "done"}
    assert value(shop, "SELECT count(*) FROM history.orders") == 2


DEFINITIONS = {
    "pattern": ("shop.*", "history.*", {}),
    "table": ("shop.staff", "history.staff", {}),
    "query": ("SELECT * FROM shop.staff", "history.staff", {"key": "id"}),
}


@pytest.mark.parametrize("definition", DEFINITIONS)
@pytest.mark.parametrize("name", ["password", "Pass, Word", "Password"])
def test_an_excluded_column_is_followed(shop, definition, name):
    source, target, options = DEFINITIONS[definition]
    shop.execute(
        f"ALTER TABLE shop.staff DROP password; ALTER TABLE shop.staff ADD \"{name}\" text DEFAULT 'secret'"
    )
    track(shop, source, target, exclude_cols=[name], **options)
    for change in [
        f'RENAME "{name}" TO old',
        f"ADD \"{name}\" text DEFAULT 'secret too'",
        f'RENAME "{name}" TO new',
    ]:
        shop.execute(f"ALTER TABLE shop.staff {change}")
        assert outcomes(shop)["staff"] == "done"
        track(shop, source, target, exclude_cols=[name], **options)
        assert outcomes(shop)["staff"] == "done"
        assert leaks(shop) == []


@pytest.mark.parametrize("definition", DEFINITIONS)
def test_an_excluded_column_that_is_missing_fails_its_table(shop, definition):
    source, target, options = DEFINITIONS[definition]
    track(shop, source, target, exclude_cols="password", **options)
    shop.execute("ALTER TABLE shop.staff ADD pin text DEFAULT 'secret', DROP password")
    assert 'no column "password" to exclude' in run_job(shop)["staff"].message
    track(shop, "shop.staff", "history.staff", exclude_cols="pin")
    assert outcomes(shop)["staff"] == "done"
    assert leaks(shop) == []


@pytest.mark.parametrize("own", [False, True])
def test_a_swapped_out_table_does_not_bring_its_excluded_column_in(shop, own):
    track(shop, **({} if own else {"exclude_cols": "password"}))
    if own:
        track(shop, "shop.staff", "history.staff", exclude_cols="password")
    shop.execute(f"ALTER TABLE shop.staff RENAME password TO old; {SWAP}")
    assert outcomes(shop) == BOTH_DONE
    assert leaks(shop) == []


def test_lifting_or_adding_an_exclusion_warns(shop):
    track(shop, exclude_cols="password")
    with warnings_of(shop) as warnings:
        track(shop, "shop.staff", "history.staff")
        run_job(shop)
        track(shop, "shop.staff", "history.staff", exclude_cols="password")
    assert "no longer excluded" in warnings[0]
    assert "already has the excluded column" in warnings[-1]


def test_exclude_cols_and_the_primary_key_in_a_plain_call(shop, database):
    role = new_role(shop, "reader")
    shop.execute(f"GRANT USAGE ON SCHEMA shop TO {role}; GRANT SELECT (id, name) ON shop.staff TO {role}")
    with database.connect(role) as reader:
        call(reader, "scd2_snapshot", "shop.staff", "snap", exclude_cols="PASSWORD")
        assert [name for name in column_types(reader) if not name.startswith("dbt_")] == ["id", "name"]
        shop.execute(
            "UPDATE shop.staff SET password = 'other'; ALTER TABLE shop.staff RENAME password TO pin"
        )
        assert snapshot(reader, "shop.staff", "snap", None, exclude_cols=["pin"]).unchanged == 1
    with refused("42703"):
        snapshot(shop, "shop.staff", "snap", None, exclude_cols="password")
    with refused("42703"):
        snapshot(shop, "shop.staff", "snap", None, exclude_cols="pin", cols="md5(pin)")


def test_exclude_cols_in_stacked_extracts(shop):
    stacked = "SELECT *, date '2024-01-01' + n AS ds FROM shop.staff, generate_series(0, 1) AS n"
    snapshot(shop, stacked, "history.staff", "id", extracted_at="ds", exclude_cols="password, n")
    assert leaks(shop) == []
