"""Every type as a value, and as a key if it has an equality."""

import psycopg
import pytest
from psycopg import sql

from harness.database import fresh_database, rows, value
from support.history import assert_current, assert_sound, column_types, need_caseless_collation, refused, run

NUMBERS = ("1", "2")
WORDS = ("it's", 'a "b" \\ |')
DATES = ("2024-01-02", "2024-02-01")

# Two unequal values of each type.
SAMPLES = {
    **dict.fromkeys(
        ["int2", "int4", "int8", "oid", "xid", "xid8", "cid", "money", "json", "jsonb", "jsonpath"], NUMBERS
    ),
    **dict.fromkeys(["text", "varchar", "bpchar", "name", "refcursor"], WORDS),
    **dict.fromkeys(["date", "timestamp", "timestamptz"], DATES),
    **dict.fromkeys(["float4", "float8", "numeric"], ("NaN", "0.1")),
    **dict.fromkeys(["bit", "varbit"], ("101", "1010")),
    **dict.fromkeys(["time", "timetz", "interval"], ("01:00", "02:00")),
    **dict.fromkeys(["inet", "cidr"], ("192.0.2.0/24", "2001:db8::/32")),
    **dict.fromkeys(["macaddr", "macaddr8"], ("00:00:5e:00:53:01", "00:00:5e:00:53:02")),
    **dict.fromkeys(["int2vector", "oidvector"], ("1 2", "2 1")),
    **dict.fromkeys(["tsvector", "tsquery", "xml"], ("cat", "dog")),
    **dict.fromkeys(["point", "tid"], ("(1,2)", "(2,1)")),
    # Their = operators compare only areas or lengths, and would call these equal.
    **dict.fromkeys(["box", "lseg", "path", "polygon", "line"], ("(0,0),(1,2)", "(0,0),(2,1)")),
    "circle": ("<(0,0),1>", "<(5,5),1>"),
    **dict.fromkeys(["pg_snapshot", "txid_snapshot"], ("10:20:", "10:20:15")),
    **dict.fromkeys(["int4range", "int8range", "numrange"], ("empty", "[1,5)")),
    **dict.fromkeys(["daterange", "tsrange", "tstzrange"], ("empty", "[2024-01-02,)")),
    **dict.fromkeys(["int4multirange", "int8multirange", "nummultirange"], ("{}", "{[1,5)}")),
    **dict.fromkeys(["datemultirange", "tsmultirange", "tstzmultirange"], ("{}", "{[2024-01-02,)}")),
    "bool": ("t", "f"),
    "char": ("a", "\\377"),
    "bytea": ("\\x00", "\\x0000"),
    "uuid": ("0" * 32, "0" * 31 + "1"),
    "pg_lsn": ("0/1", "1/0"),
    "aclitem": ("postgres=r/postgres", "postgres=w/postgres"),
    "regclass": ("pg_class", "scd2_runs"),
    "regtype": ("int4", "mood"),
    "regproc": ("now", "pi"),
    "regprocedure": ("now()", "pi()"),
    "regoper": ("||/", "|/"),
    "regoperator": ("+(int4,int4)", "-(int4,int4)"),
    "regconfig": ("english", "simple"),
    "regdictionary": ("english_stem", "simple"),
    "regnamespace": ("public", "pg_catalog"),
    "regrole": ("postgres", "pg_monitor"),
    "regcollation": ('"C"', '"POSIX"'),
    # Not built in.
    "citext": ("Cat", "Dog"),
    "hstore": ("a=>1", "a=>2"),
    "ltree": ("a.b", "a.c"),
    "mood": ("calm", "it's"),
    "positive": NUMBERS,
    "positives": ("{1}", "{1,2}"),
    "pair": ("(,)", "(1,a)"),
    "document": ("(1,1)", "(1,2)"),
    "moods": ("empty", "[calm,)"),
}

# No text converts to these. They hold the server's own statistics and index entries.
INTERNAL = {"pg_node_tree", "pg_ndistinct", "pg_dependencies", "pg_mcv_list", "gtsvector"}
INTERNAL |= {"pg_brin_bloom_summary", "pg_brin_minmax_multi_summary"}


@pytest.fixture(scope="module")
def typed(module_conn):
    module_conn.execute("""
        CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
        CREATE TYPE mood AS ENUM ('calm', 'it''s');
        CREATE DOMAIN positive AS numeric(5, 1) CHECK (VALUE > 0);
        CREATE DOMAIN positives AS positive[];
        CREATE TYPE pair AS (n positive, t text);
        CREATE TYPE document AS (n int, body json);
        CREATE TYPE moods AS RANGE (subtype = mood)""")
    return module_conn


@pytest.fixture
def conn(typed):
    typed.execute("RESET ALL; DROP TABLE IF EXISTS src, snap")
    return typed


