"""`Throttler.enqueue_many`: a burst goes straight into the store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from celery.backends.redis import RedisBackend

from throttle.client.enqueue.batches import Batches, Entry, Holder, Progress
from throttle.client.enqueue.capture import Capture, Publication, find_queue, publish
from throttle.client.enqueue.signatures import task_of
from throttle.client.routing import Router
from throttle.jobs.messages import Call, pack, read_call
from throttle.jobs.new_jobs import new_job
from throttle.rules.declarations import throttled_task
from throttle.store.placement import TaskSpec


@contextmanager
def reporting() -> Iterator[Progress]:
    """Whatever stops a burst says how far it got."""
    progress = Progress()
    try:
        yield progress
    except BaseException as error:
        vars(error).update(accepted=progress.accepted, uncertain=progress.uncertain)
        raise


def send_burst(
    app: Any, router: Router, signatures: Iterable[Any], patience: float, progress: Progress
) -> None:
    holder = Holder(app, router, patience, progress)
    with app.connection_for_write() as broker, Batches(holder) as batches:
        burst = Burst(app, broker, batches, progress)
        try:
            for signature in signatures:
                burst.add(signature)
        except Exception:
            batches.flush()  # The jobs before the bad one go in, as in a loop of `delay`.
            raise
        batches.flush()


class Burst:
    """Turns each signature into a job for the store or, failing that, a message for the broker."""

    def __init__(self, app: Any, broker: Any, batches: Batches, progress: Progress) -> None:
        self._app = app
        self._batches = batches
        self._progress = progress
        self._lowest_first = broker.transport.driver_type == "redis"
        # The Redis backend would subscribe to each result, which nobody here reads.
        self._capture = Capture(broker, lambda each: not isinstance(each, RedisBackend))
        self._specs: dict[str, TaskSpec] = {}
        self._queues: dict[tuple[str, str], str | None] = {}

    def add(self, signature: Any) -> None:
        task = task_of(self._app, signature, "enqueue_many")
        if not (spec := self._specs.get(task.name)):
            spec = self._specs[task.name] = TaskSpec(task.name, throttled_task(task))
        if not spec.throttled:
            self._batches.flush()
            self._progress.accepted.append(signature.apply_async().id)
            return
        result, publications = self._capture.build(task, signature)
        if queue := self._queue_of(publications):
            body, message = publications[0].body, publications[0].message()
            is_read = spec.throttled.declaration.pickers or not isinstance(body, tuple)
            # Selectors must see what a worker would decode. Nothing else reads the arguments.
            call = read_call(message) if is_read else Call(message.headers, *body)
            job = new_job(self._app, spec, queue, message, call, self._lowest_first)
            job.message = pack(message)
            self._batches.add(Entry(job, spec, message, publications[1:]))
        else:
            self._batches.flush()
            publish(self._app, publications)
            self._progress.accepted.append(result.id)

    def _queue_of(self, publications: list[Publication]) -> str | None:
        """Return None if only the broker can tell, or the task's own `apply_async` stepped in."""
        if not publications or any(each.is_task for each in publications[1:]):
            return None
        route = publications[0].route
        if route not in self._queues:
            self._queues[route] = find_queue(self._app, *route)
        return self._queues[route]
