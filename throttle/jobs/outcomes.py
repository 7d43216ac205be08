"""How a job's lease can end, and what a pool process has to say of it."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from celery.exceptions import Ignore, Reject, Retry

from throttle.store.poll import Pause


class Outcome(str, Enum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRIED = "retried"  # By Celery, which has sent a new message.
    IGNORED = "ignored"
    REVOKED = "revoked"
    INVALID = "invalid"
    ENDED = "ended"  # The store had discarded it, and Celery has now been told.
    UNUSED = "unused"  # Its body never began.
    DEFERRED = "deferred"  # It raised RetryAfter.
    REJECTED = "rejected"  # It asked to be requeued.
    RETURNED = "returned"  # Celery never acked it.


GOES_BACK = (Outcome.UNUSED, Outcome.DEFERRED, Outcome.REJECTED, Outcome.RETURNED)
UNSTARTED = (Outcome.UNUSED, Outcome.REVOKED, Outcome.INVALID)
_RAISED = {Retry: Outcome.RETRIED, Ignore: Outcome.IGNORED, Reject: Outcome.REJECTED}


class Feedback(NamedTuple):
    """What the pool answers in place of Celery's `result`, if there is more to say."""

    back: Outcome | None = None  # Set if the job goes back, whatever Celery makes of it.
    result: Any = None
    pause: Pause | None = None
    strained: tuple[str, ...] = ()  # The adaptive rules that have had a sign of overload.


def outcome_of_error(raised: type[BaseException]) -> Outcome:
    return next(
        (each for kind, each in _RAISED.items() if issubclass(raised, kind)), Outcome.FAILED
    )


def outcome_of_result(result: Any) -> Outcome:
    """Read what Celery's tracer has returned."""
    if not isinstance(result, tuple):
        return Outcome.FAILED
    failed, info, runtime = result
    if failed:
        return outcome_of_error(getattr(info, "type", None) or Exception)
    return Outcome.FAILED if runtime is None else Outcome.SUCCEEDED  # As for a killed greenlet.
