"""Random text in every argument that scd2 parses. The server's own reading of the text is the oracle."""

import os
import random
from collections import Counter

import psycopg
import pytest
from psycopg import sql
from psycopg.types.string import TextLoader

from harness.database import rows, snapshot, value
from support.history import run

CASES = int(os.environ.get("SCD2_FUZZ_CASES", "1000"))
SEED = int(os.environ.get("SCD2_SEED", "1"))

NOISE = [*" \t\n,;.'\"\\(){}[]$%*-+:=|", "--", "/*", "*/", "$$", "$1", "E'", "U&", "::", "é", "🙂", "x" * 70]
WORDS = [
    "id",
    "v",
    '"A b"',
    "A b",
    "src",
    "source",
    "all",
    "NULL",
    "true",
    "1",
    "'a'",
    "AS",
    "FROM",
    "SELECT",
]
WORDS += ["WHERE", "UNION", "INTO", "DEFAULT", "ROW", "COLLATE", "count", "text", "ctid", "pg_temp", "public"]

EXPRESSIONS = [
    "id > 1",
    "v = 'a,b' OR \"A b\" IS NULL",
    "(id + 1) * 2 IN (4, 8) -- why",
    "src.id = ANY (ARRAY[1, 3]) /* , */",
    "lower(v) || $$)$$ <> 'a)'",
    "id = (SELECT max(id) FROM src)",
]
LISTS = ["id", "id, v", '{id,"A b"}', "A b, v", "id || '-' || v, coalesce(v, 'x,y')", "all"]
NAMES = ["snap", "public.snap", '"Sn ap"."a.b"', ' "a""b" ; ']
QUERIES = ["src", "TABLE src;", "(SELECT * FROM src) -- all", "WITH s AS (TABLE src) SELECT id, v FROM s"]
TIMES = ["2024-01-02", "2024-03-10 02:30", "2024-01-02T03:04:05.678+05:30", "20240102T030405Z", "Jan 2 2024"]
TIMES += ["13/01/2024", "-infinity", "0001-01-01 BC", "294276-12-31 23:59:59", "2024-01-02 03:04 Asia/Tokyo"]

SEEDS = {
    **dict.fromkeys(["key", "cols", "untracked_cols", "order_by"], LISTS),
    **dict.fromkeys(["deleted_when", "delete_scope"], EXPRESSIONS),
    "as_of": TIMES,
    "valid_to_current": ["9999-12-31", *TIMES],
    **dict.fromkeys(["updated_at", "first_valid_from"], ("now()", *TIMES, *map(sql.quote, TIMES))),
    "source": QUERIES,
    "target": NAMES,
    "time_zone": ["UTC", "Europe/Paris", "+05:30", "<+01>-01", "2"],
    "strategy": [" Check "],
}


def mutated(rng, seeds):
    text = rng.choice(seeds)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 8])):
        start = rng.randint(0, len(text))
        piece = rng.choice(
            [rng.choice(NOISE), f" {rng.choice(WORDS)} ", rng.choice(seeds), str(rng.randrange(99)), ""]
        )
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 5]) :]
    return text


@pytest.fixture
def rng():
    return random.Random(SEED)


@pytest.fixture
def conn(conn):
    conn.execute("""CREATE TABLE src (id, v, "A b") AS VALUES (1, 'a', 1), (2, 'a,b', 2), (3, NULL, NULL)""")
    # Python has no year 10000.
    conn.adapters.register_loader("timestamptz", TextLoader)
    conn.execute("SET client_min_messages = error; SET TimeZone = 'America/New_York'")
    return conn


def attempts(conn, texts, attempt):
    """Yields each text that is accepted, with the result, in a transaction that is then rolled back."""
    outcomes = Counter()
    for text in texts:
        with conn.transaction(force_rollback=True):
            try:
                result = attempt(text)
            except psycopg.Error as error:
                # A syntax error would come from a generated statement that the text has broken.
                assert error.sqlstate not in (None, "XX000", "42601"), f"{text!r}: {error}"
                outcomes["refused"] += 1
                continue
            outcomes["accepted"] += 1
            yield text, result
    assert len(outcomes) == 2, outcomes


