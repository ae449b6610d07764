"""Every kind of source and of target gives the same history."""

import psycopg
import pytest

from harness.database import rows, value
from support.history import LIFE, META, column_types, day, live_through_changes, make_source, run, timeline

ROWS = "INSERT INTO src VALUES (1, 'v1'), (2, 'v2'), (3, 'v3')"
PLAIN = f"CREATE TABLE src (id int, v text); {ROWS}"

# How to make src, and what to name as the source.
SOURCES = {
    "view": (f"{PLAIN}; CREATE VIEW s AS TABLE src", "s"),
    "barrier view": (f"{PLAIN}; CREATE VIEW s WITH (security_barrier) AS TABLE src", "s"),
    "function": (
        f"{PLAIN}; CREATE FUNCTION s() RETURNS SETOF src LANGUAGE sql AS 'TABLE src'",
        "SELECT * FROM s()",
    ),
    "filter on whole rows and system columns": (
        PLAIN,
        "SELECT * FROM src WHERE to_jsonb(src) ? 'v' AND tableoid = 'src'::regclass AND ctid::text <> ''",
    ),
    "expanded arrays": (
        f"""{PLAIN}; CREATE FUNCTION list(int) RETURNS int[] LANGUAGE plpgsql
                AS 'DECLARE list int[]; BEGIN list[1] := $1; RETURN list; END'""",
        "SELECT *, list(id) FROM src",
    ),
    "temporary": (f"CREATE TEMP TABLE src (id int, v text); {ROWS}", "src"),
    "unlogged": (f"CREATE UNLOGGED TABLE src (id int, v text); {ROWS}", "src"),
    "dropped and added columns": (
        """CREATE TABLE src (gone text, id int); INSERT INTO src VALUES ('x', 1), ('x', 2), ('x', 3);
           ALTER TABLE src DROP gone, ADD v text DEFAULT 'v3'; UPDATE src SET v = 'v' || id WHERE id < 3""",
        "src",
    ),
    "generated column": (f"{PLAIN}; ALTER TABLE src ADD g int GENERATED ALWAYS AS (id * 2) STORED", "src"),
    "partitioned": (
        f"""CREATE TABLE src (id int, v text) PARTITION BY LIST (v);
            CREATE TABLE reordered (gone int, v text, id int); ALTER TABLE reordered DROP gone;
            ALTER TABLE src ATTACH PARTITION reordered FOR VALUES IN ('v1', 'v3');
            CREATE TABLE rest PARTITION OF src DEFAULT PARTITION BY HASH (id);
            CREATE TABLE even PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 0);
            CREATE TABLE odd PARTITION OF rest FOR VALUES WITH (MODULUS 2, REMAINDER 1); {ROWS}""",
        "src",
    ),
    "inherited": (
        """CREATE TABLE src (id int, v text); CREATE TABLE child (extra int, v text, id int);
           ALTER TABLE child INHERIT src;
           INSERT INTO src VALUES (3, 'v3'); INSERT INTO child VALUES (0, 'v1', 1), (0, 'v2', 2)""",
        "src",
    ),
    "parallel plan": (
        f"""{PLAIN}; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
            SET min_parallel_table_scan_size = 0""",
        "src",
    ),
    "compiled plan": (f"{PLAIN}; SET jit_above_cost = 0", "SELECT id, v || '' AS v FROM src"),
}

TABLE = f"CREATE TABLE snap (id int, v text, {META})"

