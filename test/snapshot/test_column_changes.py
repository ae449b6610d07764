"""When the source's columns change."""

import pytest

from harness.database import rows, value
from support.history import (
    META,
    assert_sound,
    column_types,
    day,
    make_source,
    refused,
    run,
    timeline,
    warnings_of,
)

# The narrow type, the wide one, what the table then stores, a value that fits both, and one that does not.
WIDENINGS = [
    ("smallint", "integer", "integer", "7", "40000"),
    ("smallint", "numeric", "numeric", "7", "7.5"),
    ("integer", "bigint", "bigint", "7", "3000000000"),
    ("integer", "numeric(20,1)", "numeric", "7", "7.4"),
    ("bigint", "numeric", "numeric", "7", "NaN"),
    ("numeric(4,1)", "numeric(5,2)", "numeric", "7.5", "7.55"),
    ("numeric(4,1)", "numeric(9,1)", "numeric", "7.5", "12345.5"),
    ("numeric(4,1)", "integer", "numeric", "7", "12345"),
    ("varchar(3)", "varchar(9)", "character varying", "abc", "abcdef"),
    ("varchar(3)", "text", "text", "abc", "abc   "),
    ("char(3)", "char(9)", "bpchar", "abc", "abcdef"),
    ("varbit(2)", "varbit(9)", "bit varying", "10", "1010"),
    ("varchar(3)[]", "varchar(9)[]", "character varying[]", "{abc}", "{abcdef}"),
    ("date", "timestamp", "timestamp without time zone", "2024-01-01", "2024-01-01 12:00"),
    ("timestamp(0)", "timestamp", "timestamp without time zone", "2024-01-01", "2024-01-01 12:00:00.4"),
    ("timestamptz(0)", "timestamptz(3)", "timestamp with time zone", "2024-01-01", "2024-01-01 1:00:00.4"),
    ("time(0)", "time", "time without time zone", "12:00", "12:00:00.4"),
    ("interval day", "interval", "interval", "1 day", "1 day 2 hours"),
]
each_widening = pytest.mark.parametrize(("narrow", "wide", "stored", "common", "outsized"), WIDENINGS)


def one_row(value, type_name):
    return f"SELECT 1 AS id, '{value}'::{type_name} AS v"


def holds(conn, *values, type_name):
    stored = rows(conn, f"SELECT v::{type_name}::text FROM snap ORDER BY dbt_valid_from")
    return stored == [rows(conn, f"SELECT '{item}'::{type_name}::text")[0] for item in values]


@each_widening
def test_a_wider_type_widens_the_table_and_a_narrower_is_converted(
    conn, narrow, wide, stored, common, outsized
):
    conn.execute(f"CREATE TABLE snap (id int, v {narrow}, {META})")
    run(conn, one_row(common, narrow))
    assert run(conn, one_row(common, wide), dry_run=True) == {"unchanged": 1}
    assert run(conn, one_row(outsized, wide), dry_run=True) == {"updated": 1}
    assert run(conn, one_row(common, wide)) == {"unchanged": 1}
    assert column_types(conn)["v"] == stored
    assert run(conn, one_row(common, narrow)) == {"unchanged": 1}
    assert run(conn, one_row(outsized, wide)) == {"updated": 1}
    assert run(conn, one_row(common, narrow)) == {"updated": 1}
    assert column_types(conn)["v"] == stored
    assert holds(conn, common, outsized, common, type_name=wide)


@each_widening
def test_under_a_view_the_type_stays_while_values_fit(conn, narrow, wide, stored, common, outsized):
    conn.execute(f"CREATE TABLE snap (id int, v {narrow}, {META}); CREATE VIEW report AS SELECT v FROM snap")
    before = column_types(conn)
    assert run(conn, one_row(common, wide)) == {"inserted": 1}
    assert run(conn, one_row(common, wide)) == {"unchanged": 1}
    refused(conn, "42804", '"v"', "report", source=one_row(outsized, wide))
    assert column_types(conn) == before
    conn.execute("DROP VIEW report")
    assert run(conn, one_row(outsized, wide)) == {"updated": 1}
    assert column_types(conn)["v"] == stored


