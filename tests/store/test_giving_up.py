"""When a job that keeps coming back is given up, and what its error says."""

import pickle
from math import inf

import pytest
from celery.exceptions import Reject

from tests.support.world import Worker
from throttle import InvalidRule, LeakyBucket, RetryAfter, TooManyDeliveries
from throttle.store.poll import Pause
from throttle.store.wire.causes import LONGEST, cause_of

DOWN = "ConnectionError: refused"


def defer_until_given_up(world, job, pause):
    while not job.discard:
        world.finish(job, "deferred", pause)
        world.run(pause.seconds + 1)
    assert isinstance(job.discard.error, TooManyDeliveries)
    return str(job.discard.error)


@pytest.mark.parametrize(
    ("options", "starts", "setting"),
    [
        ({}, 4, "than throttle_max_deliveries=3 "),
        ({"max_deliveries": 1}, 2, "than max_deliveries=1 "),
        ({"give_up_after": 3600}, 7, "than give_up_after=1h "),
        ({"give_up_after": 3600, "max_deliveries": 5}, 6, "than max_deliveries=5 "),
        ({"give_up_after": 3600, "max_deliveries": 50}, 7, "than give_up_after=1h "),
    ],
)
def test_the_error_names_the_limiter_the_cause_and_the_setting(
    make_world, options, starts, setting
):
    world = make_world(Worker(), max_deliveries=3)
    world.task("send", LeakyBucket("9/s", key="user", name="host"), LeakyBucket("9/s", name="all"))
    job = world.send("send", user="a.example", duration=inf)
    error = defer_until_given_up(world, job, Pause(600, ["host"], cause=DOWN, **options))
    assert len(job.starts) == starts
    what = "kept coming back for" if "give_up_after" in setting else f"came back {starts} times"
    assert error.startswith(f"The job under host (key 'a.example') {what}")
    assert setting in error
    assert DOWN in error


def test_the_error_hides_a_hidden_key(make_world):
    world = make_world(Worker(), max_deliveries=1)
    world.task("send", LeakyBucket("9/s", key="user", show_keys=False))
    job = world.send("send", user="secret", duration=inf)
    error = defer_until_given_up(world, job, Pause(1))
    assert "secret" not in error
    assert "hidden:" in error


def test_give_up_after_outlasts_a_retry_after_that_has_none(make_world):
    world = make_world(Worker(), max_deliveries=1)
    world.task("send", "9/s")
    job = world.send("send", duration=inf)
    world.finish(job, "deferred", Pause(1, give_up_after=20))
    world.run(2)
    assert "give_up_after=20s" in defer_until_given_up(world, job, Pause(1))
    assert job.ended_at >= 20


def test_backoff_is_the_first_step():
    def steps(**options):
        return [RetryAfter(**options)._seconds(earlier) for earlier in range(4)]

    assert steps() == [1, 2, 4, 8]
    assert steps(backoff="1min") == [60, 120, 240, 300]
    assert steps(backoff="1h") == [3600] * 4
    assert steps(delay=5, backoff="1h") == [5] * 4


@pytest.mark.parametrize("name", ["backoff", "give_up_after"])
def test_the_lengths_are_checked_and_pickled(name):
    assert getattr(pickle.loads(pickle.dumps(RetryAfter(**{name: "2min"}))), name) == 120
    for bad in 0, -1, "soon", True:
        with pytest.raises(InvalidRule, match=name):
            RetryAfter(**{name: bad})


def test_a_cause_is_one_short_line_without_secrets():
    def cause(error, is_hidden=False):
        request = RetryAfter(30)
        request.__cause__ = error
        return cause_of(request, is_hidden)

    assert cause(None) == "RetryAfter: The downstream asked to stop for 30 s"
    assert cause(OSError("at http://me:pw@x\n\x1b[2J")) == "OSError: at http://me:**@x \\u001b[2J"
    assert cause(OSError("secret"), is_hidden=True) == "OSError"
    assert cause(Reject("HTTP 404 at http://me:pw@x")) == "Reject: HTTP 404 at http://me:**@x"
    assert cause(Reject(OSError("full"), requeue=False)) == "Reject: OSError: full"
    assert cause(Reject()) == cause(Reject("secret"), is_hidden=True) == "Reject"
    long = cause(OSError("x" * 10_000 + " refused"))
    assert len(long) <= LONGEST
    assert long.endswith("x refused")
