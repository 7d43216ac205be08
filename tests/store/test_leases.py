"""Dead and frozen workers, outages, and answers that are lost."""

from math import inf

import pytest

from tests.support.world import Worker
from throttle import Concurrency
from throttle.store.poll import Release, Report, Session, poll_of


@pytest.fixture
def world(make_world):
    return make_world(Worker(lease=6, dies_at=1.5), Worker(lease=6, slots=0))


def revive(world):
    world.workers[1].slots = 100
    world.wake()


def outlive_the_first_worker(world):
    world.run(2)
    revive(world)
    world.run(10)
    assert [queue.workers for queue in world.throttler.queues()] == [1]


def lose_answer(session, report, arrivals, slots):
    """Poll, and leave the session as if no answer had come."""
    before = session._last_answered, session._number
    answer = session.poll(report, arrivals, slots)
    session._last_answered, session._number = before
    return answer


def test_a_dead_workers_jobs_come_back_unless_they_have_started(world):
    world.task("send", Concurrency(3))
    unstarted, late, early, waiting = world.send_each("send", [{"duration": inf}] * 4)
    world.worker.report.started = {late.token: False, early.token: True}
    world.run(2)
    revive(world)
    assert world.run(4.9) == []
    assert world.run(1.2) == [unstarted, late, waiting]
    status = world.status("send")
    assert (status.running, status.totals["lost"], status.totals["returned"]) == (3, 1, 2)


def test_a_stale_holder_releases_nothing(world):
    world.task("send", Concurrency(1))
    first, second = world.send_each("send", [{"duration": inf}] * 2)
    token = first.token
    world.run(2)
    revive(world)
    world.run(10)
    answer = world.worker.session.poll(Report(released=[Release(token, "succeeded")]), [], 5)
    assert (answer.lost, answer.claims) == ([token], [])
    assert (len(first.starts), second.starts) == (2, [])


def test_a_live_worker_keeps_its_lease(make_world):
    world = make_world(Worker(lease=5), Worker(lease=5))
    world.task("send", Concurrency(1))
    world.send("send", 2, duration=15)
    world.run(40)
    assert world.times() == [0, 15]


def test_after_an_outage_every_lease_gets_one_fresh_term(world):
    world.task("send", Concurrency(1))
    job = world.send("send", duration=inf)
    world.run(2)
    world.clock.now = 100
    world.workers[1].next_poll = inf  # The poll that it had planned is lost.
    revive(world)
    assert world.run(5.9) == []
    assert world.run(1.2) == [job]


def test_a_lease_that_the_worker_does_not_have_comes_back(make_world):
    world = make_world()
    world.task("send", Concurrency(2))
    kept, forgotten = world.send_each("send", [{"duration": inf}] * 2)
    world.worker.report.has = [kept.token]
    world.poll(world.worker)
    assert (len(kept.starts), len(forgotten.starts)) == (1, 2)


def test_a_worker_with_many_leases_is_reaped_in_batches(world):
    world.task("send", Concurrency(500))
    jobs = world.send_each("send", [{"duration": inf}] * 180)
    world.run(2)
    world.workers[1].slots = 1000
    world.run(8)
    assert {len(job.starts) for job in jobs} == {2}


def test_an_exchange_whose_answer_was_lost_takes_effect_once(make_world):
    world = make_world()
    world.task("send", "1/min")
    session = world.worker.session
    holds = [world._make("send", None)[1] for _ in range(3)]
    [claim] = lose_answer(session, Report(), holds, 5).claims
    repeat = session.poll(Report(), holds, 0)
    assert (repeat.held, repeat.claims, repeat.unused) == (3, [], [claim.token])
    assert world.status("send").held == 2


@pytest.mark.parametrize("slots", [0, 2])
def test_a_repeat_takes_effect_once_although_its_worker_was_presumed_dead(world, slots):
    world.task("send", "10/s")
    jobs, holds = zip(*(world._make("send", None) for _ in range(3)), strict=True)
    world.worker.slots = 0
    world.run(1.6)
    lose_answer(world.worker.session, Report(), holds, slots)
    outlive_the_first_worker(world)
    repeat = world.worker.session.poll(Report(), holds, 0)
    world.run(5)
    assert (repeat.held, repeat.forgotten_polls) == (3, range(0))
    assert [len(job.starts) for job in jobs] == [1, 1, 1]
    assert [key for key in world.stored_keys() if key.startswith("last_poll:")] == []


def test_a_repeat_does_not_call_a_lease_lost_that_it_had_ended(world):
    """Its worker would store the deferred job a second time."""
    world.task("send", Concurrency(1))
    job = world.send("send", duration=inf)
    world.run(1.6)
    report = Report(released=[Release(job.token, "deferred")])
    lose_answer(world.worker.session, report, [], 0)
    outlive_the_first_worker(world)
    assert world.worker.session.poll(report, [], 0).lost == []


@pytest.mark.parametrize("is_presumed_dead", [False, True])
def test_a_workers_new_session_in_a_partition_is_not_taken_for_a_repeat(world, is_presumed_dead):
    """A shard may come back into use, although its worker never managed to leave it."""
    world.task("send", "1/min")
    main = world.worker.session
    if is_presumed_dead:
        outlive_the_first_worker(world)
    session = Session(world.store, 6, 25, main=main)
    session.declare(world._manifest(world.worker))
    answer = session.poll(Report(), [world._make("send", None)[1]], 0)
    assert (answer.held, world.status("send").held) == (1, 1)


def test_a_worker_is_told_which_of_its_leases_the_store_has_forgotten(make_world):
    world = make_world()
    world.task("send", Concurrency(2))
    client, record = world.store.client, f"{world.store.prefix}owner:{world.worker.session.id}"
    kept = world.send("send", duration=inf)
    replicated = client.dump(record)
    lost = world.send("send", duration=inf)
    client.restore(record, 0, replicated, replace=True)
    forgotten = world.poll(world.worker).forgotten_polls
    assert [poll_of(job.token) in forgotten for job in (kept, lost)] == [False, True]
    assert not world.poll(world.worker).forgotten_polls


def test_the_last_poll_of_a_dead_worker_expires(world):
    world.task("send", "10/s")
    outlive_the_first_worker(world)
    key = f"{world.store.prefix}last_poll:{world.worker.session.id}"
    assert 23 * 3600 < world.store.client.ttl(key) <= 24 * 3600


def test_a_caller_that_dies_frees_its_permit(make_world):
    world, rule = make_world(), Concurrency(1, name="db")
    assert world.allows(rule, lease=5)
    for world.clock.now in 1, 2, 3, 4, 4.9:
        assert not world.allows(rule)
    world.clock.now = 5.1
    assert world.allows(rule)
