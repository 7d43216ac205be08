"""The checker finds what is wrong in histories that were made to be wrong."""

from itertools import count
from types import SimpleNamespace as Event

import pytest

from tests.chaos import checker
from tests.chaos.checker import check
from tests.chaos.history import DISCONNECTS, FORGETS, FREEZES, KILLS, LOSES_WRITES, ROLLS_BACK
from tests.chaos.limits import Bucket, Calendar, Limit, Running, Window

CRASH = KILLS, FORGETS, DISCONNECTS
_runs = count()


def at(time, kind, job="a", worker=1, **more):
    return [Event(kind=kind, time=time, job=job, worker=worker, **more)]


def sent(job="a", key=None, cost=1, time=0, **flags):
    flags = dict.fromkeys(["acks_late", "bad", "may_drop", "may_merge"], False) | flags
    return at(time, "sent", job, task="t", key=key, cost=cost, **flags)


def held(job="a", **more):
    return sent(job, **more) + at(0.1, "delivered", job) + at(0.2, "acked", job)


def ran(start, end, job="a", worker=1, deferred=False, claimed=None, host=None, late=0):
    run = next(_runs)
    events = at(claimed or start, "claimed", job, worker) + at(
        start, "start", job, worker, run=run, host=host, late=late
    )
    return events + (at(end, "end", job, worker, run=run, deferred=deferred) if end else [])


def fault(time, *effects, worker=1, until=None):
    return [Event(kind="fault", time=time, until=until or time, worker=worker, effects=effects)]


def twice_delivered(first):
    return sent() + at(first, "delivered") + at(20, "delivered", worker=2) + at(20, "acked", "a", 2)


