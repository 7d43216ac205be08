"""`Unique(until="finished")` on real workers."""

import pytest
from celery import group
from celery.exceptions import TaskRevokedError

from harness.processes import wait_for

TASKS = """
    @task(bind=True)
    @throttled(unique=Unique("account", until="finished"))
    def sync(self, account):
        attempt = f"{account}-{self.request.retries}-{current_job().deliveries}"
        record(account)
        if account != "quick":
            wait_for_file(attempt)
        if attempt == "acme-0-1":
            raise RetryAfter(0.1)
        if attempt == "acme-0-2":
            raise self.retry(countdown=0.1)
"""


def assert_skipped(result, running):
    with pytest.raises(TaskRevokedError, match=f"merged into {running.id}"):
        result.get(60)


def test_one_runs_through_a_deferral_and_a_retry(project):
    sync, throttler = project.define(TASKS).sync, project.throttler
    worker = project.worker()
    first = sync.delay("acme")
    project.wait_records(1, "acme")
    assert_skipped(sync.delay("acme"), first)
    sync.delay("quick").get(60)
    project.touch("acme-0-1")
    assert_skipped(sync.delay("acme"), first)
    project.wait_records(2, "acme")

    # The retry stays in the broker, so only its announcement keeps the value.
    project.wait_listening(worker)
    assert project.app.control.cancel_consumer("celery", reply=True, limit=1, timeout=60)
    project.touch("acme-0-2")
    wait_for(lambda: throttler.status("sync")[0].totals["retried"], "the job had ended")
    assert_skipped(throttler.enqueue(sync.s("acme")), first)
    project.app.control.add_consumer("celery")
    project.wait_records(3, "acme")
    assert_skipped(sync.delay("acme"), first)

    project.touch("acme-1-1")
    first.get(60)
    wait_for(lambda: not throttler.status("sync")[0].running, "its end was reported")
    [status] = throttler.status("sync")
    assert (status.held, status.totals["merged"], status.totals["failed"]) == (0, 4, 0)
    sync.delay("acme")
    project.wait_records(4, "acme")


def test_the_jobs_of_a_group_wait_for_each_other_and_for_a_retry(project):
    sync, throttler = project.define(TASKS).sync, project.throttler
    project.worker(pool="threads")
    first = sync.delay("acme")
    project.wait_records(1, "acme")
    others = group(sync.s("acme"), sync.s("acme")).delay()
    wait_for(lambda: throttler.status("sync")[0].held == 2, "both were held")
    sync.delay("quick").get(60)
    for tries, attempt in enumerate(["acme-0-1", "acme-0-2", "acme-1-1"], 1):
        project.wait_records(tries, "acme")
        assert [throttler.explain(each.id).reason for each in others.results] == ["singleton"] * 2
        project.touch(attempt)
    first.get(60)
    for each in others.results:
        each.get(60)


def test_a_replayed_job_is_not_skipped_after_a_requeue(project):
    source = """
        from celery.exceptions import Reject

        @task(acks_late=True)
        @throttled(unique=Unique("account", until="finished"))
        def sync(account, how):
            record(how)
            if how == "fails":
                raise Reject("no", requeue=False)
            wait_for_file(how)
    """
    sync, throttler = project.define(source).sync, project.throttler
    project.worker(pool="threads")
    failed = sync.delay("acme", "fails")
    wait_for(lambda: throttler.failed("sync"), "it was kept")
    sync.delay("acme", "runs")
    project.wait_records(1, "runs")
    assert throttler.replay("sync") == 1

    def waits_for_its_value():
        found = throttler.explain(failed.id)
        return found and found.reason == "singleton"

    wait_for(waits_for_its_value, "a worker had filed it")
    for _ in range(2):
        assert throttler.requeue("sync") == 1
        wait_for(waits_for_its_value, "it was held again")
    project.touch("runs")
    project.wait_records(2, "fails")


def test_the_next_runs_after_its_worker_is_killed(project):
    sync, throttler = project.define(TASKS, throttle_lease=3).sync, project.throttler
    worker = project.worker(pool="threads")
    sync.delay("stuck")
    project.wait_records(1, "stuck")
    wait_for(lambda: throttler.status("sync")[0].totals["started"], "its start was reported")
    worker.kill()
    project.worker(pool="threads")
    wait_for(lambda: sync.delay("stuck") and project.records("stuck")[1:], "another", pause=0.5)
