"""Hands held jobs back to the broker, so that each is either in a queue or an error."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kombu.exceptions import ChannelError

from throttle.jobs import replays
from throttle.jobs.messages import PLACE_HEADER, REPLAYED, unpack
from throttle.store.wire.jobs import Job

AMQP_NO_ROUTE = 312
# An SQS FIFO queue would take the message for a duplicate of its first sending, and drop it.
_OF_ONE_SENDING = frozenset(
    ["content_type", "content_encoding", "expiration", "user_id", "MessageDeduplicationId"]
)


class MissingQueue(Exception):
    """The broker has no such queue, and the app does not say how to declare it."""


@contextmanager
def republisher(app: Any, queue: str) -> Iterator[Callable[[Job], None]]:
    """Yield a function that returns once the queue has the job. An error ends its use."""
    declare = [app.amqp.queues[queue]] if queue in app.amqp.queues else []
    with app.connection_for_write(transport_options={"confirm_publish": True}) as broker:
        producer = app.amqp.Producer(broker, auto_declare=False)
        if broker.transport.driver_type == "gcpubsub":
            _wait_for_each_message(producer.channel.publisher)
        yield lambda job: _republish(producer, job, queue, declare)


def _wait_for_each_message(publisher: Any) -> None:
    """Pub/Sub's client sends in the background, and kombu does not ask how that went."""
    publish = publisher.publish
    publisher.publish = lambda *args, **kwargs: publish(*args, **kwargs).result()


def _republish(producer: Any, job: Job, queue: str, declare: list[Any]) -> None:
    message = unpack(job.message)
    place = message.headers.get(PLACE_HEADER)
    is_replayed = job.message.startswith(replays.MARK) or place == REPLAYED
    try:
        producer.publish(
            message.body,
            exchange="",
            routing_key=queue,
            # The job was accepted once, so `max_waiting` must not refuse it when it comes again.
            headers={**message.headers, PLACE_HEADER: REPLAYED if is_replayed else "requeued"},
            content_type=message.content_type,
            content_encoding=message.content_encoding,
            declare=declare,
            mandatory=True,  # RabbitMQ confirms a message that it has dropped for want of a queue.
            retry=True,
            retry_policy={"max_retries": 3},
            **{k: v for k, v in message.properties.items() if k not in _OF_ONE_SENDING},
        )
    except ChannelError as error:
        if error.reply_code == AMQP_NO_ROUTE:
            raise MissingQueue from None
        raise
