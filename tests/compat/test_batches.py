"""Each job of a batch stays a Celery task, in every pool."""

import signal
from contextlib import closing

import pytest
from celery import VERSION, chord
from celery.exceptions import TaskRevokedError, TimeLimitExceeded, WorkerLostError

from harness.processes import wait_for
from tests.support.events import Events
from tests.support.project import Project
from throttle import InvalidJob, InvalidRule

TASKS = """
    def batched(size=100, **options):
        return lambda function: task(**options)(throttled("100/s", batch=Batch(size))(function))

    @batched()
    def square(n, plus=0):
        record("square", n=n)
        return [ValueError(x) if x < 0 else x * x + more for x, more in zip(n, plus)]

    @task
    def collect(results):
        return results

    @task
    def errback(request, error, traceback):
        record("errback", id=request.id)

    @batched()
    def refused(n):
        record("refused", n=n)
        if not os.path.exists("told"):
            open("told", "w").close()
            raise RetryAfter(0.2)
        return n

    @batched()
    def partly_refused(n):
        record("partly_refused", n=n)
        return [RetryAfter(0.1) if x == 1 and len(n) > 1 else x for x in n]

    @batched(autoretry_for=[OSError], max_retries=10, default_retry_delay=0)
    def poisoned(n):
        record("poisoned", n=n)
        if 13 in n:
            raise OSError("13")
        return n

    @batched(bind=True, max_retries=0)
    def retrying(self, n):
        record("retrying", n=n, id=self.request.id)
        raise self.retry(exc=KeyError("always"), countdown=0, max_retries=2)

    @batched(bind=True)
    def mistaken(self, how):
        if how[0] == "replace":
            self.replace(collect.s(1))
        if how[0] == "arguments":
            self.retry(args=[how])
        if how[0] == "checkpoint":
            checkpoint.save(1)
        return how[1:]

    @batched()
    def quoting(word):
        from celery.exceptions import Reject

        if "wait" in word:
            raise RetryAfter(600) from OSError(word)
        try:
            for _ in range(2):
                with Throttler(app).acquire(by_word, arguments={"word": word[1]}):
                    pass
        except RateLimited as error:
            record("quoting", error=str(error))
        raise Reject(word, requeue=False)

    by_word = LeakyBucket("1/day", key="word", name="by-word")

    @batched(track_started=True)
    def stuck(name):
        record(name[0], n=len(name))
        wait_for_file(name[0])

    class SlowToRecord(app.Task):
        def on_success(self, result, *_):
            if result == 1:
                wait_for_file("never")

    @batched(base=SlowToRecord, time_limit=5)
    def slow_to_record(n):
        return n

    @batched(acks_late=True, reject_on_worker_lost=True)
    def acked_late(name):
        record(name[0], n=len(name))
        wait_for_file(name[0])

    tokens = TokenBucket("1/day", burst=100, name="tokens", cost=30)

    @task
    @throttled(tokens, batch=Batch(3))
    def settled(n):
        record("settled", n=n)
        tokens.settle(5)

    @task(autoretry_for=[OSError], retry_backoff=600, retry_jitter=False)
    @throttled(batch=Batch(9), unique=Unique("n", until="finished"))
    def single(n):
        raise OSError

    @task
    @throttled(LeakyBucket("100/s", key="user", shard=Shard("users", ways=2)), batch=Batch(9))
    def sharded(user):
        record("sharded", user=user)
        return user
"""
POOLS = ["prefork", "threads", "gevent", "eventlet", "solo"]


def serve(folder, url, pool, **settings):
    project = Project(folder, url)
    try:
        project.define(TASKS, **settings)
        project.pool = pool
        project.wait_listening(project.worker("-E", pool=pool))
        yield project
    finally:
        project.close()


@pytest.fixture(scope="module", params=POOLS)
def served(request, tmp_path_factory, shared_redis):
    yield from serve(tmp_path_factory.mktemp(request.param), shared_redis.url, request.param)


@pytest.fixture
def doomed(tmp_path, shared_redis):
    yield from serve(tmp_path, shared_redis.url, "prefork", throttle_lease=3)


def only(*pools):
    return pytest.mark.parametrize("served", pools, indirect=True)


def together(project, signatures):
    """Have all these jobs held before any starts."""
    name = signatures[0].task
    project.throttler.pause(name)
    results = [each.apply_async() for each in signatures]
    project.wait_held(name, len(results))
    project.throttler.resume(name)
    return results


def ends(results):
    return [each.get(timeout=60, propagate=False) for each in results]


def calls(project, label):
    return [each.n for each in project.records(label)]


def wait_idle(project, name):
    wait_for(lambda: not project.throttler.status(name)[0].running, "the last release")
    return project.throttler.status(name)[0]


