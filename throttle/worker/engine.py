"""Joins the parts that throttle one worker, and takes them through its starts and stops.

Celery calls it from its loop, or in a shutdown from the main thread.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from throttle.jobs import progress
from throttle.settings import Settings
from throttle.store.connection.address import TIMEOUT
from throttle.store.poll import Session
from throttle.store.wire.placement import TaskSpec
from throttle.worker.celery_compat.bulk import take_in_bulk
from throttle.worker.celery_compat.commands import watch_commands
from throttle.worker.celery_compat.pool import Pool
from throttle.worker.celery_compat.rate_limits import watch_rate_limits
from throttle.worker.celery_compat.shutdown import guard_cold_shutdown
from throttle.worker.celery_compat.strategies import Requests, take_messages, take_requests
from throttle.worker.coordinator import Coordinator
from throttle.worker.dispatch.dispatcher import Dispatcher
from throttle.worker.dispatch.partitions import Partitions
from throttle.worker.loop.discards import Discards
from throttle.worker.loop.executor import Executor
from throttle.worker.loop.intake import Intake
from throttle.worker.loop.thread import HubLoop, Loop, ThreadLoop
from throttle.worker.news import News
from throttle.worker.policy.staleness import Staleness
from throttle.worker.specs import Specs


class Engine:
    def __init__(self, consumer: Any, settings: Settings) -> None:
        stores = settings.stores()
        session = Session(stores.main, settings.lease, settings.max_deliveries, settings.host)
        session.keeping = settings.keeping
        loop: Loop = HubLoop(consumer.hub) if consumer.hub else ThreadLoop()
        news, staleness = News(), Staleness(settings.lease)
        specs, requests, discards = Specs(consumer), Requests(consumer), Discards(consumer)
        coordinator = Coordinator(stores, settings, session.id, specs, news.bell)
        self._coordinator = coordinator
        partitions = Partitions(session, settings, coordinator, specs, news)

        self._intake = intake = Intake(consumer, specs, discards, news, loop)
        self._executor = executor = Executor(
            session.id, Pool(consumer), requests, specs, staleness, discards, news, loop
        )
        self._dispatcher = Dispatcher(
            partitions, coordinator, settings.lease, specs, staleness, intake, executor, news
        )
        self.loop = loop
        self._consumer, self._specs, self._requests, self._news = consumer, specs, requests, news
        self._has_started = self._is_closing = False

        take_requests(consumer, self._executor.submit)
        watch_commands(consumer, news.revoke)
        watch_rate_limits(consumer, self._dispatcher.set_rate_limits)
        guard_cold_shutdown(consumer)

    def set_specs(self, specs: dict[str, TaskSpec]) -> None:
        """Called after Celery has built its strategies, as it does on every reconnect."""
        self._specs.replace(specs)
        self._coordinator.locate()
        self._requests.reset()
        for name, spec in specs.items():
            if spec.throttled:
                take_messages(self._consumer, name, partial(self._intake.receive, name))

    def start(self) -> None:
        take_in_bulk(self._consumer, self._specs.is_throttled)
        self._executor.open()
        if not self._has_started:
            self._has_started = True
            self._dispatcher.start()

    def stop(self) -> None:
        """The broker has gone, or a shutdown has begun. Running jobs keep their leases."""
        # In a shutdown, acks can be sent until the pool has drained.
        if not self._is_closing:
            self._intake.forget()
        self._executor.close()
        self._news.wake()

    def close(self) -> None:
        """A shutdown has begun. Ack what the store has, or the broker would deliver it again."""
        progress.note_shutting_down()
        self._is_closing = True
        self._executor.close()
        self._dispatcher.retire(TIMEOUT if self._has_started else 0)
        self._send_acks()

    def shutdown(self) -> None:
        """The pool has drained, or been killed."""
        self._is_closing = True
        self._executor.close()
        if self._has_started:
            self._send_acks()
            self._dispatcher.stop(2 * TIMEOUT)
            self._send_acks()
        self.loop.close()

    def _send_acks(self) -> None:
        self.loop.drain()
        self._intake.send_acks()
