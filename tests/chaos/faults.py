"""The faults of a chaos run. Each strikes, lasts a while, and is mended before it returns."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from subprocess import TimeoutExpired

from harness import redis_groups as groups
from harness.processes import wait_for
from tests.chaos import producer
from tests.chaos.history import (
    DISCONNECTS,
    FORGETS,
    FREEZES,
    KILLS,
    LOSES_WRITES,
    write,
)
from tests.chaos.rig import POOLS, SOFT
from tests.chaos.workload import LEASE
from throttle.store.admin import migration

GRACE = 30  # Seconds from SIGQUIT to `kill -9`.


@contextmanager
def noted(rig, name, worker=None, *effects, since=None):
    began = since or time.time()
    yield
    where = worker and worker.pid
    write(
        rig.path, "fault", name=name, worker=where, effects=effects, time=began, until=time.time()
    )


def any_worker(rig, random):
    index = random.randrange(len(POOLS))
    return index, rig.workers[index]


def a_while(random):
    """Return a time that is often longer than a lease."""
    return random.uniform(LEASE / 2, LEASE + 2)


def _begin_long_job(rig, task):
    """Return its start, and the index and process of its worker."""
    job = f"job{rig.sent}"
    rig.send(producer.send_alike, 1, task, job, 600).result()
    start = wait_for(lambda: rig.last("start", job=job), "the long job", 120)
    [(index, worker)] = [each for each in rig.workers.items() if each[1].pid == start.worker]
    return start, index, worker


def kill_worker(rig, random):
    """It is sure to die with a job running that has no `acks_late`."""
    start, index, worker = _begin_long_job(rig, "export")
    with noted(rig, "kill -9 of a worker", worker, KILLS, FORGETS, DISCONNECTS, since=start.time):
        time.sleep(0.3)  # So that the store is likely to have heard of that start.
        worker.kill()
    rig.start(index)


def kill_when_cut_off(rig, random):
    """It is sure to die with an `acks_late` job running, and messages that the store never got."""
    start, index, worker = _begin_long_job(rig, "charge")
    with noted(rig, "kill -9 when cut off", worker, KILLS, FORGETS, DISCONNECTS, since=start.time):
        for proxy in rig.to_store[index]:
            proxy.cut()
        for _ in range(3):
            rig.send(producer.send_alike, 10, "report", "a", 0).result()
            time.sleep(0.3)
        worker.kill()
    for proxy in rig.to_store[index]:
        proxy.mend()
    rig.start(index)


def _any_child(rig, random):
    worker = rig.workers[random.choice([i for i, pool in enumerate(POOLS) if pool == "prefork"])]

    def find():
        start = rig.last("start", worker=worker.pid)
        with suppress(ProcessLookupError):
            return start and os.getpgid(start.pid) == worker.pid and start.pid

    return worker, wait_for(find, "a start")


def kill_child(rig, random):
    worker, child = _any_child(rig, random)
    with noted(rig, "kill -9 of a pool child", worker, KILLS):
        os.kill(child, signal.SIGKILL)
        time.sleep(0.5)  # Until the pool has noticed, it may send the dead child a job.


def freeze_child(rig, random):
    worker, child = _any_child(rig, random)
    os.kill(child, signal.SIGSTOP)
    with noted(rig, "a frozen pool child", worker):
        time.sleep(a_while(random))
        os.kill(child, signal.SIGCONT)


def freeze(rig, random):
    _, worker = any_worker(rig, random)
    worker.signal_group(signal.SIGSTOP)
    time.sleep(0.05)  # A signal takes a moment to stop every process.
    with noted(rig, "a frozen worker", worker, FREEZES, FORGETS):
        time.sleep(LEASE + random.uniform(0.5, 2))
        worker.signal_group(signal.SIGCONT)


def _shut_down(rig, index, name):
    worker = rig.workers[index]
    with noted(rig, name, worker):
        worker.stop()
        worker.kill()
    rig.start(index)


def _quit(rig, index, name):
    """Celery 5.7 hangs if SIGQUIT comes while it writes a job to a pool process."""
    worker = rig.workers[index]
    with noted(rig, name, worker, KILLS, DISCONNECTS):
        try:
            worker.stop(signal.SIGQUIT, GRACE)
        except TimeoutExpired:
            rig.hung += 1
        worker.kill()
    rig.start(index)


def warm_shutdown(rig, random):
    _shut_down(rig, any_worker(rig, random)[0], "warm shutdown")


def soft_shutdown(rig, random):
    _quit(rig, SOFT, "soft shutdown")


def cold_shutdown(rig, random):
    index = random.choice([i for i in range(len(POOLS)) if i != SOFT])
    _quit(rig, index, "cold shutdown")


def deploy(rig, random):
    """It changes rules, a limit and a shard. Later restarts carry it to other workers."""
    rig.version += 1
    _shut_down(rig, any_worker(rig, random)[0], "a deploy")
    rig.wait_ready()
    for task in ("report", "roam"):  # A backlog for the limit in dispute, and one to move.
        rig.send(producer.send_alike, 150, task, "b", 0).result()
    with noted(rig, "a move"):
        if random.random() < 0.5:
            _kill_in_mid_move(rig)
        # After a failure the rule would stay paused, and the rest of the run would prove nothing.
        has_failed = rig.start_migrate().popen.wait(300)
        if has_failed:
            rig.start_migrate().popen.wait(300)
    assert not has_failed, "See migrate.log."


def _kill_in_mid_move(rig):
    process = rig.start_migrate()

    def is_moving_or_done():
        return process.popen.poll() is not None or any(x.moving for x in rig.throttler.status())

    wait_for(is_moving_or_done, "the move to begin", 120)
    process.kill()


def _left_by_release(rig):
    states = migration.unfinished(migration.survey(rig.throttler._connection.stores)).values()
    return sum(each.jobs for each in states if each.is_old)


def upgrade(rig, random):
    """The last release's workers stop or are killed, and this one's find the backlog they left."""
    for task, key in (("report", "a"), ("mail", "b"), ("tenant", 0), ("roam", "b")):
        rig.send(producer.send_alike, 150, task, key, 0).result()
    rig.stop_old_producer()
    wait_for(lambda: _left_by_release(rig) > 100, "a backlog")
    killed = rig.workers[random.randrange(len(POOLS))]
    with noted(rig, "kill -9 before an upgrade", killed, KILLS, FORGETS, DISCONNECTS):
        killed.kill()
    for worker in rig.workers.values():
        with noted(rig, "an upgrade", worker):
            worker.stop()
            worker.kill()
    left = _left_by_release(rig)
    for index in range(len(POOLS)):
        rig.start(index)
    assert left, "The release left no backlog."


def _stall(rig, random, name, proxies_of, directions, *effects):
    index, worker = any_worker(rig, random)
    with noted(rig, name, worker, *effects):
        for proxy in proxies_of(index):
            for direction in directions:
                getattr(proxy, f"passes_{direction}").clear()
        time.sleep(a_while(random))
        for proxy in proxies_of(index):
            proxy.mend()


def cut_store_one_way(rig, random):
    way = random.choice(["requests", "replies"])
    _stall(rig, random, f"no {way} of the store", rig.to_store.__getitem__, [way], FORGETS)


def cut_store_both_ways(rig, random):
    ways = "requests", "replies"
    _stall(rig, random, "cut off from the store", rig.to_store.__getitem__, ways, FORGETS)


def cut_broker_one_way(rig, random):
    way = random.choice(["requests", "replies"])
    _stall(rig, random, f"no {way} of the broker", lambda index: [rig.to_broker[index]], [way])


def cut_broker_both_ways(rig, random):
    ways = "requests", "replies"
    _stall(rig, random, "cut off from the broker", lambda index: [rig.to_broker[index]], ways)


def slow_link(rig, random):
    index, worker = any_worker(rig, random)
    with noted(rig, "a slow link", worker):
        for proxy in rig.to_store[index]:
            proxy.delay = random.uniform(0.02, 0.15)
        time.sleep(a_while(random))
        for proxy in rig.to_store[index]:
            proxy.delay = 0


def reconnect_broker(rig, random):
    index, worker = any_worker(rig, random)
    with noted(rig, "a broker reconnect", worker, DISCONNECTS):
        rig.to_broker[index].cut()
        rig.to_broker[index].mend()
        time.sleep(0.5)  # The worker has several connections, and notices one at a time.


def restart_store(rig, random):
    [server] = rig.store.nodes
    with noted(rig, "a restart of the store"):
        server.kill()
        time.sleep(random.uniform(0, LEASE + 2))
        server.start()


def fail_over(rig, random):
    master = random.choice([each for each in rig.store.masters() if each.client.dbsize()])
    with noted(rig, "a failover", None, *([LOSES_WRITES] if rig.replicas == 0 else [])):
        rig.store.fail_over(master)


def reshard(rig, random):
    source = random.choice([each for each in rig.store.masters() if each.client.dbsize()])
    target = random.choice([each for each in rig.store.masters() if each is not source])
    slots = groups.slots_of(source)
    with noted(rig, "a resharding"):
        for slot in random.sample(slots, min(2, len(slots))):
            groups.move_slot(slot, source, target, random.uniform(0, 1))


def flush_scripts(rig, random):
    with noted(rig, "SCRIPT FLUSH"):
        for master in rig.store.masters():
            master.client.script_flush()


def lose_replies(rig, random):
    proxies = [proxy for each in rig.to_store for proxy in each]
    with noted(rig, "lost replies"):
        words = [b'"arrivals"', b'"finished"', b'"token"', b"refile", b'"caller"', b'"grant"']
        for word in random.sample(words, len(words)):
            for proxy in proxies:
                proxy.lose_reply(lambda request, reply, word=word: word in request + reply)
            time.sleep(0.5)
        for proxy in proxies:
            proxy.lose_reply(lambda *_: False)


def fill_store(rig, random):
    master = random.choice(rig.store.masters())
    with noted(rig, "maxmemory"):
        # No lower, since the failed jobs may take only a tenth of it.
        master.client.config_set("maxmemory", master.client.info()["used_memory"] * 3 // 4)
        time.sleep(random.uniform(1, 3))
        master.client.config_set("maxmemory", 0)


def requeue(rig, random):
    with noted(rig, "requeue"):
        rig.throttler.requeue(random.choice(["mail", "search", "ledger", "roam"]))


def replay(rig, random):
    """Two operators replay the same jobs at once."""
    with noted(rig, "a replay"), ThreadPoolExecutor(2) as operators:
        list(operators.map(lambda _: rig.throttler.replay(reason="exhausted"), range(2)))
        rig.throttler.forget(reason="invalid")


def steer(rig, random):
    """An operator halves one limit and pauses a task for a while. Neither end may give a burst."""
    rule, half = random.choice([("pace", "20/s"), ("tenant-units", "15/2s"), ("ledger", "10/s")])
    task = random.choice(["search", "bill", "tenant", "digest"])
    with noted(rig, "an override and a pause"):
        rig.throttler.override(rule, half)
        rig.throttler.pause(task)
        time.sleep(random.uniform(1, 2))
        rig.throttler.clear_override(rule)
        rig.throttler.resume(task)


ON_ANY_STORE = [
    *(kill_worker, kill_when_cut_off, kill_child, freeze, freeze_child),
    *(warm_shutdown, soft_shutdown, cold_shutdown, deploy),
    *(cut_store_one_way, cut_store_both_ways, slow_link, lose_replies),
    *(cut_broker_one_way, cut_broker_both_ways, reconnect_broker),
    *(flush_scripts, fill_store, requeue, replay, steer),
]
FAULTS = {
    "server": [*ON_ANY_STORE, restart_store],
    "sentinel": [*ON_ANY_STORE, fail_over],
    "cluster": [*ON_ANY_STORE, fail_over, reshard],
}
