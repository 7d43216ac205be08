"""A burst that goes straight into the store."""

import itertools
import tracemalloc

import pytest
from celery import chain, group, signals
from kombu.exceptions import EncodeError

from harness.processes import wait_for
from harness.proxy import Proxy
from tests.faults.helpers import with_broker
from tests.support.events import Events
from throttle import BacklogFull, InvalidJob, StoreUnavailable

SOURCE = """
    @task(bind=True)
    @throttled("1000/s")
    def send(self, n, extra=None):
        record("send", n=n, queue=self.request.delivery_info["routing_key"])
        return [n, extra, self.request.get("tenant")]

    @task
    @throttled(TokenBucket("1000/s", burst=10, cost="cost", max_waiting=100, name="api"))
    def bounded(n, cost=1):
        record("send", n=n)

    @task
    @throttled("1000/s", unique=Unique("n", keep="first"))
    def once(n):
        pass

    @task
    def plain(n):
        return n
"""


def held_ids(project, task):
    return [job.task_id for job in project.throttler.jobs(task, limit=1000)]


def run_in_order(project, count):
    return [each.n for each in project.wait_records(count, "send")] == list(range(count))


def test_jobs_go_in_with_no_broker_or_worker_and_later_run_in_order(project):
    proj = project.define(SOURCE)
    ids = project.throttler.enqueue_many(proj.send.s(n) for n in range(300))
    assert (with_broker(project), held_ids(project, "send")) == (0, ids)
    project.worker(pool="solo")
    assert run_in_order(project, 300)
    assert project.app.AsyncResult(ids[7]).get(timeout=60) == [7, None, None]


def test_an_idle_worker_wakes_and_celery_has_built_each_message(project):
    proj = project.define(
        SOURCE,
        task_routes={"send": {"queue": "mail"}},
        accept_content=["json", "pickle"],
        task_send_sent_event=True,
    )
    project.worker("-Q", "mail,celery", pool="threads")
    events, published = Events(project.app), []

    def add_header(headers, **_):
        headers["tenant"] = "acme"
        published.append(headers["id"])

    signals.before_task_publish.connect(add_header)
    try:
        ids = project.throttler.enqueue_many(
            [
                proj.send.s(0).set(task_id="mine"),
                proj.send.s(1, 0).set(serializer="pickle", compression="zlib"),
                proj.send.s(2).set(countdown=3600),
                proj.send.s(3).set(expires=-1),
                proj.plain.s(4),
                proj.send.s(5).set(queue="celery", link=proj.send.si(6)),
            ]
        )
    finally:
        signals.before_task_publish.disconnect(add_header)
    results = [project.app.AsyncResult(each) for each in ids]
    assert ids == published
    assert ids[0] == "mine"
    assert [results[n].get(timeout=60) for n in (0, 1, 4)] == [
        [0, None, "acme"],
        [1, 0, "acme"],
        4,
    ]
    queues = {each.n: each.queue for each in project.wait_records(4)}
    assert queues == {0: "mail", 1: "mail", 5: "celery", 6: "mail"}
    assert project.throttler.explain(ids[2]).reason == "countdown"
    wait_for(lambda: results[3].state == "REVOKED", "the expired job's end")
    wait_for(
        lambda: {each["uuid"] for each in events.seen if each["type"] == "task-sent"} >= set(ids),
        "the task-sent events",
    )
    events.close()


def test_priorities_and_exchanges_place_a_job_as_the_broker_would(project):
    proj = project.define(
        SOURCE,
        task_queues={
            "celery": {},
            "mail": {"exchange": "news", "exchange_type": "topic", "binding_key": "mail.#"},
        },
    )
    topic = {"exchange": "news", "exchange_type": "topic"}
    low, high, routed, unknown = project.throttler.enqueue_many(
        [
            proj.send.s(0).set(priority=9),
            proj.send.s(1).set(priority=1),
            proj.send.s(2).set(**topic, routing_key="mail.eu", priority=5),
            proj.send.s(3).set(exchange="elsewhere", routing_key="x"),
        ]
    )
    assert held_ids(project, "send") == [high, routed, low]
    assert project.throttler.explain(routed).queue == "mail"
    assert project.throttler.explain(unknown) is None


def test_a_job_does_not_wait_for_the_iterable_to_give_more(project):
    proj = project.define(SOURCE)

    def signatures():
        for n in range(3):
            yield proj.send.s(n)
            wait_for(lambda n=n: len(held_ids(project, "send")) > n, "the job to be held")

    assert project.throttler.enqueue_many(signatures()) == held_ids(project, "send")


