"""Ends a job that will never run in a Celery state, as Celery would have."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.exceptions import TaskRevokedError
from kombu import Message
from kombu.serialization import prepare_accept_content

from throttle.errors import RateLimited
from throttle.jobs.messages import read_call, unpack
from throttle.store.wire.jobs import Discard, Job

logger = logging.getLogger("throttle")
SendEvent = Callable[..., object]


def request_of(message: Message) -> Context:
    call = read_call(message)
    return Context(
        {**call.fields, **call.embed},
        args=call.args,
        kwargs=call.kwargs,
        called_directly=False,
        properties=message.properties,
        reply_to=message.properties.get("reply_to"),
        correlation_id=message.properties.get("correlation_id"),
        delivery_info={**message.delivery_info, "priority": message.properties.get("priority")},
    )


def stored_request(app: Any, job: Job) -> Context:
    """Return as much of a held job's request as can be read: at least its id."""
    request = Context(id=job.task_id, task=job.task, delivery_info={})
    with suppress(Exception):
        message = unpack(job.message, prepare_accept_content(app.conf.accept_content))
        request.update(message.headers, reply_to=message.properties.get("reply_to"))
        request = request_of(message)
    return request


def show_revoked(app: Any, job: Job) -> None:
    """Make the result read REVOKED now. A worker tells the chord later, and only once."""
    task, request = app.tasks.get(job.task), stored_request(app, job)
    if task is None or _stores_errors(task, request):
        error = TaskRevokedError("revoked")
        (task or app).backend.store_result(request.id, error, states.REVOKED, request=request)


def _stores_errors(task: Any, request: Context) -> bool:
    ignored = vars(request).get("ignore_result")
    ignored = task.ignore_result if ignored is None else ignored
    return bool(not ignored or task.store_errors_even_if_ignored)


def announce(task: Any, request: Context, discard: Discard, send_event: SendEvent) -> None:
    """Tell the result backend, the chord, errbacks, signals and events. Faults are logged."""
    store_result = _stores_errors(task, request)
    task.request_stack.push(request)
    try:
        if discard.error:
            _fail(task, request, discard.error, store_result, send_event)
        elif discard.into != request.id:  # A repeat may reuse the id of the job that will run.
            _revoke(task, request, discard, store_result, send_event)
    except Exception:
        logger.exception(
            "Task %s[%s] %s, but that was not recorded", task.name, request.id, discard
        )
    finally:
        task.request_stack.pop()


def _fail(
    task: Any, request: Context, error: Exception, store_result: bool, send_event: SendEvent
) -> None:
    try:
        raise error
    except Exception:
        info = ExceptionInfo()
    is_expected = isinstance(error, task.throws)
    if not is_expected:
        _tell_sentry(task, request, error)
    # With the exception attached, a Sentry that makes events of logs sees that it has this one.
    attached = type(error), error, None
    level = logging.INFO if is_expected else logging.ERROR  # As Celery does.
    logger.log(
        level, "Task %s[%s] will not run: %s", task.name, request.id, error, exc_info=attached
    )
    try:
        task.backend.mark_as_failure(
            request.id, error, info.traceback, request=request, store_result=store_result
        )
    except RateLimited as refusal:  # Celery calls an errback right here, where it may not wait.
        logger.error("An errback of %s[%s] did not run: %s", task.name, request.id, refusal)
    send_event("task-failed", uuid=request.id, exception=repr(error), traceback=info.traceback)
    task.on_failure(error, request.id, request.args, request.kwargs, info)
    signals.task_failure.send(
        sender=task,
        task_id=request.id,
        exception=error,
        args=request.args,
        kwargs=request.kwargs,
        traceback=error.__traceback__,
        einfo=info,
    )
    task.after_return(states.FAILURE, error, request.id, request.args, request.kwargs, None)


def _tell_sentry(task: Any, request: Context, error: Exception) -> None:
    """Sentry's Celery integration sees only what a task's body raises, and this body never runs."""
    if sentry := sys.modules.get("sentry_sdk"):
        sentry.capture_exception(
            error,
            tags={"celery_task_id": request.id, "celery_task_name": task.name},
            fingerprint=[type(error).__name__, task.name],  # They all have the same traceback.
        )


def _revoke(
    task: Any, request: Context, discard: Discard, store_result: bool, send_event: SendEvent
) -> None:
    reason = f"merged into {discard.into}" if discard.into else discard.reason
    logger.info("Discarding task %s[%s]: %s", task.name, request.id, reason)
    details = {"terminated": False, "signum": None, "expired": reason == "expired"}
    send_event("task-revoked", uuid=request.id, **details)
    task.backend.mark_as_revoked(request.id, reason, request=request, store_result=store_result)
    signals.task_revoked.send(task, request=request, **details)
