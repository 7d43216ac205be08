"""Stamps a task's message as it is published, since several workers bring jobs in out of order.

The header reads `<microseconds in hex> <machine>`, then ` awaited` if the job's result is that of a
canvas or of the task that it replaces, and then ` hidden` if the producer gave an `argsrepr` or a
`kwargsrepr` of its own.
"""

from __future__ import annotations

import re
import socket
import time
import zlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

from celery._state import _get_active_apps, get_current_app, get_current_task
from celery.signals import before_task_publish
from celery.utils.saferepr import saferepr

from throttle.errors import InvalidRule
from throttle.rules.configured import configured
from throttle.rules.declarations import ATTRIBUTE

HEADER = "throttle_sent"
_FORM = re.compile(r"([0-9a-f]{1,13}) (\w{1,16})( awaited)?( hidden)?", re.ASCII)

# What tells the Unix time, in place of this machine's clock. A simulation sets it.
clock: ContextVar[Callable[[], float] | None] = ContextVar("throttle_clock", default=None)


class Stamp(NamedTuple):
    sent: int  # Microseconds, by the clock of the machine.
    machine: str
    is_awaited: bool = False
    hides_arguments: bool = False

    def __str__(self) -> str:
        marks = " awaited" * self.is_awaited + " hidden" * self.hides_arguments
        return f"{self.sent:x} {self.machine}{marks}"


class _WallClock:
    """Once it has stepped back, its stamps cannot be compared with the earlier ones."""

    def __init__(self) -> None:
        self._latest = 0.0
        self.stepped_back_at = 0.0

    def read(self) -> int:
        before = self._latest  # First, since another thread may read a later time meanwhile.
        now = self._latest = (clock.get() or time.time)()
        if now < before:
            self.stepped_back_at = before
        return round(now * 1e6)


_wall_clock = _WallClock()


def read_stamp(headers: Mapping[str, Any] | None) -> Stamp | None:
    text = (headers or {}).get(HEADER)
    found = _FORM.fullmatch(text) if isinstance(text, str) else None
    return Stamp(int(found[1], 16), found[2], bool(found[3]), bool(found[4])) if found else None


def install() -> None:
    before_task_publish.connect(_stamp, weak=False, dispatch_uid="throttle.stamp")


def _stamp(sender: str, body: Any, headers: dict[str, Any], **_: Any) -> None:
    # The signal does not say which app sends. `app.tasks` would finalize one.
    known = [app._tasks[sender] for app in list(_get_active_apps()) if sender in app._tasks]
    throttled = [task for task in known if _may_be_throttled(task)]
    app = (throttled or known)[0].app if known else get_current_app()
    fields = body if isinstance(body, Mapping) else headers  # Protocol 1 has them in the body.
    is_hidden = fields is headers and _has_own_repr(app, body, headers)
    if known and not (throttled or is_hidden):  # Any task may give its arguments to `acquire`.
        return
    if fields.get("retries"):
        stamp = read_stamp(headers) or _of_running_job(fields.get("id")) or Stamp(0, "unknown")
    else:  # Any stamp that it has came with its parent's headers.
        now = _wall_clock.read()
        machine = _machine(app, _wall_clock.stepped_back_at)
        stamp = Stamp(now, machine, _is_awaited(fields.get("id")))
    if is_hidden:
        stamp = stamp._replace(hides_arguments=True)
    headers[HEADER] = str(stamp)


def _may_be_throttled(task: Any) -> bool:
    try:
        return bool(hasattr(task.run, ATTRIBUTE) or configured(task))
    except InvalidRule:  # The worker and `check` report it.
        return True


def _of_running_job(task_id: str | None) -> Stamp | None:
    """A retry that is given `headers=` loses those of its first sending."""
    task = get_current_task()
    request = task.request if task else None
    return read_stamp(request.headers) if request and request.id == task_id else None


def _is_awaited(task_id: str | None) -> bool:
    """Whether the running task sends this one under an id whose result has been handed out."""
    task = get_current_task()
    request = task.request if task else None
    if not (request and request.id):
        return False
    if task_id == request.id or task.name == "celery.chord_unlock":
        return True
    sequels = [request.chord, *(request.callbacks or ()), *(request.errbacks or ())]
    return any(each and each.get("options", {}).get("task_id") == task_id for each in sequels)


@lru_cache(maxsize=16)  # These two look-ups take longer than all the rest of a stamp.
def _machine(app: Any, stepped_back_at: float) -> str:
    names = ascii((socket.gethostname(), app.conf.get("throttle_host"), stepped_back_at))
    return f"{zlib.crc32(names.encode()):x}"


def _has_own_repr(app: Any, body: Any, headers: Mapping[str, Any]) -> bool:
    for name, value in ("argsrepr", body[0]), ("kwargsrepr", body[1]):
        shown = headers.get(name)
        if not _shows_all(shown, value):
            levels = app.conf.get("task_repr_maxlevels", 3)
            if shown != saferepr(value, getattr(app.amqp, f"{name}_maxsize"), levels):
                return True
    return False


def _shows_all(shown: object, value: object) -> bool:
    """Celery's text of ordinary arguments is Python's own, which is far quicker to make."""
    if not isinstance(shown, str) or "..." in shown:  # Celery has cut a large value short.
        return False
    try:
        return shown == repr(value)
    except Exception:  # An argument's own __repr__ may raise anything.
        return False
