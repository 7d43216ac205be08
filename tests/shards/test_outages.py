"""A node that is down holds only its own shards' jobs."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from celery import Celery
from redis.crc import key_slot

from harness.processes import wait_for
from harness.proxy import Proxy
from harness.redis_groups import SLOTS, cluster, cluster_url, move_slot, slots_of
from tests.faults.helpers import wait_idle, wait_log, wait_starts_known, wait_workers
from throttle import StoreUnavailable, Throttler
from throttle.store.admin.reports import catalogue
from throttle.store.partitions import partition_of

SOURCE = """
@task(ignore_result=True)
@throttled(LeakyBucket("1000/s", key="user", name="far", shard=Shard("far", ways={ways})))
def far(user, n):
    record(user, n=n)

@task(ignore_result=True)
@throttled(TokenBucket("1000/s", burst=1000, name="near"))
def near(n):
    record("near", n=n)
"""
LONG_JOB = """
@task(ignore_result=True, acks_late=True)
@throttled(Concurrency(1, key="user", name="long", shard=Shard("far", ways=32)))
def long_job(user):
    record("long")
    wait_for_file("go")
"""
JUDGED = """
@task(ignore_result=True)
@throttled(LeakyBucket("1000/s", name="repeats", shard=Shard("far")), unique=True)
def merging(n): ...

@task(ignore_result=True)
@throttled(LeakyBucket("1000/s", name="few", max_waiting=100, shard=Shard("far")))
def bounded(n):
    record("bounded", n=n)
