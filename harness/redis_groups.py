"""A private Redis Cluster, and a private master and replica under Sentinel."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from harness.processes import free_port, wait_for
from harness.redis_server import RedisServer

SLOTS = 16384
MASTER_NAME = "store"


def _ask(server: RedisServer, *command: str) -> Any:
    return server.client.execute_command(*command)


@contextmanager
def cluster(folder: Path, size: int = 3) -> Iterator[list[RedisServer]]:
    with ExitStack() as stack:
        nodes: list[RedisServer] = []
        for index in range(size):
            bus = free_port()
            config = f"cluster-enabled yes\ncluster-port {bus}\ncluster-announce-ip 127.0.0.1\n"
            node = stack.enter_context(RedisServer(folder / f"node{index}", config=config))
            first, after = SLOTS * index // size, SLOTS * (index + 1) // size
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
            for other in nodes:
                other.client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            nodes.append(node)
        wait_for(
            lambda: all(_ask(node, "CLUSTER INFO")["cluster_state"] == "ok" for node in nodes),
            "the cluster to form",
        )
        yield nodes


class Watched(NamedTuple):
    sentinel: RedisServer
    master: RedisServer
    replica: RedisServer


@contextmanager
def sentinel(folder: Path) -> Iterator[Watched]:
    """The Sentinel knows its master as MASTER_NAME."""
    with (
        RedisServer(folder / "master", config="repl-diskless-sync-delay 0\n") as master,
        RedisServer(folder / "replica", config=f"replicaof 127.0.0.1 {master.port}\n") as replica,
    ):
        wait_for(lambda: _ask(replica, "INFO")["master_link_status"] == "up", "the replica to sync")
        config = (
            f"sentinel monitor {MASTER_NAME} 127.0.0.1 {master.port} 1\n"
            f"sentinel down-after-milliseconds {MASTER_NAME} 2000\n"
            f"sentinel failover-timeout {MASTER_NAME} 5000\n"
        )
        with RedisServer(folder / "sentinel", "--sentinel", config=config) as watcher:

            def knows_replica() -> bool:
                found = _ask(watcher, "SENTINEL SLAVES", MASTER_NAME)
                return any(each.get("master-link-status") == "ok" for each in found)

            wait_for(knows_replica, "Sentinel to find the replica")
            yield Watched(watcher, master, replica)
