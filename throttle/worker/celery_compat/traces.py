"""The call of Celery's tracer that a request hands to the pool, and what the pool answers."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import states
from celery.app.task import Context
from celery.exceptions import BackendGetMetaError, WorkerLostError
from celery.worker import state
from kombu.serialization import loads, prepare_accept_content


def is_active(request: Any) -> bool:
    """Celery strikes a request off as it terminates it, before any I/O lets a greenlet die."""
    return request in state.active_requests


def as_worker_lost(why: str) -> Any:
    """Return what a pool gives a request whose process has died."""
    try:
        raise WorkerLostError(why)
    except WorkerLostError:
        return ExceptionInfo()


class Trace:
    """Decodes its message at once, since a batch needs all its jobs' arguments before any runs."""

    def __init__(self, task: Any, tracer: Callable[..., Any], *call: Any) -> None:
        name, task_id, request, body, content_type, content_encoding = call
        if content_type:
            accept = prepare_accept_content(task.app.conf.accept_content)
            body = loads(body, content_type, content_encoding, accept=accept)
        self.arguments = body[0], body[1], request
        self._task, self._id, self._request = task, task_id, request
        self._tracer, self._call = tracer, (name, task_id, request, body, None, None)
        self._body = body

    @property
    def hostname(self) -> str:
        return str(self._request["hostname"])

    def new_request(self) -> Context:
        """Return what the tracer will make for `task.request`."""
        args, kwargs, embedded = self._body
        fields = {**self._request, "is_eager": False, **(embedded or {})}
        return Context(fields, args=args, kwargs=kwargs, called_directly=False)

    def run(self) -> Any:
        return self._tracer(*self._call)

    def is_duplicate(self) -> bool:
        """Whether the tracer will skip it, under `worker_deduplicate_successful_tasks`."""
        task, app = self._task, self._task.app
        if not (
            (self._request.get("delivery_info") or {}).get("redelivered")
            and app.conf.worker_deduplicate_successful_tasks
            and (app.conf.task_acks_late or task.acks_late)
            and app.backend.persistent
        ):
            return False
        try:
            return bool(app.AsyncResult(self._id).state == states.SUCCESS)
        except BackendGetMetaError:
            return False

    def note_started(self) -> None:
        """Under `track_started`, do now what the tracer will do only after the body has run."""
        task, request = self._task, self._request
        if task.track_started and not (task.ignore_result or request.get("ignore_result")):
            where = {"pid": os.getpid(), "hostname": request.get("hostname")}
            task.backend.store_result(self._id, where, states.STARTED, request=Context(request))
