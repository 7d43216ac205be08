"""How callers share connections, on each kind of store."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from celery import Celery

from harness.processes import wait_for
from harness.proxy import Proxy
from harness.redis_groups import MASTER_NAME, cluster, sentinel
from harness.redis_server import RedisServer
from throttle import SlidingLog, StoreUnavailable, Throttler


def throttler_at(url, **options):
    app = Celery(set_as_current=False)
    app.conf.update(throttle_url=url, throttle_options=options, throttle_prefix=os.urandom(4).hex())
    return Throttler(app)


def acquire(throttler):
    with throttler.acquire(SlidingLog("1000/h", name="quota")):
        pass


def started(throttler):
    return throttler.status("quota")[0].totals["started"]


@pytest.fixture(scope="module", params=["server", "sentinel", "cluster"])
def store(request, tmp_path_factory):
    """The server that runs the scripts, and the URL and options that lead to it."""
    folder = tmp_path_factory.mktemp("store")
    with ExitStack() as stack:
        if request.param == "server":
            server = stack.enter_context(RedisServer(folder))
            yield server, server.url, {}
        elif request.param == "sentinel":
            watcher, master, _ = stack.enter_context(sentinel(folder))
            yield master, f"sentinel://127.0.0.1:{watcher.port}", {"master_name": MASTER_NAME}
        else:
            [node] = stack.enter_context(cluster(folder, 1))
            yield node, f"redis+cluster://127.0.0.1:{node.port}", {}


@pytest.mark.parametrize("most", [None, 3])
def test_200_threads_wait_for_a_connection(store, most):
    server, url, options = store
    throttler = throttler_at(url, **options, max_connections=most, socket_timeout=60)
    acquire(throttler)
    before = server.client.info()["total_connections_received"]
    together = threading.Barrier(200, lambda: server.client.client_pause(500))

    def call(_):
        together.wait()
        acquire(throttler)

    with ThreadPoolExecutor(200) as threads:
        list(threads.map(call, range(200)))
    assert server.client.info()["total_connections_received"] - before <= (most or 100) + 1
    assert started(throttler) == 201


def test_a_connection_that_the_server_closed_meanwhile_is_replaced(store):
    server, url, options = store
    throttler = throttler_at(url, **options)
    acquire(throttler)
    server.client.client_kill_filter(_type="normal", skipme=True)
    acquire(throttler)
    assert started(throttler) == 2


def test_a_forked_child_does_not_use_its_parents_connection(store):
    server, url, options = store
    throttler = throttler_at(url, **options)
    acquire(throttler)
    before = server.client.info()["total_connections_received"]
    if not (child := os.fork()):
        try:
            acquire(throttler)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert server.client.info()["total_connections_received"] > before
    acquire(throttler)
    assert started(throttler) == 3


@pytest.mark.parametrize("store", ["server", "cluster"], indirect=True)
def test_a_lost_reply_charges_once(store):
    server, url, _ = store
    with Proxy(server.port) as proxy:
        remap = {"address_remap": lambda _: ("127.0.0.1", proxy.port)} if "cluster" in url else {}
        throttler = throttler_at(url.replace(str(server.port), str(proxy.port)), **remap)
        acquire(throttler)
        proxy.lose_reply(lambda request, _: b"EVALSHA" in request)
        with pytest.raises(StoreUnavailable):
            acquire(throttler)
        assert started(throttler) == 2


def test_threads_stop_waiting_when_the_store_answers_nobody(shared_redis):
    with Proxy(shared_redis.port) as proxy, ThreadPoolExecutor(20) as threads:
        throttler = throttler_at(proxy.url, max_connections=1, socket_timeout=1)
        wait_for(lambda: not threads.submit(acquire, throttler).exception(), "a first call")
        proxy.is_silent = True
        errors = [
            each.exception() for each in [threads.submit(acquire, throttler) for _ in range(20)]
        ]
    assert all(isinstance(error, StoreUnavailable) for error in errors)
    assert any("none of 1 connections gets an answer" in str(error) for error in errors)
