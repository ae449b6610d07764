"""A private PostgreSQL installation that holds this checkout's build of the extension."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.system import CHECKOUT, run, scratch_directory

PG_CONFIG = os.environ.get("PG_CONFIG", "pg_config")
FIRST_RELEASE = "178b2c5"  # 0.1.0

# These find the rest of the installation from their own real path, so a link would lead them back out.
RELOCATED_PROGRAMS = ("postgres", "initdb", "pg_ctl", "pg_upgrade")


@dataclass(frozen=True)
class Installation:
    bindir: Path
    pkglibdir: Path
    sharedir: Path
    major_version: int

    def has_extension(self, name: str) -> bool:
        return (self.sharedir / "extension" / f"{name}.control").exists()


def staged(
    pg_config: str = PG_CONFIG, cmake_build: Path | None = None
) -> AbstractContextManager[Installation]:
    """Build the extension, and install it in a temporary mirror of the server that `pg_config` names."""
    return mirrored(partial(_install, pg_config, cmake_build), pg_config)


def released(commit: str, pg_config: str = PG_CONFIG) -> AbstractContextManager[Installation]:
    """The same for an earlier commit, whose build is kept."""
    tree = CHECKOUT / "build/released" / commit
    with _build_lock():
        if not (tree / "Makefile").exists():
            tree.mkdir(parents=True, exist_ok=True)
            run("git", "archive", "--output", tree / "tree.tar", commit, cwd=CHECKOUT)
            run("tar", "-xf", "tree.tar", cwd=tree)
    return mirrored(partial(_install, pg_config, None, tree=tree), pg_config)


@contextmanager
def mirrored(install: Callable[[Path], None], pg_config: str = PG_CONFIG) -> Iterator[Installation]:
    """A temporary mirror of the server, with whatever `install` puts under the root that it is given."""
    *paths, version = run(pg_config, "--bindir", "--pkglibdir", "--sharedir", "--version").splitlines()
    bindir, pkglibdir, sharedir = originals = [Path(path) for path in paths]
    root = scratch_directory("install")

    def mirror(path: Path) -> Path:
        return root / path.relative_to("/")

    try:
        # Installing comes first, so that nothing is ever written through a link.
        install(root)
        mirror(bindir).mkdir(parents=True)
        for program in RELOCATED_PROGRAMS:
            shutil.copy(bindir / program, mirror(bindir))
        if (bindir.parent / "conda-meta").exists():
            _repoint(mirror(bindir) / "postgres", {path: mirror(path) for path in (pkglibdir, sharedir)})
        run("chmod", "-R", "a+rX", root)
        for original in originals:
            _link_missing(original, mirror(original))
        # A server outside the system's directories finds its shared libraries beside bin.
        _link_missing(bindir.parent, mirror(bindir.parent))
        major_version = int(version.split()[1][:2])
        yield Installation(mirror(bindir), mirror(pkglibdir), mirror(sharedir), major_version)
    finally:
        shutil.rmtree(root)


def _install(pg_config: str, cmake_build: Path | None, root: Path, tree: Path = CHECKOUT) -> None:
    # A server that brings its own compiler keeps it in bin.
    bindir = run(pg_config, "--bindir").strip()
    environment = os.environ | {"DESTDIR": str(root), "PATH": f"{bindir}:{os.environ['PATH']}"}
    if cmake_build:
        run("cmake", "--install", cmake_build, env=environment)
        return
    with _build_lock():
        # The compiler's warnings go straight to the terminal.
        run("make", "-sj2", "install", f"PG_CONFIG={pg_config}", cwd=tree, env=environment, stderr=None)


@contextmanager
def _build_lock() -> Iterator[None]:
    """Parallel test workers share the checkout's object files."""
    with (CHECKOUT / "Makefile").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _repoint(program: Path, moves: dict[Path, Path]) -> None:
    """Rewrite paths inside a program from conda, in the padding that conda left when it did the same.

    That first rewrite stops a server from noticing for itself that it has been moved.
    """
    image = program.read_bytes()
    for old, new in moves.items():
        replacement = b"\0%b\0" % bytes(new)
        image = image.replace((b"\0%b" % bytes(old)).ljust(len(replacement), b"\0"), replacement)
    program.write_bytes(image)


def _link_missing(original: Path, mirror: Path) -> None:
    for entry in original.iterdir():
        twin = mirror / entry.name
        if not os.path.lexists(twin):
            twin.symlink_to(entry)
        elif twin.is_dir() and not twin.is_symlink():
            _link_missing(entry, twin)
