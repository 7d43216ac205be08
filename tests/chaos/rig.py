"""The servers, workers and producer of a chaos run."""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing import get_context

from celery import Celery

from harness import release
from harness.processes import Process, wait_for
from harness.proxy import Proxy
from harness.redis_groups import replicated
from harness.redis_server import RedisServer
from tests.chaos import producer, sabotage, stores
from tests.chaos.history import latest, write
from tests.chaos.workload import OWN_SERVER
from throttle import StoreUnavailable, Throttler

POOLS = ["prefork", "prefork", "threads"]
SOFT = 1  # The worker that has a soft shutdown.
HOSTS = ["one", "two", "one"]
BROKER_LISTS = "celery", "celery\x06\x163"  # kombu has one for each priority.


class Rig(ExitStack):
    """Each worker reaches the store's servers, and the broker, through proxies of its own."""

    def __init__(self, folder, store, replicas, broken):
        super().__init__()
        self.folder, self.replicas = folder, replicas
        self.path = folder / "history"
        self.path.touch()
        self.workers, self.version, self.sent, self.hung = {}, 0, 0, 0
        self._kind, self._sabotage = store, broken

    def open(self, is_released):
        sabotage.apply(self._sabotage, self)  # A look at the store may end a dead worker's leases.
        self.store = stores.KINDS[self._kind](self, self.folder / "store")
        self.broker = self.enter_context(RedisServer(self.folder / "broker"))
        own, _ = self.enter_context(replicated(self.folder / "shard"))
        self._ports = [*self.store.ports, own.port]
        self.to_broker = [self.enter_context(Proxy(self.broker.port)) for _ in POOLS]
        self.to_store = [[self.enter_context(Proxy(x)) for x in self._ports] for _ in POOLS]
        self._settings = {"broker_url": self.broker.url}
        if self.replicas is not None:
            self._settings["throttle_replicas"] = self.replicas
        self._settings |= self.store.settings | {"throttle_shards": {OWN_SERVER: own.url}}
        self.app = self.enter_context(Celery(set_as_current=False))  # It has none of the tasks.
        self.app.conf.update(self._settings)
        self.throttler = Throttler(self.app)
        setup = self._setup()
        self.producer = ProcessPoolExecutor(2, get_context("spawn"), producer.prepare, [setup])
        self.callback(self.producer.shutdown, cancel_futures=True)
        self._old_producer = is_released and self.enter_context(release.interpreter(release.LAST))
        if is_released:
            self._old_producer.submit(producer.prepare, setup)
        for index in range(len(POOLS)):
            self.start(index, is_released)
        self.wait_ready()

    def _setup(self):
        return {"settings": self._settings, "history": str(self.path), "version": self.version}

    def _celery(self, arguments, setup, log, is_released=False):
        """A process of the release runs that commit's own copy of this folder."""
        path = [release.fetch(release.LAST)] * is_released + [release.ROOT]
        env = {"C_FORCE_ROOT": "1", "CHAOS_SETUP": json.dumps(self._setup() | setup)}
        env["PYTHONPATH"] = os.pathsep.join(map(str, path))
        command = [sys.executable, "-m", "celery", "-A", "tests.chaos.app", *arguments.split()]
        process = Process(command, self.folder / log, env, self.folder)
        self.callback(process.kill)
        return process

    def stop_old_producer(self):
        self._old_producer.shutdown()
        self._old_producer = None

    def start(self, index, is_released=False):
        settings = self._settings | {
            "broker_url": self.to_broker[index].url,
            "throttle_host": HOSTS[index],
            "worker_soft_shutdown_timeout": float(index == SOFT),
        }
        routes = list(zip(self._ports, [x.port for x in self.to_store[index]], strict=True))
        setup = {"settings": settings, "routes": routes, "host": HOSTS[index]}
        setup["break"] = None if is_released else self._sabotage
        command = f"worker -n w{index} -c 4 -P {POOLS[index]}"
        command += " --without-mingle --without-gossip --without-heartbeat"
        worker = self._celery(command, setup, f"worker{index}.log", is_released)
        self.workers[index] = worker
        if is_released:
            write(self.path, "released", worker=worker.pid)

    def start_migrate(self):
        """Begin to move the rules to where the newest code has them."""
        return self._celery("throttle migrate", {}, "migrate.log")

    def wait_ready(self):
        for worker in self.workers.values():
            ready = self.folder / f"history.{worker.pid}.ready"
            worker.wait_until(ready.exists, "the worker was ready")

    def last(self, kind, **fields):
        return latest(self.path, kind, **fields)

    def send(self, function, count, *arguments):
        """Have the producer send so many jobs, and return the future of that."""
        self.sent += count
        sender = self._old_producer or self.producer
        return sender.submit(function, range(self.sent - count, self.sent), *arguments)

    def wait_backlog(self, most):
        def is_small():
            with suppress(StoreUnavailable):
                queues = self.throttler.queues()
                held = sum(each.held for each in queues)
                held += sum(map(self.broker.client.llen, BROKER_LISTS))
                return held <= most and not any(each.missing for each in queues)

        wait_for(is_small, "the backlog to shrink", 300, pause=0.5)

    def list_failed(self):
        page = self.throttler.failed(limit=1000)
        while page:
            for job in page:
                write(self.path, "listed", job=job.task_id, reason=job.reason)
            page = self.throttler.failed(after=page[-1], limit=1000)

    def wait_drained(self):
        def is_drained():
            self.wait_backlog(0)
            return not any(x.held or x.running or x.moving for x in self.throttler.status())

        wait_for(is_drained, "the backlog to drain", 300)

    def drain(self):
        """Wait until no job is anywhere."""
        self.wait_drained()
        # What dead workers had prefetched comes back after the visibility timeout. Skip that hour.
        with self.app.connection(transport_options={"visibility_timeout": 5}) as broker:

            def is_acked():
                broker.default_channel.qos.restore_visible(num=1000, interval=1)
                return not self.broker.client.exists(*BROKER_LISTS, "unacked")

            wait_for(is_acked, "the broker to be empty", 300)
        self.wait_drained()
