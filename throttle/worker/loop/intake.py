"""The worker's side of the broker: throttled tasks' messages, their acks, and the prefetch window.

It runs on Celery's loop, but for the last section, which the dispatcher calls. Even then, it is the
loop that sends the acks.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from celery.exceptions import InvalidTaskError
from kombu.exceptions import ContentDisallowed, DecodeError

from throttle.jobs.messages import PLACE_HEADER, Call, read_call
from throttle.store.partitions import partitions_of
from throttle.store.poll import Dropped
from throttle.store.wire.jobs import Discard
from throttle.worker.celery_compat.acks import ack_all
from throttle.worker.celery_compat.commands import is_revoked
from throttle.worker.celery_compat.events import send_held
from throttle.worker.celery_compat.queues import queue_of
from throttle.worker.celery_compat.shutdown import is_shutting_down
from throttle.worker.celery_compat.window import Window
from throttle.worker.chord_keeper import note_chords
from throttle.worker.job import Arrival
from throttle.worker.loop.discards import Discards
from throttle.worker.loop.thread import Loop
from throttle.worker.news import BrokerLost, News
from throttle.worker.specs import Specs, as_invalid

# While the store is down or full, this many messages may wait in the worker on top of its
# prefetch, so that the ordinary tasks behind them still get through.
MOST_STUCK = 1000
SPARE = 24  # Room for the messages of quick jobs, which are granted and acked many at a time.
SPARE_FOR_A_WAY = 12  # The same, for each way of a shard whose jobs gather between its polls.


class Intake:
    def __init__(
        self, consumer: Any, specs: Specs, discards: Discards, news: News, loop: Loop
    ) -> None:
        self._consumer = consumer
        self._specs = specs
        self._discards = discards
        self._news = news
        self._loop = loop
        self._window = Window(consumer)
        self._is_stuck, self._spare = False, 0
        self._lock = threading.RLock()  # A cold shutdown runs callbacks inside a signal handler.
        self._owed: set[Any] = set()  # The messages that the store has yet to confirm.
        self._due: list[Any] = []  # Those whose ack waits for the loop.

    def receive(self, name: str, message: Any) -> None:
        call, app = self._read(name, message), self._consumer.app
        task = app.tasks[name]
        note_chords(app, call)
        send_held(self._consumer.event_dispatcher, task, call.fields)
        self._owed.add(message)
        try:
            arrival = self._arrival(task, message, call)
        except Exception as error:
            if isinstance(error.__cause__, SystemExit) and is_shutting_down():
                raise error.__cause__ from None  # A signal handler's exit, and not the selector's.
            discard = Discard("invalid", as_invalid(error))
            self._discard(name, message, call, discard)
            if not self._keep(name, message, call.fields["id"], discard):
                self.ack([message])
            return
        if is_revoked(app, arrival.job.task_id, arrival.job.tags):
            self._discard(name, message, call, Discard("revoked"), arrival.job.placement.partition)
            self.ack([message])
        else:
            self._pass_on(arrival)

    def _pass_on(self, arrival: Arrival) -> None:
        self._news.tell(arrival.job.placement.partition, arrival)
        if self.fills_window:
            self._news.wake_at(0)
        if self._is_stuck:
            self._make_room()
        self._window.wait_for_room()

    def _read(self, name: str, message: Any) -> Call:
        try:
            call = read_call(message)
            if not isinstance(call.embed, Mapping):
                raise ValueError("the third part of a task message must be a mapping")
        except Exception as error:
            discard = Discard("invalid", as_invalid(error))
            self._discards.of_unreadable(name, message, discard)
            # Celery acks or rejects it now, so nothing would bound how many wait for the store.
            if "id" in message.headers and not self._is_stuck:
                self._keep(name, message, message.headers["id"], discard)
            if isinstance(error, ContentDisallowed | DecodeError):
                raise  # Celery reports these three kinds. Any other would take the worker down.
            raise InvalidTaskError(str(error)) from error
        return call

    def _arrival(self, task: Any, message: Any, call: Call) -> Arrival:
        queue = queue_of(self._consumer.task_consumer, message)
        job = self._specs.new_job(task.name, queue, message, call)
        return Arrival(task.name, job, message, time.monotonic())

    def _discard(
        self, name: str, message: Any, call: Call, discard: Discard, partition: str | None = None
    ) -> None:
        """`partition` is None for a job that could not be placed."""
        spec, place = self._specs.by_task[name], call.fields.get(PLACE_HEADER)
        if partition is None:
            partition = partitions_of(spec.home)[0]
            if place:
                self._news.tell(None, Dropped(discard.reason, [], place))
        rules = [rule for rule, _ in spec.rules]
        self._news.tell(partition, Dropped(discard.reason, rules, place))
        self._discards.of_message(name, message, discard)

    def _keep(self, name: str, message: Any, task_id: object, discard: Discard) -> bool:
        """Send an invalid job to the store's failed jobs. Return whether it is on its way."""
        try:
            queue = queue_of(self._consumer.task_consumer, message)
            job = self._specs.invalid_job(name, queue, message, str(task_id), str(discard.error))
        except Exception:  # No job may be so large, or have such headers.
            return False
        self._pass_on(Arrival(name, job, message, time.monotonic()))
        return True

    def _refuse(self, refused: list[tuple[Arrival, Discard]]) -> None:
        for each, discard in refused:
            self._discards.of_message(each.task, each.message, discard)
        self.ack(each.message for each, _ in refused)

    def send_acks(self) -> None:
        with self._lock:
            due, self._due = self._due, []
        if due:
            ack_all(self._consumer, due)

    def _make_room(self) -> None:
        stuck = min(len(self._owed), MOST_STUCK) if self._is_stuck else 0
        self._window.make_room(stuck, self._spare)

    def forget(self) -> None:
        """The broker's connection has gone, and it will deliver again all that lacks an ack."""
        with self._lock:
            self._owed, self._due = set(), []
        self._news.tell(None, BrokerLost())
        self._is_stuck, self._spare = False, 0
        self._window.reset()

    # What the dispatcher calls, on its thread.

    @property
    def fills_window(self) -> bool:
        """If so, no more messages will come until an ack."""
        return 0 < self._window.size <= len(self._owed)

    def ack(self, messages: Iterable[Any]) -> None:
        """Ack those that are owed."""
        with self._lock:
            owed = [message for message in messages if message in self._owed]
            self._owed.difference_update(owed)
            self._due += owed
        if owed and self._loop.is_here:
            self.send_acks()
        elif owed:
            self._loop.post(self.send_acks)

    def refuse(self, refused: list[tuple[Arrival, Discard]]) -> None:
        """The store has ended these new jobs at once. Tell Celery, and then ack them."""
        self._loop.post(partial(self._refuse, refused))

    def fit_window(self, is_stuck: bool, is_streaming: bool, gathering: int) -> None:
        """`is_stuck` says that some partition takes no new jobs. So many others are `gathering`."""
        spare = SPARE * is_streaming + SPARE_FOR_A_WAY * gathering
        changed = (is_stuck, spare) != (self._is_stuck, self._spare)
        self._is_stuck, self._spare = is_stuck, spare
        if changed or is_stuck:
            self._loop.post(self._make_room)
