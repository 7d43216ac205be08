"""The three kinds of store that a chaos run can have."""

import signal
import time
from contextlib import suppress

from redis import RedisError

from harness import redis_groups as groups
from harness.processes import wait_for
from harness.redis_server import RedisServer

LAG = 0.5  # For how long a failover's replica has heard nothing when its master dies.


class Server:
    """One Redis that syncs every write."""

    def __init__(self, stack, folder):
        sync = "--appendonly", "yes", "--appendfsync", "always"
        self.nodes = [stack.enter_context(RedisServer(folder, *sync))]
        self.settings = {"throttle_url": self.nodes[0].url}
        self.ports = [self.nodes[0].port]

    def masters(self):
        return [node for node in self.nodes if node.client.info()["role"] == "master"]


class Replicated(Server):
    """It keeps nothing on disk."""

    def fail_over(self, master):
        [replica] = [x for x in self.nodes if x.client.info().get("master_port") == master.port]
        replica.process.signal_group(signal.SIGSTOP)
        master.client.client_kill_filter(_type="replica")
        time.sleep(LAG)
        master.kill()
        replica.process.signal_group(signal.SIGCONT)

        def is_promoted():
            with suppress(RedisError):  # Sentinel has it hang up on its clients.
                return replica.client.info()["role"] == "master"

        wait_for(is_promoted, "the replica's promotion")
        master.start()
        self.rejoin(master, replica)
        wait_for(lambda: groups.is_synced(master), "the old master to follow the new")


class Sentinel(Replicated):
    def __init__(self, stack, folder):
        self._watcher, *self.nodes = stack.enter_context(groups.sentinel(folder))
        self.ports = [node.port for node in (self._watcher, *self.nodes)]
        self.settings = {
            "throttle_url": f"sentinel://127.0.0.1:{self._watcher.port}",
            "throttle_options": {"master_name": groups.MASTER_NAME},
        }

    def rejoin(self, old, new):
        old.client.execute_command("REPLICAOF", "127.0.0.1", new.port)

        def is_known():
            found = self._watcher.client.execute_command("SENTINEL SLAVES", groups.MASTER_NAME)
            return any(x["port"] == old.port and x.get("master-link-status") == "ok" for x in found)

        wait_for(is_known, "Sentinel to find the new replica")


class Cluster(Replicated):
    CONFIG = (
        f"{groups.AT_ONCE}cluster-node-timeout 3000\ncluster-require-full-coverage no\n"
        "cluster-replica-validity-factor 0\ncluster-allow-replica-migration no\n"
    )

    def __init__(self, stack, folder):
        self.nodes = stack.enter_context(groups.cluster(folder, 3, self.CONFIG, has_replicas=True))
        self.ports = [node.port for node in self.nodes]
        self.settings = {"throttle_url": groups.cluster_url(self.nodes)}

    def rejoin(self, old, new):
        def is_formed():
            with suppress(RedisError):
                return groups.is_formed(self.nodes)

        wait_for(is_formed, "the cluster to take its node back")


KINDS = {"server": Server, "sentinel": Sentinel, "cluster": Cluster}
