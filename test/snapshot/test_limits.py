"""The limits that docs/guarantees.md states: each can be reached, and none passed."""

import os

import psycopg
import pytest

from harness.database import value
from support.history import assert_sound, refused, run


def columns(count, text="1"):
    return "SELECT " + ", ".join(f"{text}::smallint AS c{number}" for number in range(count))


def names(count):
    return [f"c{number}" for number in range(count)]


def noise(length):
    """Bytes that do not compress."""
    return f"""(SELECT substr(string_agg(sha256(int4send(n)), ''), 1, {length})
                FROM generate_series(0, {length} / 32) AS n)"""


def test_columns_key_parts_and_order_by_together(conn):
    call = {
        "key": names(31),
        "order_by": [f"-{name}" for name in names(16)],
        "on_duplicate": "latest",
        "updated_at": "date '2024-01-01' + c1594",
        "first_valid_from": "-infinity",
        "deleted_when": "c0 = 0",
        "delete_scope": "c0 > 0",
        "hard_deletes": "new_record",
    }
    assert run(conn, columns(1595), **call) == {"inserted": 1}
    assert run(conn, columns(1594) + ", 2::smallint AS c1594", **call) == {"updated": 1}
    assert run(conn, columns(1595, "2"), **call) == {"inserted": 1, "deleted": 1}
    assert_sound(conn, "c0")

    refused(conn, "54011", "1595", source=columns(1596), target="other", key="c0")
    refused(conn, "54011", "31", source=columns(32), target="other", key=names(32))
    refused(conn, "22023", "16", source=columns(1595), **call | {"order_by": names(17)})


def test_added_columns_count_towards_the_limit(conn):
    run(conn, columns(1595), key="c0")
    for dry_run in (False, True):
        refused(
            conn, "54011", "1595", source="SELECT 1::smallint AS c0, 1 AS extra", key="c0", dry_run=dry_run
        )


@pytest.mark.parametrize("target", ["new", "existing"])
@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("length", [2401, 100_000])
def test_a_key_that_is_too_long(conn, target, dry_run, length):
    run(conn, "SELECT bytea 'a' AS id", "existing")
    refused(
        conn,
        "54000",
        "(id)=(",
        "2400",
        source=f"SELECT {noise(length)} AS id",
        target=target,
        dry_run=dry_run,
    )


def test_the_longest_keys(conn):
    assert run(conn, f"SELECT {noise(2396)} AS id") == {"inserted": 1}
    assert run(conn, "SELECT convert_to(repeat('compressible', 5000), 'UTF8') AS id") == {"inserted": 1}
    # As much padding as a key can have.
    parts = ", ".join(f"{noise(141)} AS c{2 * n}, 1::bigint AS c{2 * n + 1}" for n in range(15))
    assert run(conn, f"SELECT {parts}, NULL::int AS c30", "padded", names(31)) == {"inserted": 1}


def test_a_hash_of_a_long_value_can_be_the_key(conn):
    assert run(conn, f"SELECT {noise(100_000)} AS id", key="md5(id)") == {"inserted": 1}


def test_an_enormous_list_is_refused_in_little_memory(conn):
    refused(conn, "22023", "more entries", source="SELECT 1 AS id", cols="id+1," * 150_000)
    peak = value(conn, r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\s*(\d+)')::int")
    # A copy of the text for each entry would take 1.2 GB. AddressSanitizer alone takes 0.4.
    assert peak < 700 * 1024


def test_an_expression_that_is_too_deep_is_an_error(conn):
    with pytest.raises(psycopg.Error, match=r"stack depth|memory exhausted"):
        run(conn, "SELECT 1 AS id", key="id" + "+1" * 100_000)


@pytest.mark.parametrize("option", ["key", "cols", "untracked_cols", "order_by"])
def test_an_array_has_the_same_limit(conn, option):
    entries = [f"id + {number}" for number in range(100_000)]
    conn.execute("SET statement_timeout = '30s'")
    refused(
        conn, "22023", "more entries", source="SELECT 1 AS id", on_duplicate="latest", **{option: entries}
    )
    assert run(conn, "SELECT 1 AS id", cols=entries[:1664]) == {"inserted": 1}


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer holds on to freed memory")
@pytest.mark.parametrize("key", ["NULL", "1"])
@pytest.mark.parametrize(
    "call", ["scd2_validate('snap', 'id')", "scd2_repair('snap', 'id', dry_run => true)"]
)
def test_many_findings_of_one_key_take_little_memory(conn, key, call):
    conn.execute(f"""
        CREATE TABLE snap AS
        SELECT {key}::int AS id, 'x'::text AS dbt_scd_id, now() AS dbt_updated_at,
               now() - n * interval '1 s' AS dbt_valid_from, NULL::timestamptz AS dbt_valid_to
        FROM generate_series(1, 200000) AS n;
        SET maintenance_work_mem = '8MB'""")
    peak = r"SELECT substring(pg_read_file('/proc/self/status') FROM 'VmHWM:\s*(\d+)')::int"
    before = value(conn, peak)
    assert value(conn, f"SELECT count(*) FROM {call}") >= 200_000
    assert value(conn, peak) - before < (8 + 64) * 1024
