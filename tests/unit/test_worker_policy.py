"""The worker's decisions, on a clock that is passed in."""

from math import inf
from types import SimpleNamespace

import pytest

from throttle.jobs import grants
from throttle.jobs.grants import Grant, patience
from throttle.jobs.outcomes import Outcome
from throttle.store.wire.jobs import Job
from throttle.worker import news
from throttle.worker.job import GrantedJob, State
from throttle.worker.loop.slots import Slots
from throttle.worker.policy.prefetch import Prefetch, look_ahead
from throttle.worker.policy.staleness import Staleness
from throttle.worker.policy.turns import Turns


@pytest.mark.parametrize(
    ("margin", "round_trip", "usual", "lifetime"),
    [
        (0, 0, 0, 0.02),
        (0.02, 0, 0, 0.02),
        (0.5, 0, 0, 0.49),  # The store may have used 10 ms of it.
        (0, 0.04, 0, 0.06),  # A steady distance bunches nothing.
        (0, 0, 0.03, 0.06),
        (0, 0, 1.5, 0.1),  # However slow the worker usually is.
        (600, 0, 0, 15),
        (None, 0, 0, 15),  # Only Concurrency.
    ],
)
def test_a_permits_lifetime(margin, round_trip, usual, lifetime):
    staleness = Staleness(lease=30)
    for _ in range(500):
        staleness.observe(usual)
    assert staleness.lifetime(margin, round_trip) == pytest.approx(lifetime)


def test_one_slow_start_does_not_lengthen_the_lifetime():
    staleness = Staleness(lease=30)
    staleness.observe(60)
    assert staleness.lifetime(0, 0) == 0.02


@pytest.mark.parametrize(
    ("answered_at", "delay", "lifetime", "misses", "start", "stale", "hand_over", "accept"),
    [
        (100.001, 0, 0.02, 0, 100.001, 100.02, 100.251, 115),
        (100.04, 0.05, 0.06, 0, 100.09, 100.11, 100.34, 115.05),  # Granted ahead, from afar.
        (100.5, 0, 0.02, 0, 100.5, 100.02, 100.75, 115),  # A slow answer is stale, but kept.
        (100, 0, 0.02, 3, 100, 100.02, 102, 115),
        (100, 0, 0.02, 999, 100, 100.02, 115, 115),
        (100, 0, 5, 0, 100, 105, 105, 115),
        (160, 0, 0.02, 0, 160, 100.02, 115, 115),  # The lease may have run out meanwhile.
    ],
)
def test_the_moments_of_a_grant(
    answered_at, delay, lifetime, misses, start, stale, hand_over, accept
):
    timing = Staleness(lease=30).timing(100, answered_at, delay, lifetime, misses)
    assert timing == pytest.approx((start, lifetime, stale, hand_over, accept))


@pytest.mark.parametrize(
    ("lateness", "time_limit", "seconds"),
    [(0.01, None, 1), (1.5, None, 3), (60, None, 5), (0.01, 2, 0.2), (1.5, 600, 3)],
)
def test_how_long_a_stale_job_keeps_its_slot(lateness, time_limit, seconds):
    assert patience(lateness, time_limit) == pytest.approx(seconds)


@pytest.mark.parametrize(("round_trip", "ahead"), [(0, 0.015), (0.04, 0.075), (1, 0.25)])
def test_starts_are_asked_for_until_the_next_answer_can_be_here(round_trip, ahead):
    assert look_ahead(round_trip) == pytest.approx(ahead)


def prefetch_after(job_length, *answers):
    prefetch = Prefetch()
    for _ in range(200):
        prefetch.observe_job(job_length)
    for answer in answers:
        prefetch.observe_answer(*answer)
    return prefetch


FULL = (2, 2, False, 0)  # Claims, slots offered, whether all arrivals passed, the last delay.