def test_every_built_in_type_has_samples(conn):
    built_in = rows(
        conn,
        """SELECT typname FROM pg_type t WHERE typnamespace = 'pg_catalog'::regnamespace
           AND typtype NOT IN ('p', 'c') AND NOT EXISTS (SELECT FROM pg_type WHERE typarray = t.oid)""",
    )
    assert {name for (name,) in built_in} - SAMPLES.keys() == INTERNAL


def has_equality(conn, expression):
    try:
        conn.execute(f"SELECT DISTINCT {expression}")
    except psycopg.errors.UndefinedFunction:
        return False
    return True


@pytest.fixture(params=["{0}", 'ARRAY[{0}, NULL]::"{1}"[]'], ids=["scalar", "array"])
def samples(request, name):
    return [request.param.format(f'{sql.quote(text)}::"{name}"', name) for text in SAMPLES[name]]


@pytest.mark.parametrize("name", SAMPLES)
def test_as_a_value(conn, samples):
    a, b = samples
    conn.execute(f"CREATE TABLE src (id, v) AS VALUES (1, {a}), (2, {a}), (3, {b}), (4, NULL), (5, NULL)")
    assert run(conn) == {"inserted": 5}
    conn.execute(f"UPDATE src SET v = CASE id WHEN 1 THEN {a} WHEN 2 THEN {b} WHEN 4 THEN {a} END")
    assert run(conn) == {"updated": 3, "unchanged": 2}
    assert run(conn, "TABLE src ORDER BY id") == {"unchanged": 5}
    assert_current(conn)


@pytest.mark.parametrize("name", SAMPLES)
def test_as_a_key(conn, samples):
    a, b = samples
    conn.execute(f"CREATE TABLE src (id, v) AS VALUES ({a}, 1), ({b}, 2)")
    if not has_equality(conn, a):
        refused(conn, "42804", "no equality")
        return
    assert run(conn) == {"inserted": 2}
    conn.execute("DELETE FROM src WHERE v = 2; UPDATE src SET v = 3")
    assert run(conn, hard_deletes="invalidate") == {"updated": 1, "deleted": 1}
    conn.execute(f"INSERT INTO src VALUES ({b}, 4)")
    assert run(conn) == {"inserted": 1, "unchanged": 1}
    assert_current(conn)
    assert_sound(conn, "id::text")
    changes = "SELECT (before).v, (after).v FROM scd2_changes(NULL::snap, '-infinity') ORDER BY 1, 2"
    assert rows(conn, changes) == [(1, 3), (2, None), (None, 1), (None, 2), (None, 4)]
    conn.execute(f"INSERT INTO src VALUES ({a}, 5)")
    refused(conn, "23505")


def test_an_internal_type_as_a_value(conn):
    source = "SELECT oid AS id, ev_action AS v FROM pg_rewrite ORDER BY oid LIMIT 5"
    assert run(conn, source) == {"inserted": 5}
    assert run(conn, source) == {"unchanged": 5}


EQUAL_SPELLINGS = [
    ("1.0", "1.00"),
    ("'0'::float8", "'-0'::float8"),
    ("'a'::bpchar", "'a  '::bpchar"),
    ("interval '1 day'", "interval '24 hours'"),
    ("'[1.0]'::jsonb", "'[1.00]'::jsonb"),
    ("ARRAY[1.0]", "ARRAY[1.00]"),
    ("numrange(1.0, 2)", "numrange(1.00, 2)"),
    ("'Cat'::citext", "'CAT'::citext"),
    ("ARRAY['Cat'::citext]", "ARRAY['CAT'::citext]"),
    ("'Cat' COLLATE caseless", "'CAT' COLLATE caseless"),
    ("'Cat'::varchar COLLATE caseless", "'CAT'::varchar COLLATE caseless"),
    ("ARRAY['Cat'] COLLATE caseless", "ARRAY['CAT'] COLLATE caseless"),
]


@pytest.mark.parametrize(("a", "b"), EQUAL_SPELLINGS)
def test_equal_values_are_one_value_and_one_key(conn, a, b):
    if "caseless" in a:
        need_caseless_collation(conn)
    run(conn, f"SELECT {a} AS id, {a} AS v")
    assert run(conn, f"SELECT {b} AS id, {b} AS v", hard_deletes="invalidate") == {"unchanged": 1}
    assert run(conn, f"SELECT {b} AS id", deleted_when="true") == {"deleted": 1}
    # Only the key's past can tell that this start would overlap.
    run(conn, f"SELECT {b} AS id", updated_at="date '2020-01-01'")
    assert_sound(conn)
    both = f"SELECT {a} AS id UNION ALL SELECT {b}"
    refused(conn, "23505", source=both)
    refused(conn, "23505", source=both, target="missing")


