"""A throwaway PostgreSQL cluster."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from harness.installation import Installation
from harness.system import CommandError, free_port, give_to_server, run, scratch_directory, server_account

Settings = Mapping[str, str | int]

SUPERUSER = "postgres"
TEST_SETTINGS: Settings = {"fsync": "off", "timezone": "UTC"}


class Cluster:
    """Runs inside a `with` block, and leaves nothing behind.

    It listens on a private socket, and with `tcp` on loopback too. `standby_of` makes it a streaming
    replica. With `start=False` it is only initialised, as pg_upgrade wants it.
    """

    def __init__(
        self,
        installation: Installation,
        settings: Settings | None = None,
        *,
        tcp: bool = False,
        standby_of: "Cluster | None" = None,
        initdb_options: Sequence[str] = (),
        start: bool = True,
    ) -> None:
        self.installation = installation
        self.port = free_port()
        self._settings = {**TEST_SETTINGS, "listen_addresses": "127.0.0.1" if tcp else "", **(settings or {})}
        self._primary = standby_of
        self._initdb_options = initdb_options
        self._start_on_entry = start

    def __enter__(self) -> Self:
        self.directory = give_to_server(scratch_directory("cluster"))
        self.host = str(self.directory)
        self.data = self.directory / "data"
        self.log = self.directory / "server.log"
        try:
            self._initialise()
            self.configure({"unix_socket_directories": self.host, "port": self.port, **self._settings})
            if self._start_on_entry:
                self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self.running:
                self.crash()
        finally:
            shutil.rmtree(self.directory)

    def _initialise(self) -> None:
        if self._primary:
            self.run_as_server(
                "pg_basebackup", "-D", self.data, "-d", self._primary.conninfo(), "-R", "-N", "-c", "fast"
            )
        else:
            defaults = ("-U", SUPERUSER, "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8", "--no-sync")
            self.run_as_server("initdb", "-D", self.data, *defaults, *self._initdb_options)

    def configure(self, settings: Settings) -> None:
        """Add to postgresql.conf. It takes effect at the next start."""
        with (self.data / "postgresql.conf").open("a") as conf:
            for name, value in settings.items():
                quoted = str(value).replace("'", "''")
                conf.write(f"{name} = '{quoted}'\n")

    @property
    def running(self) -> bool:
        try:
            self._pg_ctl("status")
        except CommandError:
            return False
        return True

    def start(self) -> None:
        try:
            self._pg_ctl("start", "--log", self.log)
        except CommandError as error:
            raise CommandError(f"{error}\n{self.log_text()}") from None

    def stop(self) -> None:
        self._pg_ctl("stop", "--mode=fast")

    def crash(self) -> None:
        """Stop with no checkpoint, so that the next start has to recover."""
        self._pg_ctl("stop", "--mode=immediate")

    def restart(self) -> None:
        self.stop()
        self.start()

    def promote(self) -> None:
        self._pg_ctl("promote")

    def log_text(self) -> str:
        return self.log.read_text(errors="replace")

    def conninfo(self, database: str = "postgres", user: str = SUPERUSER) -> str:
        return f"host={self.host} port={self.port} dbname={database} user={user}"

    def environment(self, database: str = "postgres", user: str = SUPERUSER) -> dict[str, str]:
        """The environment in which client programs reach this cluster."""
        return os.environ | {
            "PATH": f"{self.installation.bindir}:{os.environ['PATH']}",
            "PGHOST": self.host,
            "PGPORT": str(self.port),
            "PGDATABASE": database,
            "PGUSER": user,
        }

    def run_client(self, *command: str | Path, database: str = "postgres", user: str = SUPERUSER) -> str:
        """Run psql, pg_dump or any other client against this cluster, and return its output."""
        return run(*command, env=self.environment(database, user))

    def psql(self, statement: str, database: str = "postgres", user: str = SUPERUSER) -> str:
        return self.run_client("psql", "-XAtqc", statement, database=database, user=user).strip()

    def run_as_server(self, program: str, *arguments: str | Path) -> str:
        """Run one of the installation's programs as the owner of the data directory."""
        environment = os.environ.copy()
        # AddressSanitizer's runtime has to be loaded before the server's own libraries.
        if preload := environment.get("SCD2_SERVER_PRELOAD"):
            environment["LD_PRELOAD"] = preload
        path = self.installation.bindir / program
        return run(path, *arguments, cwd=self.directory, env=environment, **server_account())

    def _pg_ctl(self, *arguments: str | Path) -> None:
        self.run_as_server("pg_ctl", "-D", self.data, "--timeout=300", *arguments)
