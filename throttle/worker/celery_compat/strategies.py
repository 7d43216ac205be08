"""A strategy is what Celery calls with each message of a task. It makes the task's request."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from celery.utils.imports import symbol_by_name
from celery.worker import state, strategy

from throttle.worker.celery_compat.events import received_with_eta


def has_own_strategy(task: Any) -> bool:
    return symbol_by_name(task.Strategy) is not strategy.default


def around_updates(consumer: Any, update: Callable[[Callable[[], None]], None]) -> None:
    """Celery builds its strategies on every connect and reload. Have `update` call that."""
    theirs = consumer.update_strategies
    consumer.update_strategies = lambda: update(theirs)


def take_requests(consumer: Any, submit: Callable[[Any], None]) -> None:
    """Have the strategies that are built from now on give their requests to `submit`."""
    consumer.on_task_request = submit


def take_messages(consumer: Any, task: str, receive: Callable[[Any], None]) -> None:
    consumer.strategies[task] = lambda message, *_, **__: receive(message)


def forget_request(request: Any) -> None:
    """Stop listing it as reserved or active."""
    state.task_ready(request)


class Requests:
    """Makes a job's request with Celery's own strategy, as if the broker had just delivered it."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._strategies: dict[str, Callable[..., Any]] = {}
        self._made: list[Any] = []

    def reset(self) -> None:
        self._strategies.clear()

    def make(
        self, task: str, message: Any, ack: Callable[..., None], reject: Callable[..., None]
    ) -> Any:
        """Return None if Celery found the job revoked or expired."""
        body = None if "task" in message.headers else message.payload  # Protocol 1.
        # The backlog has kept the time. Celery would wait for it again, after the permit.
        eta = message.headers.pop("eta", None)
        if isinstance(message.payload, dict):
            eta = message.payload.pop("eta", eta)
        elif not eta:
            message.headers["eta"] = None
        callbacks = self._consumer.on_task_message  # The autoscaler's among them.
        self._strategy(task)(message, body, ack, reject, callbacks)
        request = self._made.pop() if self._made else None
        if request and eta:
            request.request_dict["eta"] = eta
        return request

    def _strategy(self, task: str) -> Callable[..., Any]:
        if task not in self._strategies:
            consumer, app = self._consumer, self._consumer.app
            theirs = consumer.disable_rate_limits, consumer.on_task_request
            # The job has passed its `rate_limit` already, before it got its permit.
            consumer.disable_rate_limits, consumer.on_task_request = True, self._made.append
            try:
                with received_with_eta(consumer.event_dispatcher):
                    self._strategies[task] = app.tasks[task].start_strategy(app, consumer)
            finally:
                consumer.disable_rate_limits, consumer.on_task_request = theirs
        return self._strategies[task]
