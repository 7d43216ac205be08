"""`follow`: the quotas that a provider reports, on the passed-in clock."""

from math import inf

import pytest

from throttle import FixedWindow, LeakyBucket, SlidingLog, SlidingWindow, TokenBucket
from throttle.rules.following import read_report
from throttle.rules.quotas import Quota
from throttle.store.admin.limiters import binding_quota, read_limiters
from throttle.store.permits import follow_job

WINDOWS = [FixedWindow, SlidingWindow, SlidingLog]
KINDS = [*WINDOWS, LeakyBucket, TokenBucket]


def declare(world, kind, rate, burst=200):
    world.task(
        "call", kind(rate, margin=0, name="api", **{"burst": burst} if kind is TokenBucket else {})
    )
    return world.send("call", duration=inf)


def follow(world, job, rule, remaining, resets_in=None):
    follow_job(world.store, job.worker.session.id, job.token, rule, [Quota(remaining, resets_in)])
    world.wake()


def reply(world, job, headers, quota=None):
    quotas, _ = read_report(headers, quota, None, None)
    follow_job(world.store, job.worker.session.id, job.token, "api", quotas)
    world.wake()


def github(resource, remaining, reset):
    fields = {"resource": resource, "remaining": remaining, "reset": reset}
    return {f"x-ratelimit-{name}": value for name, value in fields.items()}


def binding(world):
    [(found, _)] = read_limiters(world.store, [("api", "*", ())])
    return binding_quota(found)


def starts_after(world, seconds, jobs=30):
    """Send jobs after a while, and count those that start within 10 s."""
    world.run(seconds)
    before = len(world.started)
    world.send("call", jobs)
    world.run(10)
    return len(world.started) - before


def test_a_bucket_drops_to_what_remains(world):
    world.task("call", TokenBucket("1/s", burst=40, margin=0, name="api"))
    follow(world, world.send("call", duration=inf), "api", 2)
    jobs = world.send_each("call", [{}] * 4)
    world.run(5)
    assert [job.started_at for job in jobs] == pytest.approx([0, 0, 1, 2])


@pytest.mark.parametrize("kind", [*WINDOWS, LeakyBucket])
@pytest.mark.parametrize(("resets_in", "start"), [(20, 20), (None, 60)])
def test_nothing_starts_until_a_spent_quota_resets(world, kind, resets_in, start):
    world.task("call", kind("100/min", margin=0, name="api"))
    follow(world, world.send("call", duration=inf), "api", 0, resets_in)
    job = world.send("call")
    world.run(100)
    assert job.starts == [start]


def test_later_starts_are_taken_off_and_older_replies_ignored(world):
    world.task("call", SlidingLog("100/min", margin=0, name="api"))
    first, second, _, _ = world.send_each("call", [{"duration": inf}] * 4)
    follow(world, second, "api", 5, 20)
    follow(world, first, "api", 0, 50)
    follow(world, second, "api", 90, 20)  # It only ever lowers.
    world.send("call", 10)
    world.run(30)
    assert world.times()[4:] == [0] * 3 + [20] * 7


@pytest.mark.parametrize("settles_first", [True, False])
def test_a_refund_does_not_lift_what_the_provider_said(world, settles_first):
    world.task("call", TokenBucket("1/h", burst=100, cost="cost", name="api"))
    job = world.send("call", cost=50, duration=inf)
    steps = [lambda: world.settle(job, "api", 10), lambda: follow(world, job, "api", 3)]
    for step in steps if settles_first else reversed(steps):
        step()
    world.send("call", 20)
    assert len(world.started) == 1 + 3


@pytest.mark.parametrize("kind", KINDS)
def test_each_quota_of_a_reply_holds(world, kind):
    reply(world, declare(world, kind, "200/s"), {"RateLimit": '"burst";r=2;t=1, "day";r=3;t=40000'})
    assert starts_after(world, 2) == 3
    assert binding(world) == Quota(0, 39_988, "day")


