"""Fourteen years of a real dimension, with deletions, returning keys and changing columns.

The data is the S&P 500's member list from https://github.com/datasets/s-and-p-500-companies (Rufus Pollock
and the Open Knowledge Foundation, public domain): one CSV file per revision, named by its time.
"""

import csv
import io
import random
import tarfile
from datetime import UTC, datetime
from pathlib import PurePath

import pytest
from psycopg import sql

from harness.database import rows, snapshot
from harness.system import CHECKOUT

ARCHIVE = CHECKOUT.parent / "shared" / "data" / "sp500.tar.xz"

pytestmark = pytest.mark.skipif(not ARCHIVE.exists(), reason=f"the S&P 500 extracts are not at {ARCHIVE}")


@pytest.fixture(scope="module")
def extracts():
    """(time, header, records), oldest first. Some early records are ragged, and get padded or cut."""
    found = []
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            if member.name.endswith(".csv"):
                time = datetime.strptime(PurePath(member.name).stem, "%Y-%m-%dT%H%M%SZ").replace(tzinfo=UTC)
                header, *records = csv.reader(io.TextIOWrapper(archive.extractfile(member), "utf-8"))
                padding = [None] * len(header)
                found.append((time, header, [tuple((record + padding)[: len(header)]) for record in records]))
    return sorted(found)


def load(conn, header, records):
    columns = sql.SQL(", ").join(sql.SQL("{} text").format(sql.Identifier(name)) for name in header)
    conn.execute(sql.SQL("DROP TABLE IF EXISTS members; CREATE TABLE members ({})").format(columns))
    with conn.cursor().copy("COPY members FROM STDIN") as copy:
        for record in records:
            copy.write_row(record)


@pytest.mark.parametrize(
    ("hard_deletes", "is_live"), [("invalidate", "true"), ("new_record", "dbt_is_deleted = 'False'")]
)
@pytest.mark.parametrize("shuffled", [False, True], ids=["in order", "shuffled"])
def test_every_extract_reads_back_at_its_date(conn, extracts, hard_deletes, is_live, shuffled):
    assert len(extracts) == 189
    for time, header, records in random.Random(1).sample(extracts, 189) if shuffled else extracts:
        load(conn, header, records)
        # Each extract is to read back under its own column names, which changed over the years.
        snapshot(
            conn,
            "members",
            "history",
            "Symbol",
            hard_deletes=hard_deletes,
            as_of=time,
            force=True,
            backfill=shuffled,
        )

    for time, header, records in extracts:
        columns = ", ".join(sql.Identifier(name).as_string(conn) for name in header)
        query = f"""
            SELECT {columns} FROM history
            WHERE tstzrange(dbt_valid_from, dbt_valid_to) @> %s AND {is_live}
            ORDER BY "Symbol" COLLATE "C"
        """
        assert rows(conn, query, time) == sorted(records), f"the extract of {time}"
