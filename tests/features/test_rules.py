"""Selectors, sharing and refusals, from a producer's `delay` to the task's body."""

from contextlib import closing

import pytest
from celery import chord

from harness.processes import wait_for
from tests.support.events import Events
from throttle import BacklogFull, InvalidJob


def test_bad_jobs_fail_and_the_rest_go_on(project):
    proj = project.define("""
        @task
        @throttled(TokenBucket("1/s", burst=300, cost="cost", key=lambda user: user["id"]))
        def ask(user, cost):
            return cost

        @task
        @throttled(TokenBucket("1/h", burst=2, max_waiting=0, name="strict", key=Header("tenant")))
        def strict():
            return "ran"

        @task
        def on_error(request, error, traceback):
            record("errback", error=type(error).__name__)
    """)
    worker = project.worker()
    user = {"id": 1}
    for arguments, cause in [(({}, 1), "KeyError"), ((user, -1), "-1"), ((user, 301), "301")]:
        with pytest.raises(InvalidJob, match=cause):
            proj.ask.apply_async(arguments, link_error=proj.on_error.s()).get(timeout=60)
    assert proj.ask.delay(user, cost=1).get(timeout=60) == 1
    assert [each.error for each in project.wait_records(3, "errback")] == ["InvalidJob"] * 3

    results = [proj.strict.apply_async(headers={"tenant": tenant}) for tenant in "aaab"]
    first, second, third, other = (each.get(timeout=60, propagate=False) for each in results)
    assert (first, second, other) == ("ran",) * 3
    assert (type(third), third.rule) == (BacklogFull, "strict")
    assert worker.popen.poll() is None


def test_a_refused_job_fails_as_any_task_does_but_a_retry_is_not_refused(project):
    proj = project.define(
        """
        @task(bind=True)
        @throttled(LeakyBucket("1/day", max_waiting=0))
        def strict(self):
            raise self.retry(countdown=0)

        @task
        def on_error(request, error, traceback):
            record(request.id, error=type(error).__name__)

        @task
        def total(numbers):
            pass
        """,
        worker_send_task_events=True,
    )
    project.worker(pool="threads")
    retried = proj.strict.delay()
    wait_for(lambda: [job.due_in for job in project.throttler.jobs("strict")] == [0], "its retry")

    with closing(Events(project.app)) as events:
        refused = proj.strict.apply_async(link_error=proj.on_error.s())
        [failed] = wait_for(lambda: [e for e in events.seen if e["type"] == "task-failed"])
    assert (failed["uuid"], failed["exception"][:11]) == (refused.id, "BacklogFull")
    assert project.wait_records(1, refused.id)[0].error == "BacklogFull"

    body = chord([proj.strict.s(), proj.strict.s()], proj.total.s()).delay()
    wait_for(body.failed, "the chord's failure")
    assert "BacklogFull" in str(body.result)
    assert project.throttler.explain(retried.id)


def test_selectors_run_in_the_main_process_and_waiting_uses_no_time_limit(project):
    proj = project.define("""
        @task(time_limit=2, soft_time_limit=1)
        @throttled(LeakyBucket("1/s", key=lambda: os.getpid()))
        def send():
            return "sent"
    """)
    project.throttler.pause("send")
    worker = project.worker(concurrency=1)
    result = proj.send.delay()
    [job] = wait_for(lambda: [job for job in project.throttler.jobs("send") if job.waited > 2])
    assert list(job.keys.values()) == [str(worker.popen.pid)]
    project.throttler.resume("send")
    assert result.get(timeout=60) == "sent"


def test_a_job_purged_with_no_worker_is_revoked_at_once_and_its_chord_hears_later(project):
    proj = project.define("""
        @task
        @throttled("1/s")
        def send():
            pass

        @task
        def total(numbers):
            pass
    """)
    project.throttler.pause("send")
    worker = project.worker(pool="threads")
    body = chord([proj.send.s(), proj.send.s()], proj.total.s()).delay()
    project.wait_held("send", 2)
    worker.stop()
    assert project.throttler.purge("send") == 2
    assert [each.state for each in body.parent.results] == ["REVOKED"] * 2
    project.worker(pool="threads")
    wait_for(body.failed, "the chord's failure")


def test_a_reply_passes_a_broadcast(project):
    proj = project.define("""
        bot = LeakyBucket("30/s", name="bot")
        chat = LeakyBucket("1/s", key="chat_id", name="chat")

        @task(ignore_result=True)
        @throttled(bot, chat)
        def broadcast(chat_id):
            record("broadcast")

        @task
        @throttled(bot, chat)
        def digest(chat_id):
            record("digest")

        @task
        @throttled(bot, chat)
        def reply(chat_id):
            record("reply")
    """)
    project.throttler.pause("bot")
    project.worker()
    proj.digest.apply_async(["someone else"], priority=3)
    for chat_id in range(300):
        proj.broadcast.delay(chat_id)
    proj.reply.delay("someone")
    project.wait_held("bot", 302)
    project.throttler.resume("bot")
    labels = [each.label for each in project.wait_records(20)]
    assert "reply" in labels[:3]
    assert "digest" not in labels


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"throttle_lease": "soon"}, "throttle_lease='soon' is not a duration"),
        ({"broker_url": "memory://"}, "Set throttle_url"),
    ],
)
def test_a_bad_setting_stops_the_worker(project, settings, message):
    project.define('@task\n@throttled("1/s")\ndef send(): pass', **settings)
    worker = project.worker(pool="solo", wait=False)
    assert worker.popen.wait(60) != 0
    assert message in worker.output


@pytest.mark.parametrize(
    ("decorator", "settings"), [('@throttled("1/day")', {"throttle_enabled": False}), ("", {})]
)
def test_a_worker_that_throttles_nothing_needs_no_store(project, decorator, settings):
    proj = project.define(
        f"@task\n{decorator}\ndef send(): return 1", throttle_url="redis://127.0.0.1:1", **settings
    )
    worker = project.worker(pool="solo")
    assert [proj.send.delay().get(timeout=60) for _ in range(3)] == [1] * 3
    assert "store" not in worker.output
