"""All that sending a job needs from outside: the store, the broker and the time."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from throttle.client.enqueue.capture import Publication
from throttle.client.enqueue.routes import find_queue
from throttle.client.enqueue.signatures import apply_async
from throttle.errors import BacklogFull, StoreUnavailable
from throttle.jobs.results import announce, request_of
from throttle.rules.declarations import throttled_task
from throttle.shards.routing import Router
from throttle.store.producers import Place
from throttle.store.wire.jobs import Discard, NewJob
from throttle.store.wire.placement import TaskSpec

SHORTEST_POLL, LONGEST_POLL = 0.005, 0.1


class Outlet:
    """Safe across threads and forks."""

    is_offline = False

    def __init__(self, app: Any, router: Router) -> None:
        self.app = app
        self.connection = app.connection_for_write()  # It is never opened.
        self.lowest_first = bool(self.connection.transport.driver_type == "redis")
        self.unused_places: set[Place] = set()
        self._router = router
        self._specs: dict[Any, TaskSpec] = {}  # By task.

    def spec(self, task: Any) -> TaskSpec:
        if task not in self._specs:
            self._specs[task] = TaskSpec(task.name, throttled_task(task))
        return self._specs[task]

    def queue_of(self, task: Any, publication: Publication) -> str | None:
        """Return None if only the broker can tell."""
        return find_queue(self.app, *publication.route)

    def hold(
        self, specs: Iterable[TaskSpec], jobs: Sequence[NewJob], is_last_try: bool
    ) -> tuple[int, Discard | None, dict[int, Discard]]:
        """It may take only the first of the jobs, if the rest belong in another partition."""
        return self._router.hold(specs, jobs, is_last_try)

    def reserve(
        self, spec: TaskSpec, job: NewJob, place: str, is_last_try: bool
    ) -> tuple[Place, Discard | None]:
        return self._router.reserve(spec, job, place, is_last_try)

    def free_unused_places(self) -> None:
        for place in list(self.unused_places):
            with suppress(StoreUnavailable):  # It lapses by itself.
                place.cancel()
            self.unused_places.discard(place)

    def apply_async(self, signature: Any) -> Any:
        """Send a task that has no rules."""
        return apply_async(signature)

    def publish(self, publications: Sequence[Publication]) -> None:
        if publications:
            with self.app.producer_or_acquire(publications[0].producer) as producer:
                for each in publications:
                    producer.publish(each.body, **each.options)

    def announce(self, task: str, message: Any, discard: Discard, producer: Any) -> None:
        """Tell Celery of a job that has merged as it came."""

        def send_event(kind: str, **fields: Any) -> None:
            if self.app.conf.task_send_sent_event:
                with (
                    self.app.producer_or_acquire(producer) as own,
                    self.app.events.Dispatcher(own.connection, channel=own.channel) as events,
                ):
                    events.send(kind, **fields)

        announce(self.app.tasks[task], request_of(message), discard, send_event)

    def now(self) -> float:
        return time.monotonic()

    def wait_for_room(
        self, refusal: BacklogFull, deadline: float, stopping: threading.Event
    ) -> None:
        wait = min(max(refusal.retry_after or LONGEST_POLL, SHORTEST_POLL), LONGEST_POLL)
        stopping.wait(min(wait, deadline - self.now()))
