"""Every refusal names its cause, has a hint and writes nothing, on a first run as on a later one."""

import pytest

from support.history import day, make_source, refused, run, state

TIMED = "SELECT *, timestamptz '2024-01-02' AS updated_at FROM src"
NULL_TIME = "SELECT *, CASE WHEN id <> 2 THEN timestamptz '2024-01-02' END AS updated_at FROM src"
TIED = f"{TIMED} UNION ALL SELECT 2, 'other', '2024-01-02'"

# SQLSTATE, what the error must mention, and the call.
REFUSALS = [
    ("23505", "(id)=(2)", {"source": "TABLE src UNION ALL SELECT 2, 'other'"}),
    ("23505", "(id)=(2)", {"source": "TABLE src UNION ALL SELECT 2, 'v2'"}),
    ("23505", "(id)=(9)", {"source": "TABLE src UNION ALL VALUES (9, 'a'), (9, 'a')"}),
    ("23505", "(id)=(2)", {"source": "TABLE src UNION ALL SELECT 2, 'v2'", "dry_run": True}),
    ("23505", "(id)=(2)", {"source": "TABLE src UNION ALL SELECT 2, 'v2'", "force": True}),
    ("23505", "(id)=(2)", {"source": "TABLE src UNION ALL SELECT 2, 'x'", "deleted_when": "v = 'x'"}),
    ("23505", "order_by", {"source": TIED, "strategy": "timestamp", "on_duplicate": "latest"}),
    ("23505", "order_by", {"source": TIED, "strategy": "timestamp", "on_duplicate": "sequence"}),
    ("23502", "NULL key", {"source": "TABLE src UNION ALL SELECT NULL, 'x'"}),
    ("23502", "(id)=(2)", {"source": NULL_TIME, "strategy": "timestamp"}),
    ("23502", "(id)=(2)", {"source": NULL_TIME, "updated_at": "updated_at", "on_duplicate": "latest"}),
    ("23502", "(id)=(2)", {"source": NULL_TIME, "updated_at": "updated_at", "on_duplicate": "sequence"}),
    ("42703", '"id"', {"key": "idd"}),
    ("42703", '"v"', {"cols": "vv"}),
    ("42703", '"v"', {"cols": "lower(vv)"}),
    ("42703", '"v"', {"untracked_cols": "vv"}),
    ("42703", '"updated_at"', {"source": TIMED, "updated_at": "updatedat"}),
    ("42703", "updated_at", {"strategy": "timestamp"}),
    ("42703", '"v"', {"deleted_when": "vv"}),
    ("42703", '"v"', {"delete_scope": "vv = 'a'", "hard_deletes": "invalidate"}),
    ("42703", "nothing_like_it", {"deleted_when": "nothing_like_it = 1"}),
    (
        "42703",
        '"id"',
        {"source": TIMED, "strategy": "timestamp", "on_duplicate": "latest", "order_by": "idd"},
    ),
    ("42703", '"updated_at"', {"source": TIMED, "first_valid_from": "update_at"}),
    ("42804", "integer", {"updated_at": "id"}),
    ("42804", "ISO 8601", {"updated_at": "'01/02/2024'"}),
    ("42804", "ISO 8601", {"updated_at": "'2024-13-45'"}),
    ("42804", "ISO 8601", {"first_valid_from": "v"}),
    ("42804", "boolean", {"deleted_when": "v"}),
    ("42804", "boolean", {"delete_scope": "id", "hard_deletes": "invalidate"}),
    ("42804", "record", {"source": "SELECT *, ROW(1, 2) AS r FROM src"}),
    ("42804", "json", {"source": "SELECT *, '1'::json AS j FROM src", "key": "j"}),
    ("42701", "dbt_valid_to", {"source": "SELECT *, now() AS dbt_valid_to FROM src"}),
    ("42701", "dbt_is_deleted", {"source": "SELECT *, true AS dbt_is_deleted FROM src"}),
    ("42701", "xmin", {"source": "SELECT *, xmin FROM src"}),
    ("42701", '"v"', {"source": "SELECT *, v FROM src"}),
    ("22023", "strategy", {"strategy": "hash"}),
    ("22023", "hard_deletes", {"hard_deletes": "true"}),
    ("22023", "on_duplicate", {"on_duplicate": "first"}),
    ("22023", "on_new_column", {"on_new_column": "ignore"}),
    ("22023", "updated_at", {"on_duplicate": "sequence"}),
    ("22023", "fill", {"on_new_column": "fill", "delete_scope": "true", "hard_deletes": "invalidate"}),
    ("22023", "fill", {"on_new_column": "fill", "on_duplicate": "sequence", "strategy": "timestamp"}),
    ("22023", "max_delete_ratio", {"max_delete_ratio": 50}),
    ("22023", "max_change_ratio", {"max_change_ratio": float("nan")}),
    ("22023", "max_future", {"max_future": "-1 day"}),
    ("22023", "as_of", {"as_of": "infinity"}),
    ("22023", "as_of", {"as_of": "01/02/2024"}),
    ("22023", "Mars/Olympus", {"time_zone": "Mars/Olympus"}),
    ("22023", "ambiguous", {"time_zone": "+05:30"}),
    ("22023", "ambiguous", {"time_zone": "utc+2"}),
    ("22023", "both", {"cols": "v", "untracked_cols": "v"}),
    ("22023", "one statement", {"source": "TABLE src; TABLE src"}),
    ("22023", "one statement", {"source": "-- nothing"}),
    ("22023", "not a query", {"source": "DELETE FROM src RETURNING *"}),
    ("22023", "changes", {"source": "WITH d AS (DELETE FROM src RETURNING *) TABLE d"}),
    ("22023", "changes", {"source": "SELECT * INTO other FROM src"}),
    ("22023", "locks", {"source": "SELECT * FROM (TABLE src FOR UPDATE) AS s"}),
    ("22023", "key", {"key": "id) FROM src --"}),
    ("22023", "key", {"key": "id; SELECT 1"}),
    ("22023", "immutable", {"key": "id + random()"}),
    ("22023", "subquery", {"key": "(SELECT id)"}),
    ("22023", "cols", {"cols": "sum(id)"}),
    ("22023", "deleted_when", {"deleted_when": "true, true"}),
    ("22023", "deleted_when", {"deleted_when": "true FROM src"}),
    ("22023", "deleted_when", {"deleted_when": "(SELECT true FROM src LIMIT 1 FOR UPDATE)"}),
    ("22023", "delete_scope", {"delete_scope": "true) OR (true", "hard_deletes": "invalidate"}),
    ("42P01", "nowhere", {"source": "nowhere"}),
]


