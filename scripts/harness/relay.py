"""Passes a coordinator's connections on to its workers, to count their bytes or to act at a chosen moment."""

import socket
import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from harness.citus import LOOPBACK, Citus
from harness.cluster import Cluster

# Sees what is about to be sent to a worker.
Watcher = Callable[[Cluster, bytes], None]


class Traffic:
    def __init__(self) -> None:
        self.to_coordinator = 0
        self._lock = threading.Lock()

    def count(self, data: bytes) -> None:
        with self._lock:
            self.to_coordinator += len(data)


def _pump(source: socket.socket, sink: socket.socket, see: Callable[[bytes], None]) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while data := source.recv(1 << 16):
            see(data)
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def _relay(worker: Cluster, traffic: Traffic, watch: Watcher) -> Iterator[int]:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with suppress(OSError), socket.create_connection((LOOPBACK, worker.port)) as upstream:
                back = threading.Thread(
                    target=_pump, args=(upstream, self.request, traffic.count), daemon=True
                )
                back.start()
                _pump(self.request, upstream, lambda data: watch(worker, data))
                back.join()

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 128

    with Server((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def relayed(citus: Citus, watch: Watcher = lambda worker, data: None) -> Iterator[Traffic]:
    """Applies to the sessions that are opened within it, where Citus takes each relay for a pooler."""
    traffic = Traffic()
    with ExitStack() as stack:
        stack.callback(citus.coordinator.psql, "DELETE FROM pg_dist_poolinfo")
        for worker in citus.workers:
            port = stack.enter_context(_relay(worker, traffic, watch))
            citus.coordinator.psql(
                "INSERT INTO pg_dist_poolinfo"
                f" SELECT nodeid, 'port={port}' FROM pg_dist_node WHERE nodeport = {worker.port}"
            )
        yield traffic