@pytest.mark.parametrize("argument", SEEDS)
def test_any_text_is_refused_cleanly_or_gives_a_stable_history(conn, rng, argument):
    usual = {"hard_deletes": "invalidate"}
    if argument == "order_by":
        usual = {"on_duplicate": "latest", "updated_at": "date '2024-01-01'"}
    texts = (mutated(rng, SEEDS[argument]) for _ in range(CASES // 4))
    for text, _ in attempts(conn, texts, lambda text: run(conn, **usual | {argument: text})):
        assert set(run(conn, **usual | {argument: text})) <= {"unchanged"}, repr(text)
        assert value(conn, "SELECT count(*) FROM src") == 3, repr(text)


def test_a_predicate_means_what_it_means_in_sql(conn, rng):
    texts = (mutated(rng, EXPRESSIONS) for _ in range(CASES))
    for text, counts in attempts(conn, texts, lambda text: run(conn, deleted_when=text, dry_run=True)):
        kept = value(conn, f"SELECT count(*) FROM src WHERE ({text}\n) IS NOT TRUE")
        assert counts.get("inserted", 0) == kept, repr(text)


def test_a_target_is_the_table_that_sql_would_name(conn, rng):
    texts = (mutated(rng, NAMES) for _ in range(CASES // 4))
    for text, _ in attempts(conn, texts, lambda text: run(conn, target=text)):
        table = value(conn, "SELECT target::oid FROM scd2_runs")
        names = rows(conn, "SELECT parse_ident(%s::regclass::text)", table)[0][0]
        # SQL takes a reserved word as a name only in quotes.
        if not value(conn, "SELECT %s IN (SELECT word FROM pg_get_keywords())", names[0]):
            assert set(rows(conn, f"SELECT tableoid FROM {text}")) == {(table,)}, repr(text)


@pytest.mark.parametrize("argument", ["as_of", "updated_at"])
def test_a_time_is_what_the_server_reads_under_any_date_order(conn, rng, argument):
    def stored_time(text):
        snapshot(conn, "src", "snap", "id", max_future="200000 years", **{argument: given(text)})
        return value(conn, "SELECT min(dbt_updated_at)::text FROM snap")

    given = str if argument == "as_of" else sql.quote
    for text, stored in attempts(conn, (mutated(rng, TIMES) for _ in range(CASES // 2)), stored_time):
        for order in ("MDY", "DMY"):
            conn.execute(f"SET LOCAL DateStyle = 'ISO, {order}'")
            assert value(conn, "SELECT %s::timestamptz::text", text) == stored, repr(text)


def test_every_spelling_of_a_list_names_the_same_columns(conn, rng):
    for _ in range(CASES // 10):
        # Each starts with a letter of its own, so that no name is two others with a comma between them.
        names = [first + "".join(rng.choices(NOISE[:-1], k=rng.randrange(4))).rstrip() for first in "pQr"]
        quoted = [sql.Identifier(name).as_string() for name in names]
        source = f"SELECT 1 AS {quoted[0]}, 2 AS {quoted[1]}, 3 AS {quoted[2]}"
        order = rng.sample(range(3), rng.randint(1, 3))
        gap = rng.choice([",", ", ", " ,\n"])
        spellings = [
            [names[i] for i in order],
            gap.join(quoted[i] for i in order),
            gap.join(names[i] for i in order),
        ]
        with conn.transaction(force_rollback=True):
            for key in spellings:
                run(conn, source, key=key, as_of="2024-01-01 00:00+00")
            parts = "".join(f"{i + 1}|" for i in order)
            assert value(conn, "SELECT dbt_scd_id = md5(%s) FROM snap", f"{parts}2024-01-01 00:00:00+00"), (
                names
            )
