"""Revoke, expires, priorities and queues, for jobs that the store holds."""

import pytest
from celery import chord, uuid

from harness.processes import wait_for
from tests.support.project import Project

TASKS = """
    @task
    @throttled(TokenBucket("1/day", burst=1, key="key"))
    def daily(key, n=0):
        record(key, n=n)
        return n

    @task
    @throttled(Concurrency(1))
    def in_turn(label, n):
        record(label, n=n)

    @task
    def total(numbers):
        return sum(numbers)

    @task
    def errback(request, error, traceback):
        record(f"errback {request.id}", error=type(error).__name__)

    @signals.task_revoked.connect(weak=False)
    def on_revoked(request, expired, **_):
        record(f"revoked {request.id}", expired=expired)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp("held"), shared_redis.url)
    try:
        project.define(TASKS)
        project.wait_listening(project.worker())
        yield project
    finally:
        project.close()


def wait_held(project, *results):
    wait_for(lambda: all(project.throttler.explain(each.id) for each in results), "held jobs")


def by_id(project, result, _stamp):
    result.revoke()


def by_terminate(project, result, _stamp):
    project.app.control.terminate(result.id)


def by_stamp(project, _result, stamp):
    project.app.control.revoke_by_stamped_headers({"batch": [stamp, "another"]})


def by_stamp_as_typed(project, _result, stamp):
    project.app.control.broadcast("revoke_by_stamped_headers", {"headers": [f"batch={stamp}"]})


@pytest.mark.parametrize("revoke", [by_id, by_terminate, by_stamp, by_stamp_as_typed])
def test_a_revoked_job_ends_where_it_stands_and_spends_no_permit(served, revoke):
    daily, key = served.module.daily, uuid()
    served.throttler.pause("daily", key=key)
    stamped = daily.s(key, 1)
    stamped.stamp(batch=key)
    doomed, spared = stamped.delay(), daily.delay(key, 2)
    wait_held(served, doomed, spared)
    revoke(served, doomed, key)
    assert [each.expired for each in served.wait_records(1, f"revoked {doomed.id}")] == [False]
    assert doomed.state == "REVOKED"
    served.throttler.resume("daily", key=key)
    assert spared.get(timeout=60) == 2
    assert [each.n for each in served.records(key)] == [2]


def test_a_job_expires_in_the_middle_of_a_paused_line_and_spends_no_permit(served):
    daily, key = served.module.daily, uuid()
    served.throttler.pause("daily", key=key)
    first, second = daily.apply_async([key, 1], expires=2), daily.delay(key, 2)
    third = daily.apply_async([key, 3], expires=1)
    for result in (third, first):
        assert [each.expired for each in served.wait_records(1, f"revoked {result.id}")] == [True]
        assert result.state == "REVOKED"
    served.throttler.resume("daily", key=key)
    assert second.get(timeout=60) == 2


@pytest.mark.parametrize("ending", ["revoked", "expired", "cancelled"])
def test_a_chord_hears_of_a_member_that_ends_while_held(served, ending):
    proj, key = served.module, uuid()
    proj.daily.delay(key).get(timeout=60)
    stuck = proj.daily.s(key).set(task_id=key, expires=1 if ending == "expired" else None)
    body = chord([proj.daily.s(uuid()), stuck], proj.total.s().on_error(proj.errback.s())).delay()
    if ending != "expired":
        wait_held(served, served.app.AsyncResult(key))
        (served.app.control.revoke if ending == "revoked" else served.throttler.cancel)(key)
    assert [each.error for each in served.wait_records(1, f"errback {body.id}")] == ["ChordError"]
    wait_for(body.failed, "the chord's failure")


def test_on_redis_the_lowest_priority_number_goes_first(served):
    label, in_turn = uuid(), served.module.in_turn
    served.throttler.pause("in_turn")
    wait_held(served, *(in_turn.apply_async([label, n], priority=n) for n in (9, 3, None, 6)))
    served.throttler.resume("in_turn")
    assert [each.n for each in served.wait_records(4, label)] == [None, 3, 6, 9]


def test_a_cancelled_queue_keeps_its_held_jobs_until_it_is_consumed_again(served):
    label, in_turn, control = uuid(), served.module.in_turn, served.app.control
    served.throttler.pause("in_turn")
    control.add_consumer("extra")
    waiting = in_turn.apply_async([label, "extra"], queue="extra")
    wait_held(served, waiting)
    control.cancel_consumer("extra")
    wait_for(lambda: {q.name: q.workers for q in served.throttler.queues()}["extra"] == 0)
    served.throttler.resume("in_turn")
    in_turn.delay(label, "default").get(timeout=60)
    assert served.throttler.explain(waiting.id)
    control.add_consumer("extra")
    assert [each.n for each in served.wait_records(2, label)] == ["default", "extra"]


def test_a_revoke_outlives_the_workers_that_heard_it(project):
    daily = project.define(TASKS).daily
    project.throttler.pause("daily")
    worker = project.worker(pool="solo")
    doomed, spared = daily.delay("a", 1), daily.delay("a", 2)
    wait_held(project, doomed, spared)
    doomed.revoke()
    project.wait_held("daily", 1)
    worker.stop()
    project.throttler.resume("daily")
    project.worker(pool="solo")
    assert spared.get(timeout=60) == 2
    assert doomed.state == "REVOKED"
    assert [each.n for each in project.records("a")] == [2]