@pytest.mark.parametrize(
    ("name", "obstacle"),
    [
        ("frozen", "CREATE MATERIALIZED VIEW frozen AS SELECT v FROM snap"),
        ("of_part", "CREATE VIEW of_part AS SELECT v FROM part"),
        ("looked_up", "CREATE VIEW looked_up AS SELECT v FROM scd2_current(NULL::snap)"),
        ("positive", "CREATE POLICY positive ON snap USING (v > 0)"),
        ("total", "CREATE FUNCTION total() RETURNS bigint RETURN (SELECT sum(v) FROM snap)"),
        ("twice", "ALTER TABLE snap ADD twice int GENERATED ALWAYS AS (v % 2) STORED"),
        ("feed", "CREATE PUBLICATION feed FOR TABLE part WHERE (v > 0)"),
        ("part", "DROP TABLE part; CREATE TABLE part PARTITION OF snap DEFAULT PARTITION BY HASH (v);"
                 "CREATE TABLE leaf PARTITION OF part FOR VALUES WITH (MODULUS 1, REMAINDER 0)"),
        ("watch", "CREATE TRIGGER watch BEFORE UPDATE OF v ON snap "
                  "FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"),
    ],
)  # fmt: skip
def test_whatever_else_blocks_widening_counts_as_a_view(conn, name, obstacle):
    conn.execute(f"""
        CREATE TABLE snap (id int, v int, {META}) PARTITION BY RANGE (id);
        CREATE TABLE part PARTITION OF snap DEFAULT;
        {obstacle}""")
    assert run(conn, one_row(1, "bigint")) == {"inserted": 1}
    assert run(conn, one_row(2, "bigint")) == {"updated": 1}
    refused(conn, "42804", name, source=one_row(2**40, "bigint"))


def test_a_view_of_other_columns_blocks_nothing(conn):
    run(conn, one_row(1, "int"))
    conn.execute("""
        CREATE VIEW ids AS SELECT id FROM snap;
        CREATE INDEX ON snap (v);
        ALTER TABLE snap ADD CHECK (v > 0), ALTER v SET DEFAULT 1;
        CREATE STATISTICS both_columns ON id, v FROM snap""")
    assert run(conn, one_row(2**40, "bigint")) == {"updated": 1}


@pytest.mark.parametrize(
    ("old", "new", "item"),
    [
        ("integer", "text", "7"),
        ("text", "integer", "7"),
        ("real", "double precision", "7.5"),
        ("numeric", "double precision", "7.5"),
        ("timestamp without time zone", "timestamp with time zone", "2024-01-01"),
        ("date", "timestamp with time zone", "2024-01-01"),
        ("json", "jsonb", "7"),
        ("integer[]", "bigint[]", "{7}"),
        ("text", "uuid", "00000000-0000-0000-0000-000000000007"),
        ("boolean", "integer", "1"),
        ("text", "bit(3)", "101"),
        ("integer", "uuid", None),
    ],
)
def test_any_other_type_is_refused_with_the_statement_that_resolves_it(conn, old, new, item):
    def source(type_name):
        return one_row(item, type_name) if item else f"SELECT 1 AS id, NULL::{type_name} AS v"

    run(conn, source(old))
    hint = refused(conn, "42804", '"v"', old, new, source=source(new)).message_hint
    conn.execute(hint[hint.index("ALTER TABLE") :])
    assert run(conn, source(new)) == {"unchanged": 1}


@pytest.mark.parametrize(
    ("key", "narrow", "wide"),
    [
        ("id", "int", "bigint"),
        ("id", "int", "numeric"),
        ("id || '-' || v", "int", "bigint"),
        ("id || '-' || v", "varchar", "text"),
        ("coalesce(id, 0), v", "smallint", "numeric"),
        ("coalesce(id, ''), v", "varchar", "text"),
        ("id + 1", "int", "numeric"),
        ("id::bigint", "int", "bigint"),
        ("id::text", "varchar", "text"),
        ("md5(coalesce(id::text, '') || v)", "int", "bigint"),
        ("abs(id)", "int", "bigint"),
        ("id % 10", "smallint", "bigint"),
    ],
)
def test_a_key_survives_widening(conn, key, narrow, wide):
    source = "SELECT 1::{} AS id, 'a' AS v, {} AS w"
    run(conn, source.format(narrow, 1), key=key)
    assert run(conn, source.format(wide, 2), key=key) == {"updated": 1}
    assert run(conn, source.format(wide, 3), key=key) == {"updated": 1}
    assert run(conn, source.format(narrow, 3), key=None) == {"unchanged": 1}
    assert value(conn, "SELECT count(*) FROM pg_index WHERE indrelid = 'snap'::regclass") == 2
    assert_sound(conn, key)


def test_a_cast_in_the_key_never_cuts_a_value(conn):
    run(conn, "SELECT 1::smallint AS id", key="coalesce(id, 0)")
    refused(conn, "42804", "scd2_alter", source="SELECT 1.4 AS id", key="coalesce(id, 0)")
    conn.execute("SELECT scd2_alter('snap', key => 'coalesce(id, 0.0)')")
    assert run(conn, "SELECT 1.4 AS id", key=None) == {"inserted": 1}


