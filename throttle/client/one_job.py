"""One job, by its task id: what it is while it is held, and what became of it afterwards."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from celery import states
from celery.utils.saferepr import saferepr

from throttle.client.connection import Connection
from throttle.jobs.messages import describe
from throttle.store.admin import changes, reports
from throttle.store.admin.snapshots import HeldJob

LONGEST_RESULT = 1024  # As in Celery's events.


class Fate(NamedTuple):
    state: str  # One of Celery's.
    result: str = ""  # Or the error, for a job that has ended with either.


def held_job(connection: Connection, task_id: str) -> HeldJob | None:
    known = connection.directory()
    for store in known.layout.answering():
        if job := reports.job_by_task_id(store, task_id, describe):
            return known.hiding.of_job(job)
    known.layout.require()
    return None


def fate(connection: Connection, task_id: str) -> Fate | None:
    """Return what the result backend knows of a job, or else the record of its cancelling."""
    with suppress(Exception):  # There may be no backend, and each kind fails in its own way.
        meta = connection.app.backend.get_task_meta(task_id)
        if meta["status"] in (states.SUCCESS, states.FAILURE):
            return Fate(meta["status"], saferepr(meta["result"], LONGEST_RESULT))
        if meta["status"] != states.PENDING:
            return Fate(meta["status"])
    for change in changes.latest(connection.store, None):
        if (change.action, change.detail) == ("cancel", f"revoked {task_id}"):
            return Fate(states.REVOKED)
    return None
