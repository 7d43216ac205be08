"""Reads throttled tasks' messages as the broker delivers them, on the worker's loop."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from celery.exceptions import InvalidTaskError
from kombu.exceptions import ContentDisallowed, DecodeError

from throttle.jobs.messages import RESERVATION_HEADER, Call, read_call
from throttle.store.jobs import Discard
from throttle.store.partitions import partitions_of
from throttle.store.session import Dropped
from throttle.worker.celery_compat.commands import is_revoked
from throttle.worker.celery_compat.events import send_held
from throttle.worker.celery_compat.queues import queue_of
from throttle.worker.celery_compat.shutdown import is_shutting_down
from throttle.worker.chord_keeper import note_chords
from throttle.worker.job import Arrival
from throttle.worker.loop.acks import Acks
from throttle.worker.loop.discards import Discards
from throttle.worker.loop.inbox import Inbox
from throttle.worker.news import Outbox
from throttle.worker.specs import Specs, as_invalid


@dataclass
class Intake:
    consumer: Any
    specs: Specs
    inbox: Inbox
    acks: Acks
    discards: Discards
    outbox: Outbox

    def receive(self, name: str, message: Any) -> None:
        call, app = self._read(name, message), self.consumer.app
        task = app.tasks[name]
        note_chords(app, call)
        send_held(self.consumer.event_dispatcher, task, call.fields)
        self.acks.owe(message)
        try:
            arrival = self._arrival(task, message, call)
        except Exception as error:
            if isinstance(error.__cause__, SystemExit) and is_shutting_down():
                raise error.__cause__ from None  # A signal handler's exit, and not the selector's.
            self._discard(name, message, call, Discard("invalid", as_invalid(error)))
            return
        if is_revoked(app, arrival.job.task_id, arrival.job.tags):
            self._discard(name, message, call, Discard("revoked"), arrival.job.placement.partition)
        else:
            self.inbox.add(arrival)

    def _read(self, name: str, message: Any) -> Call:
        try:
            call = read_call(message)
            if not isinstance(call.embed, Mapping):
                raise ValueError("the third part of a task message must be a mapping")
        except Exception as error:
            self.discards.of_unreadable(name, message, Discard("invalid", as_invalid(error)))
            if isinstance(error, ContentDisallowed | DecodeError):
                raise  # Celery reports these three kinds. Any other would take the worker down.
            raise InvalidTaskError(str(error)) from error
        return call

    def _arrival(self, task: Any, message: Any, call: Call) -> Arrival:
        queue = queue_of(self.consumer.task_consumer, message)
        job = self.specs.new_job(task.name, queue, message, call)
        return Arrival(task.name, job, message, time.monotonic())

    def _discard(
        self, name: str, message: Any, call: Call, discard: Discard, partition: str | None = None
    ) -> None:
        """`partition` is None for a job that could not be placed."""
        spec, reservation = self.specs.by_task[name], call.fields.get(RESERVATION_HEADER)
        if partition is None:
            partition = partitions_of(spec.home)[0]
            if reservation:
                self.outbox.drop_everywhere(Dropped(discard.reason, [], reservation))
        rules = [rule for rule, _ in spec.rules]
        self.outbox.drop(partition, Dropped(discard.reason, rules, reservation))
        self.discards.of_message(name, message, discard)
        self.acks.ack([message])
