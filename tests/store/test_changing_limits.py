"""A change of limit grants nothing extra, also in the middle of a deploy."""

from functools import partial
from math import inf

import pytest

from tests.store.test_deploys import deploy, fill, leaky, version
from throttle import Concurrency, SlidingLog, TokenBucket
from throttle.store.poll import Pause


def test_the_lower_rate_holds_for_a_rule_that_an_operator_has_switched_on(make_world):
    world = make_world(version(leaky("10/s", name="api", enforce=False)))
    world.control("enforce", "api")
    world.run(1)
    world.add(version(leaky("1/s", name="api", enforce=False)))
    world.send_each("send", [{}] * 50, via=world.worker)
    world.run(4.5)
    assert len(world.started) == 5


def test_a_job_that_an_old_worker_takes_in_does_not_bring_the_old_size(make_world):
    def rule(rates):
        return SlidingLog("1/min", key="user", sized_by=lambda plan: rates[plan])

    world = make_world(version(rule({"pro": "10/min"})))
    old = world.worker
    world.run(1)
    new = world.add(version(rule({"pro": "2/min"})))
    world.send_each("send", [{"plan": "pro"}] * 10, via=new)
    world.run(1)
    world.send_each("send", [{"plan": "pro"}], via=old)
    world.run(1)
    assert len(world.started) == 2


def test_what_a_bucket_has_spent_stays_spent_under_a_smaller_plan(world):
    world.task("send", TokenBucket("1/min", burst=40, key="user", sized_by="plan"))
    world.send("send", 10, plan=None)
    world.send("send", 10, plan=("1/min", 5))
    world.run(1)
    assert len(world.started) == 10


def test_a_bucket_refills_at_its_old_rate_until_its_period_changes(make_world):
    world, _ = fill(make_world, TokenBucket("1/h", burst=20, name="api"))
    world.run(60)
    deploy(world, TokenBucket("1/s", burst=20, margin=0, name="api"))
    world.run(0.5)
    assert len(world.started) == 20


@pytest.mark.parametrize("kind", [partial(TokenBucket, burst=1), SlidingLog], ids=["bucket", "log"])
def test_a_keys_size_outlasts_a_new_kind_though_no_job_was_held(world, kind):
    options = {"key": "user", "sized_by": "plan", "name": "api"}
    world.task("send", leaky("10/s", **options))
    world.run(1)
    world.send("send", plan="1/h")
    world.task("send", kind("10/s", **options))
    world.send("send", 5, plan=None, sent=0, is_retry=True)
    world.run(60)
    assert len(world.started) == 1


def test_oversized_jobs_go_first_once_a_larger_size_comes(world):
    world.task("send", SlidingLog("1/min", key="user", sized_by="plan", cost="cost"))
    first, costly = world.send_each("send", [{"plan": "3/min", "cost": 3}] * 2)
    world.send("send", 3, plan=None)
    world.run(1)
    world.send("send", plan="9/min")
    world.run(1)
    assert world.started[:2] == [first, costly]


def test_running_jobs_count_against_a_concurrency_that_is_renamed(make_world):
    world, _ = fill(make_world, Concurrency(3, name="old"), jobs=[{"duration": 10}] * 9)
    new = world.add(version(Concurrency(3, name="new")))
    assert world.run(9) == []
    assert len(world.run(3)) == 3
    world.add(version(Concurrency(3, name="old", max_waiting=99)))
    assert world.run(5) == []
    world.run(60)
    world.stop(new)
    assert (len(world.started), world.faults()) == (9, [])


def test_a_retry_after_pauses_the_rule_that_has_replaced_its_jobs_own(make_world):
    world, [running, *_] = fill(make_world, leaky("1/s"), jobs=[{"duration": inf}] * 9)
    world.add(version(leaky("60/min")))
    world.finish(running, "deferred", Pause(30))
    assert world.run(29) == []
    assert world.run(2)[0] is running