TARGETS = {
    "by hand": f"CREATE TABLE snap ({META}, gone int, v varchar(9), id bigint); ALTER TABLE snap DROP gone",
    "temporary": TABLE.replace("TABLE", "TEMP TABLE"),
    "unlogged": TABLE.replace("TABLE", "UNLOGGED TABLE"),
    "domains": f"""CREATE DOMAIN n AS int NOT NULL; CREATE DOMAIN t AS text;
        CREATE TABLE snap (id n, v t, {META})""",
    "constraints": f"""{TABLE}; CREATE EXTENSION btree_gist;
        ALTER TABLE snap ADD PRIMARY KEY (dbt_scd_id), ADD CHECK (dbt_valid_from < dbt_valid_to),
            ADD EXCLUDE USING gist (id WITH =, tstzrange(dbt_valid_from, dbt_valid_to) WITH &&)""",
    "referenced": f"""{TABLE}; ALTER TABLE snap ADD UNIQUE (dbt_scd_id);
        CREATE TABLE facts (version text REFERENCES snap (dbt_scd_id))""",
    "partitioned by key": f"""{TABLE} PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF snap FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd ({META}, v text, id int);
        ALTER TABLE snap ATTACH PARTITION odd FOR VALUES WITH (MODULUS 2, REMAINDER 1)""",
    "partitioned by start": f"""{TABLE} PARTITION BY RANGE (dbt_valid_from);
        CREATE TABLE early PARTITION OF snap FOR VALUES FROM (MINVALUE) TO ('{day(2)}');
        CREATE TABLE late PARTITION OF snap DEFAULT""",
    "partitioned by end": f"""{TABLE} PARTITION BY LIST (dbt_valid_to);
        CREATE TABLE open PARTITION OF snap FOR VALUES IN (NULL);
        CREATE TABLE closed PARTITION OF snap DEFAULT""",
    "inherited": f"{TABLE}; CREATE TABLE archive () INHERITS (snap)",
    "published": f"{TABLE}; CREATE PUBLICATION history FOR TABLE snap",
    "with a rule": f"""{TABLE}; CREATE TABLE seen (id int);
        CREATE RULE note AS ON UPDATE TO snap DO ALSO INSERT INTO seen VALUES (OLD.id)""",
}


@pytest.mark.parametrize("kind", SOURCES)
def test_sources(conn, kind):
    setup, source = SOURCES[kind]
    conn.execute(setup)
    live_through_changes(conn, source)
    assert timeline(conn) == LIFE


def test_a_materialized_view(conn):
    conn.execute(f"{PLAIN}; CREATE MATERIALIZED VIEW s AS TABLE src; CREATE UNIQUE INDEX ON s (id)")
    ways = iter(["CONCURRENTLY", ""])
    live_through_changes(
        conn, "s", edit=lambda edit: conn.execute(f"{edit}; REFRESH MATERIALIZED VIEW {next(ways)} s")
    )
    assert timeline(conn) == LIFE


def test_a_materialized_view_without_data_is_not_an_empty_source(conn):
    conn.execute(f"{PLAIN}; CREATE MATERIALIZED VIEW s AS TABLE src")
    run(conn, "s")
    conn.execute("REFRESH MATERIALIZED VIEW s WITH NO DATA")
    with pytest.raises(psycopg.Error, match="has not been populated"):
        run(conn, "s", hard_deletes="invalidate", force=True)


@pytest.mark.parametrize("source", ["remote", "mixed"])
def test_a_foreign_table(conn, database, source):
    cluster = database.cluster
    conn.execute(f"""
        {PLAIN}; CREATE EXTENSION postgres_fdw;
        CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{cluster.host}', port '{cluster.port}', dbname '{database.name}', fetch_size '2');
        CREATE USER MAPPING FOR CURRENT_USER SERVER here OPTIONS (user '{conn.info.user}');
        CREATE TABLE mixed (id int, v text) PARTITION BY RANGE (id);
        CREATE TABLE local PARTITION OF mixed FOR VALUES FROM (100) TO (200);
        CREATE FOREIGN TABLE remote PARTITION OF mixed DEFAULT SERVER here OPTIONS (table_name 'src')""")
    live_through_changes(conn, source)
    assert timeline(conn) == LIFE


