"""Waiting for replicas: what a failover keeps, and what a silent replica costs."""

import signal
import threading
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
from celery import Celery

from harness.processes import wait_for
from harness.redis_groups import AT_ONCE, MASTER_NAME, is_synced, replicated, sentinel
from harness.redis_server import RedisServer
from tests.faults.helpers import (
    BACK,
    DOWN,
    SEND,
    hold,
    numbers,
    wait_acked,
    wait_idle,
    wait_log,
    wait_numbers,
    with_broker,
)
from throttle import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    StoreUnavailable,
    Throttler,
    TokenBucket,
)
from throttle.cli import server_checks
from throttle.settings import read_settings
from throttle.store.connection import replicas

WAITING, GOES_ON, AGAIN = "is waiting for a replica", "goes on without it", "has caught up"
PLENTY = TokenBucket("1000/s", burst=1000, name="plenty")


@contextmanager
def frozen(server):
    server.process.signal_group(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.signal_group(signal.SIGCONT)


@pytest.fixture
def pair(tmp_path):
    with replicated(tmp_path) as (master, replica):
        master.client.set("stream", "has begun")
        wait_for(lambda: replica.client.exists("stream"), "replication")
        yield master, replica


@pytest.fixture
def skip(monkeypatch):
    """Moves on the clock by which this process judges replicas."""
    skipped = []
    monkeypatch.setattr(replicas.Replicas, "now", lambda _: time.monotonic() + sum(skipped))
    return skipped.append


def app_for(server, **settings):
    app = Celery(set_as_current=False)
    app.conf.update(throttle_url=server.url, **settings)
    return app


@contextmanager
def client_of(server, **settings):
    throttler = Throttler(app_for(server, **settings))
    with closing(throttler._connection.stores):
        yield throttler


def spend(throttler, times=1):
    for _ in range(times):
        with throttler.acquire(PLENTY):
            pass


def calls(server, command):
    return server.client.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


def watched_project(project, watcher, **settings):
    return project.define(
        SEND.format(rate="100/s"),
        throttle_url=f"sentinel://127.0.0.1:{watcher.port}",
        throttle_options={"master_name": MASTER_NAME},
        **settings,
    )


@pytest.mark.parametrize(("setting", "kept"), [(None, 20), (0, 10)], ids=["by default", "off"])
def test_a_crash_of_the_master_loses_no_job(project, tmp_path, setting, kept):
    with sentinel(tmp_path) as (watcher, master, replica):
        proj = watched_project(project, watcher, throttle_replicas=setting)
        worker = project.worker(pool="threads")
        hold(project, proj.send, 10)
        written = master.client.info()["master_repl_offset"]
        wait_for(lambda: replica.client.info()["slave_repl_offset"] >= written, "replication")
        with frozen(replica):
            master.client.client_kill_filter(_type="replica")
            for n in range(10, 20):
                proj.send.delay(n)
            wait_log(worker, WAITING) if setting is None else wait_acked(project)
            master.kill()
        wait_log(worker, BACK)
        project.throttler.resume("send")
        wait_numbers(project, kept)
        wait_acked(project)
        wait_idle(project)
    assert numbers(project) == list(range(kept))
    assert GOES_ON not in worker.output  # The new master has no replica to wait for.


def test_a_failover_by_hand_loses_no_job(project, tmp_path):
    """The old master goes on taking writes for many seconds after its replica's promotion."""
    with sentinel(tmp_path) as (watcher, _, replica):
        proj = watched_project(project, watcher)
        worker = project.worker(pool="threads")
        hold(project, proj.send, 10)
        watcher.client.execute_command("SENTINEL", "FAILOVER", MASTER_NAME)
        log = replica.folder / "redis.log"
        wait_for(lambda: "MASTER MODE enabled" in log.read_text(), "the promotion")
        for n in range(10, 20):
            proj.send.delay(n)
        wait_acked(project)
        with pytest.raises(StoreUnavailable):  # Its connection still leads to the old master.
            project.throttler.override("pace", "50/s")
        assert project.throttler.status("pace")[0].held == 20
    assert GOES_ON not in worker.output


def test_a_worker_waits_for_a_silent_replica_and_then_goes_on(project, pair):
    master, replica = pair
    slow = """
@task
@throttled(Concurrency(1, name="one"))
def slow():
    import os, time
    record("slow")
    while not os.path.exists(__file__ + ".end"):
        time.sleep(0.05)
"""
    source = SEND.format(rate="100/s") + slow
    proj = project.define(source, throttle_url=master.url, throttle_lease=3)
    worker = project.worker(pool="threads")
    running = proj.slow.delay()
    wait_for(lambda: project.records("slow"), "the slow job's start")
    with frozen(replica):
        result = proj.send.delay(0)
        wait_log(worker, WAITING)
        assert proj.plain.delay(7).get(timeout=60) == 7
        assert GOES_ON not in worker.output
        assert (numbers(project), with_broker(project)) == ([], 1)
        wait_for(lambda: project.throttler.queues() and result.ready(), "the job, among reapers")
        assert proj.send.delay(1).get(timeout=60) == 1
    wait_log(worker, AGAIN)
    open(f"{proj.__file__}.end", "w").close()
    running.get(timeout=60)
    assert [worker.output.count(each) for each in (DOWN, GOES_ON, "lost")] == [1, 1, 0]
    assert (numbers(project), len(project.records("slow"))) == ([0, 1], 1)
    with frozen(replica):
        wait_log(worker, WAITING, 2)


def test_a_store_without_a_replica_pays_nothing_for_a_call(own_redis, monkeypatch):
    monkeypatch.setattr(replicas.Replicas, "now", lambda _: 0.0)
    with client_of(own_redis) as throttler:
        spend(throttler)
        before = calls(own_redis, "info")
        spend(throttler, 50)
    assert (calls(own_redis, "info") - before, calls(own_redis, "wait")) == (1, 0)  # Our own INFO.


def test_a_caller_goes_on_says_so_once_and_waits_again(pair, skip, caplog):
    master, replica = pair
    with client_of(master) as throttler:
        spend(throttler)
        with frozen(replica):
            spend(throttler, 3)
            assert caplog.messages == []
            for _ in range(3):
                skip(replicas.LONGEST_SILENCE)
                spend(throttler)
            assert [GOES_ON in each for each in caplog.messages] == [True]

        def waits_again():
            skip(1)
            spend(throttler)
            return AGAIN in caplog.text

        wait_for(waits_again, "the replica to catch up")
        before = calls(master, "wait")
        spend(throttler, 5)
        assert calls(master, "wait") >= before + 5


def test_a_replica_that_is_added_is_waited_for(tmp_path, skip):
    with ExitStack() as stack:
        master = stack.enter_context(RedisServer(tmp_path / "master", config=AT_ONCE))
        throttler = stack.enter_context(client_of(master))
        spend(throttler)
        config = f"replicaof 127.0.0.1 {master.port}\n"
        replica = stack.enter_context(RedisServer(tmp_path / "replica", config=config))
        wait_for(lambda: is_synced(replica), "the replica to sync")
        wait_for(lambda: master.client.info()["slave0"]["state"] == "online", "its master to know")
        skip(replicas.COUNT_EVERY)
        spend(throttler)
        assert calls(master, "wait")


@pytest.mark.parametrize("setting", [None, 1])
def test_a_pause_waits_for_the_replica_beyond_the_sockets_timeout(pair, setting):
    master, replica = pair
    settings = {"throttle_replicas": setting, "throttle_options": {"socket_timeout": 0.5}}
    with client_of(master, **settings) as throttler:
        spend(throttler)
        pausing = threading.Thread(target=throttler.pause, args=["plenty"])
        with frozen(replica):
            pausing.start()
            wait_for(lambda: master.client.info()["blocked_clients"], "the wait")
            pausing.join(1.5)
            assert pausing.is_alive()
        pausing.join()
        assert replica.client.keys("*paused*")


@pytest.mark.parametrize("command", ["wait", "info"])
def test_a_server_that_forbids_a_command_is_used_without_it(pair, skip, caplog, command):
    pair[0].client.execute_command("ACL", "SETUSER", "default", f"-{command}")
    with client_of(pair[0]) as throttler:
        for _ in range(3):
            spend(throttler, 2)
            skip(replicas.ASK_AGAIN_AFTER)
    assert [f"refuses {command.upper()}" in each for each in caplog.messages] == [True]


def test_an_acquire_that_lacks_a_replica_spends_nothing(own_redis):
    rules = [
        *(kind("1/day", name=kind.__name__) for kind in (FixedWindow, SlidingLog, SlidingWindow)),
        Concurrency(1, name="one"),
        TokenBucket("1/day", burst=1, name="tokens"),
        LeakyBucket("1/day", name="leak"),
    ]
    with client_of(own_redis, throttle_replicas=1, throttle_lease=2) as strict:
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match="has 0 of the 1"), strict.acquire(*rules):
                pass
    with client_of(own_redis) as usual, usual.acquire(*rules, timeout=0):
        pass


def test_check_tries_the_replicas(pair):
    master, replica = pair

    def levels():
        found = []
        for setting in (None, 0, 1, 2):
            app = app_for(master, throttle_replicas=setting)
            with closing(read_settings(app).store()) as store:
                findings = server_checks.replicas(store, server_checks.read_info(store))
                found.append(" ".join(each.level for each in findings))
        return found

    assert levels() == ["ok", "", "ok", "fault"]
    with frozen(replica):
        assert levels() == ["warning", "", "fault", "fault"]
    master.client.execute_command("ACL", "SETUSER", "default", "-wait")
    assert levels() == ["warning", "", "fault", "fault"]
    assert master.client.keys() == [b"stream"]
