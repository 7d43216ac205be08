"""Which jobs start as one call, and when. The clock is passed in."""

from math import inf

import pytest

from tests.support.world import Worker
from throttle import (
    Adapt,
    AnyOf,
    Batch,
    Concurrency,
    LeakyBucket,
    SlidingLog,
    TokenBucket,
    Unique,
)
from throttle.cli import views
from throttle.store.admin import integrity
from throttle.store.poll import Pause


def each_second(**options):
    return LeakyBucket("1/s", margin=0, name="rule", **options)


def hold(world, count, **fields):
    """Send jobs while their task is paused."""
    world.control("pause", "t")
    jobs = world.send_each("t", [{"n": n, **fields} for n in range(count)])
    world.control("resume", "t")
    return jobs


def sizes(world):
    return [(call[0].starts[-1], len(call)) for call in world.calls]


def assert_clean(world):
    assert world.faults() == []
    assert world.leftovers() == []


def test_a_backlog_goes_in_full_batches_for_one_permit_each(world):
    world.task("t", each_second(), batch=Batch(100))
    jobs = hold(world, 250)
    world.run(5)
    assert sizes(world) == [(0, 100), (1, 100), (2, 50)]
    assert world.started == jobs
    status = world.status("t")
    assert (status.held, status.running) == (0, 0)
    assert [status.totals[name] for name in ("arrived", "started", "succeeded")] == [250] * 3
    assert (status.batch_size, status.rate_out) == (pytest.approx(250 / 3), 25)
    assert "in batches of 83.3 on average" in "".join(map(str, views.rules(200, [status])))
    assert status.units_out == pytest.approx(0.3)
    assert_clean(world)


def test_a_job_that_finds_a_permit_starts_at_once_and_alone(world):
    world.task("t", each_second(), batch=Batch(100))
    for _ in range(3):
        world.send("t")
        world.run(2)
    assert sizes(world) == [(0, 1), (2, 1), (4, 1)]


def test_a_batch_grows_while_it_waits_for_its_permit(world):
    world.task("t", each_second(), batch=Batch(100))
    for _ in range(8):
        world.send("t")
        world.run(0.24)
    world.run(1)
    assert sizes(world) == [(0, 1), (1, 4), (2, 3)]


@pytest.mark.parametrize("key", [None, "user"])
def test_within_counts_from_the_oldest_job(world, key):
    world.task("t", each_second(key=key), batch=Batch(100, within="2s"))
    world.send("t", 3)
    world.run(1.5)
    assert world.faults() == []
    assert world.throttler.explain(world.send("t").id).reason == "batch"
    world.run(5)
    assert sizes(world) == [(2, 4)]
    assert_clean(world)


def test_the_job_that_fills_a_batch_starts_it(world):
    world.task("t", each_second(), batch=Batch(3, within="1h"))
    for _ in range(7):
        world.send("t")
        world.run(1)
    assert sizes(world) == [(2, 3), (5, 3)]
    world.run(3600)
    assert sizes(world)[2:] == [(3606, 1)]
    assert_clean(world)


@pytest.mark.parametrize("most", [0, 1, 3])
def test_a_batch_waits_for_no_more_jobs_than_may_wait(world, most):
    world.task("t", each_second(max_waiting=most), batch=Batch(100, within="1h"))
    size = max(most, 1)
    for _ in range(2 * size):
        world.send("t")
        world.run(1)
    assert sizes(world) == [(size - 1, size), (2 * size - 1, size)]
    assert_clean(world)


@pytest.mark.parametrize("key", [None, AnyOf("us", "eu")])
def test_lines_that_are_filling_get_no_job_refused(world, key):
    world.task("t", each_second(max_waiting=3, key=key), batch=Batch(3, within="1h"), fair_by="n")
    for n in range(8):
        world.send_each("t", [{"n": n % 2}])
        world.run(2)
    assert world.status("t").totals["refused"] == 0
    world.run(3600)
    assert len(world.started) == 8
    assert_clean(world)


def test_a_line_that_is_filling_holds_up_no_other(world):
    rule = each_second()
    world.task("t", rule, batch=Batch(2, within="1min"), fair_by="user")
    world.task("other", rule)
    world.send("t", user="ann")
    other = world.send("other")
    bob = world.send("t", 2, user="bob")
    world.run(2)
    assert (other.starts, bob.starts, len(world.started)) == ([0], [1], 3)


def test_a_line_that_empties_while_it_is_filling_leaves_nothing(world):
    world.task("t", each_second(key="user"), batch=Batch(9, within="1h"))
    world.send("t", expires=5)
    world.run(6)
    assert not world.started
    assert_clean(world)