@pytest.mark.parametrize(
    ("condition", "change"),
    [
        ("n = 1", "CREATE OR REPLACE VIEW s AS SELECT id, v FROM src WHERE n = 2"),
        ("n = current_setting('my.n')::int", "SET my.n = 2"),
        ("n = (SELECT min(n) FROM wanted)", "UPDATE wanted SET n = 2"),
        ("is_wanted(n)", "UPDATE wanted SET n = 2"),
        ("n = constant()", "CREATE OR REPLACE FUNCTION constant() RETURNS int IMMUTABLE RETURN 2"),
    ],
)
def test_a_filter_that_comes_to_pick_other_old_rows(conn, condition, change):
    conn.execute(f"""
        CREATE TABLE src (id, v, n) AS VALUES (1, 'a', 1), (1, 'b', 2);
        CREATE TABLE wanted AS SELECT 1 AS n; SET my.n = 1;
        CREATE FUNCTION constant() RETURNS int IMMUTABLE RETURN 1;
        CREATE FUNCTION is_wanted(int) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN $1 IN (TABLE wanted); END';
        CREATE VIEW s AS SELECT id, v FROM src WHERE {condition}""")
    run(conn, "s")
    assert run(conn, "s") == {"unchanged": 1}
    conn.execute(change)
    assert run(conn, "s") == {"updated": 1}


def test_the_source_is_evaluated_once(conn):
    conn.execute(f"{PLAIN}; CREATE SEQUENCE calls")
    live_through_changes(conn, "SELECT * FROM src WHERE (SELECT nextval('calls')) > 0")
    assert value(conn, "SELECT last_value FROM calls") == 5


@pytest.mark.parametrize("meddling", ["ALTER TABLE snap ALTER v TYPE int USING 0", "DROP TABLE snap"])
@pytest.mark.parametrize("volatility", ["VOLATILE", "IMMUTABLE"])
@pytest.mark.parametrize(
    "call", [{}, {"delete_scope": "true", "hard_deletes": "invalidate"}], ids=["heap", "sql"]
)
def test_a_source_that_alters_the_target_fails_the_run(conn, meddling, volatility, call):
    make_source(conn)
    run(conn, as_of=day(1))
    conn.execute(f"""
        CREATE FUNCTION meddle() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
            IF to_regclass('snap') IS NOT NULL THEN {meddling}; END IF;
            RETURN 'new';
        END $$;
        CREATE FUNCTION v() RETURNS text LANGUAGE plpgsql {volatility} AS 'BEGIN RETURN meddle(); END'""")
    with pytest.raises(psycopg.Error) as raised:
        run(conn, "SELECT id + 3 AS id, v() FROM src", **call)
    assert raised.value.sqlstate in ("42804", "42P01", "55006")
    assert timeline(conn) == ["1 v1 1-", "2 v2 1-", "3 v3 1-"]


@pytest.mark.parametrize("kind", TARGETS)
def test_targets(conn, kind):
    make_source(conn)
    conn.execute(TARGETS[kind])
    live_through_changes(conn)
    assert timeline(conn) == LIFE


def test_a_temporary_target_is_created(conn):
    make_source(conn)
    live_through_changes(conn, target="pg_temp.snap")
    assert timeline(conn, table="pg_temp.snap") == LIFE


def test_extra_columns_get_their_defaults(conn):
    make_source(conn)
    conn.execute(f"""{TABLE};
        ALTER TABLE snap ADD surrogate int GENERATED ALWAYS AS IDENTITY, ADD loader text DEFAULT 'cron',
            ADD is_current boolean GENERATED ALWAYS AS (dbt_valid_to IS NULL) STORED""")
    live_through_changes(conn)
    assert rows(
        conn,
        "SELECT count(DISTINCT surrogate), count(loader), count(*) FILTER (WHERE is_current) FROM snap",
    ) == [(6, 6, 4)]


def test_triggers_fire_under_the_callers_search_path(conn):
    make_source(conn)
    conn.execute(f"""{TABLE};
        CREATE TABLE audit (operation text, id int);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO audit VALUES (TG_OP, NEW.id); RETURN NEW; END';
        CREATE TRIGGER note AFTER INSERT OR UPDATE ON snap FOR EACH ROW EXECUTE FUNCTION note()""")
    live_through_changes(conn)
    assert rows(conn, "SELECT operation, array_agg(id ORDER BY id) FROM audit GROUP BY 1 ORDER BY 1") == [
        ("INSERT", [1, 1, 2, 2, 3, 4]),
        ("UPDATE", [1, 2]),
    ]


