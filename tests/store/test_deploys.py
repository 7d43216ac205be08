"""Which declaration is in force, and what becomes of held jobs and limiter state."""

import pytest

from tests.support.world import Worker, make_plan
from throttle import (
    Concurrency,
    FixedWindow,
    InvalidJob,
    LeakyBucket,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)


def version(*rules, **fields):
    return Worker(plans={"send": make_plan("send", *rules)}, **fields)


def leaky(rate, **options):
    return LeakyBucket(rate, margin=0, **options)


def api(kind, limit, **options):
    return kind(limit, name="api", **options)


def fill(make_world, *rules, jobs=({},) * 200):
    world = make_world(version(*rules))
    held = world.send_each("send", jobs, via=world.worker)
    world.run(0.5)
    return world, held


def limit(world):
    [status] = world.throttler.status()
    return status.limit


def deploy(world, *rules):
    """Start a new worker, and then stop the old ones."""
    old = list(world.workers)
    world.run(0.001)  # Of two versions that join at one instant, neither is newer.
    world.plans = world.add(version(*rules)).plans
    for worker in old:
        world.stop(worker)
    world.run(0)


def test_the_newest_live_options_are_in_force(make_world):
    def most():
        return world.throttler.status()[0].max_waiting

    world, _ = fill(make_world, leaky("1/s", max_waiting=500))
    new = world.add(version(leaky("1/s", max_waiting=600)))
    world.add(version(leaky("1/s", max_waiting=500)))  # An old worker restarts in mid-deploy.
    assert most() == 600
    world.stop(new)
    assert most() == 500
    for worker in list(world.workers):
        world.stop(worker)
    assert most() == 500


def test_an_old_worker_that_was_presumed_dead_is_still_old(make_world):
    world = make_world(version(leaky("1/s", max_waiting=5), lease=6, dies_at=1))
    world.run(0.5)
    world.add(version(leaky("1/s", max_waiting=6), lease=6))
    world.run(20)
    world.worker.dies_at = 100
    world.poll(world.worker)
    assert (world.status("send").max_waiting, world.throttler.queues()[0].workers) == (6, 2)


@pytest.mark.parametrize("faster", ["100/s", "6000/min"])
@pytest.mark.parametrize("name", [None, "api"])
def test_while_workers_disagree_the_lower_rate_holds(make_world, faster, name):
    world, _ = fill(make_world, leaky("1/s", name=name))
    old, new = world.worker, world.add(version(leaky(faster, name=name)))
    assert len(world.run(10)) == 10
    world.stop(new)
    assert len(world.run(10)) == 10
    world.add(version(leaky(faster, name=name)))
    world.stop(old)
    assert len(world.run(1.5)) >= 100


def test_a_lower_rate_holds_as_soon_as_one_worker_has_it(make_world):
    world, _ = fill(make_world, leaky("10/s"))
    world.add(version(leaky("1/s")))
    assert (len(world.run(10)), limit(world)) == (10, "1/s")


@pytest.mark.parametrize(
    ("ours", "theirs", "in_force"),
    [
        (api(TokenBucket, "1/s", burst=50), api(TokenBucket, "9/s", burst=5), "1/s, burst 5"),
        (api(TokenBucket, "9/s", burst=50), api(SlidingLog, "6/min"), "6/min, burst 6"),
        (api(SlidingLog, "60/min"), api(TokenBucket, "9/s", burst=5), "5/5s"),
        (api(FixedWindow, "600/min"), api(LeakyBucket, "7/7s"), "60/min"),
        (api(FixedWindow, "600/min"), api(FixedWindow, "2/s"), "2/s"),
        (api(Concurrency, 9), api(Concurrency, 2), "2 at once"),
        (api(Concurrency, 9), api(LeakyBucket, "2/s"), "9 at once"),
    ],
    ids=str,
)
def test_the_lower_rate_and_the_lower_burst_hold(make_world, ours, theirs, in_force):
    world, _ = fill(make_world, ours)
    stray = world.add(version(theirs))
    world.run(1)
    assert limit(world) == in_force
    world.stop(stray)
    assert limit(world) == ours.limit


def test_a_stray_worker_ends_no_override_and_fails_no_job(make_world):
    bucket = TokenBucket("10/s", burst=10, cost="cost", key="user", name="api")
    world, held = fill(make_world, bucket, jobs=[{"cost": 10}] * 5)
    world.control("override", "api", "1/s", key=7)
    stray = world.add(version(SlidingLog("2/s", cost="cost", key="user", name="api")))
    world.run(10)
    world.control("override", "api", "1/s", burst=10)
    world.stop(stray)
    assert len(world.status("api").overrides) == 2
    world.run(60)
    assert (world.started, world.throttler.changes()[0].action) == (held, "override")


def test_a_stray_worker_cannot_switch_a_rule_off(make_world):
    world, _ = fill(make_world, leaky("1/s"))
    world.add(version(leaky("1/s", enforce=False)))
    assert len(world.run(10)) == 10


