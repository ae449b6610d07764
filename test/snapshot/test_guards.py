"""The guards, at their exact thresholds."""

import pytest

from harness.database import value
from support.history import make_source, refused, run, state, warnings_of

DELETING = {"hard_deletes": "invalidate"}


def assert_guarded(conn, *mentions, **call):
    """The call is refused, a dry run warns of that, and force passes it and is noted."""
    error = refused(conn, "23000", "force => true", *mentions, **call)
    target = call.get("target", "snap")
    before = state(conn, target)
    with warnings_of(conn) as warnings:
        foreseen = run(conn, dry_run=True, **call)
    assert [each for each in warnings if "force => true" in each] == [
        f"{error.message_primary}\n{error.message_hint}"
    ]
    assert state(conn, target) == before
    assert run(conn, force=True, **call) == foreseen
    assert "forced" in value(conn, "SELECT alerts FROM scd2_runs ORDER BY run_id DESC LIMIT 1")
    return foreseen


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
@pytest.mark.parametrize(
    ("live", "missing", "ratio", "trips"),
    [
        (20, 19, None, False),
        (21, 20, None, True),
        (200, 100, None, False),
        (200, 101, None, True),
        (1000, 100, 0.1, False),
        (1000, 101, 0.1, True),
        (1000, 19, 0, False),
        (1, 1, None, True),
        (1, 1, 0.99, True),
        (200, 200, 1, False),
    ],
)
def test_deletions(conn, hard_deletes, live, missing, ratio, trips):
    make_source(conn, live)
    call = {"hard_deletes": hard_deletes, "max_delete_ratio": ratio}
    run(conn, **call)
    conn.execute("DELETE FROM src WHERE id <= %s", [missing])
    counts = assert_guarded(conn, str(missing), str(live), **call) if trips else run(conn, **call)
    assert counts["deleted"] == missing
    assert "deleted" not in run(conn, **call)


def test_tombstones_and_keys_out_of_scope_are_not_live(conn):
    make_source(conn, 1000)
    run(conn, hard_deletes="new_record")
    conn.execute("DELETE FROM src WHERE id > 500")
    run(conn, hard_deletes="new_record")
    conn.execute("DELETE FROM src WHERE id > 249")
    refused(conn, "23000", "251 of the 500", **DELETING)
    refused(conn, "23000", "151 of the 200", delete_scope="id BETWEEN 201 AND 400", **DELETING)
    assert run(conn, delete_scope="id <= 400", **DELETING)["deleted"] == 151


def test_flagged_rows_count_as_deletions_except_in_a_log(conn):
    conn.execute("CREATE TABLE src AS SELECT generate_series(1, 200) AS id, date '2024-01-01' AS updated_at")
    log = {"target": "log", "strategy": "timestamp", "on_duplicate": "sequence"}
    run(conn)
    run(conn, **log)
    assert run(conn, "TABLE src LIMIT 0") == {}
    conn.execute("UPDATE src SET updated_at = '2024-01-02'")
    refused(
        conn, "23000", "120 of the 200", source="TABLE src LIMIT 140", deleted_when="id <= 60", **DELETING
    )
    assert assert_guarded(conn, "200 of the 200", deleted_when="true") == {"deleted": 200}
    assert run(conn, deleted_when="true", **log) == {"deleted": 200}
    assert run(conn, "TABLE src LIMIT 0", **DELETING) == {}


@pytest.mark.parametrize("cause", ["type", "narrower type", "takeover", "new key"])
def test_keys_that_drift(conn, cause):
    conn.execute("CREATE TABLE src AS SELECT id::numeric(9, 1), id AS code FROM generate_series(1, 20) AS id")
    run(conn, key="id::text")
    key = "code" if cause == "new key" else "id::text"
    conn.execute(
        {
            "type": "ALTER TABLE src ALTER id TYPE numeric(9, 2)",
            "narrower type": "ALTER TABLE src ALTER id TYPE int",
            "takeover": "ALTER TABLE snap DROP CONSTRAINT scd2_layout; UPDATE src SET id = -id",
            "new key": "SELECT scd2_alter('snap', key => 'code'); UPDATE src SET code = -code",
        }[cause]
    )
    assert run(conn, "TABLE src LIMIT 0", key=key) == {}, "an empty source settles nothing"
    assert run(conn, "TABLE src LIMIT 19", key=key, dry_run=True) == {"inserted": 19}
    assert assert_guarded(conn, "20 keys are new", "20 of its 20", key=key) == {"inserted": 20}
    conn.execute("UPDATE src SET id = id + 100, code = code + 100")
    assert run(conn, key=key) == {"inserted": 20}