@pytest.mark.parametrize("event", ["INSERT", "UPDATE"])
def test_a_trigger_that_skips_rows_fails_the_run(conn, event):
    make_source(conn)
    run(conn, as_of=day(1))
    conn.execute(f"""
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
        CREATE TRIGGER skip BEFORE {event} ON snap FOR EACH ROW EXECUTE FUNCTION skip();
        UPDATE src SET v = 'new'""")
    with pytest.raises(psycopg.Error, match="trigger"):
        run(conn)
    assert timeline(conn) == ["1 v1 1-", "2 v2 1-", "3 v3 1-"]


@pytest.mark.parametrize("constraint", ["CHECK (v <> 'new')", "CHECK (dbt_valid_to IS NULL)", "UNIQUE (id)"])
def test_the_users_constraints_hold(conn, constraint):
    make_source(conn)
    run(conn)
    conn.execute(f"ALTER TABLE snap ADD CONSTRAINT mine {constraint}; UPDATE src SET v = 'new'")
    with pytest.raises(psycopg.Error, match=r'violates .* constraint "mine"'):
        run(conn)


def test_a_renamed_and_moved_target_goes_on(conn):
    make_source(conn)
    run(conn, as_of=day(1))
    conn.execute("""
        CREATE SCHEMA moved; ALTER TABLE snap SET SCHEMA moved; ALTER TABLE moved.snap RENAME TO history;
        ALTER TABLE moved.history RENAME id TO number; ALTER TABLE moved.history RENAME dbt_scd_id TO version;
        ALTER TABLE src RENAME id TO number; UPDATE src SET v = 'new' WHERE number = 1""")
    assert run(conn, target="moved.history", key=None, as_of=day(2)) == {"updated": 1, "unchanged": 2}
    assert "dbt_scd_id" not in column_types(conn, "moved.history")
    assert value(conn, "SELECT count(*) FROM scd2_runs WHERE target = 'moved.history'::regclass") == 2


def test_a_partition_added_later_is_indexed_and_can_be_published(conn):
    make_source(conn)
    conn.execute(f"""{TABLE} PARTITION BY RANGE (id); CREATE PUBLICATION everything FOR ALL TABLES;
        ALTER TABLE src REPLICA IDENTITY FULL;
        CREATE TABLE low PARTITION OF snap FOR VALUES FROM (1) TO (4)""")
    run(conn)
    conn.execute("CREATE TABLE high PARTITION OF snap DEFAULT; INSERT INTO src VALUES (4, 'v4')")
    run(conn)
    conn.execute("UPDATE src SET v = 'new'")
    assert run(conn) == {"updated": 4}
    with pytest.raises(psycopg.Error, match="duplicate key"):
        conn.execute("INSERT INTO snap (id) VALUES (4)")


@pytest.mark.parametrize(
    ("edit", "counts"),
    [
        ("DELETE FROM snap WHERE id = 1", {"inserted": 1, "unchanged": 2}),
        ("UPDATE snap SET v = 'erased' WHERE id = 1", {"updated": 1, "unchanged": 2}),
        ("UPDATE snap SET dbt_valid_to = now() WHERE id = 1", {"inserted": 1, "unchanged": 2}),
        ("TRUNCATE snap", {"inserted": 3}),
        ("VACUUM FULL snap", {"unchanged": 3}),
        ("ALTER TABLE snap DROP v", {"updated": 3}),
    ],
)
def test_the_next_run_starts_from_what_a_hand_edit_left(conn, edit, counts):
    make_source(conn)
    run(conn)
    run(conn)
    conn.execute(edit)
    assert run(conn) == counts


def test_dropping_needs_no_cascade(conn):
    make_source(conn)
    live_through_changes(conn)
    run(conn, target="other")
    conn.execute("DROP TABLE other; DROP EXTENSION scd2")
    assert timeline(conn) == LIFE
    conn.execute("CREATE EXTENSION scd2")
    assert run(conn, key=None) == {"unchanged": 4}
