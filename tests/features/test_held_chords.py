"""Chords whose headers are held for longer than their results last."""

import time

import pytest
from celery import chord, group

from harness.processes import wait_for
from tests.support.project import Project

TASKS = """
@task
@throttled("1000/s")
def held(n):
    return n

@task
def plain(n):
    record("plain")
    return n

@task
def late(n):
    wait_for_file("late")
    record("late")
    return n

@task
def body(results, label):
    record(label, results=results)
    return results

@task
def on_error(request, error, traceback):
    record("error", error=type(error).__name__)
"""
LIFE = 3


@pytest.fixture
def project(tmp_path, own_redis):
    made = Project(tmp_path, own_redis.url)
    yield made
    made.close()


def outlast(client, seconds):
    """Wait until a key that is set now with this lifetime has expired."""
    client.set("canary", 1, ex=seconds)
    wait_for(lambda: not client.exists("canary"))


@pytest.mark.parametrize("setting", ["result_expires", "result_chord_expires"])
def test_on_redis_the_body_runs_and_nothing_is_left(project, own_redis, setting):
    proj, client = project.define(TASKS, **{setting: LIFE}), own_redis.client
    held, plain = proj.held, proj.plain
    project.throttler.pause("held")
    first = project.worker(pool="threads", concurrency=4)
    headers = {
        "mixed": ([plain.s(1), held.s(2), proj.late.s(3)], [1, 2, 3]),
        "chained": ([plain.s(1), held.s(2) | plain.s()], [1, 2]),
        "grouped": ([plain.s(1), plain.s(2) | group(plain.s(), held.s())], [1, [2, 2]]),
        "inner": ([plain.s(1), chord([plain.s(2), held.s(3)], plain.s())], [1, [2, 3]]),
        "mapped": ([plain.s(1), held.map([2, 3])], [1, [2, 3]]),
    }
    for label, (header, _) in headers.items():
        chord(header, proj.body.s(label)).delay()
    project.wait_held("held", 4)
    outlast(client, LIFE + 1)
    project.touch("late")  # Its end gives the chord's keys their short lifetime again.
    project.wait_records(1, "late")
    outlast(client, LIFE + 1)
    first.stop()
    outlast(client, LIFE + 1)
    project.worker(pool="threads")
    project.throttler.resume("held")
    for label, (_, results) in headers.items():
        assert [each.results for each in project.wait_records(1, label)] == [results]

    def left():
        keys = client.keys("celery-task*" if setting == "result_expires" else "*-throttle-*")
        return [key for key in keys if not (key.endswith(b".c") and 0 < client.ttl(key) <= 300)]

    wait_for(lambda: not left(), "the chords' keys had gone")  # `.c` is Celery's own mark.
    assert all(client.ttl(key) <= 86400 for key in client.keys("celery-task*"))


def test_a_chord_whose_jobs_are_lost_leaves_nothing(project, own_redis):
    proj, client = project.define(TASKS, result_expires=LIFE), own_redis.client
    project.throttler.pause("held")
    project.worker(pool="threads")
    chord([proj.plain.s(1), proj.held.s(2)], proj.body.s("body")).delay()
    wait_for(lambda: any(client.ttl(key) > LIFE for key in client.keys("celery-taskset*.j")))
    project.throttler.purge("held")
    wait_for(lambda: not client.keys("celery-task*"), "the chord's keys had gone")


@pytest.mark.parametrize("expires", [True, False])
def test_on_another_backend_the_body_runs_or_fails(project, tmp_path, expires):
    (folder := tmp_path / "results").mkdir()
    proj = project.define(TASKS, result_backend=f"file://{folder}", result_expires=1)
    project.throttler.pause("held")
    worker = project.worker(pool="threads")
    body = proj.body.s("body").on_error(proj.on_error.s())
    sent = chord([proj.plain.s(1), proj.held.s(2)], body).delay()
    project.wait_records(1, "plain")
    retries, since = worker.output.count("retry"), time.monotonic()
    wait_for(lambda: time.monotonic() > since + 1 and worker.output.count("retry") > retries + 6)
    if expires:
        project.app.backend.cleanup()  # As beat does each night.
        assert project.wait_records(1, "error")[0].error == "ChordError"
        wait_for(sent.failed)
    else:
        project.throttler.resume("held")
        assert project.wait_records(1, "body")[0].results == [1, 2]