AGAIN = ran(30, 30.1, worker=2)
CARRIED = held() + at(4, "carried", worker=3) + ran(9, 10)
STRUCK_MOVE = CARRIED + fault(4.1, *CRASH, ROLLS_BACK, worker=3)
BAD = {
    "never ran": (held(), "a was lost"),
    "never ran, though its worker crashed": (held() + fault(0.3, *CRASH), "a was lost"),
    "claimed but not started": (held() + at(5, "claimed") + fault(5.1, *CRASH), "a was lost"),
    "acks_late, not back": (held(acks_late=True) + ran(5, None) + fault(5.1, *CRASH), "was lost"),
    "deferred, not back": (held() + ran(5, 5.1, deferred=True), "a was lost"),
    "deferred, then a shutdown": (held() + ran(5, 5.1, deferred=True) + fault(5.2, KILLS), "lost"),
    "stopped by nothing": (held() + ran(5, None) + fault(5.1, *CRASH, worker=2), "in mid-run"),
    "failed": (held() + ran(5, 6) + at(6, "failed", error="TooManyDeliveries"), "failed with"),
    "unreadable and silent": (held(bad=True), "a was lost"),
    "stored, and never ran": (sent() + at(1, "stored") + fault(1, DISCONNECTS), "a was lost"),
    "dropped without the option": (held() + at(1, "failed", error="BacklogFull"), "failed with"),
    "merged without the option": (held() + at(1, "revoked") + held("b") + ran(5, 6, "b"), "lost"),
    "merged with nothing": (held(may_merge=True) + at(1, "revoked"), "a was lost"),
    "merged with a job that had begun": (
        held("b") + ran(1, 9, "b") + held(time=2, may_merge=True) + at(3, "revoked"),
        "a was lost",
    ),
    "lost long before a failover": (held() + fault(5, LOSES_WRITES, worker=None), "a was lost"),
    "never sent": (ran(5, 6), "never sent"),
    "more dropped than cuts": (sent("a") + sent("b") + fault(1, DISCONNECTS), "2 jobs were lost"),
    "twice": (held() + ran(5, 5.1) + AGAIN, "ran again"),
    "acks_late twice": (held(acks_late=True) + ran(5, 5.1) + AGAIN, "ran again"),
    "twice, long before a crash": (held() + ran(5, 9) + fault(8, *CRASH) + AGAIN, "ran again"),
    "twice, another's crash": (held() + ran(5, 6) + fault(5, *CRASH, worker=3) + AGAIN, "again"),
    "twice, a warm shutdown": (twice_delivered(4) + ran(4, 4.1) + fault(4.2) + AGAIN, "ran again"),
    "twice, though acked": (
        twice_delivered(4) + at(4.1, "acked") + fault(4.2, DISCONNECTS) + ran(9, 10) + AGAIN,
        "ran again",
    ),
    "twice, carried long before a crash": (
        CARRIED + fault(7, *CRASH, ROLLS_BACK, worker=3) + AGAIN,
        "ran again",
    ),
    "twice, a struck move but no rollback": (
        CARRIED + fault(4.1, *CRASH, worker=3) + AGAIN,
        "ran again",
    ),
    "thrice for one crash in a move": (STRUCK_MOVE + ran(20, 21) + AGAIN, "ran again"),
    "thrice for one crash": (
        held() + ran(5, None) + fault(5.1, *CRASH) + ran(20, 21, worker=2) + AGAIN,
        "ran again",
    ),
}
ALLOWED = {
    checker.LATE: held(acks_late=True) + ran(5, None) + fault(5.5, KILLS) + AGAIN,
    checker.FROM_STORE: held() + ran(5, None) + fault(5.1, *CRASH) + AGAIN,
    checker.FROM_BROKER: twice_delivered(4) + fault(4.1, DISCONNECTS) + ran(9, 10) + AGAIN,
    checker.FROM_MOVE: STRUCK_MOVE + AGAIN,
    checker.CUT_SHORT: held() + ran(5, None) + fault(5.5, *CRASH),
    checker.DROPPED: sent() + fault(1, DISCONNECTS),
    checker.UNREADABLE: held(bad=True) + at(1, "failed", error="InvalidJob"),
    checker.EXEMPT: held() + ran(5, 12) + fault(6, FREEZES, until=11),
    checker.MERGED: held(may_merge=True) + at(1, "revoked") + held("b") + ran(5, 6, "b"),
    checker.OVERFLOWED: held(may_drop=True) + at(1, "failed", error="BacklogFull"),
    checker.UNCERTAIN: sent() + at(1, "uncertain"),
    checker.FAILOVER_LOST: held() + fault(0.1, LOSES_WRITES, worker=None),
    checker.FAILOVER_AGAIN: held() + ran(4, 5) + fault(5, LOSES_WRITES, worker=None) + AGAIN,
    None: held() + ran(5, 5.1, deferred=True) + AGAIN,
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_history_has_its_problem(name):
    history, problem = BAD[name]
    assert problem in " ".join(check(history, []).problems)


@pytest.mark.parametrize("kind", ALLOWED)
def test_what_the_promises_allow_is_counted(kind):
    found = check(ALLOWED[kind], [])
    assert found.problems == []
    counted = {name: n for name, n in found.counts.items() if n and " " in name}
    assert counted == ({kind: 1} if kind else {})


def test_a_job_that_starts_before_its_ack_may_be_delivered_again():
    history = twice_delivered(1) + ran(4, 4.1) + AGAIN
    assert check(history + fault(4.2, DISCONNECTS), []).problems == []
    assert "ran again" in check(history + fault(6, DISCONNECTS), []).problems[0]


def starts(*times, length=0.01, **more):
    jobs = [held(f"j{t}", **more) + ran(t, t + length, f"j{t}") for t in times]
    return [event for job in jobs for event in job]


def problems(history, measure, **more):
    return check(history, [Limit("rule", {"t"}, measure, **more)]).problems


@pytest.mark.parametrize(
    ("measure", "good", "bad"),
    [
        (Window(2, 1), starts(1.5, 2.25, 2.5), starts(1.5, 2.25, 2.49)),
        (Calendar(2, 1), starts(1.8, 1.9, 2, 2.1), starts(2, 2.1, 2.99)),
        (Bucket(1, 2, 0.25), starts(1, 1.1, 1.8, 2.8, 3.8), starts(1, 1.1, 1.8, 2.8, 3.7)),
        (Bucket(1, 2, 0), starts(1, 100, 100.1), starts(1, 100, 100.1, 100.2)),
        (Running(2), starts(1, 1.5, 2, length=1), starts(1, 1.5, 1.9, length=1)),
    ],
)
def test_a_limit_is_exceeded_by_one_start_too_many(measure, good, bad):
    assert problems(good, measure) == []
    assert "rule was exceeded" in problems(bad, measure)[0]


def test_keys_and_costs():
    history = starts(1, key="a", cost=2) + starts(1.1, key="b", cost=2)
    assert not problems(history, Window(2, 1))
    assert problems(history, Window(2, 1), costed=True)
    assert not problems(history, Window(2, 1), costed=True, keyed=True)


def test_hosts_and_one_keys_own_limit():
    history = held(key="a") + ran(1, 2, host="x") + held("b", key="b") + ran(1.5, 2, "b", host="y")
    assert problems(history, Running(1))
    assert not problems(history, Running(1), per_host=True)
    assert not problems(history, Running(1), only="a")
    assert problems(history, Running(0), only="a")


def test_a_freeze_exempts_only_what_was_in_flight():
    other = held() + held("b") + ran(10, 12, "b", worker=2) + fault(6, FREEZES, until=10.4)
    assert not problems(other + ran(10.5, 11, claimed=5.9), Running(1))
    assert problems(other + ran(10.5, 11, claimed=10.45), Running(1))
    assert problems(other + ran(10.5, 11, claimed=5.9), Window(1, 1))


@pytest.mark.parametrize("measure", [Window(1, 1), Calendar(1, 1), Bucket(1, 1, 0)])
def test_a_late_start_is_excused_only_by_what_its_margin_does_not_cover(measure):
    def peak(late):
        history = held() + ran(5.1, 5.2, late=late) + held("b") + ran(5.9, 6, "b")
        found = check(history, [Limit("rule", {"t"}, measure, margin=0.05)])
        assert found.lateness == [0, late]
        return found.peaks["rule"]

    assert peak(0.04).judged > 1
    assert peak(0.3).judged == 1 < peak(0.3).seen


def block(asked, entered, left, job="c"):
    events = at(entered, "entered", job, run=job, caller="caller", asked=asked)
    return held(job) + ran(0.5, 0.6, job) + events + at(left, "left", job, run=job)


@pytest.mark.parametrize("measure", [Window(1, 1), Running(1)])
def test_an_acquire_block_spends_what_jobs_spend(measure):
    job = held() + ran(5, 5.5)
    limits = [Limit("rule", {"t", "caller"}, measure)]
    assert check(job + block(6, 6, 6.1), limits).problems == []
    assert "rule was exceeded" in check(job + block(5.4, 5.4, 5.6), limits).problems[0]


def test_an_acquire_block_is_exempt_only_if_a_fault_held_up_its_grant_for_a_lease():
    job, cut = held() + ran(10, 11), fault(4, FORGETS, until=10)
    limits = [Limit("rule", {"t", "caller"}, Running(1))]
    assert check(job + block(5, 10.1, 10.2) + cut, limits).problems == []
    assert check(job + block(9, 10.1, 10.2) + cut, limits).problems
    assert check(job + block(5, 10.1, 10.2), limits).problems


def test_a_followed_quota_binds_only_after_a_follow_that_the_store_took():
    first, second = held() + ran(5, 5.1), held("b") + ran(5.5, 5.6, "b") + at(5.55, "followed", "b")
    followed = first + at(5.05, "followed") + second
    assert problems(followed, Window(1, 1), followed=True)
    assert not problems(first + second, Window(1, 1), followed=True)
    assert not problems(followed + fault(4, FORGETS, until=5.02), Window(1, 1), followed=True)


def test_a_failovers_extra_starts_are_counted_apart():
    history = starts(5.2, 6.9, 7) + fault(5, LOSES_WRITES, worker=None)
    found = check(history, [Limit("rule", {"t"}, Window(2, 2))])
    assert (found.problems, found.counts[checker.FAILOVER_EXTRA]) == ([], 1)
    assert found.peaks["rule"] == (2, 2, 3)
