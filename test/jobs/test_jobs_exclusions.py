"""An excluded column stays out through restores, and whoever makes the call."""

import pytest

from harness.database import fresh_database, rows, snapshot
from support.admin import new_role, refused
from support.jobs import BOTH_DONE, leaks, let_in, outcomes, run_job, track

REUSE = "ALTER TABLE shop.staff RENAME password TO old; ALTER TABLE shop.staff ADD password text"
TRADE = """
    ALTER TABLE shop.staff RENAME password TO p; ALTER TABLE shop.staff RENAME name TO password;
    ALTER TABLE shop.staff RENAME p TO name"""
ROTATE = f"ALTER TABLE shop.staff DROP name; {REUSE.replace('TO old', 'TO name')}"


def dump(database, tmp_path, *options):
    database.cluster.run_client("pg_dump", "-Fc", "-f", tmp_path / "dump", *options, database=database.name)


def restore(database, tmp_path, *options):
    database.cluster.run_client("pg_restore", "-e", "-d", database.name, *options, tmp_path / "dump")


@pytest.mark.parametrize(
    ("source", "before", "after"),
    [
        ("shop.staff", REUSE, "SELECT"),
        ("shop.staff", "SELECT", REUSE),
        ("shop.staff", ROTATE, "SELECT"),
        ("SELECT * FROM shop.staff", TRADE, REUSE),
    ],
    ids=["before", "after", "rotated", "both, in a query"],
)
def test_a_dump_follows_an_excluded_column(shop, database, cluster, tmp_path, source, before, after):
    track(shop, source, "history.staff", key="id", exclude_cols="password")
    run_job(shop)
    shop.execute(before)
    dump(database, tmp_path)
    with fresh_database(cluster) as copy, copy.connect() as conn:
        restore(copy, tmp_path)
        conn.execute(after)
        assert outcomes(conn) == {"staff": "done"}
        assert leaks(conn) == []


@pytest.mark.parametrize("edit", [REUSE, TRADE], ids=["reused", "traded"])
def test_a_table_that_is_restored_alone_fails_if_its_excluded_column_may_have_moved(
    shop, database, tmp_path, edit
):
    def reload():
        dump(database, tmp_path, "--table=shop.staff")
        restore(database, tmp_path, "--clean")

    track(shop, exclude_cols="password")
    shop.execute("ALTER TABLE shop.staff ADD note text")
    reload()
    assert outcomes(shop) == BOTH_DONE
    shop.execute(edit)
    reload()
    assert "may have been renamed" in run_job(shop)["staff"].message
    moved = "old" if edit == REUSE else "name"
    track(shop, exclude_cols=["password", moved])
    assert (outcomes(shop), leaks(shop)) == (BOTH_DONE, [])


def test_an_excluded_column_can_be_dropped_and_added_again(shop):
    track(shop, exclude_cols="password")
    shop.execute("ALTER TABLE shop.staff ADD note text, DROP password, ADD password text DEFAULT 'secret'")
    assert (outcomes(shop), leaks(shop)) == (BOTH_DONE, [])


def test_force_stores_no_excluded_column(shop, database):
    def direct(source="shop.staff", **options):
        return snapshot(shop, source, "history.staff", "id", hard_deletes="invalidate", **options)

    track(shop, "shop.staff", "history.staff", exclude_cols="password")
    for source in ("shop.staff", "SELECT id, password || '' AS password FROM shop.staff"):
        with refused("23000", 'would store column "password"') as raised:
            direct(source, force=True)
        assert "force" not in raised.value.diag.message_hint
        assert rows(shop, raised.value.diag.message_hint.split("do: ")[1])[0][1] == "done"
    shop.execute(REUSE)
    for force in (False, True):
        with refused("23000", 'would store column "old"'):
            direct(exclude_cols="password", force=force)
    assert direct(exclude_cols="password, old", force=True).unchanged == 1

    role = new_role(shop, "other")
    let_in(shop, role)
    shop.execute(f"ALTER SCHEMA history OWNER TO {role}; ALTER TABLE history.staff OWNER TO {role}")
    with database.connect(role) as other:
        with refused("23000", 'would store column "old"'):
            track(other, "shop.staff", "history.staff")
        with refused("23000", 'would store column "old"'):
            snapshot(other, "shop.staff", "history.staff", "id", force=True)
    assert leaks(shop) == []
