"""What `max_waiting` makes of a producer's jobs, and of jobs that arrive out of order."""

import pytest

from throttle import Concurrency, LeakyBucket, TokenBucket
from throttle.store.producers import hold_jobs
from throttle.store.wire.jobs import NewJob


def accepts(world, etas):
    spec = world.plans["send"]
    placement = spec.place("q", 0, (), {}, {})
    jobs = [NewJob(f"p{n}", b"0", placement, world.epoch + eta) for n, eta in enumerate(etas)]
    return [bool(hold_jobs(world.store, [spec], [job], True)[0]) for job in jobs]


@pytest.mark.parametrize(
    ("make_rule", "etas", "count"),
    [
        (lambda: LeakyBucket("1/min", max_waiting=2), [600] * 5, 2),
        (lambda: LeakyBucket("1/min", max_waiting=2), range(60, 1260, 60), 20),
        (lambda: LeakyBucket("1/min", max_waiting=0), [60, 60, 120], 2),
        (lambda: TokenBucket("1/min", burst=4, max_waiting=1), [600] * 6, 4),
        (lambda: Concurrency(1, max_waiting=2), [600, 610, 620, 900], 3),
    ],
)
def test_a_delayed_job_competes_with_those_that_are_due_near_it(world, make_rule, etas, count):
    world.task("send", make_rule())
    assert sum(accepts(world, etas)) == count


def test_drop_oldest_drops_a_late_arrival_that_was_sent_first(world):
    world.task("send", LeakyBucket("1/min", max_waiting=2, overflow="drop-oldest", name="api"))
    world.control("pause", "api")
    world.run(10)
    jobs = [world.send("send", sent=sent) for sent in (3, 2, 1, 4)]
    world.control("resume", "api")
    world.run(200)
    assert [bool(job.starts) for job in jobs] == [True, False, False, True]
    assert world.leftovers() == []
