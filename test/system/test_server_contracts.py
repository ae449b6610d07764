"""What the server promises of SQL also holds where scd2 goes around the executor."""

import os
import subprocess

import pytest

from harness.database import fresh_database, rows, value
from harness.installation import PG_CONFIG
from support.history import assert_current, make_source, run


def test_direct_scans_are_counted(conn):
    make_source(conn, 5000)
    run(conn)
    counters = """SELECT pg_stat_get_xact_tuples_returned(%(t)s::regclass),
                         pg_stat_get_xact_blocks_fetched(%(t)s::regclass)"""
    for table, call in [("src", "scd2_snapshot('src', 'snap')"), ("snap", "scd2_diff(NULL::snap, now())")]:
        with conn.transaction():
            conn.execute("SET LOCAL scd2.recent_rows = off")
            tuples, blocks = conn.execute(counters, {"t": table}).fetchone()
            conn.execute(f"SELECT FROM {call}")
            tuples_after, blocks_after = conn.execute(counters, {"t": table}).fetchone()
        assert tuples_after - tuples == 5000
        assert blocks_after - blocks >= value(conn, "SELECT pg_relation_size(%s) / 8192", table)


def test_every_tracked_statement_has_a_text(new_cluster):
    cluster = new_cluster(
        {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.track": "all"}
    )
    with fresh_database(cluster) as database, database.connect() as conn:
        conn.execute("CREATE EXTENSION pg_stat_statements")
        make_source(conn)
        run(conn)
        run(conn)
        conn.execute("""SELECT FROM scd2_changes(NULL::snap); SELECT FROM scd2_history('snap', 1);
                        SELECT FROM scd2_join(NULL::snap, NULL::snap, 'a.id = b.id');
                        SELECT FROM scd2_current(NULL::snap) WITH ORDINALITY""")
        assert rows(
            conn, "SELECT count(*) > 5, count(*) FILTER (WHERE query = '') FROM pg_stat_statements"
        ) == [(True, 0)]


AUDITOR = """
#include "postgres.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "utils/lsyscache.h"
PG_MODULE_MAGIC;

#if PG_VERSION_NUM >= 160000
typedef RTEPermissionInfo Entry;
static bool audit(List *range_table, List *entries, bool report)
#else
typedef RangeTblEntry Entry;
static bool audit(List *entries, bool report)
#endif
{
    ListCell *cell;
    foreach (cell, entries) {
        Entry *entry = lfirst(cell);
        if (entry->requiredPerms & ACL_SELECT) elog(NOTICE, "select %s", get_rel_name(entry->relid));
        if (entry->requiredPerms & ACL_INSERT) elog(NOTICE, "insert %s", get_rel_name(entry->relid));
        if (entry->requiredPerms & ACL_UPDATE) elog(NOTICE, "update %s", get_rel_name(entry->relid));
    }
    return true;
}

PGDLLEXPORT void _PG_init(void);
void _PG_init(void) { ExecutorCheckPerms_hook = audit; }
"""


def test_an_auditing_extension_hears_of_every_read_and_write(installation, conn):
    library = installation.pkglibdir / "auditor.so"
    settings = subprocess.check_output([PG_CONFIG, "--cc", "--bindir", "--includedir-server"], text=True)
    compiler, bindir, headers = settings.splitlines()
    subprocess.run(
        [*compiler.split(), "-shared", "-fPIC", "-I", headers, "-o", library, "-xc", "-"],
        env={"PATH": f"{bindir}:{os.environ['PATH']}"},  # conda keeps its compiler there
        input=AUDITOR,
        text=True,
        check=True,
    )
    library.chmod(0o755)
    make_source(conn)
    heard = set()
    conn.add_notice_handler(lambda notice: heard.add(notice.message_primary))
    conn.execute("LOAD 'auditor'")
    run(conn)
    assert heard >= {"select src", "insert snap"}
    conn.execute("UPDATE src SET v = 'new'")
    heard.clear()
    run(conn)
    assert heard >= {"select src", "select snap", "insert snap", "update snap"}
    heard.clear()
    conn.execute("SELECT FROM scd2_diff(NULL::snap, now())")
    assert "select snap" in heard


def test_a_lookup_leaves_other_statements_their_plans(conn):
    make_source(conn)
    run(conn)
    conn.execute("""
        CREATE FUNCTION noted() RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
            BEGIN RAISE NOTICE 'planned'; RETURN 1; END $$;
        PREPARE other AS SELECT noted() FROM src""")
    plans = []
    conn.add_notice_handler(lambda notice: plans.append(notice.message_primary))
    for statement in ["SELECT FROM scd2_current(NULL::snap)", "ANALYZE snap"] * 2:
        conn.execute("EXECUTE other")
        conn.execute(statement)
    assert plans == ["planned"]


def finder(conn):
    return value(conn, "SELECT finder FROM scd2_runs ORDER BY run_id DESC LIMIT 1")


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("SELECT oid AS id, reltuples AS v FROM pg_class WHERE relname = 'src'", "ANALYZE src"),
        ("SELECT is_called AS id, last_value AS v FROM counter", "SELECT setval('counter', 7, false)"),
    ],
    ids=["catalog", "sequence"],
)
def test_a_row_that_is_updated_in_place_gets_a_version(conn, source, change):
    make_source(conn)
    conn.execute("CREATE SEQUENCE counter")
    run(conn, source)
    run(conn, source)
    conn.execute(change)
    assert run(conn, source) == {"updated": 1}


