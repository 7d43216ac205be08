"""After any deploy, time alone brings the store down to what the live code declares."""

from math import inf

import pytest

from tests.support.world import Worker, make_plan
from throttle import Concurrency, FixedWindow, Host, LeakyBucket, SlidingLog
from throttle.store.admin import hiding

HOUR, DAY = 3600, 86400
STAYS = make_plan("stays", "1/s")


def worker(*rules, task="send", **fields):
    plans = {"stays": STAYS} | ({task: make_plan(task, *rules)} if task else {})
    return Worker(plans=plans, lease=6 * HOUR, **fields)


def contents(world):
    """The keys with their fields or members, but for the list of changes and what has a TTL."""
    client, found = world.store.client, {}
    for key in world.stored_keys():
        name = world.store.prefix + key
        if key == "changes" or client.ttl(name) > 0 or key.startswith("owner"):
            continue
        if key.startswith(("rule:", "members:", "idle:")):
            found[key] = None
        elif key == "meta":
            found[key] = {
                each for each in client.hkeys(name) if b"|" in each or each == b"election"
            }
        else:
            read = {b"hash": client.hkeys, b"set": client.smembers}.get(client.type(name))
            found[key] = read and set(read(name))
    return found


def as_typed(rate="1/s", **options):
    return LeakyBucket(rate, key=lambda user: user, **options)


def in_lower_case(rate="1/s", **options):
    return LeakyBucket(rate, key=lambda user: user.lower(), **options)


DEPLOYS = {
    "renamed": (lambda: worker(as_typed(name="a")), lambda: worker(as_typed(name="b"))),
    "period": (lambda: worker(as_typed()), lambda: worker(as_typed("60/min"))),
    "keys": (lambda: worker(as_typed()), lambda: worker(in_lower_case())),
    "keys and period": (lambda: worker(as_typed()), lambda: worker(in_lower_case("60/min"))),
    "calendar": (
        lambda: worker(FixedWindow("1/min", key="user")),
        lambda: worker(SlidingLog("1/min", key="user")),
    ),
    "decorator": (lambda: worker(as_typed()), worker),
    "task": (lambda: worker(as_typed()), lambda: worker(task=None)),
    "queue": (lambda: worker(as_typed()), lambda: worker(as_typed(), queue="new")),
    "task and queue": (lambda: worker(as_typed()), lambda: worker(task=None, queue="new")),
}


@pytest.mark.parametrize("controls", ["resumed", "timed", "on the task"])
@pytest.mark.parametrize("deploy", DEPLOYS)
def test_a_deploy_leaves_nothing(make_world, deploy, controls):
    before, after = DEPLOYS[deploy]
    world = make_world(before())
    old, rule = world.worker, world.status("send").name
    duration = 30 if controls == "timed" else None
    world.control(
        "pause", "send" if controls == "on the task" else rule, key="Ann", duration=duration
    )
    world.control("override", rule, "2/min", key="Bob", duration=900)
    world.send_each("send", [{"user": user} for user in ("Ann", "Bob") * 3], old)
    world.run(1)
    if deploy == "decorator" and controls == "on the task":  # Or it would wait for a rollback.
        world.control("resume", "send", key="Ann")
    world.add(after())
    world.run(1)
    for status in world.throttler.status() if controls != "timed" else ():
        for pause in status.pauses:
            world.control("resume", pause.task or status.name, key=pause.key)
    world.run(600)
    assert len(world.started) == 6
    world.stop(old)
    world.run(2 * DAY)
    assert contents(world) == contents(make_world(after()))


def test_machines_that_have_gone_leave_nothing(make_world):
    def machine(name, **fields):
        return worker(
            Concurrency(1, key=Host()), LeakyBucket("1/s", key=Host()), host=name, **fields
        )

    world = make_world(machine("stays"))
    others = [world.add(machine(f"host{n}", dies_at=5 if n % 2 else inf)) for n in range(10)]
    world.send_each("send", [{"duration": 1}] * 100, world.worker)
    world.run(4.5)
    for other in others[::2]:
        world.stop(other)
    world.run(2 * DAY)
    assert contents(world) == contents(make_world(machine("stays")))


@pytest.mark.parametrize("has_change", [False, True])
def test_a_removed_rules_keys_stay_hidden_only_while_a_change_has_one(make_world, has_change):
    world = make_world(worker(as_typed(name="api")))
    hiding.hide(world.store, ["rule|api", "task|send"])
    if has_change:
        world.control("pause", "api", key="Ann", duration=1)
    world.add(worker(task=None))
    world.stop(world.worker)
    world.run(3 * HOUR)
    kept = {b"hidden|rule|api", b"hidden|changes|api"}
    assert contents(world)["meta"] == (kept if has_change else set())


def test_the_pause_of_a_task_whose_workers_are_down_outlasts_any_time(make_world):
    world = make_world(worker(as_typed(), queue="rare"), worker(task=None))
    world.control("pause", world.status("send").name)
    world.stop(world.worker)
    world.run(9 * DAY)
    new = world.add(worker(as_typed("60/min"), queue="rare"))
    world.send_each("send", [{"queue": "rare"}], new)
    assert world.run(10) == []
