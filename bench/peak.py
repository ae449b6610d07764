"""The most memory that a backend and its workers hold."""

import contextlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import TypeVar

from harness.database import Connection, Database, rows

SAMPLE_SECONDS = 0.02

Result = TypeVar("Result")


def private_megabytes(pid: int) -> float:
    """Resident memory apart from shared buffers and program text. Nothing, once the process has gone."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def peak_megabytes(
    database: Database, conn: Connection, action: Callable[[], Result]
) -> tuple[Result, float]:
    """Runs `action`, which uses `conn`, and returns its result and the peak."""
    processes = "SELECT pid FROM pg_stat_activity WHERE %s IN (pid, leader_pid)"
    backend = conn.info.backend_pid
    peak = 0.0
    with database.connect() as observer, ThreadPoolExecutor() as pool:
        running = pool.submit(action)
        while True:
            peak = max(peak, sum(private_megabytes(pid) for (pid,) in rows(observer, processes, backend)))
            if wait([running], SAMPLE_SECONDS).done:
                return running.result(), peak