@pytest.fixture(scope="module")
def conn(module_conn):
    make_source(module_conn)
    run(module_conn, target="existing", as_of=day(1))
    return module_conn


@pytest.mark.parametrize("target", ["missing", "existing"])
@pytest.mark.parametrize(("sqlstate", "mention", "call"), REFUSALS, ids=lambda part: str(part)[:60])
def test_bad_input(conn, target, sqlstate, mention, call):
    refused(conn, sqlstate, mention, target=target, **call)


@pytest.mark.parametrize(
    ("mention", "call"),
    [
        ("scd2_alter", {"key": "v"}),
        ("scd2_alter", {"key": "id, v"}),
        ("scd2_alter", {"time_zone": "Asia/Tokyo"}),
        ("scd2_alter", {"valid_to_current": "9999-12-31"}),
        ("scd2_alter", {"meta_columns": {"dbt_valid_to": "until"}}),
        ("earlier", {"as_of": "2023-12-31"}),
        ("earlier", {"as_of": "2023-12-31", "force": True}),
        ("(id)=(1)", {"as_of": day(1), "source": "SELECT 1 AS id, 'other' AS v"}),
    ],
    ids=str,
)
def test_a_call_that_contradicts_the_table(conn, mention, call):
    refused(conn, "55000", mention, target="existing", **call)


@pytest.mark.parametrize(
    "definition",
    [
        "TABLE {} (id int, v text)",
        "TABLE {} (id int, dbt_valid_from timestamptz, dbt_valid_to timestamptz)",
        "VIEW {} AS TABLE existing",
        "MATERIALIZED VIEW {} AS TABLE existing",
    ],
)
def test_a_target_that_is_no_history_table(conn, definition):
    name = f"other{abs(hash(definition))}"
    conn.execute("CREATE " + definition.format(name))
    refused(conn, "42809", name, target=name)


def test_the_source_as_its_own_target(conn):
    refused(conn, "42809", "src", target="src")


def test_several_open_versions_at_takeover(conn):
    conn.execute("CREATE TABLE doubled AS TABLE existing UNION ALL SELECT * FROM existing WHERE id = 2")
    refused(conn, "23505", "(id)=(2)", "scd2_repair", target="doubled")
    refused(conn, "23505", "(id)=(2)", "scd2_repair", target="doubled", dry_run=True)


def test_a_refused_first_run_leaves_no_schema(conn):
    refused(conn, "23505", source="TABLE src UNION ALL TABLE src", target="fresh.snap")
    assert conn.execute("SELECT to_regnamespace('fresh')").fetchone() == (None,)


def test_a_caught_refusal_leaves_the_session_as_it_was(conn):
    before = state(conn, "existing")
    conn.execute("""
        DO $$
        DECLARE settings text := (SELECT string_agg(setting, ',') FROM pg_settings);
        BEGIN
            FOR target IN 1..2 LOOP
                BEGIN
                    PERFORM scd2_snapshot('SELECT id, (1 / (id - 3))::text AS v FROM src',
                                          (ARRAY['missing', 'existing'])[target], 'id');
                    ASSERT false;
                EXCEPTION WHEN division_by_zero THEN
                    ASSERT settings = (SELECT string_agg(setting, ',') FROM pg_settings);
                END;
            END LOOP;
        END $$""")
    assert state(conn, "existing") == before
