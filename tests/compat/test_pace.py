"""Retries, countdowns and chords under a slow rule. A slow machine can only stretch the gaps."""

import time

import pytest
from celery import chord

from tests.support.project import Project

TASKS = """
    @task(bind=True, max_retries=0)
    @throttled("5/s")
    def once(self):
        record("once")
        return self.request.retries

    @task(bind=True, default_retry_delay=0)
    @throttled("2/s")
    def manual(self):
        record("manual")
        if self.request.retries < 2:
            raise self.retry()

    @task(bind=True, default_retry_delay=0, autoretry_for=(KeyError,))
    @throttled("2/s")
    def automatic(self):
        record("automatic")
        if self.request.retries < 2:
            raise KeyError

    @task
    @throttled("2/s")
    def later(n):
        record("later", n=n)

    @task
    @throttled("5/s")
    def part(n):
        record("part")
        return n

    @task
    def total(numbers):
        record("total")
        return sum(numbers)
"""
JITTER = 0.25  # From the permit to the record, on an overloaded machine.


@pytest.fixture(scope="module")
def served(tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp("pace"), shared_redis.url)
    try:
        project.define(TASKS)
        project.worker(concurrency=4)
        yield project
    finally:
        project.close()


def assert_paced(starts, count, gap):
    assert len(starts) == count
    for index, first in enumerate(starts):
        for steps, later in enumerate(starts[index:]):
            assert later.time - first.time >= steps * gap - JITTER


def test_waiting_uses_no_retry(served):
    results = [served.module.once.delay() for _ in range(50)]
    assert [each.get(timeout=60) for each in results] == [0] * 50
    assert_paced(served.records("once"), 50, 0.2)


def test_each_retry_needs_a_permit(served):
    names = ["manual", "automatic"]
    for result in [served.app.send_task(name) for name in names * 5]:
        result.get(timeout=60)
    for name in names:
        assert_paced(served.records(name), 15, 0.5)


def test_countdown_jobs_join_the_line_when_due(served):
    later, due = served.module.later, time.time() + 3
    for n in range(10):
        later.apply_async([n], countdown=3)
    later.delay("now")
    first, *rest = served.wait_records(11, "later")
    assert [first.n, *(each.n for each in rest)] == ["now", *range(10)]
    assert rest[0].time >= due
    assert_paced(rest, 10, 0.5)


def test_a_chord_waits_for_its_paced_header(served):
    proj = served.module
    assert chord([proj.part.s(n) for n in range(10)], proj.total.s()).delay().get(timeout=60) == 45
    assert_paced(served.records("part"), 10, 0.2)
    assert len(served.records("total")) == 1