"""
DURABLE = "appendonly yes\ncluster-require-full-coverage no\n"


def wait_settled(project):
    wait_for(
        lambda: [(x.shard, x.missing) for x in project.throttler.status("far")] == [("far", [])]
    )


@pytest.mark.parametrize("how", ["killed", "silent"])
def test_a_shards_server_is_down(project, own_redis, how):
    proj = project.define(SOURCE.format(ways=1), throttle_shards={"far": own_redis.url})
    worker = project.worker(concurrency=1)
    wait_settled(project)
    own_redis.kill() if how == "killed" else own_redis.process.signal_group(signal.SIGSTOP)
    for n in range(1200):  # More than a worker lets wait in its own memory.
        proj.far.delay("ann", n)
    proj.near.delay(0)
    project.wait_records(1, "near")
    wait_log(worker, "of shard far")

    far, near = project.throttler.status()
    assert (far.missing, far.time_to_drain, near.missing) == (["shard far"], None, [])
    assert project.throttler.queues()[0].missing == ["shard far"]
    with pytest.raises(StoreUnavailable, match="of shard far"):
        project.throttler.pause("far")
    status, check = project.celery("throttle", "status"), project.celery("throttle", "check")
    assert (status.popen.wait(60), check.popen.wait(60)) == (0, 1)
    assert "leave out shard far" in status.output
    assert "No answer came from shard far" in check.output

    own_redis.start() if how == "killed" else own_redis.process.signal_group(signal.SIGCONT)
    project.wait_records(1200, "ann")
    wait_idle(project)
    assert [each.n for each in project.records("ann")] == list(range(1200))
    assert project.throttler.status("far")[0].totals["arrived"] == 1200


def test_jobs_that_came_while_their_shard_was_down_merge_and_are_bounded(project, own_redis):
    proj = project.define(SOURCE.format(ways=1) + JUDGED, throttle_shards={"far": own_redis.url})
    project.worker()
    wait_settled(project)
    for name in ("merging", "bounded"):
        project.throttler.pause(name)
    own_redis.process.signal_group(signal.SIGSTOP)
    for n in range(350):
        proj.merging.delay(n % 7)
        proj.bounded.delay(n)
    proj.near.delay(0)
    project.wait_records(1, "near")
    assert project.throttler.queues()[0].held > 200
    own_redis.process.signal_group(signal.SIGCONT)

    def counts():
        found = (project.throttler.status(name)[0] for name in ("merging", "bounded"))
        return [(x.held, x.totals["merged"], x.totals["refused"]) for x in found]

    wait_for(lambda: counts() == [(7, 343, 0), (100, 0, 250)])
    project.throttler.resume("bounded")
    assert sorted(each.n for each in project.wait_records(100, "bounded")) == list(range(100))


def test_a_slow_link_to_many_ways_loses_no_lease(project, own_redis):
    """To wait for each way in turn would take longer than the lease."""
    source = SOURCE.format(ways=32) + LONG_JOB
    with Proxy(own_redis.port) as link:
        proj = project.define(source, throttle_shards={"far": link.url}, throttle_lease=3)
        slow = project.worker()
        wait_settled(project)
        proj.long_job.delay("ann")
        wait_starts_known(project, "long", 1)
        project.define(source, throttle_shards={"far": own_redis.url})
        other = project.worker()
        wait_workers(project, 2)

        polls = []
        link.delay = 0.2
        link.lose_reply(lambda request, reply: b"poll" in request and polls.append(request))
        wait_for(lambda: len(polls) > 4 * 32, "four polls of each way", 90)
        link.delay = 0
        project.touch("go")
        wait_idle(project)
    assert len(project.records("long")) == 1
    assert "leases" not in slow.output + other.output


def test_the_main_store_is_down(project, own_redis, shared_redis):
    settings = {"throttle_url": own_redis.url, "throttle_shards": {"far": shared_redis.url}}
    proj = project.define(SOURCE.format(ways=2), **settings)
    first = project.worker()
    wait_settled(project)
    own_redis.kill()
    first.kill()
    proj = project.define(SOURCE.format(ways=2))  # A process that has never seen the map.
    project.worker()
    proj.near.delay(0)
    project.throttler.enqueue_many([proj.far.s("ann", 0)])
    proj.far.delay("bob", 0)
    project.wait_records(2)
    project.throttler.pause("far")
    far, near = project.throttler.status()
    assert (far.paused, far.missing, near.missing) == (True, ["the main store"], ["the main store"])
    own_redis.start()
    project.wait_records(1, "near")


def test_jobs_put_where_the_code_says_while_the_map_is_down_reach_their_rules(
    project, own_redis, shared_redis
):
    settings = {"throttle_url": own_redis.url, "throttle_shards": {"far": shared_redis.url}}
    project.define(SOURCE.replace(', shard=Shard("far", ways={ways})', ""), **settings)
    assert project.worker().stop() == 0
    own_redis.process.signal_group(signal.SIGSTOP)
    proj = project.define(SOURCE.format(ways=1))
    project.worker()
    proj.far.delay("ann", 0)
    shard = project.throttler._connection.stores["far/1/0"]
    wait_for(lambda: catalogue(shard).lanes, "the job to be held")
    own_redis.process.signal_group(signal.SIGCONT)
    project.wait_records(1, "ann")
    assert project.throttler.status("far")[0].shard is None


def test_on_a_cluster_ways_spread_and_outlive_a_node_and_a_resharding(project, tmp_path):
    with cluster(tmp_path, config=DURABLE) as nodes:
        proj = project.define(SOURCE.format(ways=6), throttle_url=cluster_url(nodes))
        project.worker()
        wait_settled(project)
        assert sorted(len(slots_of(node)) for node in nodes) == [2, 2, 3]

        main = key_slot(project.throttler._connection.store.prefix.encode()) * 3 // SLOTS
        down, users = (main + 1) % 3, [f"u{number}" for number in range(30)]
        lost = [x for x in users if int(partition_of("far/6", x)[-1]) // 2 == down]
        nodes[down].kill()
        for user in users:
            proj.far.delay(user, 0)
        started = project.wait_records(len(users) - len(lost))
        assert {each.label for each in started} == set(users) - set(lost)
        assert project.throttler.status("far")[0].missing == ["2 of the 6 ways of shard far"]
        with pytest.raises(StoreUnavailable, match="has been made, except in 2 of the 6"):
            project.throttler.override("far", "900/s")
        nodes[down].start()
        project.wait_records(len(users))

        wait_settled(project)
        project.throttler.pause("far")
        project.throttler.enqueue_many(proj.far.s(user, 1) for user in users)
        for slot in slots_of(nodes[down]):
            move_slot(slot, nodes[down], nodes[main])
        project.throttler.resume("far")
        project.wait_records(2 * len(users))
        wait_idle(project)
        assert len(project.records()) == 2 * len(users)


def test_calls_to_live_nodes_outlast_a_new_reading_of_the_slots(tmp_path):
    """One follows each failure of any node."""
    with ThreadPoolExecutor() as threads, cluster(tmp_path) as nodes:
        app = Celery(set_as_current=False)
        app.conf.update(throttle_url=cluster_url(nodes), throttle_options={"socket_timeout": 120})
        client = Throttler(app)._connection.store.client
        keys = sorted((b"a", b"b", b"c"), key=key_slot)  # One for each node.
        calls = [threads.submit(client.blpop, key, 60) for key in keys]
        before = [wait_for(partial(waiting_clients, node), "a call waited") for node in nodes]
        client.nodes_manager.initialize()
        assert [waiting_clients(node) for node in nodes] == before
        for node, key in zip(nodes, keys, strict=True):
            node.client.rpush(key, "answer")
        assert [call.result()[1] for call in calls] == [b"answer"] * 3


def waiting_clients(node):
    return [each["id"] for each in node.client.client_list() if "b" in each["flags"]]


@pytest.mark.parametrize("was_deployed", [True, False])
@pytest.mark.parametrize("shard", ['Shard("far", ways={ways})', 'Shard("other")', "None"])
def test_a_pause_outlasts_a_deploy_that_renames_every_rule_while_the_main_store_is_down(
    project, own_redis, shared_redis, shard, was_deployed
):
    settings = {"throttle_url": own_redis.url, "throttle_shards": {"far": shared_redis.url}}
    project.define(SOURCE.replace('name="far"', 'name="old"').format(ways=1), **settings)
    if was_deployed:
        worker = project.worker()
        wait_workers(project, 1)
        assert worker.stop() == 0
    project.throttler.pause("far")
    own_redis.client.save()
    own_redis.kill()
    source = SOURCE.replace('name="far"', 'name="new"')
    proj = project.define(source.replace('Shard("far", ways={ways})', shard).format(ways=1))
    project.worker()
    proj.far.delay("ann", 0)
    proj.near.delay(0)
    own_redis.start()
    project.wait_records(1, "near")
    stores = project.throttler._connection.stores
    wait_for(lambda: project.records("ann") or catalogue(stores["far/1/0"]).lanes, "its arrival")
    assert not project.records("ann")
    wait_for(lambda: "new" in stores.register().rules, "the rule to have a home")
    [status] = project.throttler.status("new")
    assert (status.shard, status.paused, status.held) == ("far", True, 1)
    project.throttler.resume("far")
    project.wait_records(1, "ann")
