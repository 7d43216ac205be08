"""Takes held jobs out of the store for good: `purge`, `cancel` and `requeue`.

Each goes in bounded steps. A revoked job then waits in the store for a worker to tell its chord,
errbacks and events. If no worker will ever come for it, that is done here, so nothing is left.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from typing import Any

from throttle.client.republishing import MissingQueue, republisher
from throttle.client.targets import Directory
from throttle.errors import InvalidRule
from throttle.jobs.results import announce, show_revoked, stored_request
from throttle.rules.quantities import show
from throttle.settings import Settings
from throttle.store.admin import controls, reports
from throttle.store.admin.controls import Mover, Part
from throttle.store.admin.reports import Lane
from throttle.store.connection.script import Store
from throttle.store.stores import Stores
from throttle.store.wire.jobs import Job

logger = logging.getLogger("throttle")


def purge_parts(
    app: Any, stores: Stores, parts: list[Part], goes_on: Callable[[], bool]
) -> Iterator[int]:
    """Yield the number of jobs in each step."""
    for part in parts:
        for jobs in controls.purge(stores[part.partition], part):
            yield len(jobs)  # They are purged, even if the result backend now fails.
            for job in jobs:
                show_revoked(app, job)
            if not goes_on():
                return


def requeue_lanes(
    app: Any, stores: Stores, settings: Settings, lanes: list[Lane], queue: str | None
) -> Iterator[int]:
    """Yield the number of jobs in each step. A job leaves the store only once the broker has it."""
    by_queue: dict[str, list[Lane]] = {}
    for lane in lanes:
        by_queue.setdefault(queue or lane.queue, []).append(lane)
    missing = []
    for name, its_lanes in by_queue.items():
        try:
            with republisher(app, name) as republish:
                for lane in its_lanes:
                    yield from _requeue_lane(stores[lane.partition], settings, lane, republish)
        except MissingQueue:
            missing.append(show(name))
    if missing:
        raise InvalidRule(
            f"The broker has no queue {' or '.join(missing)}, so those jobs are still held. Any "
            "others were requeued. Name a queue for them with --queue, or queue= in Python."
        )


def _requeue_lane(
    store: Store, settings: Settings, lane: Lane, republish: Callable[[Job], None]
) -> Iterator[int]:
    with closing(Mover(store, settings.lease, settings.max_deliveries)) as mover:
        for jobs in mover.take(Part(lane.id)):
            sent = 0
            try:
                for job in jobs:
                    republish(job)
                    sent += 1
            finally:
                mover.release(jobs[:sent], "requeued")
                mover.release(jobs[sent:], "unused")
            yield sent


def announce_discarded(
    app: Any,
    store: Store,
    settings: Settings,
    tasks: Collection[str],
    is_left: Callable[[str, str], bool],
) -> None:
    """Tell Celery of these tasks' discarded jobs, for each queue and task that `is_left`."""
    left = [
        (queue.name, task)
        for queue, discarded in reports.queue_statuses(store, ())
        for task in discarded
        if task in tasks and is_left(queue.name, task)
    ]
    if not left:
        return
    with closing(Mover(store, settings.lease, settings.max_deliveries)) as mover:
        for queue, task in left:
            for jobs in mover.take_discarded(queue, task):
                for job in jobs:
                    _announce(app, job)
                mover.release(jobs, "ended")


def abandoned(known: Directory) -> Callable[[str, str], bool]:
    """Return a test of whether a task has left a queue, and is not just short of workers."""
    workers = known.workers()

    def has_left(queue: str, task: str) -> bool:
        if any(queue in each.queues and task in each.tasks for each in workers):
            return False
        is_elsewhere = any(queue in each.queues or task in each.tasks for each in workers)
        return is_elsewhere or known.route_of(task) != queue

    return has_left


def _announce(app: Any, job: Job) -> None:
    assert job.discard
    request = stored_request(app, job)
    if job.task in app.tasks:
        return announce(app.tasks[job.task], request, job.discard, lambda *_, **__: None)
    try:
        if job.discard.error:
            app.backend.mark_as_failure(request.id, job.discard.error, request=request)
        else:
            app.backend.mark_as_revoked(request.id, job.discard.reason, request=request)
    except Exception:  # As in `announce`: one job's fault must not strand the rest.
        logger.exception("Task %s[%s] has ended, but that was not recorded", job.task, request.id)