def test_nothing_stored_can_reject_a_later_value(conn):
    conn.execute("""
        CREATE TABLE src (id positive, list positives, code char(2), flags bit(2), price numeric(3, 1),
                          at timestamp(0), label varchar(2) COLLATE "POSIX" NOT NULL DEFAULT '')""")
    run(conn)
    assert list(column_types(conn).values())[:7] == [
        "numeric",
        "numeric[]",
        "bpchar",
        '"bit"',
        "numeric",
        "timestamp without time zone",
        "character varying",
    ]
    conn.execute("INSERT INTO snap (id, list, label) VALUES (-1, '{-1}', NULL)")
    assert value(conn, "SELECT pg_collation_for(label) FROM snap") == '"POSIX"'


@pytest.mark.parametrize(
    "key",
    [
        "at",
        "day",
        "span",
        "ratio",
        "raw",
        "class",
        "days",
        "day || '-' || ratio",
        "concat(at, span, raw, class)",
    ],
)
def test_keys_and_ids_do_not_depend_on_settings(conn, key):
    conn.execute("""
        CREATE TABLE src AS
        SELECT timestamptz '2024-01-02 03:00+00' AS at, date '2024-01-02' AS day,
               interval '1 day -2 s' AS span,
               0.1::float8 + 0.2 AS ratio, bytea '\\x01' AS raw, 'scd2_runs'::regclass AS class,
               '{[2024-01-02,)}'::datemultirange AS days""")
    call = {"source": "public.src", "target": "public.snap", "key": key, "as_of": "2024-03-01 00:00+00"}
    run(conn, **call)
    usual = value(conn, "SELECT dbt_scd_id FROM snap")
    conn.execute("""
        SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German'; SET IntervalStyle = 'sql_standard';
        SET extra_float_digits = -5; SET bytea_output = 'escape'; SET quote_all_identifiers = on""")
    counts = "SELECT inserted, unchanged FROM scd2_snapshot(%s, %s, %s, as_of => %s)"
    assert rows(conn, counts, *call.values()) == [(0, 1)]
    conn.execute("TRUNCATE snap")
    assert rows(conn, counts, *call.values()) == [(1, 0)]
    assert value(conn, "SELECT dbt_scd_id FROM snap") == usual


@pytest.mark.parametrize("storage", ["EXTERNAL", "EXTENDED"])
def test_values_of_ten_megabytes(conn, storage):
    conn.execute(f"""
        CREATE TABLE src (id int, v text, j json);
        ALTER TABLE src ALTER v SET STORAGE {storage}, ALTER j SET STORAGE {storage};
        INSERT INTO src SELECT id, repeat('0123456789', 1000000), to_json(repeat('x', 100000))
        FROM generate_series(1, 2) AS id""")
    assert run(conn) == {"inserted": 2}
    assert run(conn, "SELECT id, v || '' AS v, j::text::json AS j FROM src") == {"unchanged": 2}
    conn.execute("UPDATE src SET v = v || '!' WHERE id = 1; DELETE FROM src WHERE id = 2")
    assert run(conn, hard_deletes="new_record") == {"updated": 1, "deleted": 1}
    # The history must hold values of its own, not pointers into the source's storage.
    conn.execute("DROP TABLE src")
    assert rows(conn, "SELECT id, length(v), right(v, 1) FROM snap ORDER BY id, dbt_valid_from") == [
        (1, 10_000_000, "9"),
        (1, 10_000_001, "!"),
        (2, 10_000_000, "9"),
        (2, 10_000_000, "9"),
    ]


def test_a_compressed_key_matches_a_plain_one(conn):
    conn.execute("CREATE TABLE src AS SELECT repeat('k', 2500) AS id, 1 AS v")
    run(conn)
    assert run(conn, "SELECT repeat('k', 2500) AS id, 1 AS v", hard_deletes="invalidate") == {"unchanged": 1}


@pytest.mark.parametrize(
    ("encoding", "word"), [("LATIN1", "Été"), ("WIN1251", "Ключ"), ("EUC_JP", "履歴表"), ("SQL_ASCII", "Été")]
)
def test_other_encodings(cluster, encoding, word):
    options = f"TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'"
    with fresh_database(cluster, options) as database, database.connect(client_encoding="UTF8") as conn:
        conn.execute(f"""CREATE TABLE "{word}" AS SELECT '{word}' AS "{word}", 1 AS v""")
        call = {"source": f'"{word}"', "target": f'"{word}2"', "key": f"{word}, v > 0"}
        run(conn, as_of="2024-01-01", **call)
        conn.execute(f'UPDATE "{word}" SET v = 2')
        assert run(conn, **call) == {"updated": 1}
        assert value(conn, f"""SELECT md5('{word}|true|2024-01-01 00:00:00+00') IN
                               (SELECT dbt_scd_id FROM "{word}2")""")  # fmt: skip
        refused(conn, "42703", word, **call | {"cols": f'"x{word * 30}"'})
        refused(conn, "23505", word, source=f"SELECT repeat('{word}', 99) AS id FROM (VALUES (1), (2)) AS t")
