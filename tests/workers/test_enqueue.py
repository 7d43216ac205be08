"""Backpressure at the producer."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import chain
from kombu.exceptions import EncodeError

from harness.processes import wait_for
from throttle import BacklogFull, InvalidJob

SOURCE = """
    @task
    @throttled(LeakyBucket("200/s", key="user", max_waiting=100, name="api"))
    def send(user, n=0):
        record("send", n=n)

    @task
    @throttled(TokenBucket("1/h", burst=10, max_waiting=0, cost="cost"))
    def strict(cost=1, extra=None):
        pass

    @task
    @throttled("1/h")
    def unbounded():
        pass
"""


def accepted(project, signature, count):
    def tries():
        try:
            return project.throttler.enqueue(signature)
        except BacklogFull:
            return None

    return sum(bool(tries()) for _ in range(count))


def test_racing_producers_fill_the_backlog_exactly(project):
    proj = project.define(SOURCE)
    project.throttler.pause("api")
    project.worker()
    fork = multiprocessing.get_context("fork")
    counts = fork.Queue()
    producers = [
        fork.Process(target=lambda n=n: counts.put(accepted(project, proj.send.s(7), n)))
        for n in (37, 37, 38, 38)
    ]
    for producer in producers:
        producer.start()
    assert sum(counts.get(timeout=60) for _ in producers) == 100
    project.wait_held("api", 100)

    late = [proj.send.delay("7") for _ in range(50)]
    assert {type(result.get(timeout=60, propagate=False)) for result in late} == {BacklogFull}
    with pytest.raises(BacklogFull, match=r"api \(key '7'\)") as caught:
        project.throttler.enqueue(proj.send.s(7), timeout="50ms")
    assert (caught.value.rule, project.held("api")) == ("api", 100)

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(project.throttler.enqueue, proj.send.s(7, "last"), timeout=None)
        project.throttler.resume("api")
        assert waiting.result(60).id
    wait_for(lambda: project.throttler.status("api")[0].totals["succeeded"] == 101)
    assert [each.n for each in project.records()].count("last") == 1


def test_a_reservation_counts_before_any_worker_runs(project):
    proj = project.define(SOURCE)
    assert accepted(project, proj.strict.s(2), 8) == 5
    assert accepted(project, proj.unbounded.s(), 8) == 8


def test_an_enqueued_job_is_not_refused_when_it_is_due(project):
    proj = project.define(SOURCE)
    project.worker(pool="threads")
    result = project.throttler.enqueue(proj.strict.s(10).set(countdown=2))
    project.throttler.pause("strict")
    wait_for(lambda: any(not job.due_in for job in project.throttler.jobs("strict")), "it is due")
    assert isinstance(proj.strict.delay().get(timeout=60, propagate=False), BacklogFull)
    project.throttler.resume("strict")
    assert result.get(timeout=60) is None


def test_a_job_that_cannot_be_sent_keeps_no_place(project):
    proj = project.define(SOURCE)
    with pytest.raises(TypeError):
        project.throttler.enqueue(proj.strict.s(10, unknown=1))
    with pytest.raises(EncodeError):
        project.throttler.enqueue(proj.strict.s(10, object()))
    assert accepted(project, proj.strict.s(10), 2) == 1


def test_what_enqueue_refuses(project):
    proj = project.define(SOURCE)
    for signature, message in [
        (proj.strict.s(11), "at most 10"),
        (proj.send.s({}), "a key is"),
        (proj.send, "signature"),
        (chain(proj.send.s(1), proj.send.s(1)), "chain"),
        (project.app.signature("elsewhere"), "import its module"),
    ]:
        with pytest.raises(InvalidJob, match=message):
            project.throttler.enqueue(signature)
