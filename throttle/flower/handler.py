"""What the pages and the API have in common."""

from __future__ import annotations

import json
import time
from base64 import b64decode
from dataclasses import replace
from typing import Any

from celery import states
from celery.events.state import Task
from flower.views import BaseHandler

from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import InvalidRule, StoreUnavailable, ThrottleError, UnknownRule
from throttle.flower.source import Source
from throttle.store.admin.snapshots import HeldJob, KeyStatus


def status_of(error: ThrottleError) -> int:
    if isinstance(error, StoreUnavailable):
        return 503
    return 404 if isinstance(error, UnknownRule) else 400


class Handler(BaseHandler):  # type: ignore[misc]
    @property
    def source(self) -> Source:
        source: Source = self.settings["throttle_source"]
        return source

    @property
    def operator(self) -> Operator:
        """One whose changes are recorded under the name that is logged in, if any is."""
        if self.application.options.auth:
            return self.source.operator.acting_as(self.current_user)
        if self.application.options.basic_auth:
            credentials = b64decode(self.request.headers["Authorization"].split()[1]).decode()
            return self.source.operator.acting_as(credentials.partition(":")[0])
        return self.source.operator

    def query(self, name: str) -> str | None:
        """Return an argument as it was sent. Flower's and Tornado's own getters alter it."""
        values = self.request.arguments.get(name)
        return self.decode_argument(values[-1], name) if values else None

    def query_key(self, name: str = "key") -> object:
        """`key` is text. `key_json` can also be None or a tuple."""
        text, encoded = self.query(name), self.query(f"{name}_json")
        if encoded is None:
            return ALL if text is None else text
        try:
            return json.loads(encoded)
        except (ValueError, RecursionError):
            raise InvalidRule(f'{name}_json must be JSON, such as null or ["eu", 7].') from None

    def query_after(self) -> KeyStatus | None:
        """Return where a page of keys begins. A bare key would not do, since None is one."""
        key: Any = self.query_key("after")
        return None if key is ALL else KeyStatus(key, held=0, paused=False, limit="")

    async def read_jobs(self, target: str, key: object, limit: Any) -> list[HeldJob]:
        jobs = await self.source.read(lambda each: each.jobs(target, key=key, limit=limit))
        return [self.formatted(job) for job in jobs]

    def show_cancelled(self, task_id: str) -> None:
        """The event that says so comes from a worker, and there may be none."""
        state = self.application.events.state
        if task := state.tasks.get(task_id):
            task.state, task.revoked = states.REVOKED, time.time()
            state.search_engine.upsert(task)

    def formatted(self, job: HeldJob) -> HeldJob:
        """Apply Flower's `format_task`, with which people hide secrets in arguments."""
        task = Task(job.task_id, name=job.task, state="RECEIVED", args=job.args, kwargs=job.kwargs)
        shown = self.format_task(task) or task
        return replace(job, args=str(shown.args), kwargs=str(shown.kwargs))
