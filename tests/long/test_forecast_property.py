"""Forecasts over random rules and backlogs, against what the real Lua then does.

`python -m tests.long.test_forecast_property FIRST LAST` measures more seeds. The worlds that
have an option are run by tests/features/test_forecasts.py.
"""

import random
import sys
import tempfile
from math import inf
from pathlib import Path

from harness.redis_server import RedisServer
from tests.support.world import Worker, World
from throttle import (
    Adapt,
    AnyOf,
    Batch,
    Concurrency,
    FixedWindow,
    Host,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
    Unique,
)
from throttle.rules import names

TOLERANCE = 0.05
BUCKETS, WINDOWS = [LeakyBucket, TokenBucket], [FixedWindow, SlidingLog, SlidingWindow]
# A world has one of these on the first rule of its first task, or on that task.
OPTIONS = [
    *("during", "warm_up", "adapt", "sized_by", "uneven", "unlimited", "limits", "set_limit"),
    *("no rule", "singleton", "Host", "AnyOf", "Batch"),
]
WORLDS = 40


def random_rule(dice, name, option=None, **options):
    """The rule is slow if it has an option, so that the option matters."""
    period = dice.choice([1, 2, 5, 10, 30, 60])
    count = max(4, round(period * dice.uniform(0.4, 1.2 if option else 4)))
    other = option and f"{max(4, round(count * dice.uniform(0.3, 3)))}/{period}s"
    options |= {"name": name, "cost": dice.choice([1, 1, 2, "cost"])}
    kind = dice.choice(BUCKETS if option in ("warm_up", "adapt") else BUCKETS + WINDOWS)
    if kind is TokenBucket:
        options["burst"] = dice.randint(4, 30)
    if option:
        options |= {
            "during": {"during": {"1-59/2 * * * *": dice.choice([other, "paused"])}},
            "warm_up": {"warm_up": dice.randint(20, 120)},
            "adapt": {"adapt": Adapt(floor=f"{count}/{2 * period}s")},
            "sized_by": {"key": "user", "sized_by": lambda user: other if user % 2 else None},
            "unlimited": {"during": {"2-59/2 * * * *": "unlimited"}},
            "limits": {"key": "user", "limits": {0: other, 1: "unlimited"}},
            "set_limit": {"key": "user"},
            "Host": {"key": Host()},
            "AnyOf": {"key": AnyOf("us", "eu", "ap"), "limits": {"ap": other}},
        }.get(option, {})
    return kind(f"{count}/{period}s", **options), other


def add_task(world, dice, task, shared, option):
    count = dice.randint(not shared or bool(option), 2)
    rules = [
        random_rule(dice, f"{task}{index}", not index and option, key=dice.choice([None, "user"]))
        for index in range(count)
    ]
    if option == "uneven" or dice.random() < 0.2:
        rules.append((Concurrency(dice.randint(1, 4), name=f"{task}-at-once"), None))
    options = {"fair_by": dice.choice([None, None, "user"])}
    if option == "no rule":
        return world.task(task, fair_by="user")
    if option == "singleton":
        options["unique"] = Unique("n", until="finished")
    if option == "Batch":
        options["batch"] = Batch(dice.choice([3, 10]), within=dice.choice([0, 20]))
    world.task(task, *shared, *(rule for rule, _ in rules), **options)
    if option == "set_limit":
        world.throttler._control.set_limit(f"{task}0", rules[0][1], key=0)


def random_world(url, seed, option=None):
    """Return a world with a backlog that has been draining for a while, and its tasks."""
    names._named.clear()
    dice = random.Random(f"{seed} {option}" if option else seed)
    slots = 4 if option == "no rule" else dice.choice([4, 1000, 1000])
    world = World(url, *(Worker(slots=slots, host=host) for host in "ab"[: 1 + (option == "Host")]))
    world.run(dice.uniform(0, 60))
    shared = [random_rule(dice, "shared")[0]] * (dice.random() < 0.6)
    tasks = ["a", "b"][: dice.randint(1, 2)]
    run_times = [dice.choice([0, 0, 0.5, 2])] * len(tasks)
    if option:
        run_times[0] = dice.choice([1, 2] if option in ("uneven", "no rule") else [0, 0.5, 2])
    if option == "adapt":  # The forecast takes the present limit to last, as it does at the floor.
        finish = world.finish
        world.finish = lambda job: finish(job, "failed", strained=["a0"])
    for task, run_time in zip(tasks, run_times, strict=True):
        add_task(world, dice, task, shared, task == "a" and option)
        if option:  # Only a job of its own can tell how long a task's jobs run.
            world.send(task, duration=run_time, n=-1)
            world.run(25)
    for task, run_time in zip(tasks, run_times, strict=True):
        users, priority = dice.choice([1, 3, 8, 70]), dice.choice([0, 0, 3])
        jobs = [
            {
                "n": number,
                "user": int(users * dice.random() ** 2),
                "cost": dice.randint(1, 3),
                "duration": run_time * (dice.uniform(0.2, 1.8) if option == "uneven" else 1),
                "priority": priority,
            }
            for number in range(dice.randint(120, 220))
        ]
        world.send_each(task, jobs)
    world.run(dice.uniform(30, 40) if option == "uneven" else dice.uniform(2.5, 8))
    control_a_rule(world, dice)
    return world, tasks


def control_a_rule(world, dice):
    rule = dice.choice(world.throttler.status("a") or [None])
    if rule and (control := dice.random()) < 0.2:
        world.control("pause", rule.name, duration=dice.uniform(5, 60))
    elif rule and control < 0.4 and "/" in rule.declared_limit and not rule.adaptive:
        limit = f"{dice.randint(4, 40)}/{rule.declared_limit.split('/')[1].split(',')[0]}"
        world.control("override", rule.name, limit, duration=dice.uniform(5, 60))


def errors(url, seed, option=None):
    """Return how far off each task's forecast is, as a share of the time that it then takes."""
    world, tasks = random_world(url, seed, option)
    now, said = world.now, [world.throttler.forecast(task).ends_in for task in tasks]
    while world.throttler.queues()[0].held:
        world.run(600)
    took = [max(0, world.times(task)[-1] - now) for task in tasks]
    pairs = zip(said, took, strict=True)
    return [inf if ends is None else abs(ends - real) / max(real, 0.2) for ends, real in pairs]


def test_nine_in_ten_forecasts_are_within_5_percent_of_what_happens(shared_redis):
    """The others have few slots or small windows, where whole jobs pack worse than a flow does."""
    found = [(x, seed) for seed in range(WORLDS) for x in errors(shared_redis.url, seed)]
    misses = [each for each in found if each[0] > TOLERANCE]
    assert len(misses) <= len(found) / 10, misses
    assert max(found)[0] < 0.3, misses
    assert sorted(found)[len(found) // 2][0] < 0.01


def measure(seeds, options):
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        for option in options:
            found = sorted((x, seed) for seed in seeds for x in errors(server.url, seed, option))
            close = [sum(error <= share for error, _ in found) for share in (0.05, 0.1)]
            worst = ", ".join(f"{error:.0%} (seed {seed})" for error, seed in found[:-4:-1])
            print(f"{option}: {len(found)}, within 5% and 10%: {close}, worst: {worst}", flush=True)


if __name__ == "__main__":
    measure(range(int(sys.argv[1]), int(sys.argv[2]) + 1), sys.argv[3:] or [None, *OPTIONS])
