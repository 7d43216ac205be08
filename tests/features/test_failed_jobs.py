"""Jobs that real workers give up, and their replay."""

import pytest
from celery import chain, chord

from harness.processes import wait_for
from tests.support.project import Project

TASKS = """
    from celery.exceptions import Reject

    def is_mended(name):
        return os.path.exists(os.path.join(os.path.dirname(__file__), name))

    def tenant_of(number):
        return "acme" if is_mended("selector") else 1 / 0

    @task
    @throttled(LeakyBucket("1000/s", key="host"))
    def hook(host, number):
        try:
            if not is_mended(host):
                raise ConnectionError(f"{host} refused")
        except ConnectionError as error:
            raise RetryAfter("10ms", max_deliveries=2) from error
        record(host, number=number)
        return number

    @task
    @throttled(LeakyBucket("1000/s", key=lambda number: tenant_of(number)))
    def selected(number):
        record("selected", number=number)

    @task(acks_late=True)
    @throttled("1000/s")
    def step(value, name):
        if not is_mended(name):
            raise Reject("not now", requeue=False)
        record(name)
        return value + 1

    @task(acks_late=True, acks_on_failure_or_timeout=False)
    @throttled("1000/s")
    def unacked():
        raise ValueError("no")

    @task
    @throttled("1000/s")
    def ordinary(how):
        record(how)
        if how == "dies":
            os.kill(os.getpid(), 9)
        wait_for_file("never") if how == "hangs" else 1 / 0

    @task(acks_late=True)
    @throttled("1000/s", batch=Batch(3, within="1h"))
    def rows(how):
        if "dies" in how:
            os.kill(os.getpid(), 9)
        return [Reject("bad row") if each == "bad" else each for each in how]

    @task(acks_late=True)
    @throttled("1000/s")
    def pages():
        record("pages", page=checkpoint.get(1))
        checkpoint.save(7)
        if not is_mended("pages"):
            raise Reject("not now")

    @task
    def note(*values):
        record("note", values=values)
        return values
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, shared_redis):
    made = Project(tmp_path_factory.mktemp("failed"), shared_redis.url)
    made.define(TASKS)
    made.wait_listening(made.worker(concurrency=1))
    yield made
    made.close()


def wait_failed(project, target, count, **filters):
    def read():
        return project.throttler.failed(target, limit=1000, **filters)

    wait_for(lambda: len(read()) == count, f"{count} failed jobs of {target}")
    return read()


def wait_state(results, state):
    wait_for(lambda: all(each.app.AsyncResult(each.id).state == state for each in results), state)


def test_a_dead_hosts_events_end_as_successes(project):
    results = [project.module.hook.apply_async(("a.example", n), expires=3600) for n in range(5)]
    for job in wait_failed(project, "hook", 5, key="a.example"):
        assert "max_deliveries=2 " in job.error
        assert "ConnectionError: a.example refused" in job.error
    wait_state(results, "FAILURE")
    project.touch("a.example")
    assert project.throttler.replay("hook", key="a.example") == 5
    wait_state(results, "SUCCESS")
    assert [each.number for each in project.records("a.example")] == [*range(5)]


def test_hidden_arguments_stay_hidden(project):
    project.module.hook.apply_async(("s3cret.example", 0), argsrepr="(***)")
    [job] = wait_failed(project, "hook", 1, key="s3cret.example")
    assert (job.args, "s3cret" in repr(job), "ConnectionError" in job.error) == (
        "(***)",
        False,
        True,
    )
    assert project.throttler.forget("hook", key=next(iter(job.keys.values()))) == 1


def test_jobs_that_a_selector_failed_run_once_it_is_mended(project):
    results = [project.module.selected.delay(number) for number in range(100)]
    failed = wait_failed(project, "selected", 100, reason="invalid")
    assert (failed[0].args, failed[0].keys) == ("(99,)", {})
    assert "ZeroDivisionError" in failed[0].error
    wait_state(results[-1:], "FAILURE")
    project.touch("selector")
    assert project.throttler.replay(reason="invalid") == 100
    assert [each.number for each in project.wait_records(100, "selected")] == [*range(100)]


def test_the_third_step_follows_a_replayed_second(project):
    step = project.module.step
    project.touch("first")
    project.touch("third")
    result = chain(step.s(0, "first"), step.s("second"), step.s("third")).delay()
    [job] = wait_failed(project, "step", 1)
    assert (job.reason, job.task_id) == ("rejected", result.parent.id)
    project.touch("second")
    assert project.throttler.replay("step") == 1
    wait_state([result], "SUCCESS")
    assert project.app.AsyncResult(result.id).result == 3


def test_a_chord_does_not_hear_of_a_replayed_part_again(project):
    step, note = project.module.step, project.module.note
    parts = [step.s(0, "part"), step.s(0, "part") | note.s(), step.s(0, "part")]
    chord(parts)(note.s("body"))
    wait_failed(project, "step", 3)
    project.touch("part")
    assert project.throttler.replay("step") == 3
    project.wait_records(3, "part")
    project.wait_records(1, "note")
    project.module.note.delay("last").get(timeout=60)  # The one slot has done all before it.
    assert [each.values for each in project.records("note")] == [[1], ["last"]]


def test_each_job_of_a_batch_is_kept_by_itself(project):
    sent = [project.module.rows.delay(how) for how in ("a", "bad", "b", "c", "dies", "d")]
    kept = {job.task_id: job.reason for job in wait_failed(project, "rows", 4)}
    assert [kept.get(each.id) for each in sent] == [None, "rejected", None, *["lost"] * 3]


def test_a_replay_goes_on_from_the_checkpoint(project):
    project.module.pages.delay()
    wait_failed(project, "pages", 1)
    project.touch("pages")
    assert project.throttler.replay("pages") == 1
    assert [each.page for each in project.wait_records(2, "pages")] == [1, 7]


def test_a_failure_that_is_not_acked_is_kept(project):
    project.module.unacked.delay()
    [job] = wait_failed(project, "unacked", 1)
    assert (job.reason, job.error) == ("rejected", "ValueError: no")


def test_a_killed_pool_process_loses_its_job_and_a_failure_or_revoke_does_not(project):
    ordinary = project.module.ordinary
    ordinary.delay("fails")
    hanging = ordinary.delay("hangs")
    project.wait_records(1, "hangs")
    wait_for(lambda: project.throttler.status("ordinary")[0].totals["started"] == 2)
    hanging.revoke(terminate=True)
    dying = ordinary.delay("dies")
    wait_for(lambda: project.throttler.status("ordinary")[0].totals["failed"] == 3)
    [job] = project.throttler.failed("ordinary")
    assert (job.task_id, job.reason) == (dying.id, "lost")
    assert job.error.startswith("WorkerLostError")