def test_each_job_has_its_own_result_and_an_exception_fails_only_one(served):
    proj, before = served.module, len(served.records("square"))
    jobs = [proj.square.s(1), proj.square.s(-2), proj.square.s(3, 1), proj.square.s(n=4, plus=2)]
    jobs.append(proj.square.s(5) | proj.collect.s())
    jobs[1].link_error(proj.errback.s())
    results = together(served, jobs)
    first, failure, *others = ends(results)
    assert [first, *others] == [1, 10, 18, 25]
    assert repr(failure) == "ValueError(-2)"
    assert [each.id for each in served.wait_records(1, "errback")] == [results[1].id]
    assert calls(served, "square")[before:] == [[1, -2, 3, 4, 5]]
    assert wait_idle(served, "square").totals["failed"] == 1


def test_retry_after_brings_all_back_in_order(served):
    assert ends(together(served, [served.module.refused.s(n) for n in range(5)])) == [*range(5)]
    assert calls(served, "refused") == [[*range(5)]] * 2


def test_each_job_is_retried_once_for_each_failure(served):
    results = together(served, [served.module.retrying.s(n) for n in range(4)])
    assert [repr(each) for each in ends(results)] == ["KeyError('always')"] * 4
    first, *later = served.records("retrying")
    assert (first.n, first.id) == ([0, 1, 2, 3], results[0].id)
    assert sorted(n for each in later for n in each.n) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert max(len(each.n) for each in later) <= 2


@only("prefork", "gevent")
def test_a_time_limit_is_for_the_whole_and_fails_all(served):
    jobs = [served.module.stuck.s("never") for _ in range(3)]
    jobs[2].set(time_limit=1)
    assert [type(each) for each in ends(together(served, jobs))] == [TimeLimitExceeded] * 3
    assert wait_idle(served, "stuck").held == 0


@only("prefork", *["gevent"] * (VERSION >= (5, 5)))  # Before that, gevent terminates nothing.
def test_terminating_one_job_revokes_only_that_and_fails_the_others(served):
    results = together(served, [served.module.stuck.s("terminated") for _ in range(3)])
    served.wait_records(1, "terminated")
    assert [each.state for each in results] == ["STARTED"] * 3
    inspect = served.app.control.inspect(limit=1, timeout=5)
    wait_for(lambda: sum(map(len, (inspect.active() or {}).values())) == 3, "3 active tasks")
    results[1].revoke(terminate=True)
    assert [*map(type, ends(results))] == [WorkerLostError, TaskRevokedError, WorkerLostError]


@only("prefork")
def test_a_time_limit_leaves_alone_the_jobs_that_were_recorded(served):
    proj = served.module
    jobs = [proj.slow_to_record.s(n).on_error(proj.errback.s()) for n in range(3)]
    results = together(served, jobs)
    assert type(results[2].get(timeout=60, propagate=False)) is TimeLimitExceeded
    wait_idle(served, "slow_to_record")
    assert results[0].get(timeout=60) == 0
    assert results[0].id not in {each.id for each in served.records("errback")}


@only("prefork")
def test_one_bad_job_of_a_hundred_is_the_only_one_to_fail(served):
    found = ends(together(served, [served.module.poisoned.s(n) for n in range(100)]))
    assert type(found.pop(13)) is OSError
    assert found == [n for n in range(100) if n != 13]
    sizes = [len(call) for call in calls(served, "poisoned") if 13 in call]
    assert (len(sizes), sizes[0], sizes[-1]) == (11, 100, 1)


@only("prefork")
def test_a_chords_body_gets_all_results_in_order(served):
    proj, before = served.module, len(served.records("square"))
    served.throttler.pause("square")
    result = chord(proj.square.s(n) for n in range(250))(proj.collect.s())
    served.wait_held("square", 250)
    served.throttler.resume("square")
    assert result.get(timeout=120) == [n * n for n in range(250)]
    assert sorted(map(len, calls(served, "square")[before:])) == [50, 100, 100]


@only("prefork")
def test_a_batch_runs_without_the_revoked_and_the_expired(served):
    square, before = served.module.square, len(served.records("square"))
    served.throttler.pause("square")
    results = [
        square.delay(1),
        square.delay(2),
        square.apply_async([3], expires=1),
        square.delay(4),
    ]
    results[1].revoke()
    assert [*map(type, ends(results[1:3]))] == [TaskRevokedError] * 2
    served.wait_held("square", 2)
    served.throttler.resume("square")
    assert ends([results[0], results[3]]) == [1, 16]
    assert calls(served, "square")[before:] == [[1, 4]]


@only("prefork")
def test_a_job_with_the_wrong_arguments_fails_alone(served):
    served.throttler.pause("square")
    results = [served.app.send_task("square", args) for args in ([], [2], [1, 2, 3], [3])]
    served.wait_held("square", 4)
    served.throttler.resume("square")
    found = ends(results)
    assert (type(found[0]), found[1], type(found[2]), found[3]) == (TypeError, 4, TypeError, 9)


