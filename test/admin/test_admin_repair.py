"""scd2_validate finds what dbt corrupts, and scd2_repair mends it without losing a row."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.database import call, rows, snapshot, value
from harness.dbt import DbtProject
from support.admin import contents, load, problems, timeline, wait_for_waiters

DBT_TABLE = """CREATE TABLE snap (id {key}, v text, dbt_scd_id text, dbt_updated_at timestamp,
                                  dbt_valid_from timestamp, dbt_valid_to timestamp)"""


def repair_and_check(conn, key="id"):
    """Repair snap, and check what every repair promises."""
    before = contents(conn)
    preview = call(conn, "scd2_repair", "snap", key, dry_run=True)
    assert contents(conn) == before
    actions = call(conn, "scd2_repair", "snap", key)
    assert [action[:3] for action in actions] == [action[:3] for action in preview]

    assert not problems(conn, key=key)
    (saved_in,) = {action.saved_in for action in actions}
    saved = Counter(contents(conn, saved_in))
    assert Counter(before) - saved <= Counter(contents(conn)), "a row was edited without being saved"
    assert saved <= Counter(before)
    assert len(before) - len(contents(conn)) == sum(action.action == "remove" for action in actions)
    assert call(conn, "scd2_repair", "snap", key) == []


@pytest.fixture
def dbt(conn, database, tmp_path):
    conn.execute("CREATE TABLE src (id int, v text, u timestamp)")
    return DbtProject(tmp_path, database)


def take_over(conn, **options):
    result = snapshot(conn, "src", "snap", "id", time_zone="UTC", **options)
    assert not problems(conn)
    assert rows(conn, "SELECT id, v FROM scd2_current(NULL::snap) ORDER BY id") == rows(
        conn, "SELECT id, v FROM src ORDER BY id"
    )
    assert "repair" in {action for (action,) in rows(conn, "SELECT action FROM scd2_runs")}
    assert value(conn, "SELECT last_run_id FROM scd2_status") == result.run_id
    return result


def test_duplicate_source_keys(conn, dbt):
    dbt.add_snapshot("snap", "SELECT * FROM src", unique_key="id", strategy="check", check_cols="all")
    for values in [
        "(1, 'a'), (1, 'a'), (2, 'a'), (3, 'a')",
        "(1, 'b'), (1, 'c'), (2, 'b'), (2, 'b'), (3, 'a')",
    ]:
        load(conn, values)
        dbt.snapshot("snap")
    assert problems(conn, key="id") == {"several_open", "overlap", "duplicate_id"}
    repair_and_check(conn)
    assert rows(conn, "SELECT id, count(*) FROM snap GROUP BY 1 ORDER BY 1") == [(1, 2), (2, 2), (3, 1)]
    load(conn, "(1, 'b'), (2, 'b'), (3, 'a')")
    take_over(conn)


def test_overlapping_runs(conn, database, dbt):
    """The first run is held up just before it commits, while a second reads the same old state."""
    config = {"unique_key": "id", "strategy": "check", "check_cols": "all"}
    dbt.add_snapshot(
        "snap", "SELECT * FROM src", post_hook="SELECT pg_advisory_xact_lock_shared(1)", **config
    )
    load(conn, "(1, 'a')")
    dbt.snapshot("snap")
    load(conn, "(1, 'a'), (2, 'new')")
    conn.execute("SELECT pg_advisory_lock(1)")
    with ThreadPoolExecutor() as pool:
        running = []
        try:
            for count in (1, 2):
                running.append(pool.submit(dbt.run_apart, "snapshot"))
                wait_for_waiters(conn, count, running)
        finally:
            conn.execute("SELECT pg_advisory_unlock(1)")
        for run in running:
            run.result()
    assert problems(conn, key="id") == {"several_open"}
    repair_and_check(conn)
    assert not problems(conn, key="id", gaps=True)
    assert take_over(conn).unchanged == 2


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
def test_a_row_that_returns_with_its_old_updated_at(conn, dbt, hard_deletes):
    config = {"unique_key": "id", "strategy": "timestamp", "updated_at": "u", "hard_deletes": hard_deletes}
    dbt.add_snapshot("snap", "SELECT * FROM src", **config)
    both = "(1, 'a', '2024-01-01'), (2, 'a', '2024-01-01')"
    for values in [both, "(2, 'a', '2024-01-01')", both]:
        load(conn, values)
        dbt.snapshot("snap")
    assert {"overlap", "duplicate_id"} <= problems(conn, key="id")
    deleted_at = value(conn, "SELECT max(dbt_valid_to) FROM snap")
    repair_and_check(conn)
    assert value(conn, "SELECT dbt_valid_from FROM snap WHERE id = 1 AND dbt_valid_to IS NULL") == deleted_at
    assert take_over(conn, strategy="timestamp", cols="u", hard_deletes=hard_deletes).unchanged == 2


def test_clients_in_different_time_zones(conn, dbt, monkeypatch):
    dbt.add_snapshot("snap", "SELECT * FROM src", unique_key="id", strategy="check", check_cols="all")
    for zone, values in [
        ("UTC", "(1, 'a'), (2, 'a')"),
        ("Asia/Tokyo", "(1, 'b'), (2, 'a')"),
        ("America/Los_Angeles", "(1, 'c'), (2, 'c')"),
    ]:
        monkeypatch.setenv("PGTZ", zone)
        load(conn, values)
        dbt.snapshot("snap")
    assert problems(conn, key="id") == {"inverted_period", "overlap"}
    repair_and_check(conn)
    assert take_over(conn).unchanged == 2


def random_rows(chance, keys):
    def day(null_share):
        return "NULL" if chance.random() < null_share else f"'2024-01-{chance.randint(1, 7):02}'"

    def version():
        key = chance.choice([*range(keys), "NULL"])
        version_id = chance.choice(["NULL", "'shared'", *[f"'{chance.random()}'"] * 30])
        return f"({key}, 'v', {version_id}, {day(0.3)}, {day(0.03)}, {day(0.3)})"

    return ", ".join(version() for _ in range(keys * 3))


# The checks that people write by hand.
FAULTS = {
    "null_key": "SELECT id FROM snap WHERE id IS NULL",
    "null_id": "SELECT id FROM snap WHERE dbt_scd_id IS NULL",
    "null_start": "SELECT id FROM snap WHERE dbt_valid_from IS NULL",
    "empty_period": "SELECT id FROM snap WHERE dbt_valid_from = dbt_valid_to",
    "inverted_period": "SELECT id FROM snap WHERE dbt_valid_from > dbt_valid_to",
    "several_open": """SELECT id FROM snap WHERE dbt_valid_to IS NULL AND id IS NOT NULL
                       GROUP BY 1 HAVING count(*) > 1""",
    "duplicate_id": "SELECT a.id FROM snap a JOIN snap b USING (dbt_scd_id) WHERE a.ctid <> b.ctid",
    "overlap": """SELECT id FROM sound a JOIN sound b USING (id)
                  WHERE a.row <> b.row AND a.period && b.period""",
    "gap": """SELECT id FROM sound WHERE id IS NOT NULL GROUP BY 1
              HAVING range_agg(period) <> multirange(range_merge(range_agg(period)))""",
}


# money has no hash function, and equal numerics can differ in their bytes.
@pytest.mark.parametrize("key_type", ["int", "text", "numeric", "money"])
def test_random_damage(conn, key_type):
    conn.execute(DBT_TABLE.format(key=key_type))
    conn.execute(
        """CREATE VIEW sound AS SELECT id, ctid AS row, tsrange(dbt_valid_from, dbt_valid_to) AS period
           FROM snap WHERE dbt_valid_from < coalesce(dbt_valid_to, 'infinity')"""
    )
    load(conn, random_rows(random.Random(key_type), 400), "snap")

    def keys(query):
        return {key for (key,) in rows(conn, f"SELECT to_jsonb(id)::text FROM ({query}) AS faults")}

    query = (
        "SELECT nullif(key -> 'id', 'null') AS id FROM scd2_validate('snap', 'id', true) WHERE problem = '{}'"
    )
    found = {problem: keys(query.format(problem)) for problem in FAULTS}
    wanted = {problem: keys(check) for problem, check in FAULTS.items()}
    assert all(wanted.values())
    # Two open versions are one problem, and not an overlap besides.
    assert found.pop("overlap") <= wanted["overlap"] <= keys(query.format("overlap")) | found["several_open"]
    assert found == {problem: faulty for problem, faulty in wanted.items() if problem != "overlap"}

    live = """SELECT id FROM snap WHERE dbt_valid_to IS NULL AND id IS NOT NULL
              AND coalesce(dbt_valid_from, dbt_updated_at) IS NOT NULL"""
    were_live = keys(live)
    repair_and_check(conn)
    assert [problem for problem, check in FAULTS.items() if problem != "gap" and keys(check)] == []
    assert keys(live) == were_live


@pytest.mark.parametrize(
    ("damaged", "mended"),
    [
        ("a 1 6, b 3 5, c 5", ["a 01-03", "b 03-05", "c 05-"]),
        ("a 1, b 1 5, c 5", ["b 01-05", "c 05-"]),
        ("a 1 3, b 3 5, back 1 7, d 7", ["a 01-03", "b 03-05", "back 05-07", "d 07-"]),
        ("a 2 4, current 1", ["a 02-04", "current 04-"]),
        ("first 1, last 1", ["last 01-"]),
    ],
)
def test_the_rules(conn, damaged, mended):
    conn.execute(DBT_TABLE.format(key="int"))
    for version in damaged.split(", "):
        name, *days = version.split()
        start, end = [*(f"2024-01-0{day}" for day in days), None][:2]
        conn.execute("INSERT INTO snap VALUES (1, %s, %s, NULL, %s, %s)", [name, name, start, end])
    repair_and_check(conn)
    assert timeline(conn, "v") == mended


def test_single_faults_in_a_table_that_spills(conn):
    conn.execute(DBT_TABLE.format(key="bigint"))
    conn.execute(
        """
        SET maintenance_work_mem = '1MB';
        INSERT INTO snap SELECT n / 3, 'v', md5(n::text), NULL, date '2024-01-01' + n % 3,
                                CASE WHEN n % 3 < 2 THEN date '2024-01-02' + n % 3 END
        FROM generate_series(0, 149999) AS n
        """
    )
    assert not problems(conn, key="id", gaps=True)
    conn.execute(
        """
        UPDATE snap SET dbt_valid_to = dbt_valid_to + '1 microsecond' WHERE dbt_scd_id = md5('30');
        UPDATE snap SET dbt_valid_to = dbt_valid_to + '-1 microsecond' WHERE dbt_scd_id = md5('60000');
        UPDATE snap SET dbt_scd_id = md5('0') WHERE dbt_scd_id = md5('149999');
        """
    )
    found = {
        (problem.problem, problem.key["id"]) for problem in call(conn, "scd2_validate", "snap", "id", True)
    }
    assert found == {("overlap", 10), ("gap", 20000), ("duplicate_id", 0), ("duplicate_id", 49999)}


def test_layout_options_and_keys_with_expressions_and_null_parts(conn):
    conn.execute(
        """
        CREATE TABLE "Odd one" (shop text, "Id" int, dbt_scd_id text, dbt_updated_at timestamp,
                                "from" timestamp, dbt_valid_to timestamptz);
        INSERT INTO "Odd one" VALUES ('N', NULL, 'a', NULL, '2024-01-01', '2030-01-01 00:00+09'),
                                     ('n', NULL, 'b', NULL, '2024-01-02', '2030-01-01 00:00+09');
        """
    )
    options = {
        "key": "lower(shop), Id",
        "meta_columns": {"dbt_valid_from": "from"},
        "valid_to_current": "2030-01-01",
        "time_zone": "Asia/Tokyo",
    }
    (found,) = call(conn, "scd2_validate", '"Odd one"', **options)
    assert found[:2] == ("several_open", {"lower(shop)": "n", "Id": None})
    assert call(conn, "scd2_stats", '"Odd one"', **options)[0][:4] == (2, 1, 2, 0)
    call(conn, "scd2_repair", '"Odd one"', **options)
    assert value(conn, """SELECT dbt_valid_to = '2024-01-02 00:00+09' FROM "Odd one" WHERE shop = 'N'""")


def test_a_repair_that_spills(conn):
    conn.execute(DBT_TABLE.format(key="text"))
    conn.execute(
        """
        SET work_mem = '64kB'; SET maintenance_work_mem = '1MB';
        INSERT INTO snap SELECT repeat('k', n % 2 * 3000) || n, 'v', n, NULL, date '2024-01-01' + day, NULL
        FROM generate_series(1, 3000) AS n, unnest(ARRAY[0, 0, 1]) AS day
        """
    )
    repair_and_check(conn)
    assert Counter(timeline(conn, "v")) == {"v 01-02": 3000, "v 02-": 3000}
