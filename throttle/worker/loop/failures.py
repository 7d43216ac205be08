"""Says why a job that has been in the pool has failed, for the store's list of failed jobs.

The pool calls back for it: on Celery's loop, or on its own threads.
"""

from __future__ import annotations

from celery.exceptions import Reject

from throttle.rules.declarations import throttled_task
from throttle.store.wire.causes import error_text, job_has_secrets
from throttle.store.wire.failures import Failure
from throttle.worker.celery_compat.run import Run

KILLED = "It was killed while it ran"


def failure_of(run: Run, is_rejected: bool, is_hidden: bool) -> Failure | None:
    """Return None if the job was not given up: it was revoked, or Celery has sent it again."""
    if run.is_revoked:
        return None
    task = throttled_task(run.request.task)
    is_hidden = is_hidden or job_has_secrets(task.rules if task else [], run.request.request_dict)
    text = error_text(run.error, is_hidden) if run.error else KILLED
    if run.is_killed:
        return None if run.is_retried_if_killed else Failure("lost", text)
    return Failure("rejected" if is_rejected or isinstance(run.error, Reject) else "failed", text)
