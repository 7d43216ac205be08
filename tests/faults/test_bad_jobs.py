"""Jobs that cannot be read end visibly, and block no line."""

import uuid
from datetime import datetime, timezone

import pytest

from tests.faults.helpers import DOWN, SEND, numbers, wait_acked, wait_idle
from throttle import InvalidJob

GOOD_BODY = b"[[1], {}, {}]"
BAD_MESSAGES = [
    (b"{not json", {}, "application/json"),
    (b"\x80\x04N.", {}, "application/x-python-serialize"),  # Not in accept_content.
    (b"7", {}, "application/json"),
    (b"[[1], {}]", {}, "application/json"),
    (b"[[1], [], {}]", {}, "application/json"),
    (b'[[1], {}, "embed"]', {"eta": "soon"}, "application/json"),
    (GOOD_BODY, {"eta": "soon"}, "application/json"),
    (GOOD_BODY, {"expires": [1]}, "application/json"),
    (GOOD_BODY, {"stamps": "stamp"}, "application/json"),
]


def test_messages_that_cannot_be_read_fail_at_intake(project):
    proj = project.define(SEND.format(rate="100/s"))
    worker, results = project.worker(), []
    with project.app.producer_or_acquire() as producer:
        for body, headers, content_type in BAD_MESSAGES:
            results.append(project.app.AsyncResult(str(uuid.uuid4())))
            producer.publish(
                body,
                routing_key="celery",
                headers={"task": "send", "id": results[-1].id, **headers},
                content_type=content_type,
                content_encoding="binary",
            )
    assert proj.send.delay(0).get(timeout=60) == 0
    for result in results:
        with pytest.raises(InvalidJob):
            result.get(timeout=60)
    wait_acked(project)
    assert numbers(project) == [0]
    assert "Connection to broker lost" not in worker.output


def test_held_jobs_that_can_no_longer_be_read_fail_at_their_turn(project, store):
    proj = project.define(SEND.format(rate="100/s"), accept_content=["json", "pickle"])
    worker = project.worker(pool="threads")
    project.throttler.pause("send")
    damaged = proj.send.delay(0)
    pickled = proj.send.apply_async([1], serializer="pickle")
    good = proj.send.delay(2)
    project.wait_held("send", 3)
    worker.stop()

    (jobs,) = store.client.keys("*}:jobs")
    oldest, record = min(store.client.hgetall(jobs).items())
    store.client.hset(jobs, oldest, record[:-60] + b"\xff" * 60)  # The message comes last.
    project.define(SEND.format(rate="100/s"), accept_content=["json"])
    project.worker(pool="threads")
    project.throttler.resume("send")
    assert good.get(timeout=60) == 2
    for result in (damaged, pickled):
        with pytest.raises(InvalidJob):
            result.get(timeout=60)
    wait_idle(project)
    assert numbers(project) == [2]


def test_no_extreme_value_in_one_job_stops_the_store_for_the_others(project):
    proj = project.define(
        SEND.format(rate="100/s")
        + """
RULES = [
    kind("1/month", key="key", cost="cost", name=kind.__name__, max_waiting=100, **more)
    for kind, more in [
        (LeakyBucket, {}),
        (TokenBucket, {"burst": 1}),
        (FixedWindow, {}),
        (SlidingWindow, {}),
        (SlidingLog, {}),
    ]
] + [Concurrency(9, key="key", cost="cost", name="Concurrency")]

def define(rule):
    def odd(key, cost=1, actual=None, pause=None):
        if actual is not None:
            rule.settle(actual)
        if pause:
            raise RetryAfter(pause)

    return app.task(name=rule.name + "-task", shared=False)(throttled(rule)(odd))

TASKS = [define(rule) for rule in RULES]
"""
    )
    worker = project.worker(pool="threads")
    first, last = (datetime(year, 6, 1, tzinfo=timezone.utc) for year in (1, 9999))
    arguments = [
        *({"cost": cost} for cost in (1e12, 1e-320, 10**400, float("nan"))),
        *({"actual": cost} for cost in (1e12, 1e-320, float("inf"))),
        *({"pause": pause} for pause in (1e308, "9" * 400, "Fri, 31 Dec 9999 23:59:59 GMT")),
        *({"key": key} for key in ("k" * 10**6, "\ud800\0|", [[]] * 10_000)),
    ]
    options = [
        *({name: time} for name in ("eta", "expires") for time in (first, last)),
        {"task_id": "\0 |" * 1000},
        {"priority": 10**30},
        {"headers": {"throttle_reservation": {"a": 1}}},
        {"stamped_headers": ["batch"], "batch": list(range(10_000))},
    ]
    for task in proj.TASKS:
        for key, odd in enumerate(arguments):
            for _ in range(2):  # The second meets what the first has left in the limiter.
                task.apply_async(kwargs={"key": key, **odd}, ignore_result=True)
    for odd in options:
        proj.TASKS[0].apply_async(["key"], **odd, ignore_result=True)
    last_jobs = [task.delay("ordinary") for task in proj.TASKS]
    worker.wait_until(
        lambda: all(job.ready() for job in last_jobs) or DOWN in worker.output, "the last jobs"
    )
    assert [line for line in worker.output.splitlines() if DOWN in line] == []
    assert [job.state for job in last_jobs] == ["SUCCESS"] * len(last_jobs)
    assert len(project.throttler.status()) == len(last_jobs) + 1
