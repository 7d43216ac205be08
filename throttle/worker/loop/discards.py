"""Tells Celery of jobs that will never run. It runs on Celery's loop."""

from __future__ import annotations

from typing import Any

from celery.app.task import Context

from throttle.jobs.results import announce, request_of, stored_request
from throttle.store.wire.jobs import Discard, Job
from throttle.worker.celery_compat.events import event_sender


class Discards:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer

    def of_message(self, task: str, message: Any, discard: Discard) -> None:
        self._announce(task, request_of(message), discard)

    def of_stored(self, job: Job, discard: Discard) -> None:
        self._announce(job.task, stored_request(self._consumer.app, job), discard)

    def of_unreadable(self, task: str, message: Any, discard: Discard) -> None:
        """Its signature may be what is wrong, so take nothing from it but where to answer."""
        if isinstance(task_id := message.headers.get("id"), str):
            reply_to = message.properties.get("reply_to")
            request = Context(id=task_id, task=task, reply_to=reply_to, delivery_info={})
            self._announce(task, request, discard)

    def _announce(self, name: str, request: Context, discard: Discard) -> None:
        task = self._consumer.app.tasks[name]
        announce(task, request, discard, event_sender(self._consumer.event_dispatcher, task))
