"""A throwaway Citus cluster: a coordinator and its workers, on loopback."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness.cluster import Cluster, Settings
from harness.database import Database
from harness.installation import Installation

LOOPBACK = "127.0.0.1"
MISSING = "Citus is not installed in this PostgreSQL. Set PG_CONFIG to the pg_config of one that has it."

NODE_SETTINGS: Settings = {
    "shared_preload_libraries": "citus",
    "citus.enable_statistics_collection": "off",
    "citus.local_hostname": LOOPBACK,
    "citus.node_conninfo": "sslmode=disable",
}


@dataclass(frozen=True)
class Citus:
    coordinator: Cluster
    workers: list[Cluster]

    @property
    def database(self) -> Database:
        return Database(self.coordinator)


@contextmanager
def citus_cluster(
    installation: Installation, settings: Settings | None = None, workers: int = 2
) -> Iterator[Citus]:
    """Every node gets `settings`, and has Citus and scd2 in its database `postgres`."""
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(Cluster(installation, {**NODE_SETTINGS, **(settings or {})}, tcp=True))
            for _ in range(1 + workers)
        ]
        for node in nodes:
            node.psql("CREATE EXTENSION citus")
        citus = Citus(nodes[0], nodes[1:])
        citus.coordinator.psql(f"SELECT citus_set_coordinator_host('{LOOPBACK}', {citus.coordinator.port})")
        for worker in citus.workers:
            citus.coordinator.psql(f"SELECT citus_add_node('{LOOPBACK}', {worker.port})")
        citus.coordinator.psql("CREATE EXTENSION scd2")
        yield citus