def test_ctrl_c_ends_a_wait_for_room(project):
    proj = project.define(SOURCE)

    def signatures():
        yield from map(proj.bounded.s, range(110))
        project.wait_held("api", 100)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        project.throttler.enqueue_many(signatures(), timeout=None)
    assert (caught.value.accepted, caught.value.uncertain) == (held_ids(project, "api"), [])


def test_a_full_backlog_stops_it_and_says_what_is_in(project):
    proj = project.define(SOURCE)
    project.throttler.pause("api")
    with pytest.raises(BacklogFull, match="max_waiting=100") as caught:
        project.throttler.enqueue_many(proj.bounded.s(n) for n in itertools.count())
    assert (caught.value.accepted, caught.value.uncertain) == (held_ids(project, "api"), [])
    assert len(caught.value.accepted) == 100


def test_with_a_timeout_it_keeps_a_bounded_backlog_filled(project):
    proj = project.define(SOURCE)
    project.worker(pool="solo")
    project.throttler.enqueue_many((proj.bounded.s(n) for n in range(400)), timeout=None)
    assert run_in_order(project, 400)
    assert not project.throttler.status("api")[0].totals.get("refused")


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (lambda proj: proj.bounded.s(0, cost="much"), InvalidJob),
        (lambda proj: proj.bounded.s(0, cost=11), InvalidJob),
        (lambda proj: proj.send.s(object()), EncodeError),
        (lambda proj: proj.send.s(), TypeError),
        (lambda proj: chain(proj.send.s(0), proj.send.s()), InvalidJob),
        (lambda proj: 1 / 0, ZeroDivisionError),
    ],
)
def test_the_jobs_before_an_error_are_in_and_no_others(project, bad, error):
    proj = project.define(SOURCE)
    with pytest.raises(error) as caught:
        project.throttler.enqueue_many(bad(proj) if n == 70 else proj.send.s(n) for n in range(300))
    assert (caught.value.accepted, caught.value.uncertain) == (held_ids(project, "send"), [])
    assert len(caught.value.accepted) == 70


def test_one_signature_is_not_taken_for_many(project):
    proj = project.define(SOURCE)
    for wrong in (proj.send.s(0), group(proj.send.s(0)), None):
        with pytest.raises(InvalidJob, match="several signatures"):
            project.throttler.enqueue_many(wrong)
    assert project.throttler.enqueue_many([]) == []


def test_a_batch_whose_reply_is_lost_is_uncertain(project, shared_redis):
    with Proxy(shared_redis.port) as proxy:
        proj = project.define(SOURCE, throttle_url=proxy.url)
        proxy.lose_reply(lambda request, _: b"job-200" in request)
        with pytest.raises(StoreUnavailable) as caught:
            project.throttler.enqueue_many(
                proj.send.s(n).set(task_id=f"job-{n}") for n in range(900)
            )
        assert "job-200" in caught.value.uncertain
        assert caught.value.accepted + caught.value.uncertain == held_ids(project, "send")


def test_a_repeat_merges(project):
    proj = project.define(SOURCE)
    first, other, repeat = project.throttler.enqueue_many(proj.once.s(n) for n in (1, 2, 1))
    assert held_ids(project, "once") == [first, other]
    result = project.app.AsyncResult(repeat)
    assert result.state == "REVOKED"
    assert first in str(result.result)


def test_memory_stays_flat_and_no_result_is_subscribed_to(project, shared_redis):
    proj = project.define(SOURCE)
    project.throttler.enqueue_many([proj.send.s(0)])
    tracemalloc.start()
    project.throttler.enqueue_many(proj.send.s(n, f"{n:5000}") for n in range(1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3_000_000  # The arguments alone are 5 MB.
    assert project.app.backend.result_consumer._pubsub is None


def test_eager_mode_and_disabled_throttling_go_through_apply_async(project):
    proj = project.define(SOURCE, throttle_enabled=False, throttle_url="redis://127.0.0.1:1")
    assert len(project.throttler.enqueue_many(proj.bounded.s(n) for n in range(3))) == 3
    assert with_broker(project) == 3
    project.app.conf.update(throttle_enabled=True, task_always_eager=True)
    project.throttler.enqueue_many(proj.bounded.s(n) for n in range(3))
    assert run_in_order(project, 3)
