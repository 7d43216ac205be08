"""The prefetch window: how many unacked messages the broker will give this worker."""

from __future__ import annotations

import time
from typing import Any

from kombu.transport.virtual import QoS
from kombu.utils.text import version_string_as_tuple

LONGEST_WAIT = 1.0


class Window:
    """Only for the worker's loop."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._may_be_static: bool | None = None
        self._subscribed_at = 0  # How many messages were stuck at the last new subscription.
        self.extra = 0

    @property
    def size(self) -> int:
        """0 means that there is no limit."""
        return int(self._consumer.qos.value)

    def reset(self) -> None:
        """A new connection starts with the configured window."""
        self.extra, self._subscribed_at, self._may_be_static = 0, 0, None

    def wait_for_room(self) -> None:
        """Wait for an ack if the window is full, in a worker that polls with no event loop.

        A green pool's loop on Redis would then sleep for 2 s, and no ack would wake it.
        """
        if self._consumer.hub:
            return
        qos = getattr(self._consumer.task_consumer.channel, "qos", None)
        ends_at = time.monotonic() + LONGEST_WAIT
        while isinstance(qos, QoS) and time.monotonic() < ends_at:
            # `can_consume` goes by the old size, until the loop's next round.
            if not 0 < self.size <= len(qos._delivered) - len(qos._dirty):
                return
            time.sleep(0.002)

    def make_room(self, stuck: int, spare: int) -> None:
        """Widen the window by the messages that are `stuck` in it, and by `spare` more if cheap."""
        if stuck + spare == self.extra or not self.size:
            return
        if self._may_be_static is None:
            self._may_be_static = _may_be_static(self._consumer)
        extra = stuck if self._may_be_static else stuck + spare
        _widen(self._consumer, extra - self.extra)
        self.extra, self._subscribed_at = extra, min(self._subscribed_at, stuck)
        usual = self._consumer.initial_prefetch_count
        if self._may_be_static and stuck - self._subscribed_at >= max(1, usual // 2):
            self._subscribed_at = stuck
            # That reads the broker's reply, which only Celery's own loop may do.
            self._consumer.call_soon(_subscribe_again, self._consumer)


def _widen(consumer: Any, change: int) -> None:
    """`increment_eventually` would stop at `worker_eta_task_limit`, and not say by how much."""
    qos = consumer.qos
    # After a reconnect, Celery sets the value afresh, perhaps without what was added here.
    qos.value = max(qos.value + change, min(qos.value, consumer.initial_prefetch_count))
    if getattr(qos, "max_prefetch", None) is not None:
        qos.max_prefetch += change


def _may_be_static(consumer: Any) -> bool:
    """Whether each subscription may keep the window with which it began: there is no global QoS.

    Celery does not ask for that with quorum queues. RabbitMQ 4 may ignore it, and does not say so.
    """
    connection = consumer.connection
    if connection.transport.driver_type != "amqp":
        return False
    return bool(
        connection.qos_semantics_matches_spec
        or version_string_as_tuple(connection.connection.server_properties["version"]).major >= 4
        or any(
            not step.qos_global(consumer)
            for step in consumer.steps
            if callable(getattr(step, "qos_global", None))  # From Celery 5.5.
        )
    )


def _subscribe_again(consumer: Any) -> None:
    """A new subscription has a whole window. The old one's messages stay ours to ack."""
    task_consumer = consumer.task_consumer
    consumer.qos.set(consumer.initial_prefetch_count)  # It would keep a wider one for good.
    for queue in task_consumer.queues:
        # Cancelling would delete an auto-delete queue.
        if not queue.auto_delete and (tag := task_consumer._active_tags.get(queue.name)):
            task_consumer.channel.basic_cancel(tag)
            del task_consumer._active_tags[queue.name]
    task_consumer.consume()
    consumer.qos.update()
