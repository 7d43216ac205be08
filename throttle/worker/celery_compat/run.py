"""A run is one request's stay in the pool. It sees every way in which that stay can end."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionWithTraceback
from celery.exceptions import TimeLimitExceeded, WorkerLostError
from celery.worker import state

logger = logging.getLogger("throttle")
Target = Callable[..., Any]


def _exception_of(info: Any) -> BaseException | None:
    error = getattr(info, "exception", None)
    return error.exc if isinstance(error, ExceptionWithTraceback) else error


class Run:
    """Stands between a request and the pool. It ends once, whatever Celery's callbacks raise."""

    is_job = False
    has_timed_out = False  # Its process was killed at its time limit.
    error: BaseException | None = None  # What its body raised, or what the pool says of its end.
    has_returned = False  # Celery's tracer has, with a result or an error.
    request: Any = None
    result: Any = None  # What the pool returned.
    reached_pool = False
    has_ended = False

    def __init__(self, on_end: Callable[[Run], None]) -> None:
        self._on_end = on_end

    @property
    def is_killed(self) -> bool:
        """Whether it has ended in mid-run, and not by its time limit or an error of its own."""
        return not (self.has_returned or self.has_timed_out)

    @property
    def is_revoked(self) -> bool:
        """A green pool may call back before `terminate` has marked the request."""
        return bool(self.request._already_revoked) or self.request.id in state.revoked

    @property
    def is_retried_if_killed(self) -> bool:
        task, retries = self.request.task, self.request.request_dict.get("retries") or 0
        is_wanted = getattr(task, "retry_on_worker_lost", False)  # From Celery 5.7.
        may_retry = task.max_retries is None or retries < task.max_retries
        return bool(is_wanted and may_retry and isinstance(self.error, WorkerLostError))

    def wrap(self, target: Target, args: Any, time_limit: float | None) -> tuple[Target, Any]:
        """Return what the pool is to call."""
        return target, args

    def on_accepted(self, pid: int, accepted_at: float) -> None:
        try:
            self._tell("accept_callback", pid, accepted_at)
        except Exception:  # Some pools would then neither run the task nor call back.
            logger.exception("Pool callback raised exception")

    def on_return(self, result: Any, **kwargs: Any) -> None:
        if isinstance(result, tuple):  # A greenlet that was killed has no error and no runtime.
            has_failed, info, runtime = result
            self.error = _exception_of(info) if has_failed else None
            self.has_returned = isinstance(self.error, Exception) or runtime is not None
        self._tell("callback", result, **kwargs)

    def drop(self) -> None:
        """The pool has thrown the request away, unstarted."""
        self.end()

    def end(self) -> None:
        if not self.has_ended:
            self.has_ended, self.result = True, None
            self._on_end(self)

    def apply(
        self,
        on_apply: Target,
        in_process: bool,
        target: Target,
        args: Any,
        kwargs: Any,
        **options: Any,
    ) -> Any:
        """Hand the request to the pool, with our callbacks around Celery's."""
        self._theirs = options
        target, args = self.wrap(
            target, args, options.get("soft_timeout") or options.get("timeout")
        )
        if in_process:
            target, args = self._guard, (target, *args)
        ours = {
            "accept_callback": self.on_accepted,
            "callback": self._on_return,
            "error_callback": self._on_error,
            "timeout_callback": self._on_timeout,
        }
        self.reached_pool = True
        try:
            result = on_apply(target, args, kwargs, **options | ours)
        except Exception:
            self.reached_pool = False
            raise
        if not self.has_ended:
            self.result = result
        return result

    def _tell(self, name: str, *args: Any, **kwargs: Any) -> None:
        if callback := self._theirs.get(name):
            callback(*args, **kwargs)

    def _guard(self, target: Target, *args: Any, **kwargs: Any) -> Any:
        """The pools in this process call nothing back if Celery's tracer itself raises."""
        try:
            return target(*args, **kwargs)
        except Exception:
            logger.exception("Pool call raised exception")  # The threads pool would drop it unseen.
            self.end()
            raise

    def _on_return(self, result: Any, **kwargs: Any) -> None:
        try:
            self.on_return(result, **kwargs)
        finally:
            self.end()
            self.request = self.error = None  # These refer back, and would wait for the GC.
            self._theirs = {}

    def _on_error(self, error: Any, *args: Any, **kwargs: Any) -> None:
        # Prefork reports a hard time limit here first, and to `_on_timeout` after the run's end.
        self.has_timed_out |= getattr(error, "type", None) is TimeLimitExceeded
        self.error = _exception_of(error)
        try:
            self._tell("error_callback", error, *args, **kwargs)
        finally:
            self.end()

    def _on_timeout(self, soft: bool, timeout: float) -> None:
        try:
            self._tell("timeout_callback", soft, timeout)
        finally:
            if not soft:
                self.has_timed_out = True
                self.end()
