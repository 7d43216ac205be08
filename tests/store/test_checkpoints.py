"""What the store does for a job that makes many calls, on the passed-in clock."""

from math import inf

import pytest

from tests.support.world import Worker
from throttle import LeakyBucket, RateLimited, TokenBucket
from throttle.store.poll import Pause
from throttle.store.spends import Lease, save_checkpoint


def give_back(world, job, checkpoint=None, **fields):
    world.finish(job, "deferred", Pause(0, [], checkpoint=checkpoint, **fields))


def save(world, job, text):
    save_checkpoint(world.store, Lease(job.worker.session.id, job.token), text)


@pytest.mark.parametrize("padding", [0, 2000])
def test_only_the_latest_checkpoint_comes_back(make_world, padding, monkeypatch):
    world = make_world()
    world.task("sync", LeakyBucket("1/s", name="api"))
    make = world._make

    def make_padded(*args, **fields):
        job, new = make(*args, **fields)
        new.message += b" " * padding
        return job, new

    monkeypatch.setattr(world, "_make", make_padded)
    job = world.send("sync", duration=inf)
    for text in ('"a"', f'"{"b" * 16000}"', "null"):
        save(world, job, "0")
        give_back(world, job, text)
        assert world.run(1.1) == [job]
        assert job.checkpoint == text
    save(world, job, "7")
    world.finish(job)
    assert (world.faults(), world.leftovers()) == ([], [])


def test_a_dead_workers_job_goes_on_from_its_last_save(make_world):
    world = make_world(Worker(lease=5))
    world.task("sync", LeakyBucket("1/s", name="api"))
    job = world.send("sync", duration=inf)
    save(world, job, "41")
    world.worker.dies_at = world.now
    world.add(Worker(lease=5))
    world.run(30)
    assert (len(job.starts), job.checkpoint) == (2, "41")


def test_a_new_checkpoint_starts_the_count_of_deliveries_again(make_world):
    world = make_world(max_deliveries=2)
    world.task("sync", LeakyBucket("10/s", name="api"))
    job = world.send("sync", duration=inf)
    for page in range(10):
        for checkpoint in (None, None, str(page)):
            world.finish(job, "deferred", Pause(1, checkpoint=checkpoint))
            assert world.run(2) == [job]
    for _ in range(3):
        give_back(world, job)
        world.run(1)
    assert job.discard.reason == "exhausted"


def test_a_job_that_has_had_its_turn_leads_its_line_and_lets_other_lines_go(make_world):
    world = make_world(Worker(slots=1))
    world.task("sync", TokenBucket("100/s", burst=100, key="user", name="api"))
    jobs = world.send_each("sync", [{"user": user, "duration": inf} for user in "abca"])
    for turn in range(6):
        world.run(1)
        give_back(world, world.started[-1], str(turn))
    assert world.started == [*jobs[:3], *jobs[:3], jobs[0]]
    assert not world.status("api").pauses


def test_a_job_with_a_checkpoint_has_begun_and_no_longer_expires(make_world):
    world = make_world()
    world.task("sync", LeakyBucket("1/10s", name="api"))
    job = world.send("sync", duration=inf, expires=5)
    give_back(world, job, "2")
    assert world.run(11) == [job]


def test_a_job_waits_in_its_line_for_what_it_could_not_spend(make_world):
    world = make_world()
    world.task("sync", TokenBucket("1/s", burst=50, name="api", margin=0))
    job = world.send("sync", duration=inf)
    assert world.allows(TokenBucket("1/s", burst=50, name="api", margin=0, cost=40))
    give_back(world, job, costs={"api": 30})
    world.run(60)
    assert job.starts == [0, pytest.approx(21)]
    assert world.faults() == []


def test_status_counts_the_callers_that_wait(make_world):
    world, api = make_world(), LeakyBucket("1/10s", key="user", name="api")
    world.task("sync", api)

    def counts():
        status = world.status("api")
        assert world.throttler.keys("api") == sorted(status.busiest_keys, key=lambda x: x.key)
        return status.callers, {each.key: each.callers for each in status.busiest_keys}

    assert all(world.allows(api, user=user) for user in "ab")
    assert not world.allows(api, user="a")
    assert counts() == (0, {})
    served, leaves, times_out, dies = callers = [world.caller(api, user=user) for user in "aabb"]
    assert all(each.ask(inf, 0.25) for each in callers * 2)
    assert counts() == (4, {"a": 2, "b": 2})
    leaves.give_up()
    with pytest.raises(RateLimited):
        times_out.ask(0, 0)
    assert counts() == (2, {"a": 1, "b": 1})
    world.run(9.9)
    assert served.ask(inf, 0.25)
    assert counts() == (1, {"a": 1})
    world.run(0.3)
    assert served.ask(inf, 0.25) is None
    assert dies.ask(inf, 0.25) is None
    assert (counts(), world.leftovers()) == ((0, {}), [])


def test_callers_whose_timers_are_late_keep_the_pace(make_world):
    world, api, granted = make_world(), LeakyBucket("100/s", name="api"), []

    def ask(caller=None):
        caller = caller or world.caller(api)
        if (wait := caller.ask(inf, 0.25)) is None:
            granted.append(world.now)
            world.at(world.now + 0.004, ask)
        else:
            world.at(world.now + wait + 0.002, lambda: ask(caller))

    ask(), ask()
    world.run(2)
    assert len(granted) >= 195
    assert min(later - earlier for earlier, later in zip(granted, granted[100:], strict=False)) > 1
