"""The order in docs/guides/rules.md, and the weak spots in docs/internals/scheduling.md."""

from collections import Counter

import pytest
from celery import Celery

from throttle import LeakyBucket, TokenBucket, throttled
from throttle.testing import Simulation


@pytest.fixture
def app():
    return Celery(broker="redis://", set_as_current=False)


def task(app, name, *rules, **options):
    def run(first=0, second=0): ...

    return app.task(name=name, shared=False)(throttled(*rules, **options)(run))


def leaky(rate, name, key=None):
    return LeakyBucket(rate, name=name, key=key, margin=0)


def test_bob_does_not_wait_for_ann(app, shared_redis):
    export = task(app, "export", "10/s", fair_by="first")
    with Simulation(app, url=shared_redis.url) as simulation:
        for tenant in ["Ann"] * 1000 + ["Bob"] * 2:
            simulation.send(export.s(tenant))
        simulation.run(1)
    assert [start.args[0] for start in simulation.starts[:6]].count("Bob") == 2


@pytest.mark.parametrize(("key", "priority"), [("second", 5), (None, 5), ("second", 0)])
def test_two_broadcasts_and_a_reply(app, shared_redis, key, priority):
    rules = leaky("30/s", "bot", key), leaky("1/10s", "chat", "first")
    news, offers, reply = (task(app, name, *rules) for name in ("news", "offers", "reply"))
    with Simulation(app, url=shared_redis.url) as simulation:
        for broadcast in news, offers:
            for chat in range(600):
                simulation.send(broadcast.s(chat).set(priority=5))
        for second in range(1, 21):
            simulation.run(1)
            simulation.send(reply.s(-second).set(priority=priority))
        simulation.run(1)
    waits = [start.at + start.args[0] for start in simulation.starts if start.task == "reply"]
    assert len(waits) == 20
    assert 5 <= max(waits) <= 7 if key and priority else max(waits) < 0.11


@pytest.mark.parametrize(
    ("a", "used"),
    [(leaky("10/s", "a"), (0.9, 1)), (TokenBucket("10/s", burst=2, name="a", margin=0), (1, 0.95))],
)
def test_two_nearly_equal_rules(app, shared_redis, a, used):
    b = leaky("9/s", "b")
    tasks = task(app, "only a", a), task(app, "only b", b), task(app, "both", a, b)
    with Simulation(app, url=shared_redis.url) as simulation:
        for each in tasks * 150:
            simulation.send(each.s())
        simulation.run(20)
    starts = Counter(start.task for start in simulation.starts)
    assert starts["only a"] + starts["both"] == pytest.approx(200 * used[0], abs=3)
    assert starts["only b"] + starts["both"] == pytest.approx(180 * used[1], abs=3)


def test_keys_that_cross(app, own_redis):
    write = task(app, "write", leaky("2/s", "from", "first"), leaky("2/s", "to", "second"))

    def measure(pairs):
        with Simulation(app, url=own_redis.url) as simulation:
            for pair in pairs * 2:
                simulation.send(write.s(*pair))
            simulation.run(0)
            before = len(simulation.starts)
            own_redis.client.config_resetstat()
            simulation.run(10)
            starts = len(simulation.starts) - before
            return starts, own_redis.client.info()["total_commands_processed"] / starts

    crossed, crossed_cost = measure([(a, b) for a in range(20) for b in range(20)])
    straight, straight_cost = measure([(a, a) for a in range(20)] * 20)
    assert crossed / straight == pytest.approx(0.9, abs=0.04)
    assert crossed_cost / straight_cost == pytest.approx(7, abs=1)
