"""No call grows with an app's tasks, queues, machines or controls, and deploys stay safe."""

from dataclasses import dataclass

import pytest

from tests.support.world import Worker, World, make_plan
from throttle import Concurrency, Host, LeakyBucket, SlidingLog
from throttle.store.admin.reports import catalogue
from throttle.store.wire import manifests
from throttle.store.wire.manifests import Manifest

MOST_COMMANDS, MOST_BYTES = 3000, 200_000


@dataclass(eq=False)
class Wide(Worker):
    queues: tuple = ("q",)


class LargeWorld(World):
    def _manifest(self, worker):
        queues = getattr(worker, "queues", [worker.queue])
        return Manifest("app", queues, (worker.plans or self.plans).values())


class Meter:
    """Notes each script call's name, the commands that it ran, and the bytes in and out."""

    def __init__(self, world, monkeypatch):
        self.calls, self.after_call = [], None
        run, client = world.store.run, world.store.client

        def commands():
            return client.info("stats")["total_commands_processed"]

        def measured(name, fields, *arguments, **options):
            before = commands()
            reply = run(name, fields, *arguments, **options)
            size = len(fields) + (len(reply) if isinstance(reply, bytes) else len(reply[0]))
            self.calls.append((name, commands() - before, size))
            if (action := self.after_call) and name in ("join", "leave"):
                self.after_call = None
                action()
                self.after_call = action
            return reply

        monkeypatch.setattr(world.store, "run", measured)

    def take_total(self):
        """Check the bounds of the calls so far, and return all their commands."""
        calls, self.calls = self.calls, []
        assert [call for call in calls if call[1] > MOST_COMMANDS or call[2] > MOST_BYTES] == []
        return sum(commands for _, commands, _ in calls)


QUEUES = ("q", *(f"q{n}" for n in range(199)))


def app(tasks, rule, throttled=None):
    names = [f"task{n}" for n in range(tasks)]
    return {name: make_plan(name, *[rule] * (name in names[:throttled])) for name in names}


def test_a_large_apps_deploy_and_reports_go_in_small_calls(fresh_redis, monkeypatch):
    world = LargeWorld(fresh_redis.url, Wide(plans=app(1, "1/h")))
    meter = Meter(world, monkeypatch)
    old = world.add(Wide(plans=app(500, "1/h"), queues=QUEUES))
    world.stop(world.worker)
    for task in list(old.plans)[:160]:
        world.send_each(task, [{}] * 2, old)
    world.run(1)
    new = world.add(Wide(plans=app(500, "2/day"), queues=QUEUES, lease=6, dies_at=10))
    world.run(1)
    manifests.successions(world.store, world._manifest(old))
    world.stop(old)
    world.add(Wide(plans=app(500, "1/day"), queues=QUEUES, lease=6))
    world.run(30)
    assert not world.is_alive(new)
    assert {(each.workers, each.held) for each in world.throttler.queues()} <= {(1, 0), (1, 160)}
    assert (world.status("task7").held, len(catalogue(world.store).tasks)) == (1, 500)
    assert world.faults() == []
    meter.take_total()


def test_a_rule_that_all_tasks_share_is_shown_in_small_calls(fresh_redis, monkeypatch):
    plans = app(1000, LeakyBucket("1/h", name="api"))
    world = LargeWorld(fresh_redis.url, Wide(plans=plans))
    for task in plans:
        world.send_each(task, [{}], world.worker)
    meter = Meter(world, monkeypatch)
    assert (world.status("api").held, world.status("task7").held) == (999, 1)
    meter.take_total()


@pytest.mark.parametrize("own_queue", [False, True])
def test_one_more_machine_costs_the_same_however_large_the_rest(
    fresh_redis, monkeypatch, own_queue
):
    def cost(tasks, machines):
        def machine(n):
            return Wide(plans=plans, host=f"host{n}", queues=("q", f"q{n * own_queue}"))

        plans = app(tasks, Concurrency(1, key=Host(), name="machine"))
        world = LargeWorld(fresh_redis.url, *map(machine, range(machines)))
        meter = Meter(world, monkeypatch)
        world.stop(world.add(machine(machines)))
        return meter.take_total()

    assert cost(200, 60) <= 1.1 * cost(2, 2)


def test_an_app_stores_a_task_spec_for_each_throttled_task_alone(make_world):
    world = make_world()
    world.join(Worker(), Manifest("app", QUEUES, app(1000, "1/s", 3).values()))
    assert world.store.client.hlen(f"{world.store.prefix}task_specs") == 3


