"""Held chords on result backends that can do less than the store."""

import pytest
from celery import chord
from redis import Redis

from harness.processes import wait_for
from tests.features.test_held_chords import TASKS
from throttle.jobs.chords import WaitingChords

IN_THE_WORKER = """
from celery import chord

@task
def send():
    sent = chord([plain.s(1), held.s(2)], body.s("body").on_error(on_error.s()))()
    record("sent", id=sent.id, group=sent.parent.id)

@task
def expire_counter(group):
    app.backend.delete(app.backend.get_key_for_chord(group))
    record("expired")

@task
def look(id):
    record("look", state=app.AsyncResult(id).state)
"""


def is_used(option, words):
    inner = option.get("arguments", ())
    return option.get("token") in words or any(is_used(each, words) for each in inner)


def needed_version(docs, words):
    """Return the first major version of Redis that has a command and the options given to it."""
    used = [docs, *(each for each in docs.get("arguments", ()) if is_used(each, words))]
    return max(int(each["since"].split(".")[0]) for each in used if "since" in each)


def test_a_redis_for_results_is_sent_nothing_that_an_old_one_lacks(project, own_redis):
    proj, client = project.define(TASKS, result_backend=own_redis.url), own_redis.client
    project.throttler.pause("held")
    with client.monitor() as monitor:
        worker = project.worker(pool="threads")
        chord([proj.plain.s(1), proj.held.s(2), proj.held.map([3])], proj.body.s("body")).delay()
        project.wait_held("held", 1)
        wait_for(lambda: client.keys("celery-taskset*-throttle-*"), "the chord was listed")
        worker.stop()  # It keeps the listed chords once more.
        client.echo("end")
        sent = [
            each.split() for each in iter(lambda: monitor.next_command()["command"], "ECHO end")
        ]
    assert any(words[0] == "ZADD" and "-throttle-" in words[1] for words in sent)

    with Redis.from_url(own_redis.url, protocol=3, decode_responses=True) as asker:
        asker.response_callbacks.clear()
        docs = asker.execute_command("COMMAND", "DOCS")
    for words in sent:
        if any("celery-task" in word for word in words):
            assert needed_version(docs[words[0].lower()], words) <= 2, words


def test_a_chord_waits_for_as_long_as_the_longest_of_its_maps(project):
    waiting = WaitingChords(project.define("").app)
    waiting.add(["a chord"], map_id="slow", wait=9000)
    waiting.add(["a chord"], map_id="quick", wait=1)
    waiting.add(["a chord", "another"])
    waiting.forget_before(waiting.now() - 3600)
    assert {name: at > waiting.now() + 3600 for name, at in waiting.read().items()} == {
        "a chord": True,
        "another": False,
    }


@pytest.mark.parametrize("expires", [True, False])
def test_in_a_cache_the_body_runs_or_fails(project, expires):
    """This backend is Memcached's with another client, so only the worker can see into it."""
    proj = project.define(TASKS + IN_THE_WORKER, result_backend="cache+memory://")
    project.throttler.pause("held")
    project.worker(pool="solo")
    proj.send.delay()
    [sent] = project.wait_records(1, "sent")
    project.wait_records(1, "plain")
    if expires:
        proj.expire_counter.delay(sent.group)
        project.wait_records(1, "expired")
    project.throttler.resume("held")
    if expires:
        assert project.wait_records(1, "error")[0].error == "ChordError"
        proj.look.delay(sent.id)
        assert project.wait_records(1, "look")[0].state == "FAILURE"
    else:
        assert project.wait_records(1, "body")[0].results == [1, 2]
