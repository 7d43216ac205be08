"""The consumer bootstep that installs the throttler in a worker which needs it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from celery import bootsteps

from throttle.errors import InvalidRule, ThrottleError
from throttle.jobs import progress
from throttle.rules.declarations import throttled_tasks
from throttle.settings import is_enabled, read_settings
from throttle.store.admin.reports import throttles_any
from throttle.store.connection import linker
from throttle.store.wire.placement import TaskSpec
from throttle.worker.adoption import adopt_in_worker, adopt_tasks
from throttle.worker.celery_compat.pool import import_in_spawned, is_spawned
from throttle.worker.celery_compat.strategies import around_updates
from throttle.worker.checks import check
from throttle.worker.engine import Engine

logger = logging.getLogger("throttle")


class Throttle(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self.engine: Engine | None = None
        self._consumer = consumer
        self._is_running = False
        try:
            self.enabled = is_enabled(consumer.app)
            warnings = check(consumer.app) if self.enabled else []
            if self.enabled:
                adopt_in_worker(consumer)
        except InvalidRule as error:  # Stop before connecting, with the cause and no traceback.
            logger.critical("InvalidRule: %s", error)
            raise SystemExit(1) from error
        for warning in warnings:
            logger.warning(warning)
        if self.enabled:
            progress.share(is_spawned(consumer))  # The pool has not started yet.
            if is_spawned(consumer):
                import_in_spawned(consumer.app, "throttle.jobs.runtime")
            for grows in (False, True):  # Or it would be done while jobs and leases wait.
                linker.assemble(grows)
            around_updates(consumer, self._update)

    def _update(self, theirs: Callable[[], None]) -> None:
        """Celery builds its strategies on every connect, and when tasks are reloaded."""
        consumer, app = self._consumer, self._consumer.app
        adopt_tasks(app, consumer.hostname)
        throttled = throttled_tasks(app.tasks)
        is_new = not self.engine and bool(throttled or self._was_throttled())
        if is_new:
            self.engine = Engine(consumer, read_settings(app))
        theirs()
        if self.engine:
            self.engine.set_specs({name: TaskSpec(name, throttled.get(name)) for name in app.tasks})
            if is_new and self._is_running:
                self.register_with_event_loop(consumer, consumer.hub)
                self.engine.start()

    def _was_throttled(self) -> bool:
        """Whether a deploy has just removed the last decorator, perhaps with jobs still held."""
        try:
            app = self._consumer.app
            return throttles_any(read_settings(app).store(), app.tasks)
        except ThrottleError:  # A worker with no throttled task needs no store.
            return False

    def register_with_event_loop(self, consumer: Any, hub: Any) -> None:
        if self.engine:
            self.engine.loop.attach()

    def start(self, consumer: Any) -> None:
        self._is_running = True
        if self.engine:
            self.engine.start()

    def stop(self, consumer: Any) -> None:
        self._is_running = False
        if self.engine:
            self.engine.stop()

    def close(self, consumer: Any) -> None:
        if self.engine:
            self.engine.close()

    def shutdown(self, consumer: Any) -> None:
        if self.engine:
            self.engine.shutdown()