def keyed(rate, key=lambda user: user):
    return {"send": make_plan("send", LeakyBucket(rate, key=key, margin=0))}


@pytest.mark.parametrize(
    "after",
    [keyed("9/s"), keyed("600/min"), keyed("600/min", lambda user: int(user))],
    ids=["count", "period", "selector"],
)
def test_many_paused_keys_pass_on_in_small_calls_and_hold_meanwhile(
    fresh_redis, monkeypatch, after
):
    world = World(fresh_redis.url, Worker(plans=keyed("10/s")))
    old, [rule] = world.worker, [each.name for each in world.throttler.status()]
    client, prefix = world.store.client, world.store.prefix
    world.control("pause", rule, key=0)
    world.control("override", rule, "1/h", key=0, duration=9999)
    [paused], [overridden] = client.keys(f"{prefix}paused:*"), client.keys(f"{prefix}overrides:*")
    keys = range(5000)
    client.zadd(paused, dict.fromkeys(keys, client.zscore(paused, 0)))
    client.hset(overridden, mapping=dict.fromkeys(keys, client.hget(overridden, 0)))
    world.send_each("send", [{"user": user} for user in keys[::250]], old)
    world.run(1)
    meter, users = Meter(world, monkeypatch), iter(keys[::-1])
    new = Worker(plans=after)

    def send_one():
        for plans in old.plans, after:
            _, job = world._make("send", Worker(plans=plans), user=next(users))
            world.poll(old, [job])

    meter.after_call = send_one
    world.add(new)
    meter.after_call = None
    world.stop(old)
    world.run(10)
    assert (world.started, world.faults()) == ([], [])
    meter.take_total()
    stats = client.info("commandstats")
    assert not {"cmdstat_zunionstore", "cmdstat_zdiffstore", "cmdstat_copy"} & set(stats)


def test_tasks_do_not_spend_a_shared_limit_under_both_its_names(fresh_redis, monkeypatch):
    before, after = (app(120, SlidingLog("5/day", name=name)) for name in ("old", "new"))
    world = World(fresh_redis.url, Worker(plans=before))
    old, meter = world.worker, Meter(world, monkeypatch)
    world.send_each("task0", [{}] * 2, old)
    world.run(1)

    def send_to_all():
        if world.store.client.exists(f"{world.store.prefix}changing"):
            for plans in after, before:
                world.send_each("task1", [{}], old)
                world.poll(old, [world._make(x, Worker(plans=plans))[1] for x in list(plans)[::8]])

    meter.after_call = send_to_all
    world.add(Worker(plans=after))
    world.run(60)
    assert (len(world.started), len(world.jobs) > 100) == (5, True)


def test_a_pause_that_is_set_in_mid_deploy_passes_on(fresh_redis, monkeypatch):
    before, after = (app(120, LeakyBucket("9/s", name=name)) for name in ("old", "new"))
    world = World(fresh_redis.url, Worker(plans=before))
    meter, client = Meter(world, monkeypatch), world.store.client
    world.run(1)

    def pause():
        if client.scard(f"{world.store.prefix}changing") == len(before):
            world.throttler.pause("old")

    meter.after_call = pause
    new = world.add(Worker(plans=after))
    world.send_each("task0", [{}], new)
    assert (world.run(10), world.status("new").paused) == ([], True)


def test_a_worker_that_dies_while_it_joins_leaves_nothing(make_world, monkeypatch):
    world = make_world(Worker(plans=app(1, "1/s"), lease=6))
    world.run(1)
    before, meter = world.stored_keys(), Meter(world, monkeypatch)
    meter.after_call = lambda: len(meter.calls) > 3 and pytest.fail("It is killed.")
    with pytest.raises(pytest.fail.Exception):
        world.add(Worker(plans=app(300, "1/min"), lease=6, dies_at=0))
    world.run(20)
    assert world.stored_keys() == before


def test_each_queue_has_the_newest_version_of_its_own_workers(make_world):
    def worker(queue, rate):
        return Worker(queue=queue, plans={"send": make_plan("send", rate)})

    world = make_world(worker("a", "1/s"), worker("b", "1/s"))
    world.run(1)
    old_a, old_b = world.workers
    new_a = world.add(worker("a", "60/min"))
    world.stop(old_a)
    jobs = [world.send_each("send", [{"queue": each.queue}], each)[0] for each in (new_a, old_b)]
    world.run(5)
    assert world.started == jobs
    world.control("pause", "send:leaky-bucket/s")
    world.send_each("send", [{"queue": "b"}], old_b)
    world.add(worker("b", "60/min"))
    world.stop(old_b)
    assert world.run(60) == []