def test_updated_at_grows_from_a_date_to_a_timestamp(conn):
    run(conn, "SELECT 1 AS id, date '2024-01-01' AS updated_at", strategy="timestamp")
    later = "SELECT 1 AS id, timestamp '2024-01-01 12:00' AS updated_at"
    assert run(conn, later, strategy="timestamp") == {"updated": 1}
    assert value(conn, "SELECT max(dbt_valid_from)::text FROM snap") == "2024-01-01 12:00:00"


def test_an_added_column_never_rewrites_the_past(conn):
    make_source(conn, 2)
    run(conn, as_of=day(1))
    conn.execute("ALTER TABLE src ADD w int; UPDATE src SET w = 5 WHERE id = 1")
    assert run(conn, as_of=day(2)) == {"updated": 1, "unchanged": 1}
    assert timeline(conn, "id, w") == ["1 NULL 1-2", "1 5 2-", "2 NULL 1-"]


def test_an_added_column_that_is_not_tracked_waits_for_the_next_version(conn):
    make_source(conn, 2)
    run(conn, cols="v", as_of=day(1))
    conn.execute("ALTER TABLE src ADD w int DEFAULT 5; UPDATE src SET v = 'new' WHERE id = 1")
    assert run(conn, cols="v", as_of=day(2)) == {"updated": 1, "unchanged": 1}
    assert timeline(conn, "id, w") == ["1 NULL 1-2", "1 5 2-", "2 NULL 1-"]


@pytest.mark.parametrize(("size", "warns"), [(99, False), (100, True)])
def test_doubling_a_large_table_suggests_fill(conn, size, warns):
    make_source(conn, size)
    run(conn)
    conn.execute("ALTER TABLE src ADD w int DEFAULT 5")
    with warnings_of(conn) as warnings:
        assert run(conn) == {"updated": size}
    assert ["'fill'" in warning for warning in warnings] == [True] * warns


def test_fill_changes_only_versions_that_stay_open(conn):
    make_source(conn)
    run(conn, as_of=day(1))
    conn.execute("""
        ALTER TABLE src ADD w int DEFAULT 5;
        UPDATE src SET v = 'new' WHERE id = 1;
        DELETE FROM src WHERE id = 2""")
    call = {"on_new_column": "fill", "hard_deletes": "invalidate"}
    assert run(conn, as_of=day(2), **call) == {"updated": 1, "deleted": 1, "overwritten": 1}
    conn.execute("UPDATE src SET w = 6 WHERE id = 3")
    assert run(conn, as_of=day(3), **call) == {"updated": 1, "unchanged": 1}
    assert timeline(conn, "id, w") == ["1 NULL 1-2", "1 5 2-", "2 NULL 1-2", "3 5 1-3", "3 6 3-"]


def test_a_new_column_can_be_refused(conn):
    make_source(conn)
    run(conn, on_new_column="error")
    conn.execute("ALTER TABLE src ADD w int, ADD x int")
    refused(conn, "55000", "w, x", on_new_column="error")


def test_a_removed_column_is_kept_and_is_no_change(conn):
    run(conn, "SELECT 1 AS id, 'a' AS v, 5 AS w", as_of=day(1))
    assert run(conn, "SELECT 'a' AS v, 1 AS id", as_of=day(2)) == {"unchanged": 1}
    for call in ({"cols": "w"}, {"untracked_cols": "w"}, {"deleted_when": "w = 1"}):
        refused(conn, "42703", "w", source="SELECT 1 AS id, 'a' AS v", **call)
    refused(conn, "42703", "id", source="SELECT 'a' AS v", key=None)
    run(conn, "SELECT 1 AS id, 'b' AS v", as_of=day(3))
    run(conn, "SELECT 1 AS id, 'b' AS v, 5 AS w", as_of=day(4))
    assert timeline(conn, "id, v, w") == ["1 a 5 1-3", "1 b NULL 3-4", "1 b 5 4-"]


def test_columns_that_trade_names_are_matched_by_name(conn):
    conn.execute("CREATE TABLE src AS SELECT 1 AS id, 'a' AS v, 'b' AS w")
    run(conn, as_of=day(1))
    conn.execute(
        "ALTER TABLE src RENAME v TO x; ALTER TABLE src RENAME w TO v; ALTER TABLE src RENAME x TO w"
    )
    run(conn, as_of=day(2))
    assert timeline(conn, "id, v, w") == ["1 a b 1-2", "1 b a 2-"]
