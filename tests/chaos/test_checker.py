"""The checker finds what is wrong in histories that were made to be wrong."""

from itertools import count
from types import SimpleNamespace as Event

import pytest

from tests.chaos import checker
from tests.chaos.checker import check, check_file
from tests.chaos.history import DISCONNECTS, FORGETS, FREEZES, KILLS, LOSES_WRITES, write
from tests.chaos.limits import Bucket, Calendar, Limit, Running, Window

CRASH = KILLS, FORGETS, DISCONNECTS
_runs = count()


def at(time, kind, job="a", worker=1, **more):
    return [Event(kind=kind, time=time, job=job, worker=worker, **more)]


def sent(job="a", key=None, cost=1, time=0, task="t", **flags):
    flags = dict.fromkeys(["acks_late", "bad", "may_drop", "may_merge"], False) | flags
    return at(time, "sent", job, task=task, key=key, cost=cost, **flags)


def held(job="a", **more):
    return sent(job, **more) + at(0.1, "delivered", job) + at(0.2, "acked", job)


def permit(late=0, **more):
    return {"late": late, "age": late, "grants": 0, "pid": 11} | more


def ran(start, end, job="a", worker=1, deferred=False, claimed=None, **more):
    run, fields = next(_runs), {"host": None, "version": 1, "lifetime": 9} | permit(**more)
    events = at(claimed or start, "claimed", job, worker)
    events += at(start, "start", job, worker, run=run, **fields)
    return events + (at(end, "end", job, worker, run=run, deferred=deferred) if end else [])


def fault(time, *effects, worker=1, until=None):
    return [Event(kind="fault", time=time, until=until or time, worker=worker, effects=effects)]


def stall(time, until, pid=11):
    return at(time, "stall", None, pid=pid, until=until)


def slow_poll(time, round_trip, worker=1):
    return at(time, "slow_poll", None, worker, round_trip=round_trip)


def block(entered, left, job="c", **more):
    fields = {"round_trip": 0} | permit(**{"grants": 1} | more)
    events = at(entered, "entered", job, run=job, caller="caller", **fields)
    return held(job) + ran(0.5, 0.6, job) + events + at(left, "left", job, run=job)


def twice_delivered(first, offered=None):
    events = sent() + at(first, "delivered") + at(offered or first, "offered")
    return events + at(20, "delivered", worker=2) + at(20, "acked", "a", 2)


def ran_on_release(start, job="a", late=0):
    events = at(0, "released", None) + at(start, "start", job, run=job, host=None, late=late)
    return events + at(start + 0.1, "end", job, run=job, deferred=False)