@only("prefork")
def test_an_item_that_is_a_retry_after_sends_only_its_job_back(served):
    assert ends(together(served, [served.module.partly_refused.s(n) for n in range(3)])) == [
        0,
        1,
        2,
    ]
    assert calls(served, "partly_refused") == [[0, 1, 2], [1]]


@only("prefork")
@pytest.mark.parametrize(
    ("how", "kind", "text"),
    [
        ("length", InvalidJob, "returned a list of 1 for a batch of 2"),
        ("replace", InvalidRule, "self.replace"),
        ("arguments", InvalidRule, "without args="),
        ("checkpoint", InvalidRule, "cannot save a checkpoint"),
    ],
)
def test_a_mistake_in_the_body_fails_all_and_says_why(served, how, kind, text):
    for error in ends(together(served, [served.module.mistaken.s(how)] * 2)):
        assert type(error) is kind
        assert text in str(error)


@only("prefork")
def test_settle_replaces_the_cost_of_the_whole_batch(served):
    ends(together(served, [served.module.settled.s(n) for n in range(9)]))  # Else 3 pass today.
    assert sorted(calls(served, "settled")) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]


@only("prefork")
def test_each_singleton_of_a_batch_keeps_its_value_through_its_retry(served):
    single = served.module.single
    results = together(served, [single.s(n) for n in range(3)])
    wait_for(lambda: {each.state for each in results} == {"RETRY"}, "the retries")
    assert [*map(type, ends([single.delay(n) for n in range(3)]))] == [TaskRevokedError] * 3


@only("prefork")
def test_jobs_from_enqueue_many_are_batched_in_each_way_of_a_shard(served):
    users = [*"abcd"] * 5
    served.throttler.pause("sharded")
    ids = served.throttler.enqueue_many(map(served.module.sharded.s, users))
    served.throttler.resume("sharded")
    assert ends(map(served.app.AsyncResult, ids)) == users
    assert sorted(each.user for each in served.records("sharded")) == [[x] * 5 for x in "abcd"]
    wait_for(lambda: served.throttler.status("sharded")[0].batch_size == 5, "its status")


@only("prefork")
def test_each_job_has_its_own_events(served):
    def last_events():
        kinds = [[x["type"] for x in list(events.seen) if x.get("uuid") == y.id] for y in results]
        return [each[-3:] for each in kinds]

    with closing(Events(served.app)) as events:
        results = together(served, [served.module.square.s(n) for n in (2, -3)])
        expected = [["task-received", "task-started", f"task-{x}"] for x in ("succeeded", "failed")]
        wait_for(lambda: last_events() == expected, "their events")


@pytest.mark.parametrize("pool", ["prefork", "gevent"])
def test_a_cold_shutdown_gives_back_all_of_a_batch_with_acks_late(project, pool):
    proj = project.define(TASKS)
    worker = project.worker("-E", pool=pool)
    results = together(project, [proj.acked_late.s("cold") for _ in range(5)])
    project.wait_records(1, "cold")
    wait_for(lambda: project.throttler.status("acked_late")[0].totals["started"], "its start")
    worker.stop(signal.SIGQUIT)
    project.touch("cold")
    project.worker(pool=pool)
    wait_for(lambda: all(each.successful() for each in results), "their results")
    assert calls(project, "cold") == [5, 5]


def test_after_kill_9_a_batch_runs_again_with_acks_late_and_is_lost_without(doomed):
    again = together(doomed, [doomed.module.acked_late.s("again") for _ in range(20)])
    lost = together(doomed, [doomed.module.stuck.s("lost") for _ in range(20)])
    for name in "acked_late", "stuck":
        wait_for(lambda name=name: doomed.throttler.status(name)[0].totals["started"] == 20, name)
    doomed.wait_records(1, "again")
    doomed.wait_records(1, "lost")
    doomed.processes[0].signal_group(signal.SIGKILL)
    doomed.touch("again")
    doomed.worker()
    assert ends(again) == [None] * 20
    wait_for(lambda: len(doomed.throttler.failed("stuck")) == 20, "the lost jobs")
    listed = {(each.task_id, each.reason) for each in doomed.throttler.failed("stuck")}
    assert listed == {(each.id, "lost") for each in lost}
    assert (calls(doomed, "again"), calls(doomed, "lost")) == ([20, 20], [20])


@only("prefork")
def test_one_job_with_hidden_arguments_hides_the_errors_of_its_whole_batch(served):
    quoting, throttler = served.module.quoting, served.throttler
    plain, hidden = quoting.s("plain"), quoting.s("s3cret").set(argsrepr="(hidden)")
    together(served, [plain, hidden])
    wait_for(lambda: len(throttler.failed("quoting")) == 2)
    assert [job.error for job in throttler.failed("quoting")] == ["Reject"] * 2
    assert "hidden:" in served.records("quoting")[0].error

    together(served, [quoting.s("wait"), hidden])
    wait_for(lambda: [x.reason for x in throttler.status("quoting")[0].pauses] == ["OSError"])
