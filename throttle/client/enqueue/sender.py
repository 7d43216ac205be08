"""The way of a job from its signature into the store.

The store judges a job as its message is published. There are two cases in which it cannot take the
message at that moment, and then it judges the job ahead and reserves a place for it: a task's own
`apply_async` may publish only later, and some routes are known to the broker alone.
"""

from __future__ import annotations

import threading
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from throttle.client.enqueue.bundles import Bundles
from throttle.client.enqueue.capture import Capture, Publication, forget, has_own_apply_async
from throttle.client.enqueue.holder import Entry, Holder, Progress, is_bounded
from throttle.client.enqueue.outlet import Outlet
from throttle.client.enqueue.signatures import task_of
from throttle.errors import StoreUnavailable
from throttle.jobs.messages import PLACE_HEADER, Call, read_call
from throttle.jobs.new_jobs import new_job
from throttle.store.producers import Place
from throttle.store.wire.placement import Placement


def send_one(
    outlet: Outlet, task: Any, signature: Any, patience: float, progress: Progress, **options: Any
) -> Any:
    """Return the job's result once it is accepted."""
    if not outlet.spec(task).throttled:
        return outlet.apply_async(signature)
    outlet.free_unused_places()
    try:
        return _Sending(outlet, task, patience, progress).send(signature, options)
    finally:
        outlet.free_unused_places()


def send_each(
    outlet: Outlet, signatures: Iterable[Any], patience: float, progress: Progress
) -> None:
    for signature in signatures:
        task = task_of(outlet.app, signature, "enqueue_many")
        own = Progress()  # A task's own apply_async may publish any number of messages.
        try:
            result = send_one(outlet, task, signature, patience, own, add_to_parent=False)
            own.accepted = [forget(result)]
        finally:
            progress.accepted += own.accepted[:1]
            progress.uncertain += own.uncertain


def send_burst(
    outlet: Outlet, signatures: Iterable[Any], patience: float, progress: Progress
) -> None:
    """Do what `send_each` does, with many jobs in each call of the store."""
    outlet.free_unused_places()
    built: list[Publication] = []

    @cache
    def capture_of(task: Any) -> Capture | None:
        """Return None for a task whose jobs cannot go in bundles."""
        if has_own_apply_async(task) or not outlet.spec(task).throttled:
            return None
        return Capture(task, built.append, outlet.connection, outlet.is_offline)

    with Bundles(Holder(outlet, patience, progress)) as bundles:
        try:
            for signature in signatures:
                task = task_of(outlet.app, signature, "enqueue_many")
                if not (capture := capture_of(task)):
                    bundles.flush()  # It must not run for a job that comes after a refused one.
                    send_each(outlet, [signature], patience, progress)
                    continue
                built.clear()
                forget(capture.apply(signature, add_to_parent=False))
                if queue := outlet.queue_of(task, built[0]):
                    bundles.add(_entry(outlet, task, built[0], queue, events=built[1:]))
                else:
                    bundles.flush()
                    sending = _Sending(outlet, task, patience, progress)
                    for publication in built:
                        sending.receive(publication)
        except Exception:
            bundles.flush()  # The jobs before the bad one go in, as in a loop of `delay`.
            raise
        bundles.flush()


def _entry(
    outlet: Outlet,
    task: Any,
    publication: Publication,
    queue: str,
    events: Sequence[Publication] = (),
) -> Entry:
    spec, body, message = outlet.spec(task), publication.body, publication.message()
    is_read = (spec.throttled and spec.throttled.declaration.pickers) or not isinstance(body, tuple)
    # Selectors must see what a worker would decode. Nothing else reads the arguments.
    call = read_call(message) if is_read else Call(message.headers, *body)
    job = new_job(outlet.app, spec, queue, message, call, outlet.lowest_first)
    return Entry(job, spec, message, publication.producer, events)


class _Sending:
    """One job. A refusal is raised through its `apply_async`, as a broker's error would be."""

    def __init__(self, outlet: Outlet, task: Any, patience: float, progress: Progress) -> None:
        self._outlet = outlet
        self._task = task
        self._progress = progress
        self._holder = Holder(outlet, patience, progress)
        self._place_id = uuid.uuid4().hex
        self._place: Place | None = None  # While it is reserved, and no message has used it.
        self._foreseen: Placement | None = None  # What the place is for.
        self._is_accepted = False  # Whether the caller has been told so.

    def send(self, signature: Any, options: dict[str, Any]) -> Any:
        outlet, task = self._outlet, self._task
        if has_own_apply_async(task) and is_bounded(outlet.spec(task)):
            self._reserve_ahead(signature)
        capture = Capture(task, self.receive, outlet.connection, outlet.is_offline)
        try:
            result = capture.apply(signature, self._place_id, self._give_up_place, **options)
        except BaseException:
            self._give_up_place()
            raise
        self._is_accepted = True
        return result

    def receive(self, publication: Publication) -> None:
        outlet, task = self._outlet, self._task
        if not publication.is_task:
            return outlet.publish([publication])
        queue = outlet.queue_of(task, publication)
        entry = _entry(outlet, task, publication, queue or outlet.app.conf.task_default_queue)
        if self._foreseen and not _is_alike(self._foreseen, entry.job.placement):
            self._give_up_place()
            outlet.free_unused_places()
        if self._place or self._is_accepted:
            entry.job.place = self._place_id
        if queue:
            self._hold(entry, publication)
        else:
            self._send_by_broker(entry, publication)
        self._place = self._foreseen = None

    def _reserve_ahead(self, signature: Any) -> None:
        """A full backlog stops the job before its `apply_async` has taken a lock or made a plan."""
        outlet, task, built = self._outlet, self._task, list[Publication]()
        entry = None
        with suppress(Exception):  # Its own apply_async may mend the arguments, or raise the same.
            Capture(task, built.append, outlet.connection, outlet.is_offline).preview(signature)
            queue = outlet.queue_of(task, built[0])
            entry = _entry(outlet, task, built[0], queue or outlet.app.conf.task_default_queue)
        if entry:
            self._place = self._holder.reserve(entry, self._place_id)
            self._foreseen = entry.job.placement

    def _hold(self, entry: Entry, publication: Publication) -> None:
        try:
            self._holder.hold([entry])
        except StoreUnavailable:
            if not self._is_accepted:
                raise
            self._send_by_broker(entry, publication)  # Nobody is there to send it again.

    def _send_by_broker(self, entry: Entry, publication: Publication) -> None:
        if is_bounded(entry.spec) and not entry.job.place:
            entry.job.may_merge = False  # Its queue is only a guess.
            self._place = self._holder.reserve(entry, self._place_id)
        publication.options["headers"][PLACE_HEADER] = self._place_id
        try:
            self._outlet.publish([publication])
        except BaseException:
            self._give_up_place()
            self._outlet.free_unused_places()
            raise
        self._progress.accepted.append(entry.job.task_id)

    def _give_up_place(self) -> None:
        """The garbage collector calls this after a rollback, so it must not call the store."""
        place, self._place = self._place, None
        if place:
            self._outlet.unused_places.add(place)
            if self._is_accepted:
                threading.Thread(target=self._outlet.free_unused_places, daemon=True).start()


def _is_alike(one: Placement, other: Placement) -> bool:
    return (one.lane, one.line, one.costs) == (other.lane, other.line, other.costs)
