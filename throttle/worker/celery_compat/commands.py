"""Celery's remote commands that must know of throttled tasks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker import state as worker_state
from celery.worker.control import Panel, nok, ok

from throttle.errors import ThrottleError
from throttle.jobs.messages import stamp_tags

Subjects = tuple[list[str], list[str]]  # Task ids and tags.
Command = Callable[..., Any]


def is_revoked(app: Any, task_id: str, tags: list[str] | None) -> bool:
    """Whether this worker remembers a revoke of the job."""
    if task_id in worker_state.revoked:
        return True
    stamps = worker_state.revoked_stamps
    return bool(tags and stamps and not set(tags).isdisjoint(stamp_tags(app, stamps)))


def watch_commands(consumer: Any, on_revoke: Callable[[list[str], list[str]], None]) -> None:
    """Pass revokes on to the store. A worker itself forgets them in three hours."""
    consumer.throttle_on_revoke = on_revoke
    _wrap("revoke", "throttle_on_revoke", partial(_revoke, _ids))
    _wrap("terminate", "throttle_on_revoke", partial(_revoke, _ids))
    _wrap("revoke_by_stamped_headers", "throttle_on_revoke", partial(_revoke, _stamps))


def take_rate_limit_command(consumer: Any, on_command: Callable[[str, Any], str | None]) -> None:
    """`on_command` gets a task's name and a rate limit. It replies, or leaves that to Celery."""
    consumer.throttle_on_rate_limit = on_command
    _wrap("rate_limit", "throttle_on_rate_limit", _rate_limit)


def _wrap(name: str, mark: str, ours: Command) -> None:
    """The commands belong to the process, which may have workers that lack this `mark` too."""
    theirs = Panel.data[name]
    if hasattr(theirs, "knows_throttle"):
        return

    @wraps(theirs)
    def command(state: Any, **arguments: Any) -> Any:
        if hasattr(state.consumer, mark):
            return ours(theirs, state, arguments)
        return theirs(state, **arguments)

    vars(command)["knows_throttle"] = True
    Panel.data[name] = command


def _rate_limit(theirs: Command, state: Any, arguments: dict[str, Any]) -> Any:
    on_command = state.consumer.throttle_on_rate_limit
    try:
        reply = on_command(arguments["task_name"], arguments["rate_limit"])
    except ThrottleError as error:
        return nok(str(error))
    return ok(reply) if reply else theirs(state, **arguments)


def _revoke(
    subjects: Callable[[Any, dict[str, Any]], Subjects],
    theirs: Command,
    state: Any,
    arguments: dict[str, Any],
) -> Any:
    reply = theirs(state, **arguments)
    state.consumer.throttle_on_revoke(*subjects(state.app, arguments))
    return reply


def _ids(_: Any, arguments: dict[str, Any]) -> Subjects:
    return [str(task_id) for task_id in maybe_list(arguments["task_id"]) or []], []


def _stamps(app: Any, arguments: dict[str, Any]) -> Subjects:
    headers = arguments["headers"]
    if isinstance(headers, list):  # From the command line.
        headers = dict(header.split("=")[:2] for header in headers)
    return [], stamp_tags(app, headers)
