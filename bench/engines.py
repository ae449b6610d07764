"""The contenders. Each keeps its own history table of the same source."""

import time
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path

from bench.handwritten import Handwritten
from bench.session import seconds
from bench.workload import Workload
from harness.database import Database, rows, value
from harness.dbt import DbtProject

ENGINE_NAMES = ["scd2", "dbt", "sql"]
CRON_PATIENCE_SECONDS = 600


class Engine(ABC):
    name: str

    def __init__(self, database: Database, workload: Workload, scratch: Path) -> None:
        self.database = database
        self.workload = workload
        self.scratch = scratch / self.name
        self.target = f"history_{self.name}"
        self.conn = database.connect(prepare_threshold=None)

    @abstractmethod
    def run(self) -> float:
        """Take a snapshot and commit it. Returns the seconds that it took."""

    def first_run(self) -> float:
        return self.run()

    def adopt(self) -> None:
        """Get ready to continue a history table that is already there."""
        self.first_run()

    def rehearse(self) -> None:  # noqa: B027
        """Untimed work before the first timed run."""

    def method(self) -> str:
        """How the last run found its changes."""
        return ""


class Scd2(Engine):
    name = "scd2"

    def statement(self) -> str:
        workload = self.workload
        option = "on_duplicate => 'sequence'" if workload.source == "log" else "hard_deletes => 'invalidate'"
        return f"""
            SELECT * FROM scd2_snapshot('{workload.relation}', '{self.target}', '{", ".join(workload.key)}',
                                        '{workload.strategy}', {option})
        """

    def run(self) -> float:
        return seconds(partial(self.conn.execute, self.statement()))

    def method(self) -> str:
        return str(value(self.conn, "SELECT finder FROM scd2_runs ORDER BY run_id DESC LIMIT 1") or "")


class Scd2ThroughCron(Scd2):
    """A real job, timed by pg_cron's own log. Each run waits for the next whole minute."""

    def first_run(self) -> float:
        return super().run()

    def run(self) -> float:
        self.conn.execute("CREATE EXTENSION IF NOT EXISTS pg_cron")
        with self.conn.transaction():
            job = value(self.conn, "SELECT cron.schedule('* * * * *', %s)", self.statement())
            self.conn.execute("UPDATE cron.job SET nodename = %s", [self.database.cluster.host])
        finished = """
            SELECT status, return_message, end_time - start_time FROM cron.job_run_details
            WHERE jobid = %s AND status IN ('succeeded', 'failed')
        """
        for _ in range(CRON_PATIENCE_SECONDS):
            time.sleep(1)
            for status, message, elapsed in rows(self.conn, finished, job):
                self.conn.execute("SELECT cron.unschedule(%s::bigint)", [job])
                if status == "failed":
                    raise RuntimeError(f"the pg_cron job failed: {message}")
                return float(elapsed.total_seconds())
        raise TimeoutError("the pg_cron job did not finish")


class Dbt(Engine):
    name = "dbt"

    def __init__(self, database: Database, workload: Workload, scratch: Path) -> None:
        super().__init__(database, workload, scratch)
        changes = {"check_cols": "all"} if workload.strategy == "check" else {"updated_at": "updated_at"}
        self.project = DbtProject(self.scratch, database)
        self.project.add_snapshot(
            self.target,
            f"select * from {workload.relation}",
            unique_key=list(workload.key) if len(workload.key) > 1 else workload.key[0],
            strategy=workload.strategy,
            hard_deletes="invalidate",
            **changes,
        )

    def run(self) -> float:
        return self.project.snapshot(self.target)


class Scd2ThroughDbt(Dbt, Scd2):
    """The same dbt project, with the scd2 package's materialization."""

    name = "scd2"

    def __init__(self, database: Database, workload: Workload, scratch: Path) -> None:
        super().__init__(database, workload, scratch)
        self.project.use_scd2()


class Sql(Engine):
    name = "sql"

    def __init__(self, database: Database, workload: Workload, scratch: Path) -> None:
        super().__init__(database, workload, scratch)
        self.statements = Handwritten(workload, self.target)
        self.ways = self.statements.later_runs()
        self.fastest = ""

    def first_run(self) -> float:
        return seconds(partial(self.conn.execute, self.statements.first_load()))

    def adopt(self) -> None:
        self.conn.execute(self.statements.index())

    def rehearse(self) -> None:
        self.fastest = min(self.ways, key=self._trial)

    def _trial(self, way: str) -> float:
        with self.conn.transaction(force_rollback=True):
            elapsed = seconds(partial(self.conn.execute, self.ways[way]))
        self.conn.execute(f"VACUUM {self.target}")
        return elapsed

    def run(self) -> float:
        return seconds(partial(self.conn.execute, self.ways[self.fastest]))

    def method(self) -> str:
        return self.fastest


def engines_for(workload: Workload, names: list[str]) -> list[type[Engine]]:
    scd2: dict[str, type[Engine]] = {"sql": Scd2, "dbt": Scd2ThroughDbt, "pg_cron": Scd2ThroughCron}
    # dbt cannot read a log of events.
    peers: list[type[Engine]] = [Sql] if workload.source == "log" else [Dbt, Sql]
    return [engine for engine in (scd2[workload.called_through], *peers) if engine.name in names]
