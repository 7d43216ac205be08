"""What people do with Celery. Each scenario runs unchanged on a plain and on a throttled project.

It asserts what holds in every Celery version, and returns the rest for the comparison.
"""

import time
from datetime import date, datetime, timezone
from decimal import Decimal

import celery
import pytest
from celery import chord, group, uuid
from kombu.compression import encoders

from harness.processes import wait_for

POOLS = ("prefork", "autoscale", "threads", "gevent", "eventlet", "solo")
FORKING = ("prefork", "autoscale")
SCENARIOS = {}  # Each with the pools that it runs in. What no pool can affect runs in the first.


def scenario(*pools):
    def register(function):
        SCENARIOS[function] = pools or POOLS[:1]
        return function

    return register


@scenario(*POOLS)
def success_and_failure(side):
    t = side.tasks
    results = [t.add.delay(1, y=2), t.fail.delay(), t.late.delay(2), t.late.delay(0)]
    assert [side.outcome(each) for each in results] == [
        ("SUCCESS", 3),
        ("FAILURE", "ValueError"),
        ("SUCCESS", 0.5),
        ("FAILURE", "ZeroDivisionError"),
    ]
    assert 'raise ValueError("no")' in results[1].traceback


@scenario()
def send_task(side):
    assert side.outcome(side.app.send_task("add", [1], {"y": 2})) == ("SUCCESS", 3)
    assert side.outcome(side.app.send_task("add", [1, 2, 3])) == ("FAILURE", "TypeError")
    with pytest.raises(TypeError):
        side.tasks.add.delay(1, 2, 3)


@scenario()
def arguments_in_events(side):
    result = side.tasks.show.apply_async(["secret"], {"k": 1}, argsrepr="(hidden)")
    side.outcome(result)
    side.sync()
    received = [e for e in side.events.seen if e.get("uuid") == result.id and "args" in e]
    assert {(e["args"], e["kwargs"]) for e in received} == {("(hidden)", "{'k': 1}")}


@scenario()
def the_request(side):
    names = ["task", "shadow", "retries", "tenant", "priority", "redelivered", "routing_key", "eta"]
    names += ["exchange", "timelimit", "is_eager", "called_directly", "stamps", "ignore_result"]
    options = {"shadow": "alias", "headers": {"tenant": "é"}, "priority": 3, "time_limit": 100}
    _, values = side.outcome(side.tasks.describe.apply_async(names, **options))
    assert values[:6] == ["describe", "alias", 0, "é", 3, False]
    return values


@scenario(*POOLS)
def chain_group_and_chord(side):
    t = side.tasks
    canvas = t.add.s(1, 1) | group(t.add.s(n) for n in range(3)) | t.total.s() | t.add.s(1)
    assert side.outcome(canvas.delay()) == ("SUCCESS", 10)
    assert group(t.add.s(n, n) for n in range(3)).delay().get(timeout=60) == [0, 2, 4]


@scenario()
def a_failure_in_a_chain_and_in_a_chord(side):
    t = side.tasks
    chained = (t.add.s(1) | t.fail.s() | t.add.s(1)).delay()
    assert side.outcome(chained.parent) == ("FAILURE", "ValueError")
    body = chord([t.add.s(1), t.fail.s()], t.total.s().on_error(t.note_error.s())).delay()
    assert side.outcome(body) == ("FAILURE", "ChordError")
    side.wait_note(body.id, "ChordError")
    return chained.state


@scenario()
def link_and_link_error(side):
    t = side.tasks
    t.add.apply_async([20, 1], link=t.note.s("linked"), link_error=t.note.si("wrongly"))
    failed = t.fail.apply_async(link=t.note.si("wrongly"), link_error=t.note_error.s())
    side.wait_note(21, "linked")
    side.wait_note(failed.id, "ValueError")


@scenario()
def replace(side):
    results = [side.tasks.replaced.delay(1, by) for by in ("task", "chain", "group")]
    assert [side.outcome(each)[1] for each in results] == [2, 3, [2]]


@scenario()
def map_and_chunks(side):
    t = side.tasks
    assert side.outcome((t.add.map([1, 2]) | t.total.s()).delay()) == ("SUCCESS", 3)
    assert t.add.chunks([(1, 2), (3, 4)], 1).delay().get(timeout=60) == [[3], [7]]


@scenario(*POOLS)
def retry_and_autoretry(side):
    t = side.tasks
    kept = t.flaky.apply_async([2], priority=3, headers={"tenant": "a"})
    results = [kept, t.flaky.delay(3), t.auto_flaky.delay(2), t.auto_flaky.delay(3)]
    assert [side.outcome(each) for each in results] == [
        ("SUCCESS", [2, 3, "a"]),
        ("FAILURE", "KeyError"),
        ("SUCCESS", 2),
        ("FAILURE", "KeyError"),
    ]


@scenario(*POOLS)
def ignore_and_reject(side):
    t = side.tasks
    ignored, dropped = t.ignore.delay(), t.reject.delay(False)
    assert side.outcome(t.reject.delay(True)) == ("SUCCESS", "redelivered")
    wait_for(lambda: ignored.state == "SKIPPED")
    side.wait_note(dropped.id)
    wait_for(lambda: not side.sync())
    return ignored.info, dropped.state


@scenario(*FORKING)
def soft_time_limit(side):
    assert side.outcome(side.tasks.overrun.apply_async(soft_time_limit=1)) == ("SUCCESS", "soft")


@scenario("prefork", "gevent")
def hard_time_limit(side):
    result = side.tasks.overrun.apply_async(time_limit=1)
    assert side.outcome(result) == ("FAILURE", "TimeLimitExceeded")


