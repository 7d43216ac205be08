"""Backpressure at the producer."""

import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from celery import Task, chain, signals
from kombu import Exchange, Queue
from kombu.common import Broadcast
from kombu.exceptions import EncodeError

from harness.processes import wait_for
from harness.proxy import Proxy
from tests.faults.helpers import with_broker
from throttle import BacklogFull, InvalidJob, StoreUnavailable, Throttler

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


def test_a_job_counts_before_any_worker_runs(project):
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


def test_a_broadcast_queue_is_refused_at_once(project):
    proj = project.define(SOURCE)
    proj.app.amqp.queues.add(Broadcast("all", alias="all"))
    with pytest.raises(InvalidJob, match="broadcast"):
        project.throttler.enqueue(proj.unbounded.s().set(queue="all"))


def test_a_refusal_is_a_failed_publish_and_subscribes_to_nothing(project):
    proj, published = project.define(SOURCE), []

    def note(headers, **_):
        published.append(headers["id"])

    signals.after_task_publish.connect(note)
    try:
        assert accepted(project, proj.strict.s(10), 3) == len(published) == 1
    finally:
        signals.after_task_publish.disconnect(note)
    assert project.app.backend.result_consumer._pubsub is None


def test_a_lost_reply_leaves_the_job_uncertain(project, shared_redis):
    with Proxy(shared_redis.port) as proxy:
        proj = project.define(SOURCE, throttle_url=proxy.url)
        proxy.lose_reply(lambda request, _: b"job-1" in request)
        with pytest.raises(StoreUnavailable) as caught:
            project.throttler.enqueue(proj.send.s(7).set(task_id="job-1"))
    assert (caught.value.accepted, caught.value.uncertain) == ([], ["job-1"])


def test_a_route_that_only_the_broker_knows_has_its_places_too(project):
    proj = project.define(SOURCE)
    exchange = Exchange("elsewhere", "topic")
    with proj.app.connection_for_write() as broker:
        Queue("celery", exchange, "x.#")(broker.default_channel).declare()
    signature = proj.strict.s(5).set(exchange=exchange, routing_key="x.y", declare=[exchange])
    with pytest.raises(BacklogFull) as caught:
        project.throttler.enqueue_many([signature] * 3)
    assert (accepted(project, signature, 1), with_broker(project)) == (0, 2)
    project.throttler.pause("strict")
    project.worker(pool="threads")
    project.wait_held("strict", len(caught.value.accepted))


def test_requeued_jobs_are_not_refused(project):
    proj = project.define(SOURCE)
    assert accepted(project, proj.strict.s(5), 2) == 2
    project.throttler.pause("strict")
    assert project.throttler.requeue() == 2
    project.worker(pool="threads")
    project.wait_held("strict", 2)


LATER = """
    import celery, json

    transaction, outbox = [], []

    class OnCommit(celery.Task):
        def apply_async(self, *args, **options):
            transaction.append(lambda: super(OnCommit, self).apply_async(*args, **options))

    class Outbox(celery.Task):
        def apply_async(self, *args, **options):
            outbox.append(json.dumps([args, options]))

    @task(base=OnCommit)
    @throttled(LeakyBucket("100/s", max_waiting=1, name="api"), unique=Unique("n", keep="first"))
    def send(n):
        return n

    @task(base=Outbox)
    @throttled(LeakyBucket("100/s", max_waiting=1, name="api"))
    def written(n):
        return n
"""


def test_a_rollback_frees_the_place_for_other_producers(project):
    proj = project.define(LATER)
    project.throttler.pause("api")
    assert accepted(project, proj.send.s(0), 2) == 1
    proj.transaction.clear()
    assert Throttler(proj.app).enqueue(proj.send.s(1), timeout=30)


def test_a_job_goes_by_the_broker_if_the_store_is_down_at_the_commit(project, own_redis):
    proj = project.define(LATER, throttle_url=own_redis.url)
    result = project.throttler.enqueue(proj.send.s(7))
    own_redis.kill()
    proj.transaction.pop()()
    own_redis.start()
    project.worker(pool="threads")
    assert result.get(timeout=60) == 7


def test_a_job_that_is_written_down_and_sent_later_is_not_refused(project):
    proj = project.define(LATER)
    project.throttler.pause("api")
    project.throttler.enqueue(proj.written.s(0))
    project.throttler.enqueue(proj.send.s(1))
    proj.transaction.pop()()
    args, options = json.loads(proj.outbox.pop())
    Task.apply_async(proj.written, *args, **options)
    project.worker(pool="threads")
    project.wait_held("api", 2)


def test_one_pooled_connection_is_enough(project):
    proj = project.define(LATER, broker_pool_limit=1, task_send_sent_event=True)
    for _ in range(2):
        repeat = project.throttler.enqueue(proj.send.s(0))
        proj.transaction.pop()()
    assert (project.held("api"), repeat.state) == (1, "REVOKED")