@pytest.mark.parametrize("order", [list, reversed])
def test_two_windows_under_one_name_both_hold(world, order):
    job = declare(world, SlidingLog, "200/s")
    for remaining, resets_in in order([(2, 5), (3, 40_000)]):
        follow(world, job, "api", remaining, resets_in)
    world.send("call", 9)
    world.run(100)
    assert world.times()[1:] == [0, 0, 5]


def test_a_later_reply_can_bring_a_reset_forward(world):
    job = declare(world, SlidingLog, "200/s")
    follow(world, job, "api", 0, 600)
    held = world.send("call")
    follow(world, job, "api", 0, 20)
    world.run(30)
    assert held.starts == [20]


def test_each_resource_has_its_own_quota_and_its_own_latest_reply(world):
    first, second = declare(world, SlidingLog, "200/s"), world.send("call", duration=inf)
    reply(world, second, github("search", 1, 60))
    reply(world, first, github("core", 5, 3000))
    assert starts_after(world, 61) == 4


@pytest.mark.parametrize("kind", KINDS)
def test_a_spent_second_does_not_wait_for_the_month(world, kind):
    headers = {"X-RateLimit-Remaining": "0, 1985", "X-RateLimit-Reset": "1, 1400000"}
    reply(world, declare(world, kind, "200/s"), headers)
    job = world.send("call")
    world.run(2)
    assert job.starts == [1]


def test_a_fixed_window_with_no_reset_ends_at_its_own(world):
    world.run(45)
    follow(world, declare(world, FixedWindow, "100/min"), "api", 0)
    job = world.send("call")
    world.run(100)
    assert job.starts == [60]


def test_a_reset_that_has_just_passed_holds_for_a_second(world):
    follow(world, declare(world, SlidingLog, "100/h"), "api", 0, 0)
    job = world.send("call")
    world.run(100)
    assert job.starts == [1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "start"), [("req-minute", 60), ("req-month", 3600)])
def test_a_window_in_a_name_stands_in_for_the_reset(world, kind, name, start):
    reply(world, declare(world, kind, "200/s"), {f"x-ratelimit-remaining-{name}": "0"})
    job = world.send("call")
    world.run(4000)
    assert job.starts == [start]


def test_a_later_reply_shows_that_such_a_window_has_reset(world):
    reply(world, declare(world, SlidingLog, "200/s"), {"x-ratelimit-remaining-req-minute": "1"})
    reply(world, world.send("call", duration=inf), {"x-ratelimit-remaining-req-minute": "20"})
    assert starts_after(world, 0) == 20


def test_a_bucket_refills_with_a_quota_that_refills(world):
    headers = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "40s"}
    reply(world, declare(world, TokenBucket, "1/s", burst=40), headers)
    assert binding(world) == Quota(0, 40)
    assert starts_after(world, 0.5) == 10


def test_of_too_many_quotas_the_lowest_are_kept(world):
    job = declare(world, SlidingLog, "200/s")
    for number in [*range(20, 40), 4, *range(40, 60)]:
        reply(world, job, github(f"r{number}", number, 600))
    [(found, _)] = read_limiters(world.store, [("api", "*", ())], with_state=True)
    assert sorted(each["left"] for each in found["quotas"]) == [4, *range(20, 27)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("remaining", "is_shown"), [(40, True), (4000, False)])
def test_a_quota_is_shown_only_if_it_allows_less_than_the_rule(world, kind, remaining, is_shown):
    reply(world, declare(world, kind, "100/min", burst=10), github("core", remaining, 600))
    assert binding(world) == (Quota(remaining, 600, "core") if is_shown else None)
    world.run(600)
    assert binding(world) is None


@pytest.mark.parametrize("kind", KINDS)
def test_the_forecast_counts_each_quota(world, kind):
    reply(world, declare(world, kind, "200/s"), {"RateLimit": '"a";r=2;t=5, "day";r=3;t=4000'})
    world.send("call", 10)
    assert world.status("api").time_to_drain == pytest.approx(4000, abs=1)
