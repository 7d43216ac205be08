"""`map`, `starmap` and `chunks` of a throttled task."""

import pytest
from celery import Celery, chord, signature
from celery.canvas import xmap

from harness.processes import wait_for
from throttle import TooManyDeliveries

MACHINES = ["one"]
TASKS = """
@task
@throttled(LeakyBucket("4/s", key="label"))
def double(label, n=1):
    record(label, n=n)
    return 2 * n

@task
@throttled("1000/s")
def refused(n):
    record("refused", n=n)
    if n == "always" or not os.path.exists(f"refused{n}"):
        open(f"refused{n}", "w").close()
        raise RetryAfter(0.1, max_deliveries=2)
    return n

@task
@throttled("4/s")
def odd_result(n):
    record("odd", n=n)
    return {n}

@task
def same(value):
    return value
"""


def calls(label, count):
    return [(label, n) for n in range(count)]


def test_chunks_keep_to_the_limit_and_run_each_item_once(fleet):
    sent = fleet.module.double.chunks(calls("chunks", 7), 3).delay()
    assert sent.get(timeout=60) == [[0, 2, 4], [6, 8, 10], [12]]
    starts = fleet.records("chunks")
    assert sorted(each.n for each in starts) == list(range(7))
    assert starts[-1].time - starts[0].time > 1.2


def test_a_map_that_waits_keeps_no_slot_and_uses_no_time_limit(fleet):
    proj = fleet.module
    fleet.throttler.pause("double", key="paused")
    sent = [proj.double.map(["paused"] * 2).apply_async(time_limit=5) for _ in range(3)]
    assert proj.same.delay(1).get(timeout=60) == 1
    assert not fleet.records("paused")
    fleet.throttler.resume("double", key="paused")
    assert [each.get(timeout=60) for each in sent] == [[2, 2]] * 3


def test_maps_in_a_chain_and_a_chord(fleet):
    proj = fleet.module
    chained = (proj.double.starmap(calls("chain", 3)) | proj.same.s()).delay()
    body = chord(proj.double.chunks(calls("chord", 4), 2).group(), proj.same.s()).delay()
    assert chained.get(timeout=60) == [0, 2, 4]
    assert body.get(timeout=60) == [[0, 2], [4, 6]]


def test_a_map_takes_turns_with_a_backlog(fleet):
    double = fleet.module.double
    fleet.throttler.enqueue_many(double.s("busy") for _ in range(1000))
    assert double.starmap(calls("busy", 3)).delay().get(timeout=60) == [0, 2, 4]
    fleet.throttler.purge("double")


def test_an_item_that_raises_retry_after_is_run_again(fleet):
    refused = fleet.module.refused
    assert refused.map([1, 2]).delay().get(timeout=60) == [1, 2]
    assert [each.n for each in fleet.records("refused")] == [1, 1, 2, 2]
    with pytest.raises(TooManyDeliveries):
        refused.map(["always"]).delay().get(timeout=60)


def test_a_producer_need_not_know_the_task(fleet):
    with Celery(set_as_current=False) as app:
        app.conf.update(fleet.settings)
        sent = xmap(signature("double", app=app), ["stranger"] * 4, app=app).delay()
        assert fleet.app.AsyncResult(sent.id).get(timeout=60) == [2] * 4
        app.backend.result_consumer.stop()
    starts = fleet.records("stranger")
    assert starts[-1].time - starts[0].time > 0.5


def test_with_no_backend_results_need_not_be_serializable(project):
    proj = project.define(TASKS, result_backend=None)
    worker = project.worker(pool="threads")
    proj.odd_result.map([1, 2, 3]).delay()
    chained = proj.double.map(["a", "a"]) | proj.double.si("after")
    chained.delay()
    wait_for(lambda: project.records("after"))
    assert [each.n for each in project.wait_records(3, "odd")] == [1, 2, 3]
    assert "cannot be sent again" not in worker.output


@pytest.mark.parametrize("accepted", [["json"], ["json", "pickle"]])
def test_results_that_only_pickle_can_carry(project, accepted):
    settings = {"result_serializer": "pickle", "result_accept_content": ["pickle"]}
    proj = project.define(TASKS, accept_content=accepted, **settings)
    worker = project.worker(pool="threads")
    assert proj.odd_result.map([1, 2, 3]).delay().get(timeout=60) == [{1}, {2}, {3}]
    assert "pickle" not in accepted or "cannot be sent again" not in worker.output