AGAIN = ran(30, 30.1, worker=2)
GIVEN_UP = ran(5, 5.1, deferred=True) + at(6, "failed", error="TooManyDeliveries")
LISTED = at(99, "listed", reason="lost")
BAD = {
    "never ran": (held(), "a was lost"),
    "never ran, though its worker crashed": (held() + fault(0.3, *CRASH), "a was lost"),
    "claimed but not started": (held() + at(5, "claimed") + fault(5.1, *CRASH), "a was lost"),
    "acks_late, not back": (held(acks_late=True) + ran(5, None) + fault(5.1, *CRASH), "was lost"),
    "deferred, not back": (held() + ran(5, 5.1, deferred=True), "a was lost"),
    "deferred, then a shutdown": (held() + ran(5, 5.1, deferred=True) + fault(5.2, KILLS), "lost"),
    "stopped by nothing": (held() + ran(5, None) + fault(5.1, *CRASH, worker=2), "in mid-run"),
    "failed": (held() + ran(5, 6) + at(6, "failed", error="TooManyDeliveries"), "failed with"),
    "killed, and not listed": (held() + ran(5, None) + fault(5.5, *CRASH), "is not listed"),
    "given up, and never replayed": (held(doomed=True) + GIVEN_UP, "a was lost"),
    "replayed twice": (held(doomed=True) + GIVEN_UP + ran(9, 10) + AGAIN, "ran again"),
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
    "twice, cut before the store had it": (
        sent()
        + at(4, "delivered")
        + fault(4.1, *CRASH)
        + at(8, "delivered", worker=2)
        + at(8, "acked", worker=2)
        + ran(9, 10, worker=2)
        + AGAIN,
        "ran again",
    ),
    "twice, started long after it was stored": (
        twice_delivered(1) + ran(4, 4.1) + fault(4.2, DISCONNECTS) + AGAIN,
        "ran again",
    ),
    "stale": (held() + ran(5, 6, late=0.13), "a began on a stale permit"),
    "stale by its own lifetime": (held() + ran(5, 6, late=0.05, lifetime=0.03), "stale"),
    "stale, renewed once": (held() + ran(5, 6, late=0.13, grants=1), "stale"),
    "stale after a freeze": (
        held() + ran(9, 10, late=5) + fault(4, FREEZES, FORGETS, until=9) + stall(4, 9),
        "stale",
    ),
    "stale, another's slow link": (held() + ran(5, 6, late=0.3) + slow_poll(4.9, 1, 2), "stale"),
    "stale, a slow link long ago": (held() + ran(9, 10, late=0.3) + slow_poll(1, 1), "stale"),
    "a stale block": (block(9, 10, late=5) + fault(4, FORGETS, until=9), "block of c began on"),
    "old beside new": (held() + ran_on_release(40) + held("b") + ran(5, 6, "b", 2), "beside"),
    "thrice for one crash": (
        held() + ran(5, None) + fault(5.1, *CRASH) + ran(20, 21, worker=2) + AGAIN,
        "ran again",
    ),
}
ALLOWED = {
    checker.LATE: held(acks_late=True) + ran(5, None) + fault(5.5, KILLS) + AGAIN,
    checker.FROM_STORE: held() + ran(5, None) + fault(5.1, *CRASH) + AGAIN,
    checker.FROM_BROKER: twice_delivered(4) + fault(4.1, DISCONNECTS) + ran(9, 10) + AGAIN,
    checker.RELEASED: held() + ran_on_release(5, late=3),
    checker.RENEWED: held() + ran(5, 6, late=0.23, grants=2),
    checker.STALLED: held() + ran(5, 6, late=2, age=0.01) + stall(3, 5),
    checker.UNEXCUSED: held() + ran(5, 6, late=2, age=0.01),
    checker.CUT_SHORT: held() + ran(5, None) + fault(5.5, *CRASH) + LISTED,
    checker.REPLAYED: held(doomed=True) + GIVEN_UP + AGAIN,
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


@pytest.mark.parametrize(
    "history",
    [
        held() + ran(5, 6, late=0.11),
        held() + ran(5, 6, late=0.39) + slow_poll(4.9, 0.3),
        block(5, 6, late=0.39, round_trip=0.3),
        twice_delivered(1, offered=4) + fault(4.1, DISCONNECTS) + ran(9, 10) + AGAIN,
        twice_delivered(1) + ran_on_release(4) + fault(4.2, DISCONNECTS) + AGAIN,
        held() + at(5, "claimed") + at(5, "accepted") + fault(7, *CRASH) + LISTED,
    ],
)
def test_a_slow_run_raises_no_alarm(history):
    assert check(history, []).problems == []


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


def test_a_freeze_exempts_only_what_had_passed_the_products_last_look():
    other = held() + held("b") + ran(10, 12, "b", worker=2) + fault(6, FREEZES, until=10.4)
    assert not problems(other + ran(10.5, 11, late=4.6, age=0), Running(1))
    assert problems(other + ran(10.5, 11, claimed=5.9), Running(1))
    assert problems(other + ran(10.5, 11, late=4.6, age=0), Window(1, 1))


@pytest.mark.parametrize("measure", [Window(1, 1), Calendar(1, 1), Bucket(1, 1, 0)])
def test_a_late_start_is_excused_only_by_a_lifetime_or_by_a_stall_of_its_process(measure):
    def is_over(first, late, others=(), age=0):
        history = held() + ran(first, 5.8, late=late, age=age) + held("b") + ran(5.98, 6, "b")
        found = check([*history, *others], [Limit("rule", {"t"}, measure, margin=0.05)])
        assert found.lateness == [0, late]
        assert found.peaks["rule"].seen > 1
        return found.peaks["rule"].judged > 1

    assert is_over(5.03, 0.04)
    assert not is_over(5.03, 0.11)
    assert not is_over(5.5, 0.6, stall(4.9, 5.5))
    assert is_over(5.5, 0.6)
    assert is_over(5.5, 0.6, stall(4.9, 5.5, pid=12))
    assert is_over(5.5, 0.6, stall(4.9, 5.5), age=0.6)


def test_the_lower_limit_holds_while_a_worker_that_declares_it_is_live():
    def busy(version, seconds):
        history = starts(5.1, 5.2)
        for t in range(1, seconds):
            history += held(f"k{t}", task="bulk") + ran(t, t, f"k{t}", 2, version=version)
        return history

    assert problems(busy(2, 9), Window(1, 1), lower=True)
    assert not problems(busy(1, 9), Window(1, 1), lower=True)
    assert not problems(busy(2, 5), Window(1, 1), lower=True)


def test_a_new_rule_does_not_bind_the_release():
    history = held() + ran_on_release(5) + starts(5.5)
    assert problems(history, Window(1, 1))
    assert not problems(history, Window(1, 1), is_new=True)


def test_a_file_has_the_problems_of_the_run_itself(tmp_path):
    write(tmp_path / "history", "problem", text="The store is damaged")
    found = check_file(tmp_path / "history", []).problems
    assert {
        "The store is damaged",
        "No hook wrote `acked`",
        "The run did not come to its end",
    } <= set(found)


@pytest.mark.parametrize("measure", [Window(1, 1), Running(1)])
def test_an_acquire_block_spends_what_jobs_spend(measure):
    job = held() + ran(5, 5.5)
    limits = [Limit("rule", {"t", "caller"}, measure)]
    assert check(job + block(6, 6.1), limits).problems == []
    assert "rule was exceeded" in check(job + block(5.4, 5.6), limits).problems[0]


def test_an_acquire_block_is_exempt_only_if_its_process_stood_still_inside_it():
    history = held() + ran(10, 11) + block(5, 10.2)
    limits = [Limit("rule", {"t", "caller"}, Running(1))]
    assert check(history + stall(5.1, 10.1), limits).problems == []
    assert check(history + stall(9.5, 10.1), limits).problems
    assert check(history + fault(4, FORGETS, until=10), limits).problems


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
