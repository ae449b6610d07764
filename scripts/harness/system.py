"""What the harness needs from the operating system."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]


class CommandError(Exception):
    """A program failed. The message holds its output."""


def isolate_process() -> None:
    """Forget any server that the environment names, and clean up on termination as on Ctrl-C."""
    for name in list(os.environ):
        if name.startswith("PG") and name != "PG_CONFIG":
            del os.environ[name]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def server_account() -> dict[str, Any]:
    """`subprocess` arguments that run a program as the servers' user. PostgreSQL refuses to be root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def give_to_server(path: Path) -> Path:
    """Make the servers' user the owner of a file or directory."""
    if account := server_account():
        os.chown(path, account["user"], account["group"])
    return path


def scratch_directory(purpose: str) -> Path:
    """A new directory. $TMPDIR will not do: it may be closed to the server, or too long for a socket."""
    return Path(tempfile.mkdtemp(prefix=f"scd2-{purpose}-", dir=os.environ.get("SCD2_TMPDIR", "/tmp")))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run(*command: str | Path, **options: Any) -> str:
    """Run a program and return its standard output."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run(command, text=True, check=False, **options)
    if done.returncode != 0:
        raise CommandError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr or ''}")
    return str(done.stdout)
