"""Celery's `rate_limit` on a throttled task: each worker has its own."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from celery import Celery

from tests.store.stories import TASKS, Story
from tests.support.world import Worker
from throttle import Concurrency, LeakyBucket, throttled
from throttle.jobs.rate_limits import RateLimits
from throttle.store.poll import Report

RATE = 3


def limited(rate, **options):
    worker = Worker(**options)
    worker.rate_limits.rates = {"send": rate}
    return worker


@pytest.mark.parametrize("key", [None, "user"])
def test_a_job_waits_for_it_with_no_permit(make_world, key):
    world = make_world(limited(2))
    world.task("send", Concurrency(5, key=key))
    world.send_each("send", [{"user": n % 2} for n in range(4)])
    world.run(0.1)
    status = world.status("send")
    assert (status.held, status.running) == (3, 0)
    world.run(5)
    assert (world.times(), world.faults()) == ([0, 0.5, 1, 1.5], [])


def test_each_worker_has_its_own(make_world):
    world = make_world(limited(1), limited(2))
    world.task("send", Concurrency(5))
    jobs = world.send_each("send", [{}] * 9)
    world.run(5)
    starts = [[job.started_at for job in jobs if job.worker is each] for each in world.workers]
    assert starts == [[0, 1, 2], [0, 0.5, 1, 1.5, 2, 2.5]]


@pytest.mark.parametrize("key", [None, "user"])
def test_it_holds_up_no_other_task_of_a_shared_rule(make_world, key):
    world, rule = make_world(limited(1)), LeakyBucket("10/s", key=key, name="api", margin=0)
    world.task("send", rule)
    world.task("other", rule)
    world.send("send", 20)
    world.send("other", 100)
    world.run(4.95)
    assert world.times("send") == pytest.approx([0, 1, 2, 3, 4], abs=0.11)
    assert (len(world.times()), world.faults()) == (50, [])


def test_the_rules_hold_too(make_world):
    world = make_world(limited(10), limited(10))
    world.task("send", LeakyBucket("1/s", margin=0))
    world.send("send", 3)
    world.run(5)
    assert world.times() == [0, 1, 2]


def test_a_worker_that_passes_a_job_over_calls_one_that_has_not(make_world):
    world = make_world(Worker(), Worker(), Worker())
    world.task("send", "100/s")
    first, second, third = (worker.session for worker in world.workers)
    channels = {f"{world.store.prefix}notify:{each.id}": each for each in (first, second, third)}
    with world.store.client.pubsub() as listener:
        listener.subscribe(*channels)
        for _ in channels:
            assert listener.get_message(timeout=30)

        def called_by(session, arrivals=()):
            session.allowances = {"send": 0}
            assert session.poll(Report(), list(arrivals), 1).passed_over == ["send"]
            listener.ping()
            called = []
            while (message := listener.get_message(timeout=30))["type"] != "pong":
                if message["data"] == b"0":
                    called.append(channels[message["channel"].decode()])
            return called

        for session in first, second, third:
            session.poll(Report(), [], 1)
        assert called_by(first, [world._make("send", None)[1]]) == [second]
        assert called_by(second) == [third]
        assert called_by(third) == []


def test_only_the_latest_start_is_refunded():
    limits = RateLimits()
    limits.rates = {"send": 1}
    assert limits.take("send", "a", 10)
    assert not limits.take("send", "b", 10.9)
    assert limits.take("send", "c", 11)
    limits.refund("send", "a")
    assert limits.allowances(11.1) == {"send": 0}
    limits.refund("send", "c")
    assert limits.allowances(11.1) == {"send": 1}


def test_a_high_rate_is_taken_several_at_a_time_and_a_new_rate_counts_from_the_last_start():
    limits = RateLimits()
    limits.rates = {"send": 1000}
    assert sum(limits.take("send", n, 10) for n in range(20)) == 10
    assert limits.allowances(10.005) == {"send": 5}
    limits.rates = {"send": 0.5}
    assert limits.next_at(["send"], 11) == 12


class RateLimitedStory(Story):
    def _workers(self, version):
        workers = super()._workers(version)
        for worker in workers:
            worker.rate_limits.rates = dict.fromkeys(self.dice.sample(TASKS, 2), RATE)
            worker.starts = {task: [] for task in worker.rate_limits.rates}
        return workers

    def on_claim(self, worker, claim):
        worker.starts.get(claim.task, []).append(self.now + claim.delay)
        super().on_claim(worker, claim)


@pytest.mark.parametrize("seed", [1, 3])
def test_it_holds_and_strands_no_job_among_all_other_options(shared_redis, seed):
    story = RateLimitedStory(shared_redis.url, seed, most_jobs=100)
    for _ in range(40):
        story.step()
    assert story.faults() == []
    story.end()
    assert (story.unfinished(), story.faults()) == ([], [])
    paced = [starts for worker in story.workers for starts in worker.starts.values()]
    gaps = [later - earlier for starts in paced for earlier, later in pairwise(starts)]
    assert min(gaps) >= 1 / RATE - 1e-6


def declare(world, rate_limit):
    """Let the throttler's app know the task, as a producer's does."""
    app = world.throttler._connection.app
    run = throttled(LeakyBucket("100/s"))(lambda **_: None)
    own = Celery(set_as_current=False)
    app.tasks["send"] = SimpleNamespace(name="send", app=own, run=run, rate_limit=rate_limit)
    app.conf.worker_disable_rate_limits = False


def test_forecasts_count_it_for_each_worker(make_world):
    world = make_world(limited(2), limited(2))
    world.task("send", LeakyBucket("100/s"))
    declare(world, "2/s")
    last = world.send("send", 200)
    world.run(0.1)
    said, whole = world.throttler.explain(last.id), world.throttler.forecast("send")
    status = world.status("send")
    assert (said.reason, said.rule, whole.rule, status.drain_rule) == ("rate limit", *[None] * 3)
    assert "rate_limit for send" in whole.notes[0]
    world.run(100)
    expected = pytest.approx(last.started_at, rel=0.02)
    assert [said.starts_in, whole.ends_in, status.time_to_drain] == [expected] * 3


def test_a_slower_rule_is_still_the_reason(make_world):
    world = make_world(limited(2))
    world.task("send", LeakyBucket("1/s", name="slow", margin=0))
    declare(world, "2/s")
    last = world.send("send", 50)
    world.run(0.1)
    said = world.throttler.explain(last.id)
    assert (said.reason, said.rule, said.starts_in) == ("limit", "slow", pytest.approx(49, abs=1))


@pytest.mark.parametrize("rule", [Concurrency(5), LeakyBucket("100/s")], ids=repr)
def test_one_that_only_the_workers_know_is_not_taken_for_something_else(make_world, rule):
    world = make_world(limited(0.1))
    world.task("send", rule)
    last = world.send("send", 20)
    world.run(1)
    said = world.throttler.explain(last.id)
    assert (said.reason, said.starts_in) == ("rate limit", None)
    assert said.no_start_reason == "unknown rate limit"
    assert "only the workers know" in world.throttler.forecast("send").notes[0]