def test_tenants_take_turns_and_never_share_a_batch(world):
    world.task("t", each_second(), batch=Batch(10), fair_by="user")
    world.control("pause", "t")
    world.send("t", 30, user="ann")
    world.send("t", 15, user="bob")
    world.control("resume", "t")
    world.run(9)
    calls = [({job.arguments["user"] for job in call}, len(call)) for call in world.calls]
    assert calls == [({"ann"}, 10), ({"bob"}, 10), ({"ann"}, 10), ({"bob"}, 5), ({"ann"}, 10)]


def test_a_batch_ends_at_the_burst_and_waits_until_all_of_it_fits(world):
    rule = TokenBucket("1000/s", burst=1000, cost="cost", margin=0)
    world.task("t", rule, batch=Batch(100))
    hold(world, 9, cost=300)
    world.run(5)
    assert sizes(world) == [(0, 3), (0.8, 3), (1.7, 3)]


def test_a_batch_that_no_further_cost_fits_into_is_full(world):
    world.task("t", SlidingLog("10/s", cost="cost", margin=0), batch=Batch(100, within="1h"))
    for cost in 4, 4, 4, 6:
        world.send("t", cost=cost)
        world.run(2)
    assert sizes(world) == [(4, 2), (6, 2)]


def test_a_leaky_bucket_sets_no_end_and_is_charged_the_sum(world):
    world.task("t", LeakyBucket("10/s", cost=1, margin=0), batch=Batch(50))
    hold(world, 120)
    world.run(20)
    assert sizes(world) == [(0, 50), (5, 50), (10, 20)]


def test_small_jobs_of_another_task_do_not_starve_a_costly_batch(world):
    rule = TokenBucket("10/s", burst=50, cost="cost", margin=0, name="shared")
    world.task("small", rule)
    world.task("t", rule, batch=Batch(10))
    world.send("small", 300)
    hold(world, 10, cost=5)
    world.run(6)
    assert [len(call) for call in world.calls if call[0].task == "t"] == [10]


def test_a_batch_takes_one_slot_and_one_permit_and_counts_as_its_jobs(make_world):
    world = make_world(Worker(slots=3))
    world.task("t", Concurrency(2), batch=Batch(5))
    hold(world, 20, duration=1)
    world.run(0.5)
    assert (world.worker.slots, world.status("t").running, world.faults()) == (1, 10, [])
    world.run(5)
    assert sizes(world) == [(0, 5), (0, 5), (1, 5), (1, 5)]


def test_a_batch_is_bounded_in_bytes(world):
    world.task("t", each_second(), batch=Batch(100))
    world.control("pause", "t")
    for _ in range(5):
        _, new = world._make("t", None)
        new.message = new.message.ljust(900_000)
        world.poll(world.worker, [new])
    world.control("resume", "t")
    world.run(5)
    assert sizes(world) == [(0, 2), (1, 2), (2, 1)]
    assert_clean(world)


def test_jobs_that_are_not_due_or_no_longer_wanted_are_left_out(world):
    world.task("t", each_second(), batch=Batch(100))
    world.send("t")
    fields = [{}, {"expires": 0.5}, {"task_id": "revoked"}, {"eta": 3}, {}]
    first, _, _, late, last = world.send_each("t", fields)
    world.control("cancel", "revoked")
    world.run(5)
    assert world.calls[1:] == [[first, last], [late]]


def test_retry_after_puts_all_back_in_order(world):
    world.task("t", each_second(adapt=Adapt(floor="1/min")), batch=Batch(10))
    jobs = hold(world, 15, duration=inf)
    world.run(0.5)
    world.finish(jobs[0], "deferred", Pause(5))
    assert (world.status("t").held, world.faults()) == (15, [])
    world.run(120)
    assert world.calls == [jobs[:10], jobs[:10], jobs[10:]]
    assert jobs[9].starts[1] >= 5.5
    assert world.status("t").totals["deferred"] == 10


def test_jobs_that_lose_their_place_wait_together(world):
    world.task("t", each_second(), batch=Batch(3))
    jobs = hold(world, 4, duration=inf)
    world.run(0.5)
    world.finish(jobs[0], "deferred", Pause(5, keep_place=False))
    world.run(20)
    assert world.calls == [jobs[:3], jobs[3:], jobs[:3]]


def test_a_batch_that_did_not_start_is_refunded(world):
    world.task("t", SlidingLog("1/h"), batch=Batch(3))
    jobs = hold(world, 3, duration=inf)
    world.run(1)
    world.finish(jobs[0], "unused")
    assert world.calls == [jobs, jobs]


