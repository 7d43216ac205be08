"""Has Celery build a task's message, and keeps it from the broker."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

from celery import Task
from celery.backends.base import Backend
from celery.backends.redis import RedisBackend
from kombu import Message
from kombu.serialization import dumps

from throttle.jobs.messages import PLACE_HEADER
from throttle.rules.hiding import with_hidden_arguments

_active: ContextVar[Capture | None] = ContextVar("throttle_capture", default=None)


class Publication(NamedTuple):
    """The arguments of one call of kombu's `Producer.publish`."""

    body: Any
    options: dict[str, Any]
    producer: Any = None  # The one that Celery has taken from its pool for this, if any.

    @property
    def is_task(self) -> bool:
        """Otherwise it is a `task-sent` event."""
        return "correlation_id" in self.options

    @property
    def route(self) -> tuple[str, str]:
        exchange = self.options["exchange"]
        return getattr(exchange, "name", exchange) or "", self.options["routing_key"] or ""

    def message(self) -> Message:
        """Return what a worker would receive."""
        options = self.options
        content_type, encoding, body = dumps(self.body, options["serializer"])
        properties = {
            name: value
            for name, value in options.items()
            if value is not None and name not in _FOR_KOMBU
        }
        properties.setdefault("priority", 0)
        if isinstance(mode := properties.get("delivery_mode"), str):
            properties["delivery_mode"] = 1 if mode == "transient" else 2
        exchange, routing_key = self.route
        return Message(
            body,
            headers=options["headers"],
            properties=properties,
            delivery_info={"exchange": exchange, "routing_key": routing_key},
            content_type=content_type,
            content_encoding=encoding,
            accept={content_type},
        )


_FOR_KOMBU = frozenset(
    """exchange routing_key serializer compression headers declare expiration mandatory immediate
    retry retry_policy timeout confirm_timeout""".split()  # noqa: SIM905
)


def has_own_apply_async(task: Any) -> bool:
    """Such a task may take a lock, change the message, send it later or not send it at all."""
    definer = next(each for each in (task, *type(task).__mro__) if "apply_async" in vars(each))
    return definer is not Task


class Capture:
    """One call of a task's `apply_async`. What that publishes goes to `receive`, even later on.

    `connection` is a broker's, and is never opened. An `offline` call has no result backend.
    """

    def __init__(
        self, task: Any, receive: Callable[[Publication], None], connection: Any, offline: bool
    ) -> None:
        self.task = task
        self.receive = receive
        self.connection = connection
        self.offline = offline
        self.is_preview = False
        self._has_own_apply_async = has_own_apply_async(task)
        _intercept(task.app)

    def apply(
        self,
        signature: Any,
        place: str | None = None,
        on_forgotten: Callable[[], object] | None = None,
        **options: Any,
    ) -> Any:
        """Return the task's result. `on_forgotten` is called once no more messages can follow."""
        task, options = self.task, {**signature.options, **options}
        task_id = options["task_id"] = options.get("task_id") or str(uuid.uuid4())
        if self._has_own_apply_async:
            mark = _Mark(place or task_id)
            mark.capture = self
            options["headers"] = {**(options.get("headers") or {}), PLACE_HEADER: mark}
            if on_forgotten:
                weakref.finalize(mark, on_forgotten).atexit = False
        else:
            options["producer"] = _Producer(self, None)
        result = _under(self, task.apply_async, signature.args, signature.kwargs, **options)
        return task.AsyncResult(task_id) if result is None else result

    def preview(self, signature: Any) -> None:
        """Pass on the message as Celery's own `apply_async` builds it, with no signal or result."""
        self.is_preview = True
        options = {**signature.options, "producer": _Producer(self, None), "add_to_parent": False}
        if options.get("argsrepr") is not None or options.get("kwargsrepr") is not None:
            options["headers"] = with_hidden_arguments(options.get("headers") or {})
        forget(
            _under(self, Task.apply_async, self.task, signature.args, signature.kwargs, **options)
        )


def forget(result: Any) -> str:
    """Return a result's id. Otherwise it would call its backend when it is collected."""
    if hasattr(result, "backend"):
        result.backend = None
    return str(getattr(result, "id", result))


class _Mark(str):
    """A header's value, by which a message that is sent later, as on commit, finds its capture.

    A copy is plain text. Its message goes by the broker, and a worker knows that it was accepted.
    """

    capture: Capture

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return str, (str(self),)


class _Producer:
    """Stands in for a kombu producer."""

    def __init__(self, capture: Capture, real: Any) -> None:
        self.connection = capture.connection
        self.real = real
        self._receive = capture.receive

    def publish(self, body: Any, **options: Any) -> None:
        self._receive(Publication(body, options, self.real))


def _under(capture: Capture | None, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Make a call during which `capture` is the active one."""
    token = _active.set(capture)
    try:
        return call(*args, **kwargs)
    finally:
        _active.reset(token)


def _intercept(app: Any) -> None:
    """A task's own `apply_async` need not pass on a `producer`, but it cannot avoid these two."""
    amqp, backend = app.amqp, app.backend
    if getattr(amqp.send_task_message, "func", None) is not _send_task_message:
        amqp.send_task_message = partial(_send_task_message, amqp.send_task_message)
    if "on_task_call" not in vars(backend):
        backend.on_task_call = partial(_on_task_call, backend)


def _send_task_message(
    send: Callable[..., Any], producer: Any, name: str, message: Any, *args: Any, **options: Any
) -> Any:
    given = options.get("headers") or {}
    mark = given.get(PLACE_HEADER)
    capture = mark.capture if isinstance(mark, _Mark) else _active.get()
    real = producer.real if isinstance(producer, _Producer) else producer
    if not capture or capture.task.name != name:
        return send(producer, name, message, *args, **options)
    options["headers"] = {key: given[key] for key in given if key != PLACE_HEADER}
    if capture.is_preview:
        return capture.receive(_previewed(capture.task, message, options))
    # What a signal's handler sends is not this job.
    return _under(None, send, _Producer(capture, real), name, message, *args, **options)


def _previewed(task: Any, message: Any, options: dict[str, Any]) -> Publication:
    queue = getattr(options.get("queue"), "name", None) or task.app.conf.task_default_queue
    return Publication(
        message.body,
        {
            "exchange": "",
            "routing_key": queue,
            "serializer": options.get("serializer") or task.serializer,
            "priority": options.get("priority"),
            "headers": {**message.headers, **options["headers"]},
        },
    )


def _on_task_call(backend: Any, producer: Any, task_id: str) -> None:
    """The Redis backend would subscribe to the result. It does that anyway when someone waits."""
    capture, prepare = _active.get(), type(backend).on_task_call
    if not capture or prepare is Backend.on_task_call:  # That one needs no real producer.
        prepare(backend, producer, task_id)
    elif not (capture.offline or capture.is_preview or isinstance(backend, RedisBackend)):
        real = None if isinstance(producer, _Producer) else producer
        with backend.app.producer_or_acquire(real) as real:
            prepare(backend, real, task_id)