@pytest.mark.parametrize(
    ("job_length", "answers", "per_slot", "gets_several"),
    [
        (0.0009, [], 0, False),
        (0.0009, [FULL], 12, True),
        (0.02, [FULL], 0, True),
        (0.0009, [(1, 1, False, 0)], 12, False),
        (0.0009, [FULL, (5, 24, False, 0)], 12, True),
        (0.0009, [FULL, (1, 24, False, 0)], 0, False),  # A limit binds.
        (0.0009, [FULL, (1, 24, True, 0)], 12, True),  # Only one job had come.
        (0.0009, [FULL, (0, 24, False, 0)], 0, False),
        (0.0009, [(2, 2, False, 0.07)], 89, True),  # A slot can run jobs until the last start.
        (0.02, [(2, 2, False, 0.07)], 0, True),
    ],
)
def test_how_far_to_prefetch(job_length, answers, per_slot, gets_several):
    prefetch = prefetch_after(job_length, *answers)
    assert (prefetch.per_slot, prefetch.gets_several) == (per_slot, gets_several)


def test_one_slow_job_ends_the_prefetch():
    prefetch = prefetch_after(0.0009, FULL)
    prefetch.observe_job(0.1)
    assert prefetch.per_slot == 0


def test_the_prefetch_does_not_come_back_at_once():
    prefetch = prefetch_after(0.0009, FULL)
    prefetch.end()
    prefetch.observe_job(0.0009)
    assert prefetch.per_slot == 0


def turns_told(due, task_length=0.02):
    turns = Turns()
    for _ in range(200):
        turns.observe_task(task_length)
    turns.observe_answer(10, claims=0, unplaced=0, due=due, busy=1)
    return turns


@pytest.mark.parametrize(
    ("due", "task_length", "now", "busy", "keeps"),
    [
        (10, 0.02, 10, 0, True),
        (10.015, 0.02, 10, 0, True),  # An ordinary task would make it late.
        (10.015, 0.02, 10, 3, False),  # Another slot will be free in time.
        (10.015, 0.001, 10, 0, False),
        (10.05, 5, 10, 0, False),  # Too long to stand empty.
        (inf, 0.02, 10.05, 0, False),
        (inf, 0.02, 10.11, 0, True),  # A job may have come since the store was asked.
    ],
)
def test_whether_a_freed_slot_is_kept_for_a_job(due, task_length, now, busy, keeps):
    turns = turns_told(due, task_length)
    assert turns.keeps_freed_slot(now, 1, busy) is keeps
    assert (turns.offer(1, tasks_wait=True), turns.offer(1, tasks_wait=False)) == (keeps, 1)


@pytest.mark.parametrize(
    ("now", "claims", "due", "kept", "back_at"),
    [
        (10.001, 1, 10.001, 0, inf),
        (10.001, 0, 10.01, 1, 10.01),
        (10.001, 0, 11, 0, inf),
        (10.06, 0, 10.06, 0, inf),  # It has stood empty for long enough.
    ],
)
def test_what_becomes_of_a_kept_slot(now, claims, due, kept, back_at):
    turns = turns_told(10)
    assert turns.keeps_freed_slot(10, 1, 0)
    assert (turns.observe_answer(now, claims, 0, due, 0), turns.kept) == (back_at, kept)


def test_no_slot_is_kept_while_no_job_can_be_claimed():
    turns = turns_told(10)
    assert turns.keeps_freed_slot(10, 1, 0)
    turns.suspend()
    turns.task_started()
    assert (turns.kept, turns.keeps_freed_slot(99, 1, 0)) == (0, False)


def granted(now, delay=0.0, key="ann"):
    claim = Job("task", "id", "queue", b"", keys={"rule": key})
    claim.delay = delay
    return GrantedJob(claim, Staleness(30).timing(now, now, delay, 0.02, 0), None)


def test_jobs_and_ordinary_tasks_take_turns_in_one_slot():
    slots, order = Slots(lambda: 1), []
    for _ in range(3):
        slots.add_task("task")
    for now in range(6):
        offer = slots.offer(is_open=True)
        slots.fill(now, [granted(now) for _ in range(offer.slots)], offer, False, due=now)
        order.append("job" if slots.next_job(now) else slots.next_task())
        slots.vacate(now + 1, 1, is_job=order[-1] == "job")
    assert order == ["task", "job"] * 3