@pytest.mark.parametrize(
    ("condition", "change"),
    [
        (
            "(to_tsvector('words', word) @@ 'cat') = (v = 1)",
            "ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH simple",
        ),
        ("(pair IS NOT NULL) = (v = 1)", "ALTER TYPE pair ADD ATTRIBUTE y int"),
        ("(src.* IS NOT NULL) = (v = 1)", "ALTER TABLE src ADD extra int"),
        ("(xmax = '0') = (v = 1)", "SELECT FROM src FOR SHARE"),
        (
            "(at AT TIME ZONE 'IST' > '2024-01-01 03:00') = (v = 2)",
            "SET timezone_abbreviations = 'India'",
        ),
    ],
    ids=["text search", "composite", "whole row", "system column", "zone"],
)
def test_a_filter_that_turns_to_another_old_row_gives_a_version(conn, condition, change):
    conn.execute("""
        CREATE TEXT SEARCH CONFIGURATION words (COPY = english);
        CREATE TYPE pair AS (x int);
        CREATE TABLE src AS SELECT 1 AS id, v, 'cats' AS word, ROW(1)::pair AS pair,
                                   timestamptz '2024-01-01 00:00+00' AS at
        FROM generate_series(1, 2) AS v""")
    source = f"SELECT id, v FROM src WHERE {condition}"
    run(conn, source)
    run(conn, source)
    conn.execute(change)
    assert run(conn, source) == {"updated": 1}
    assert_current(conn, source=f"({source}) AS s")


def test_a_plain_filter_still_allows_recent_rows(conn):
    make_source(conn)
    source = "SELECT * FROM src WHERE id % 2 = 1 AND (v LIKE 'v%' OR v IS NULL) AND id::numeric IN (1.0, 3.0)"
    for _ in range(3):
        run(conn, source)
    assert finder(conn) == "recent rows"


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("'sad'::mood", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
        ("'{sad}'::mood[]", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
        ("'{sad}'::feeling[]", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
        ("ROW(1, 2)::pair", "ALTER TYPE pair DROP ATTRIBUTE y"),
    ],
)
def test_every_row_is_compared_after_its_type_has_changed(conn, column, change):
    conn.execute(f"""
        CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood; CREATE TYPE pair AS (x int, y int);
        CREATE TABLE src AS SELECT 1 AS id, {column} AS v""")
    for _ in range(3):
        run(conn)
    assert finder(conn) == "recent rows"
    conn.execute(change)
    run(conn)
    assert finder(conn) == "fingerprint"
    assert_current(conn, "id, v::text")