def test_each_job_may_end_in_its_own_way(world):
    world.task("t", SlidingLog("1/h"), Concurrency(1), batch=Batch(4))
    jobs = hold(world, 4, duration=inf)
    world.run(1)
    world.finish_each(jobs[0], ["revoked", "failed", "succeeded", "rejected"], keeper=3)
    status = world.status("t")
    names = ("started", "revoked", "failed", "succeeded", "rejected")
    assert [status.totals[name] for name in names] == [3, 1, 1, 1, 1]
    assert (status.held, status.running, world.faults()) == (1, 0, [])
    assert len(world.calls) == 1  # The call was made, so the revoked job refunds nothing.


def test_a_retry_says_how_large_its_batch_may_be(world):
    world.task("t", each_second(), batch=Batch(100))
    world.control("pause", "t")
    world.send("t", 3)
    world.send("t", 5, batch_size=2)
    world.send("t", 4)
    world.control("resume", "t")
    world.run(9)
    assert [len(call) for call in world.calls] == [3, 2, 2, 2, 3]


def lose_worker(world, is_final):
    """The worker that has the latest call dies, and another comes."""
    job = world.calls[-1][0]
    job.worker.report.started[job.token] = is_final
    world.poll(job.worker)
    job.worker.dies_at = world.now
    world.add(Worker(lease=6))
    world.run(15)


def test_a_dead_workers_batch_runs_again_and_is_halved_if_that_repeats(make_world):
    world = make_world(Worker(lease=6))
    world.task("t", LeakyBucket("1/s"), batch=Batch(8))
    jobs = hold(world, 8, duration=inf)
    world.run(1)
    lose_worker(world, is_final=False)
    assert world.calls == [jobs, jobs]
    lose_worker(world, is_final=False)
    assert world.calls[2:] == [jobs[:4], jobs[4:]]
    assert world.faults() == []


def test_a_dead_workers_batch_is_lost_if_it_was_acked(make_world):
    world = make_world(Worker(lease=6))
    world.task("t", Concurrency(1), batch=Batch(8))
    jobs = hold(world, 8, duration=inf)
    world.run(1)
    lose_worker(world, is_final=True)
    lost = {(each.task_id, each.reason) for each in world.throttler.failed("t")}
    assert lost == {(job.id, "lost") for job in jobs}
    assert (world.status("t").running, len(world.calls), world.faults()) == (0, 1, [])


def test_repeats_merge_before_a_batch_and_singletons_during_it(world):
    world.task("t", each_second(), batch=Batch(9), unique=Unique("n", until="finished"))
    world.control("pause", "t")
    world.send_each("t", [{"n": n % 3, "duration": 5} for n in range(6)])
    world.control("resume", "t")
    world.run(2)
    assert [job.arguments["n"] for job in world.started] == [0, 1, 2]
    assert world.send("t", n=2).discard.reason == "merged"
    world.run(5)
    assert world.send("t", n=2).starts == [7]
    world.run(1)
    assert_clean(world)


def test_a_batch_gets_a_key_of_the_pool_that_has_room_for_all_of_it(world):
    rule = TokenBucket("1/h", burst=10, key=AnyOf("a", "b", in_order=True), cost="cost")
    world.task("t", rule, batch=Batch(4))
    world.send("t", cost=5)
    hold(world, 8, cost=2)
    world.run(1)
    assert [len(call) for call in world.calls] == [1, 4]


def test_a_worker_whose_code_has_no_batch_gets_one_job_for_each_permit(make_world):
    world = make_world()
    world.task("t", each_second())
    world.worker.plans = dict(world.plans)
    world.task("t", each_second(), batch=Batch(10))
    new = world.add(Worker(slots=0))
    hold(world, 5)
    world.run(1.5)
    world.stop(world.worker)
    new.slots = 1
    world.wake()
    world.run(5)
    assert [len(call) for call in world.calls] == [1, 1, 3]


def test_a_rebuild_keeps_running_batches_and_those_that_are_filling(world):
    world.task("t", Concurrency(2), batch=Batch(3, within=10))
    world.control("pause", "t")
    for _ in range(5):
        _, new = world._make("t", None, duration=inf)
        new.message = new.message.ljust(2000)  # It is stored apart.
        world.poll(world.worker, [new])
    world.control("resume", "t")
    world.run(1)
    integrity.repair(world.store)
    assert (world.status("t").running, world.faults()) == (3, [])
    world.finish(world.started[0], "rejected")
    world.run(15)
    assert [(len(call), call[-1].starts[-1]) for call in world.calls[1:]] == [(3, 1), (2, 10)]
