"""Names and values stay data in every generated statement."""

import pytest
from psycopg import sql

from harness.database import rows, value
from support.history import run

NAMES = [
    "it's",
    'a "quoted" name',
    "back\\slash",
    "a, b",
    "a.b",
    "{table}",
    "%s %n %1$I",
    "$1 $$ -- /*",
    "); SELECT 1/0; --",
    " padded ",
    "line\nbreak",
    "select",
    "NULL",
    "all",
    "x" * 63,
    "é" * 31,
    "🙂" * 15,
    # What the generated statements use themselves.
    "t",
    "c",
    "k",
    "source",
    "tid",
    "valid_to",
    "part0",
    "scd2_changes",
    "scd2_keys",
]


def quoted(name):
    return sql.Identifier(name).as_string()


@pytest.mark.parametrize("role", ["key", "tracked", "untracked", "meta"])
@pytest.mark.parametrize("name", NAMES)
def test_a_name_in_every_place(module_conn, name, role):
    """The name is that of the source, its schema, the target and one column. A rule forces the SQL paths."""
    conn = module_conn
    names = {"key": "id", "tracked": "v", "untracked": "w", "meta": "until"} | {role: name}
    key, tracked, untracked, meta = map(quoted, names.values())
    source, target = f"{quoted(name)}.{quoted(name)}", f"history.{quoted(name)}"
    call = {
        "source": source,
        "target": target,
        "key": [names["key"], f"{key} || {sql.quote(name)}"],
        "untracked_cols": [names["untracked"]],
        "overwrite_untracked": True,
        "meta_columns": {"dbt_valid_to": names["meta"]},
    }
    text = sql.quote(name)
    with conn.transaction(force_rollback=True):
        conn.execute(f"""
            CREATE SCHEMA {quoted(name)};
            CREATE TABLE {source} AS
            SELECT n AS {key}, {text} AS {untracked} FROM generate_series(1, 3) AS n""")
        assert run(conn, **call) == {"inserted": 3}
        conn.execute(f"""
            CREATE RULE idle AS ON DELETE TO {target} DO NOTHING;
            ALTER TABLE {source} ADD {tracked} text, ALTER {key} TYPE bigint;
            UPDATE {source} SET {tracked} = {text} WHERE {key} = 1;
            UPDATE {source} SET {untracked} = 'other' WHERE {key} = 2;
            UPDATE {source} SET {key} = 4 WHERE {key} = 3""")
        call |= {"hard_deletes": "new_record", "delete_scope": f"{quoted(name)}.{untracked} = {text}"}
        counts = {"inserted": 1, "updated": 1, "deleted": 1, "overwritten": 1}
        assert run(conn, dry_run=True, **call) == counts
        assert run(conn, **call) == counts
        assert run(conn, **call | {"key": None}) == {"unchanged": 3}
        assert rows(
            conn, f"SELECT {key}, {tracked}, {untracked} FROM {target} WHERE {meta} IS NULL ORDER BY 1"
        ) == [
            (1, name, name),
            (2, None, "other"),
            (3, None, name),
            (4, None, name),
        ]


def test_long_names_that_start_alike_get_indexes_of_their_own(conn):
    key = "k" * 63
    for last in "ab":
        run(conn, f"SELECT 1 AS {key}", "t" * 62 + last, key)
    assert value(conn, "SELECT count(*) FROM pg_indexes WHERE tablename LIKE 'ttt%'") == 4


def test_a_name_that_is_too_long_is_cut_as_in_sql(conn):
    source, name = f"SELECT 1 AS {'k' * 70}", "é" * 40
    assert run(conn, source, name, "k" * 70) == {"inserted": 1}
    assert run(conn, source, name, "k" * 70) == {"unchanged": 1}


def test_old_style_strings(conn):
    source = "SELECT 1 AS id, 2 AS v"
    run(conn, source, key=r"id || E'\\'")
    conn.execute("SET standard_conforming_strings = off")
    assert run(conn, source, key=r"id || E'\\'", hard_deletes="new_record") == {"unchanged": 1}
    conn.execute("RESET standard_conforming_strings")
    assert run(conn, source, key=r"id || '\'") == {"unchanged": 1}
