"""Real dbt, run in this process so that its start-up is paid once."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from dbt.cli.main import dbtRunner

from harness.cluster import SUPERUSER
from harness.database import Database
from harness.system import CHECKOUT, run

os.environ["DO_NOT_TRACK"] = "1"

PACKAGE = CHECKOUT / "dbt"
# The one macro that a project adds to have scd2 take its snapshots.
SWITCH = PACKAGE / "example" / "macros" / "snapshot.sql"


def add_package(project: Path, *, switch: bool) -> None:
    """Install the scd2 package the way that `dbt deps` installs a local one: as a link."""
    (project / "packages.yml").write_text(json.dumps({"packages": [{"local": str(PACKAGE)}]}))
    (project / "dbt_packages").mkdir()
    (project / "dbt_packages" / "scd2").symlink_to(PACKAGE)
    if switch:
        (project / "macros").mkdir(exist_ok=True)
        shutil.copy(SWITCH, project / "macros")


class DbtError(Exception):
    """A dbt command failed. The message holds what dbt reported."""


class DbtProject:
    """A dbt project in `directory` that builds into one schema. It is parsed again only after an edit."""

    def __init__(
        self,
        directory: Path,
        database: Database,
        *,
        schema: str = "public",
        user: str = SUPERUSER,
        threads: int = 1,
    ) -> None:
        self.directory = directory
        self.messages: list[str] = []  # what the last command told its user
        self._manifest: Any = None
        output = {
            "type": "postgres",
            "host": database.cluster.host,
            "port": database.cluster.port,
            "dbname": database.name,
            "schema": schema,
            "user": user,
            "password": "",
            "threads": threads,
        }
        # JSON is YAML.
        self.write("profiles.yml", json.dumps({"local": {"target": "local", "outputs": {"local": output}}}))
        project = {"name": "project", "profile": "local", "flags": {"send_anonymous_usage_stats": False}}
        self.write("dbt_project.yml", json.dumps(project))

    def write(self, path: str, text: str) -> None:
        file = self.directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        self._manifest = None

    def use_scd2(self, *, switch: bool = True) -> None:
        add_package(self.directory, switch=switch)
        self._manifest = None

    def add_snapshot(self, name: str, query: str, **config: Any) -> None:
        settings = ", ".join(f"{setting}={given!r}" for setting, given in config.items())
        body = f"{{% snapshot {name} %}}\n{{{{ config({settings}) }}}}\n{query}\n{{% endsnapshot %}}\n"
        self.write(f"snapshots/{name}.sql", body)

    def run(self, *arguments: str) -> Any:
        """Run a dbt command, such as `run("build", "--empty")`, and return its result."""
        # Variables can change what is parsed.
        self._manifest = None if "--vars" in arguments else self._manifest or self._invoke("parse")
        return self._invoke(*arguments)

    def run_afresh(self, *arguments: str) -> Any:
        """Like `run`, but dbt itself decides what to parse again, as it does for a user."""
        self._manifest = None
        return self._invoke(*arguments)

    def snapshot(self, *names: str) -> float:
        """Take the named snapshots. Returns dbt's own seconds for executing them."""
        results = self.run("snapshot", "--select", *names).results
        if len(results) != len(names):
            raise DbtError(f"asked for {names}, but dbt ran {len(results)} snapshots")
        timings = [timing for result in results for timing in result.timing if timing.name == "execute"]
        return float(sum((timing.completed_at - timing.started_at).total_seconds() for timing in timings))

    def run_apart(self, *arguments: str) -> None:
        """Run a dbt command in a process of its own, so that several can overlap."""
        run(sys.executable, "-m", "dbt.cli.main", *arguments, *self._flags(), cwd=self.directory)

    def _flags(self) -> list[str]:
        quiet = ["--log-level=none", "--log-level-file=none", "--no-write-json", "--no-version-check"]
        return [*quiet, f"--project-dir={self.directory}", f"--profiles-dir={self.directory}"]

    def _invoke(self, *arguments: str) -> Any:
        self.messages = []
        with contextlib.chdir(self.directory):
            outcome = dbtRunner(self._manifest, [self._hear]).invoke([*arguments, *self._flags()])
        if not outcome.success:
            raise DbtError("\n".join([*self.messages, str(outcome.exception or "")]))
        return outcome.result

    def _hear(self, event: Any) -> None:
        if event.info.level != "debug":
            self.messages.append(event.info.msg)
