"""The application's migrations leave stored history as it was."""

import pytest

from harness.database import call, fresh_database, rows, value
from support import admin
from support.history import META, column_types, day, make_source, refused, run, timeline, warnings_of


@pytest.fixture
def moods(conn):
    conn.execute("""
        CREATE TYPE mood AS ENUM ('sad', 'calm');
        CREATE DOMAIN temper AS mood;
        CREATE TABLE src (id int, v mood, many temper[]);
        INSERT INTO src VALUES (1, 'calm', '{sad,NULL}')""")


REBUILD = """
    ALTER TYPE mood RENAME TO old_mood;
    CREATE TYPE mood AS ENUM ('calm', 'sad', 'glad');
    ALTER TABLE src ALTER v TYPE mood USING v::text::mood, ALTER many TYPE mood[] USING many::text::mood[]"""


def test_a_renamed_label_is_a_change_from_then_on(conn, moods):
    run(conn, as_of=day(1))
    assert column_types(conn).items() >= {"v": "text", "many": "text[]"}.items()
    assert run(conn, as_of=day(2)) == {"unchanged": 1}
    conn.execute("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    assert run(conn, as_of=day(3)) == {"updated": 1}
    assert timeline(conn, "id, many") == ["1 {sad,NULL} 1-3", "1 {blue,NULL} 3-"]


def test_a_rebuilt_enum_is_no_change(conn, moods):
    run(conn)
    conn.execute(f"{REBUILD}; DROP TYPE old_mood CASCADE")
    assert run(conn) == {"unchanged": 1}


@pytest.mark.parametrize("keep_enums", [False, True])
@pytest.mark.parametrize(
    "migration", [REBUILD, "ALTER TABLE src ALTER v TYPE varchar(9), ALTER many TYPE text[]"]
)
def test_a_stored_enum_stays_until_the_source_leaves_it(conn, moods, keep_enums, migration):
    run(conn, key="id, v", keep_enums=True)
    assert run(conn, key=None, keep_enums=keep_enums) == {"unchanged": 1}
    assert column_types(conn).items() >= {"v": "mood", "many": "mood[]"}.items()
    conn.execute(migration)
    for dry_run in (True, False):
        assert run(conn, key=None, keep_enums=keep_enums, dry_run=dry_run) == {"unchanged": 1}
    assert column_types(conn).items() >= {"v": "text", "many": "text[]"}.items()


def test_under_a_view_a_stored_enum_takes_the_labels_that_it_has(conn, moods):
    run(conn, keep_enums=True)
    conn.execute(f"CREATE VIEW report AS SELECT v FROM snap; {REBUILD}; UPDATE src SET v = 'sad'")
    assert run(conn) == {"updated": 1}
    conn.execute("UPDATE src SET v = 'glad'")
    refused(conn, "42804", "report")


def test_an_enum_orders_rows_as_its_type_does(conn, moods):
    conn.execute("INSERT INTO src VALUES (1, 'sad', NULL)")
    run(conn, on_duplicate="latest", order_by="v")
    assert value(conn, "SELECT v FROM snap") == "calm"


@pytest.mark.parametrize("key", ["id", "v"])
@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(
    ("made", "type_name", "drop"),
    [
        ("CREATE TYPE app.t AS ENUM ('(1)')", "app.t", "DROP TYPE app.t CASCADE"),
        ("CREATE TYPE app.t AS (a int)", "app.t", "DROP SCHEMA app CASCADE"),
        ("CREATE TABLE app.t (a int)", "app.t", "DROP OWNED BY CURRENT_USER CASCADE"),
        ('CREATE COLLATION app.c FROM "C"', "text COLLATE app.c", "DROP COLLATION app.c CASCADE"),
    ],
)
def test_no_cascade_takes_a_column(conn, key, partitioned, made, type_name, drop):
    migrator = admin.new_role(conn, "migrator")
    conn.execute(f"CREATE SCHEMA app AUTHORIZATION {migrator}; SET ROLE {migrator}; {made}; RESET ROLE")
    if partitioned:
        conn.execute(f"""CREATE TABLE snap (id int, v {type_name}, {META}) PARTITION BY RANGE (id);
                         CREATE TABLE part PARTITION OF snap DEFAULT""")
    run(conn, f"SELECT 1 AS id, '(1)'::{type_name} AS v", key=key, keep_enums=True, as_of=day(1))
    conn.execute(f"SET session_replication_role = replica; SET ROLE {migrator}")
    with admin.refused("2BP01", "column v of history table public.snap") as raised:
        conn.execute(drop)
    hint = raised.value.diag.message_hint
    conn.execute(f"RESET ROLE; {hint[hint.index('ALTER') :]} SET ROLE {migrator}; {drop}; RESET ROLE")
    assert timeline(conn) == ["1 (1) 1-"]
    assert run(conn, "SELECT 1 AS id, '(1)' AS v", key=None) == {"unchanged": 1}


def test_what_is_dropped_on_purpose_goes(conn, database, moods, tmp_path):
    for target in ("snap", "other", "third"):
        run(conn, target=target, keep_enums=True)
    database.cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", database=database.name)
    database.cluster.run_client(
        "pg_restore", "--clean", "--exit-on-error", "-d", database.name, tmp_path / "dump"
    )
    conn.execute("""
        ALTER TABLE snap ADD twice int GENERATED ALWAYS AS (id * 2) STORED;
        ALTER TABLE snap DROP id CASCADE;
        DROP TABLE other CASCADE""")
    conn.execute("CREATE SCHEMA app; ALTER TYPE mood SET SCHEMA app")
    conn.execute("ALTER TABLE snap SET SCHEMA app; ALTER TABLE third SET SCHEMA app; DROP SCHEMA app CASCADE")
    assert column_types(conn, "src") == {"id": "integer"}


@pytest.mark.parametrize(
    "source", ["src", "SELECT * FROM src WHERE now() IS NOT NULL", "SELECT s.* FROM src s, (SELECT 1) o"]
)
@pytest.mark.parametrize("key", [None, '"New Id" + 0'])
def test_a_renamed_column_is_followed(conn, source, key):
    make_source(conn)
    run(conn, source, key="id + 0", as_of=day(1))
    conn.execute("""
        CREATE VIEW report AS SELECT id, v FROM snap;
        ALTER TABLE src RENAME id TO "New Id";
        ALTER TABLE src RENAME v TO w;
        INSERT INTO src VALUES (4, 'v4')""")
    options = {"key": key, "on_new_column": "error", "cols": "w", "as_of": day(2)}
    for dry_run in (True, False):
        assert run(conn, source, dry_run=dry_run, **options) == {"inserted": 1, "unchanged": 3}
        assert ("w" in column_types(conn)) != dry_run
    assert value(conn, "SELECT count(v) FROM report") == 4
    changes = value(conn, "SELECT schema_changes FROM scd2_runs ORDER BY run_id DESC LIMIT 1")
    assert changes == ['renamed id to "New Id"', "renamed v to w"]


@pytest.mark.parametrize(
    ("change", "source"),
    [
        ("ALTER TABLE src DROP v, ADD w text", "src"),
        ("SELECT", "SELECT id, v AS w FROM src"),
        ("ALTER TABLE src RENAME v TO w; ALTER TABLE src ADD v text", "src"),
        ("ALTER TABLE src RENAME v TO w; ALTER TABLE snap ADD w text", "src"),
    ],
)
def test_anything_else_is_not(conn, change, source):
    make_source(conn)
    run(conn)
    conn.execute(change)
    run(conn, source)
    first_versions = "SELECT v, w FROM snap ORDER BY dbt_valid_from, id LIMIT 3"
    assert rows(conn, first_versions) == [("v1", None), ("v2", None), ("v3", None)]


@pytest.mark.parametrize(
    ("size", "old", "new", "trips"),
    [
        (21, "id", "id", True),
        (20, "id", "id", False),
        (101, "greatest(id, 1)", "CASE WHEN id < 92 THEN id::text END", True),
        (101, "id", "CASE WHEN id < 90 THEN id END", False),
        (500, "id < 10", "false", False),
        (500, "id < 100", "false", False),
        (500, "id < 100", "id < 100", True),
        (500, "CASE WHEN id < 30 THEN id END", "CASE WHEN id < 30 THEN id ELSE 0 END", True),
    ],
)
def test_a_rename_that_only_the_values_show(conn, size, old, new, trips):
    source = f"SELECT id, {{}} AS {{}} FROM generate_series(1, {size}) AS id"
    run(conn, source.format(old, "v"), cols="id")
    renamed = {"source": source.format(new, "w"), "cols": "id"}
    if trips:
        refused(conn, "23000", "RENAME COLUMN v TO w;", **renamed)
    with warnings_of(conn) as warnings:
        run(conn, force=trips, **renamed)
    assert ["lost column v" in warning for warning in warnings] == [True] * (not trips)
    assert {"v", "w"} <= column_types(conn).keys()


def test_a_blocked_widening_is_told_at_once(conn):
    run(conn, "SELECT 1 AS id, 1 AS v, 1 AS w")
    conn.execute("CREATE VIEW report AS SELECT v, w FROM snap")
    with warnings_of(conn) as warnings:
        run(conn, "SELECT 1 AS id, 1::bigint AS v, 1::bigint AS w")
    assert ["cannot be widened" in warning for warning in warnings] == [True, True]
    assert value(conn, "SELECT alerts FROM scd2_status").count("widening_blocked") == 1


def test_partitions_come_and_go(conn, cluster, database, tmp_path):
    conn.execute(f"""
        CREATE TABLE snap (id int, v text, {META}) PARTITION BY RANGE (id);
        CREATE TABLE old PARTITION OF snap FOR VALUES FROM (0) TO (2)""")
    run(conn, "SELECT 1 AS id, 'a' AS v", key="concat(id, '-')", as_of=day(1))
    conn.execute("ALTER TABLE snap DETACH PARTITION old")
    assert rows(conn, "SELECT target::text FROM scd2_status") == [("snap",)]
    call(conn, "scd2_alter", "snap", time_zone="Europe/Paris")
    conn.execute("""
        ALTER TABLE snap ATTACH PARTITION old FOR VALUES FROM (0) TO (2);
        CREATE TABLE new (LIKE snap);
        ALTER TABLE snap ATTACH PARTITION new DEFAULT;
        ALTER TABLE snap RENAME TO renamed""")
    cluster.run_client(
        "pg_dump", "-Fc", "--table=renamed|old|new", "-f", tmp_path / "dump", database=database.name
    )
    with fresh_database(cluster) as copy, copy.connect() as restored:
        cluster.run_client("pg_restore", "--exit-on-error", "-d", copy.name, tmp_path / "dump")
        both = {"source": "SELECT generate_series(1, 2) AS id, 'a' AS v", "target": "renamed", "key": None}
        refused(restored, "55000", "Europe/Paris", time_zone="UTC", **both)
        assert run(restored, **both) == {"inserted": 1, "unchanged": 1}
