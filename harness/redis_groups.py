"""A private Redis Cluster, and a private master and replica, with or without Sentinel."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from redis.crc import key_slot

from harness.processes import free_port, wait_for
from harness.redis_server import RedisServer

SLOTS = 16384
MASTER_NAME = "store"
AT_ONCE = "repl-diskless-sync-delay 0\n"


def _ask(server: RedisServer, *command: str) -> Any:
    return server.client.execute_command(*command)


@contextmanager
def cluster(
    folder: Path, size: int = 3, config: str = "", has_replicas: bool = False
) -> Iterator[list[RedisServer]]:
    """Give the masters, and after them one replica of each if it `has_replicas`."""
    with ExitStack() as stack:
        nodes: list[RedisServer] = []
        for index in range(size * (1 + has_replicas)):
            bus = free_port()
            own = f"cluster-enabled yes\ncluster-port {bus}\ncluster-announce-ip 127.0.0.1\n"
            node = stack.enter_context(RedisServer(folder / f"node{index}", config=own + config))
            first, after = SLOTS * index // size, SLOTS * (index + 1) // size
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            if index < size:
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, after - 1)
            for other in nodes:
                other.client.execute_command("CLUSTER", "MEET", "127.0.0.1", node.port, bus)
            nodes.append(node)
        wait_for(lambda: is_formed(nodes), "the cluster to form")
        for master, replica in zip(nodes, nodes[size:], strict=False):
            _ask(replica, "CLUSTER", "REPLICATE", node_id(master))
        wait_for(lambda: all(map(is_synced, nodes[size:])), "the replicas to sync")
        yield nodes


def cluster_url(nodes: list[RedisServer]) -> str:
    return ";".join(f"redis+cluster://127.0.0.1:{node.port}" for node in nodes)


def node_id(node: RedisServer) -> str:
    return str(_ask(node, "CLUSTER", "MYID").decode())


def is_formed(nodes: list[RedisServer]) -> bool:
    """Whether every node knows every other, and takes none for failed."""
    views = [_ask(node, "CLUSTER", "NODES").decode() for node in nodes]
    return all(
        _ask(node, "CLUSTER INFO")["cluster_state"] == "ok"
        and view.count(" connected") == len(nodes)
        and not re.search("fail|handshake", view)
        for node, view in zip(nodes, views, strict=True)
    )


def is_synced(replica: RedisServer) -> bool:
    return bool(_ask(replica, "INFO").get("master_link_status") == "up")


def slots_of(master: RedisServer) -> list[int]:
    """Return the slots in which this node has keys."""
    return sorted({key_slot(key) for key in master.client.scan_iter(count=1000)})


def move_slot(slot: int, source: RedisServer, target: RedisServer, pause: float = 0) -> None:
    """Move a slot as `redis-cli --cluster reshard` does. It stays split for at least `pause`."""
    _ask(target, "CLUSTER", "SETSLOT", str(slot), "IMPORTING", node_id(source))
    _ask(source, "CLUSTER", "SETSLOT", str(slot), "MIGRATING", node_id(target))
    while keys := _ask(source, "CLUSTER", "GETKEYSINSLOT", str(slot), "10"):
        _ask(source, "MIGRATE", "127.0.0.1", str(target.port), "", "0", "5000", "KEYS", *keys)
        time.sleep(pause)
        pause = 0
    for node in (target, source):
        _ask(node, "CLUSTER", "SETSLOT", str(slot), "NODE", node_id(target))


@contextmanager
def replicated(folder: Path) -> Iterator[tuple[RedisServer, RedisServer]]:
    """Give a master, and a replica that has synced."""
    with (
        RedisServer(folder / "master", config=AT_ONCE) as master,
        RedisServer(
            folder / "replica", config=f"{AT_ONCE}replicaof 127.0.0.1 {master.port}\n"
        ) as replica,
    ):
        wait_for(lambda: is_synced(replica), "the replica to sync")
        yield master, replica


class Watched(NamedTuple):
    sentinel: RedisServer
    master: RedisServer
    replica: RedisServer


@contextmanager
def sentinel(folder: Path) -> Iterator[Watched]:
    """The Sentinel knows its master as MASTER_NAME."""
    with replicated(folder) as (master, replica):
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