def test_growth_after_a_change_of_type_is_no_drift(conn):
    make_source(conn, 30)
    run(conn)
    conn.execute("ALTER TABLE src ALTER id TYPE bigint; INSERT INTO src SELECT generate_series(31, 300)")
    assert run(conn) == {"inserted": 270, "unchanged": 30}


def test_new_keys_do_not_make_up_for_missing_ones(conn):
    make_source(conn, 200)
    run(conn)
    conn.execute("UPDATE src SET id = -id")
    assert_guarded(conn, "200 of the 200", **DELETING)


@pytest.mark.parametrize(
    ("live", "changed", "ratio", "trips"),
    [(200, 200, None, False), (20, 19, 0.1, False), (500, 100, 0.2, False), (499, 100, 0.2, True)],
)
def test_updates(conn, live, changed, ratio, trips):
    make_source(conn, live)
    run(conn, max_change_ratio=ratio)
    conn.execute("UPDATE src SET v = 'new' WHERE id <= %s", [changed])
    call = {"max_change_ratio": ratio}
    counts = assert_guarded(conn, f"{changed} of the {live}", **call) if trips else run(conn, **call)
    assert counts["updated"] == changed


def test_many_events_of_one_key_are_one_update(conn):
    log = "SELECT 1 AS id, n AS v, date '2020-01-01' + n AS updated_at FROM generate_series(0, {}) AS n"
    call = {"strategy": "timestamp", "on_duplicate": "sequence", "max_change_ratio": 0}
    run(conn, log.format(0), **call)
    assert run(conn, log.format(200), **call)["updated"] == 200


def test_a_log_may_update_the_keys_that_it_inserts(conn):
    log = """SELECT id, n AS v, date '2020-01-01' + n AS updated_at
             FROM generate_series(1, 200) AS id, generate_series(1, 2) AS n"""
    assert run(conn, log, strategy="timestamp", on_duplicate="sequence", max_change_ratio=0.5) == {
        "inserted": 200,
        "updated": 200,
    }


@pytest.mark.parametrize(
    "source",
    [
        "SELECT id, v FROM first",
        "SELECT * FROM src WHERE id IN (SELECT id FROM first)",
        "outer_view",
        "materialized",
        "SELECT id, v FROM scd2_current(NULL::first)",
        "SELECT id, v FROM scd2_as_of(NULL::first, now())",
        "SELECT id, v FROM by_dbt",
        "SELECT id, v FROM partition_of_by_dbt",
    ],
)
def test_a_snapshot_of_a_snapshot(conn, source):
    make_source(conn)
    run(conn, target="first")
    conn.execute("""
        CREATE VIEW inner_view AS SELECT id, v FROM first;
        CREATE VIEW outer_view AS TABLE inner_view;
        CREATE MATERIALIZED VIEW materialized AS TABLE outer_view;
        CREATE TABLE by_dbt (LIKE first) PARTITION BY RANGE (id);
        CREATE TABLE partition_of_by_dbt PARTITION OF by_dbt DEFAULT;
        INSERT INTO by_dbt TABLE first""")
    assert_guarded(conn, "by_dbt" if "by_dbt" in source else "first", "scd2_join", source=source)
    with warnings_of(conn) as warnings:
        assert run(conn, source) == {"unchanged": 3}
    assert len(warnings) == 1


def test_a_source_may_read_its_own_target(conn):
    make_source(conn)
    run(conn)
    conn.execute("INSERT INTO src VALUES (4, 'v4')")
    with warnings_of(conn) as warnings:
        assert run(conn, "SELECT * FROM src WHERE id > (SELECT max(id) FROM snap)") == {"inserted": 1}
    assert warnings == []


@pytest.mark.parametrize(
    ("existing", "new"),
    [
        ('"Snap"', "Snap"),
        ("snap", '"SNAP"'),
        ('"Old".snap', "Old.snap"),
        ('"Été"', "été"),
        ('"sRc_%2b"', '"SrC_%2B"'),
    ],
)
def test_names_that_differ_only_in_case(conn, existing, new):
    make_source(conn)
    run(conn, target=existing)
    assert assert_guarded(conn, existing, target=new) == {"inserted": 3}
    assert run(conn, target=new) == {"unchanged": 3}


def test_a_name_that_only_starts_alike_is_no_obstacle(conn):
    make_source(conn)
    for target in ('"Snap"', "sna", "snaps"):
        assert run(conn, target=target) == {"inserted": 3}


def test_a_namesake_that_is_no_history_table_is_no_obstacle(conn):
    make_source(conn)
    assert run(conn, target='"SRC"') == {"inserted": 3}
