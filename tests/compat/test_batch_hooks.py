"""Each job's `before_start` runs once before the body of its batch, and can keep it out."""

import pytest
from celery.exceptions import SoftTimeLimitExceeded

from harness.processes import wait_for
from tests.compat.test_batches import POOLS, calls, ends, only, together, wait_idle
from tests.support.project import Project

TASKS = """
    from celery import signals
    from celery.exceptions import Ignore, Reject

    class Guarded(app.Task):
        def before_start(self, task_id, args, kwargs):
            assert (self.request.id, self.request.args) == (task_id, args)
            self.request.seen = how = args[0]
            record(self.name, n=how)
            if how == "ignore":
                raise Ignore
            if how == "reject":
                raise Reject("no", requeue=False)
            if how == "retry" and not self.request.retries:
                self.retry(countdown=0)
            if how == "deny":
                raise PermissionError(how)
            if how.startswith(("wait", "aside")) and not os.path.exists(how):
                open(how, "w").close()
                raise RetryAfter(0.2, keep_place=how.startswith("wait"))
            if how == "hang":
                time.sleep(60)
            if how == "call":
                record("inner", n=self("called"))

        def on_success(self, result, *_):
            record(f"{self.name} seen", n=self.request.seen)

    def guarded(function):
        return task(base=Guarded, acks_late=True)(throttled(batch=Batch(1000))(function))

    @task(base=Guarded)
    @throttled("1000/s", batch=Batch(1000))
    def deferred(how):
        record("deferred body", n=how)
        return how

    @task(base=Guarded, soft_time_limit=2)
    @throttled("1000/s", batch=Batch(1000))
    def limited(how):
        record("limited body", n=how)
        if "slow" in how:
            time.sleep(60)
        return how

    @guarded
    def calling(how):
        return how

    @guarded
    def checked(how):
        record("checked", n=how)
        return how

    @guarded
    def refused(how):
        record("refused", n=how)
        if not os.path.exists("told"):
            open("told", "w").close()
            raise RetryAfter(0.01)
        return how

    @guarded
    def retried(how):
        record("retried", n=how)
        return how

    @task(before_start=lambda self, task_id, args, kwargs: 1 / args[0])
    @throttled(batch=Batch(1000))
    def large(n):
        record("large", n=len(n))

    def note(signal, task, args, **_):
        if task.name == "checked":
            record("signals", n=[signal.name, args[0]])

    signals.task_prerun.connect(note)
    signals.task_postrun.connect(note)

    @signals.before_task_publish.connect
    def note_retry(sender, headers, **_):
        if sender == "retried" and headers["retries"]:
            record("retried", n="sent again")
"""


@pytest.fixture(scope="module", params=POOLS)
def served(request, tmp_path_factory, shared_redis):
    project = Project(tmp_path_factory.mktemp(request.param), shared_redis.url)
    try:
        project.define(TASKS)
        project.worker(pool=request.param)
        yield project
    finally:
        project.close()


def jobs_of(task, values):
    return [task.s(each) for each in values]


def test_a_job_whose_hook_raises_ends_as_in_celery_and_is_left_out(served):
    hows = ["deny", "a", "deny", "ignore", "reject", "b"]
    results = together(served, jobs_of(served.module.checked, hows))
    first, a, second, b = ends([*results[:3], results[5]])
    assert (type(first), a, type(second), b) == (PermissionError, "a", PermissionError, "b")
    wait_idle(served, "checked")
    assert calls(served, "checked") == [*hows, ["a", "b"]]
    assert calls(served, "checked seen") == ["a", "b"]
    assert results[3].state == "PENDING"
    (kept,) = served.throttler.failed("checked")
    assert (kept.task_id, kept.reason) == (results[4].id, "rejected")
    pairs = [[signal, how] for how in hows for signal in ("task_prerun", "task_postrun")]
    assert calls(served, "signals") == pairs


@only("prefork")
def test_a_job_that_was_left_out_does_not_go_back_with_its_batch(served):
    a, denied, b = ends(together(served, jobs_of(served.module.refused, ["a", "deny", "b"])))
    assert (a, type(denied), b) == ("a", PermissionError, "b")
    assert calls(served, "refused") == ["a", "deny", "b", ["a", "b"], "a", "b", ["a", "b"]]


@only("prefork")
def test_a_hooks_retry_is_sent_as_its_job_ends_so_that_it_cannot_overtake_it(served):
    assert ends(together(served, jobs_of(served.module.retried, ["a", "retry"]))) == ["a", "retry"]
    assert calls(served, "retried") == ["a", "retry", ["a"], "sent again", "retry", ["retry"]]


@only("prefork")
def test_the_hooks_of_the_largest_batch_all_run_first(served):
    served.throttler.pause("large")
    served.throttler.enqueue_many(jobs_of(served.module.large, range(999, -1, -1)))
    served.throttler.resume("large")
    wait_for(lambda: served.throttler.status("large")[0].totals["failed"], "the last job's end")
    assert calls(served, "large") == [999]


@pytest.mark.parametrize(
    ("hows", "bodies"),
    [
        (["wait first", "a", "b"], [["wait first", "a", "b"]]),
        (["a", "wait later", "b"], [["a"], ["wait later", "b"]]),
        (["aside first", "a", "b"], [["a", "b"], ["aside first"]]),
        (["a", "aside later", "b"], [["a", "b"], ["aside later"]]),
    ],
)
def test_a_hooks_retry_after_sends_back_its_job_as_if_it_were_in_no_batch(served, hows, bodies):
    before = len(calls(served, "deferred body"))
    assert ends(together(served, jobs_of(served.module.deferred, hows))) == hows
    assert calls(served, "deferred body")[before:] == bodies
    totals = wait_idle(served, "deferred").totals
    assert totals["deferred"] == totals["succeeded"] / 3  # The others have used no delivery.


@only("prefork")
@pytest.mark.parametrize("hows", [["hang", "slow"], ["slow", "hang"], ["a", "hang", "b"]])
def test_no_body_runs_without_its_soft_time_limit_once_that_has_struck_a_hook(served, hows):
    before = len(calls(served, "limited body"))
    found = ends(together(served, jobs_of(served.module.limited, hows)))
    expected = [SoftTimeLimitExceeded if how in ("hang", "slow") else how for how in hows]
    assert [x if isinstance(x, str) else type(x) for x in found] == expected
    assert calls(served, "limited body")[before:] == [[how for how in hows if how != "hang"]]


@only("prefork")
def test_a_hook_may_call_its_own_task_as_a_batch_of_one(served):
    hows = ["call", "a", "call"]
    assert ends(together(served, jobs_of(served.module.calling, hows))) == hows
    assert calls(served, "inner") == ["called", "called"]