@scenario()
def a_lost_child(side):
    lost, again = side.tasks.die.delay(), side.tasks.die_once.delay(uuid())
    assert side.outcome(lost) == ("FAILURE", "WorkerLostError")
    wait_for(again.successful, "the second delivery")


@scenario("prefork", "threads", "gevent")
def eta(side):
    due = time.time() + 0.5
    when = datetime.fromtimestamp(due, timezone.utc)
    (start,) = side.wait_records(1, side.tasks.describe.apply_async(eta=when).id)
    assert start.time >= due - 0.01
    assert datetime.fromisoformat(start.eta) == when


@scenario()
def countdown(side):
    due = time.time() + 1
    (start,) = side.wait_records(1, side.tasks.describe.apply_async(countdown=1).id)
    assert start.time >= due - 0.01


@scenario("prefork", "gevent")
def expires(side):
    add = side.tasks.add
    gone, too_soon = add.apply_async([1], expires=0.001, countdown=0.3), add.s(2).set(expires=-1)
    results = [gone, too_soon.delay(), add.apply_async([3], expires=600)]
    assert [side.outcome(each)[0] for each in results] == ["REVOKED", "REVOKED", "SUCCESS"]


@scenario("prefork", "gevent")
def revoke_before_it_is_sent(side):
    task_id, stamp = uuid(), uuid()
    side.app.control.revoke(task_id)
    side.app.control.revoke_by_stamped_headers({"batch": stamp})
    side.sync()
    stamped, other = side.tasks.add.s(1), side.tasks.add.s(2)
    stamped.stamp(batch=stamp)
    other.stamp(batch="another")
    results = [side.tasks.add.apply_async([0], task_id=task_id), stamped.delay(), other.delay()]
    assert [side.outcome(each)[0] for each in results] == ["REVOKED", "REVOKED", "SUCCESS"]


@scenario("prefork", "gevent", "eventlet")
def terminate(side):
    if side.pool == "gevent" and celery.VERSION < (5, 5):
        pytest.skip("This Celery cannot terminate a task under gevent.")
    name = uuid()
    result = side.tasks.block.delay(name)
    side.wait_records(1, name)
    wait_for(lambda: result.state == "STARTED" and side.sync())
    result.revoke(terminate=True, signal="KILL")
    wait_for(lambda: result.state == "REVOKED")


@scenario("prefork", "threads")
def inspect_a_running_task(side):
    name = uuid()
    result = side.tasks.block.delay(name)
    side.wait_records(1, name)
    inspect = side.app.control.inspect([side.main.name], timeout=60)
    (active,) = wait_for(lambda: inspect.active()[side.main.name])
    side.touch(name)
    assert side.outcome(result) == ("SUCCESS", None)
    assert (active["id"], active["args"]) == (result.id, [name])
    return active["acknowledged"], active["delivery_info"]


@scenario("prefork", "threads", "gevent")
def custom_base_and_request_classes(side):
    good, bad = side.tasks.based.delay(1), side.tasks.based.delay(0)
    assert side.outcome(side.tasks.doubler.delay(2)) == ("SUCCESS", 4)
    for result, ending in [(good, "on_success"), (bad, "on_failure")]:
        hooks = [each.hook for each in side.wait_records(4, result.id)]
        assert hooks == ["before_start", "__call__", ending, "after_return"]
    hooks = [each.hook for each in side.wait_records(2, f"request {bad.id}")]
    assert hooks == ["on_accepted", "on_failure"]


@scenario("prefork", "threads")
def serializers(side):
    values = {
        "json": ["é", Decimal("1.5"), date(2030, 1, 2), b"\xff"],
        "pickle": [{1, 2}, (3,), b"\xff\n"],
        "msgpack": [b"\xff\n", 2**40],
        "yaml": [date(2030, 1, 2), "é"],
    }
    for serializer, args in values.items():
        result = side.tasks.show.apply_async(args, {"k": 1}, serializer=serializer)
        assert side.outcome(result) == ("SUCCESS", repr((args, {"k": 1})))


@scenario()
def compression(side):
    assert len(encoders()) >= 3
    for method in encoders():
        result = side.tasks.add.apply_async(["a" * 100_000, "b"], compression=method)
        assert side.outcome(result) == ("SUCCESS", "a" * 100_000 + "b")


@scenario()
def message_protocol_1(side):
    t, amqp = side.tasks, side.app.amqp
    theirs, amqp.create_task_message = amqp.create_task_message, amqp.as_task_v1
    try:
        result = t.add.apply_async([30], {"y": 1}, countdown=0.2, link=t.note.s("protocol 1"))
    finally:
        amqp.create_task_message = theirs
    assert side.outcome(result) == ("SUCCESS", 31)
    side.wait_note(31, "protocol 1")


@scenario("prefork", "gevent")
def queues_added_and_cancelled(side):
    add, control, queue = side.tasks.add, side.app.control, f"extra-{uuid()}"
    first = add.apply_async([1], queue=queue)
    control.add_consumer(queue)
    assert side.outcome(first) == ("SUCCESS", 1)
    control.cancel_consumer(queue)
    side.sync()
    assert side.outcome(add.delay(2)) == ("SUCCESS", 2)  # Any read of the old queue has ended.
    second = add.apply_async([3], queue=queue)
    assert side.outcome(add.delay(4)) == ("SUCCESS", 4)
    assert second.state == "PENDING"
    control.add_consumer(queue)
    assert side.outcome(second) == ("SUCCESS", 3)


@scenario()
def beat(side):
    process = side.celery("beat", "-S", "celery.beat:Scheduler")
    side.wait_note("beat")
    process.kill()