def test_a_job_that_was_granted_ahead_keeps_to_its_moment():
    slots, late, early = Slots(lambda: 2), granted(0, 0.01), granted(0, 0.005, "bob")
    offer = slots.offer(is_open=True)
    unplaced, _ = slots.fill(0, [late, early, extra := granted(0, 0.015)], offer, False, inf)
    assert unplaced == [extra]
    assert [slots.next_job(now) for now in (0.004, 0.005, 0.009, 0.01)] == [None, early, None, late]


def test_a_slow_answer_lets_no_job_overtake_one_of_its_line():
    # The store granted them for 10 and 11 ms, and its first answer took 4 ms.
    slots, first, second = Slots(lambda: 2), granted(0.004, 0.01), granted(0.005, 0.006)
    for job in first, second:
        slots.fill(0.005, [job], slots.offer(is_open=True), False, inf)
    assert [slots.next_job(now) for now in (0.011, 0.014, 0.014)] == [None, first, second]


def test_a_late_answer_lets_no_job_overtake_one_that_has_gone_back():
    slots, job = Slots(lambda: 1), granted(0)
    late = slots.offer(is_open=True)
    with slots.taking_jobs(one_goes_back=True):
        pass
    slots.offer(is_open=True)  # To another partition.
    assert slots.fill(0, [job], late, False, inf)[0] == [job]
    assert slots.fill(0, [job], slots.offer(is_open=True), False, inf)[0] == []


@pytest.mark.parametrize(
    ("moves", "made"),
    [
        ("HANDED_OVER RUNNING RELEASED", [True, True, True]),
        ("RELEASED HANDED_OVER", [True, False]),
        ("HANDED_OVER RELEASED RUNNING RELEASED", [True, True, False, False]),
        ("RUNNING", [False]),
    ],
)
def test_a_jobs_moves(moves, made):
    job = granted(0)
    assert [job.move(State[name]) for name in moves.split()] == made


@pytest.mark.parametrize(
    ("oversleep", "free_at", "asked", "is_granted"),
    [
        (0, 102.5, [100, 101, 102, 102.5], True),  # Often enough to keep its turn.
        (9, 100.5, [100, 109.5], True),  # Its patience is over, but the permit is there.
        (0, 105, [100], False),
    ],
)
def test_a_stale_job_asks_for_new_permits(monkeypatch, oversleep, free_at, asked, is_granted):
    clock, moments = SimpleNamespace(now=100), []

    def sleep(seconds):
        clock.now += seconds + oversleep

    def ask(*_):
        moments.append(clock.now)
        return clock.now >= free_at, max(0, free_at - clock.now)

    monkeypatch.setattr(grants, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    monkeypatch.setattr(grants, "regrant_job", ask)
    stale = Grant(*[None] * len(Grant._fields))._replace(stale_at=98, lifetime=0.02)
    assert bool(grants.regrant(None, stale)) == is_granted
    assert moments == asked


@pytest.mark.parametrize(
    ("outcome", "has_permit", "is_strained", "is_covered", "send_at"),
    [
        (Outcome.SUCCEEDED, False, False, False, 100.05),
        (Outcome.SUCCEEDED, False, False, True, 100.005),  # A crash would run it again.
        (Outcome.SUCCEEDED, True, False, False, 0),
        (Outcome.SUCCEEDED, False, True, False, 0),
        (Outcome.UNUSED, False, False, False, 0),
    ],
)
def test_how_long_a_release_waits_for_another_poll(
    monkeypatch, outcome, has_permit, is_strained, is_covered, send_at
):
    monkeypatch.setattr(news, "time", SimpleNamespace(monotonic=lambda: 100))
    job, pending = granted(0, 0), news.News()
    job.claim.has_permit, job.is_covered = has_permit, is_covered
    pending.wake_for_end(job, outcome, is_strained)
    assert pending.send_at == pytest.approx(send_at)
