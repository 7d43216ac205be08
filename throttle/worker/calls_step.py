"""The consumer bootstep for what is no job: direct calls, maps, and the chords that wait."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from celery import bootsteps
from celery.app import app_or_default

from throttle.client.direct_calls import Site, current_site, locate_calls
from throttle.client.maps import run_map
from throttle.errors import InvalidRule
from throttle.jobs.batches import hidden_with_batch
from throttle.jobs.chord_unlock import unlock_or_fail
from throttle.jobs.chords import can_keep
from throttle.rules.declarations import throttled_tasks
from throttle.rules.hiding import with_hidden_arguments
from throttle.settings import is_enabled
from throttle.store.connection.address import TIMEOUT
from throttle.worker.adoption import adopt_tasks
from throttle.worker.celery_compat.builtins import wrap_body
from throttle.worker.celery_compat.chords import fail_chords_without_counter
from throttle.worker.celery_compat.task_stack import is_on_celerys_thread, running_requests
from throttle.worker.chord_keeper import ChordKeeper
from throttle.worker.hidden_tasks import has_run_hidden_task, watch_hidden_tasks


class Calls(bootsteps.StartStopStep):  # type: ignore[misc]
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer: Any, **options: Any) -> None:
        super().__init__(consumer, **options)
        self._app = consumer.app
        self._pid = os.getpid()
        self._loop: int | None = None  # Its thread, once it runs.
        self._keeper: ChordKeeper | None = None
        self._has_stopped = False
        self.enabled = _is_enabled(self._app)
        _wrap_builtins(self._app, consumer.hostname)  # A map may have been sent again before.
        locate_calls(self._find_site if self.enabled else lambda: None)
        if self.enabled:
            watch_hidden_tasks()

    def start(self, consumer: Any) -> None:
        app, self._loop = self._app, threading.get_ident()
        if not self._keeper and throttled_tasks(app.tasks) and can_keep(app.backend):
            self._keeper = ChordKeeper(app)
            self._keeper.start()

    def shutdown(self, consumer: Any) -> None:
        # As in a test, the worker may be only one thread of a process that goes on.
        self._has_stopped = self._loop != threading.main_thread().ident
        if self._keeper:
            self._keeper.stop(TIMEOUT)

    def _find_site(self) -> Site | None:
        requests = running_requests()
        if os.getpid() != self._pid or not all(each.is_eager for each in requests):
            return _site(self._app, True, requests)
        thread = threading.current_thread()
        if self._loop is None or self._has_stopped:
            return None
        is_loop = threading.get_ident() == self._loop
        if is_loop or is_on_celerys_thread() or thread.name.startswith("throttle-"):
            return _site(self._app, False, requests)
        return None if thread is threading.main_thread() else _site(self._app, True, requests)


def enter_pool_process(hostname: str | None) -> None:
    """A spawned process has inherited nothing. The solo pool is no process, and gives no name."""
    app = app_or_default()
    if hostname and not current_site():
        _wrap_builtins(app, hostname)
        if _is_enabled(app):
            adopt_tasks(app, hostname)
            locate_calls(lambda: _site(app, True, running_requests()))
            watch_hidden_tasks()


def _is_enabled(app: Any) -> bool:
    with suppress(InvalidRule):  # The other step reports that.
        return is_enabled(app)
    return False


def _site(app: Any, may_wait: bool, requests: Sequence[Any]) -> Site:
    headers: dict[str, Any] = {}
    for request in requests:
        headers |= (request.headers or {}) if request.is_eager else vars(request)
    if all(each.is_eager for each in requests) and has_run_hidden_task():
        return Site(app, may_wait, with_hidden_arguments(headers))
    return Site(app, may_wait, hidden_with_batch(headers))


def _wrap_builtins(app: Any, hostname: str) -> None:
    wrap_body(app, "celery.map", _map, hostname)
    wrap_body(app, "celery.starmap", _starmap, hostname)
    wrap_body(app, "celery.chord_unlock", unlock_or_fail, hostname)
    fail_chords_without_counter()


def _map(mapper: Any, _theirs: Callable[..., Any], task: Any, it: Sequence[Any]) -> list[Any]:
    return run_map(mapper, task, it, unpacks=False)


def _starmap(mapper: Any, _theirs: Callable[..., Any], task: Any, it: Sequence[Any]) -> list[Any]:
    return run_map(mapper, task, it, unpacks=True)
