"""Each way of installing the last commit. They compile it three times, so only `make distcheck` runs them."""

import json
import os
import zipfile

import pytest

from harness.cluster import Cluster
from harness.database import Database, snapshot, value
from harness.dbt import SWITCH, DbtProject
from harness.installation import mirrored
from harness.system import CHECKOUT, run

URL = CHECKOUT.as_uri()


def make_install(directory, root):
    run("make", "-s", "-j2", "-C", directory, "install", f"DESTDIR={root}")


def from_clone(scratch, root):
    run("git", "clone", URL, scratch / "clone")
    make_install(scratch / "clone", root)


def from_archive(scratch, root):
    with zipfile.ZipFile(run(CHECKOUT / "scripts/dist").strip()) as archive:
        archive.extractall(scratch)
    (meta,) = scratch.glob("scd2-*/META.json")
    make_install(meta.parent, root)


def from_deb(scratch, root):
    run(CHECKOUT / "scripts/deb")
    newest = max(CHECKOUT.glob("build/dist/postgresql-*-scd2_*.deb"), key=os.path.getmtime)
    run("apt-get", "install", "--simulate", "--no-download", newest)
    run("dpkg-deb", "--extract", newest, root)


@pytest.mark.parametrize("install", [from_clone, from_archive, from_deb], ids=lambda way: way.__name__)
def test_the_extension(install, tmp_path):
    with mirrored(lambda root: install(tmp_path, root)) as installation, Cluster(installation) as cluster:
        assert not (installation.pkglibdir / "scd2.so").is_symlink(), "this is the system's own scd2"
        with Database(cluster).connect() as conn:
            conn.execute("CREATE EXTENSION scd2")
            assert snapshot(conn, "SELECT 1 AS id, 1 AS v", "snap", "id").inserted == 1
            assert snapshot(conn, "SELECT 1 AS id, 2 AS v", "snap", "id").updated == 1


def test_the_dbt_package(database, conn, tmp_path):
    dbt = DbtProject(tmp_path, database)
    commit = run("git", "rev-parse", "HEAD", cwd=CHECKOUT).strip()
    dbt.write(
        "packages.yml", json.dumps({"packages": [{"git": URL, "subdirectory": "dbt", "revision": commit}]})
    )
    dbt.write("macros/snapshot.sql", SWITCH.read_text())
    dbt.add_snapshot("snap", "select 1 as id, 1 as v", unique_key="id", strategy="check", check_cols="all")
    run("dbt", "deps", cwd=tmp_path)
    dbt.run("snapshot")
    assert value(conn, "SELECT inserted FROM scd2_runs") == 1
