"""A store whose keys move away or are evicted, under a live worker."""

from redis.crc import key_slot

from harness.processes import wait_for
from harness.redis_groups import cluster
from tests.faults.helpers import BACK, DOWN, hold, numbers, wait_idle, wait_log, wait_numbers
from throttle import StoreUnavailable
from throttle.store.admin import integrity

KEYED = """
@task(ignore_result=True)
@throttled(LeakyBucket("100/s", name="pace"), Concurrency(2, key=lambda n: n % 20, name="few"))
def send(n):
    record("send", n=n)
"""


def is_available(project):
    try:
        return bool(project.throttler.status())
    except StoreUnavailable:
        return False


def move_slot(slot, source, target):
    """Reshard as `redis-cli` does. Yield after each key, while the slot is split."""
    ids = {node: node.client.execute_command("CLUSTER", "MYID") for node in (source, target)}
    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[source])
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[target])
    while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
        source.client.migrate("127.0.0.1", target.port, keys, 0, 60_000)
        yield
    for node in (target, source):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", ids[target])


def test_every_job_runs_once_though_the_stores_slot_moves_there_and_back(project, tmp_path):
    with cluster(tmp_path, 2) as nodes:
        proj = project.define(KEYED, throttle_url=f"redis+cluster://127.0.0.1:{nodes[0].port}")
        worker = project.worker(pool="threads", concurrency=4)
        hold(project, proj.send, 300)
        source, target = sorted(nodes, key=lambda node: -node.client.dbsize())
        slot = key_slot(source.client.randomkey())
        project.throttler.resume("send")

        for move, ends in enumerate([(source, target), (target, source)], 1):
            project.wait_records(len(project.records()) + 10)
            for moved, _ in enumerate(move_slot(slot, *ends)):
                assert not is_available(project)
                if moved == 5:
                    proj.send.delay(299 + move)
                    wait_log(worker, DOWN, move)
            wait_log(worker, BACK, move)

        wait_numbers(project, 302)
        wait_idle(project)
        assert integrity.check(project.throttler._connection.store) == []
    assert numbers(project) == list(range(302))


def test_after_evictions_the_rest_and_new_work_run_with_no_operator(project, store):
    proj = project.define(KEYED)
    project.worker(pool="threads", concurrency=4)
    hold(project, proj.send, 200)
    project.throttler.pause("send", duration=3)  # Its end may be evicted as well as its start.
    ours = set(store.client.keys())

    store.client.config_set("maxmemory-policy", "allkeys-lru")
    store.client.config_set("maxmemory", store.client.info()["used_memory"] + 500_000)
    filler = iter(range(10**6))
    while store.client.exists(*ours) > len(ours) * 0.7:
        store.client.set(f"cache:{next(filler)}", "x" * 500)
    store.client.config_set("maxmemory", 0)

    for n in range(200, 240):
        proj.send.delay(n)
    wait_for(lambda: set(numbers(project)) >= set(range(200, 240)), "the new jobs")
    wait_for(lambda: is_available(project), "the repair")
    wait_idle(project)
    wait_for(lambda: not integrity.check(project.throttler._connection.store), "a sound store")
    assert len(numbers(project)) == len(set(numbers(project)))
