"""Held jobs of several queues go in the order in which the broker would deliver them."""

import pytest


@pytest.mark.parametrize(
    ("strategy", "order"),
    [("priority", "uuuuubbbbb"), ("sorted", "bbbbbuuuuu"), ("round_robin", None)],
)
def test_queue_order_strategy(project, strategy, order):
    project.settings["broker_transport_options"]["queue_order_strategy"] = strategy
    proj = project.define("""
        @task
        @throttled(Concurrency(1))
        def send(queue):
            record(queue[0])
    """)
    project.worker("-Q", "urgent,bulk", pool="threads")
    project.throttler.pause("send")
    for queue in ["bulk", "urgent"] * 5:
        proj.send.apply_async([queue], queue=queue)
    project.wait_held("send", 10)
    project.throttler.resume("send")
    labels = "".join(each.label for each in project.wait_records(10))
    assert labels == order if order else set(labels[:5]) == {"u", "b"}