def test_a_changed_count_or_burst_keeps_the_state(make_world):
    for make in lambda n: SlidingLog(f"{n}/h"), lambda n: TokenBucket("1/h", burst=n):
        world, _ = fill(make_world, make(5))
        deploy(world, make(8))
        assert len(world.started) == 8


QUOTAS = {
    "fixed": FixedWindow,
    "window": SlidingWindow,
    "log": SlidingLog,
    "bucket": lambda rate, **options: TokenBucket(rate, burst=5, **options),
}


@pytest.mark.parametrize("name", [None, "api"])
@pytest.mark.parametrize("rate", ["5/day", "5/week", "5/12h"])
@pytest.mark.parametrize("after", QUOTAS)
@pytest.mark.parametrize("before", QUOTAS)
def test_what_was_spent_carries_over_a_change_of_kind_or_period(
    make_world, before, after, rate, name
):
    world, _ = fill(make_world, QUOTAS[before]("5/day", key="user", name=name), jobs=[{}] * 12)
    deploy(world, QUOTAS[after](rate, key="user", name=name))
    world.run(3600)
    assert len(world.started) == 5
    world.run(15 * 86400)
    assert (len(world.started), world.faults()) == (12, [])


def test_only_what_was_spent_carries_over_and_a_rollback_takes_it_back(make_world):
    world, _ = fill(make_world, SlidingWindow("5/day"), jobs=[{}] * 2)
    deploy(world, SlidingLog("4/day"))
    world.send("send", 9)
    assert len(world.started) == 4
    deploy(world, SlidingWindow("5/day"))
    assert len(world.started) == 5


def test_a_longer_period_counts_what_the_shorter_one_had_forgotten(make_world):
    world, _ = fill(make_world, leaky("1/s"), jobs=[{}] * 200)
    world.run(59)
    deploy(world, SlidingLog("100/h"))
    world.run(600)
    assert len(world.started) == 100


def test_the_same_pace_in_other_units_goes_on_without_a_gap(make_world):
    world, _ = fill(make_world, leaky("10/s"))
    deploy(world, leaky("600/min"))
    assert len(world.run(10)) == 100


def test_an_added_rule_binds_held_jobs_in_their_order(make_world):
    jobs = [{"user": n % 2} for n in range(200)]
    world, held = fill(make_world, leaky("1/s"), jobs=jobs)
    world.add(version(leaky("100/s"), leaky("1/min", key="user")))
    world.send_each("send", [{"user": 0}], via=world.worker)  # The old worker still takes jobs in.
    world.stop(world.worker)
    assert world.run(61) == [held[1], held[2], held[3], held[4]]
    assert [each.held for each in world.throttler.status()] == [196, 196]


def test_a_removed_decorator_frees_held_jobs(make_world):
    world, held = fill(make_world, leaky("1/h"))
    old = world.worker
    world.add(version())
    world.run(1)
    assert world.started == held
    world.stop(old)
    assert (world.throttler.status(), world.leftovers()) == ([], [])


def test_a_held_job_that_no_longer_fits_ends(make_world):
    def bucket(burst):
        return TokenBucket("1/min", burst=burst, cost="cost")

    world, held = fill(make_world, bucket(10), jobs=[{"cost": 10}, {"cost": 10}, {"cost": 1}])
    deploy(world, bucket(5))
    world.run(600)
    assert isinstance(held[1].discard.error, InvalidJob)
    assert held[2].starts


def test_a_deploy_ends_the_rules_override_only_if_it_changes_the_limit(make_world):
    world, _ = fill(make_world, leaky("1/s", key="user"))
    world.control("override", "send", "5/s")
    world.control("override", "send", "7/s", key=7)
    world.stop(world.worker)
    world.add(version(LeakyBucket("1/s", key="user", max_waiting=10)))
    assert limit(world) == "5/s"
    deploy(world, leaky("2/s", key="user"))
    assert [each.limit for each in world.status("send").overrides] == ["7/s"]


def test_a_running_jobs_permit_does_not_leak_into_a_new_limiter(make_world):
    world, held = fill(make_world, Concurrency(1, name="api"), jobs=[{"duration": 10}] * 3)
    world.worker.plans = None
    world.task("send", leaky("1/min", name="api"))
    world.run(100)
    assert [job.started_at for job in held] == pytest.approx([0, 0.5, 60.5])


@pytest.mark.parametrize(("has_worker", "in_force"), [(True, "1/s"), (False, "2/s")])
def test_a_callers_declaration_yields_to_a_workers(make_world, has_worker, in_force):
    world = make_world(version(leaky("1/s", name="api")))
    if not has_worker:
        world.stop(world.worker)
    for rate in "2/s", "1/s", "2/s", "1/s":  # Old and new web processes, side by side.
        world.run(1)
        world.allows(leaky(rate, name="api"))
        assert limit(world) == in_force
