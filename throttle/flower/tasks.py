"""One job's pages: its explanation, and Flower's own task page and Revoke, for held jobs too."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from celery import states
from celery.events.state import Task
from flower.api.control import TaskRevoke
from flower.views.tasks import TaskView
from tornado.web import authenticated

from throttle.client.failed import Filters
from throttle.client.one_job import Fate
from throttle.errors import StoreUnavailable, ThrottleError
from throttle.flower.access import SameSite, refusal
from throttle.flower.failed import formatted
from throttle.flower.handler import status_of
from throttle.flower.pages import Page, View
from throttle.rules.declarations import throttled_tasks
from throttle.store.admin.snapshots import Explanation, FailedJob

REVOKE_PATIENCE = 5.0


class JobView(View):
    async def look_up(self, task_id: str) -> dict[str, Any]:
        """Return a job's explanation if it is held, or else its fate, and what Flower has seen."""
        job = await self.source.read(lambda operator: operator.explain(task_id))
        seen = self.application.events.state.tasks.get(task_id)
        fate = None if job or not task_id else await self._fate(task_id, seen)
        kept = None if job or not task_id else await self._kept(task_id)
        return {"task_id": task_id, "job": job, "seen": seen, "fate": fate, "kept": kept}

    async def _kept(self, task_id: str) -> FailedJob | None:
        with suppress(StoreUnavailable):  # The shards may answer without the main store.
            filters = Filters(task_ids=task_id)
            for job in await self.source.read(lambda operator: operator.failed(filters, limit=1)):
                return formatted(self, job)
        return None

    async def _fate(self, task_id: str, seen: Task | None) -> Fate | None:
        if seen and seen.state in states.READY_STATES:
            shown = self.format_task(seen) or seen
            return Fate(seen.state, str(shown.result or shown.exception or ""))
        fate = await self.source.fate(task_id)
        if not fate or (seen and fate.state not in states.READY_STATES):
            return None
        # `format_task` may be there to hide results, and needs the events to do so.
        return Fate(fate.state) if self.application.options.format_task else fate


class LookUp(JobView, Page):
    template = "throttles_explain.html"

    async def load(self) -> dict[str, Any]:
        typed = self.query("task_id") or ""
        found = await self.look_up(typed)
        if not found["job"] and (bare := typed.strip().strip("'\"")) != typed:  # From a log.
            return await self.look_up(bare)
        return found


class TaskPage(JobView, TaskView):  # type: ignore[misc]
    @authenticated
    async def get(self, task_id: str) -> None:
        try:
            found = await self.look_up(task_id)
        except ThrottleError as error:
            return self._show_without_store(task_id, error)
        task, job, fate, kept = (found[name] for name in ("seen", "job", "fate", "kept"))
        if task is None:  # Flower knows only the jobs whose events it saw.
            self.set_status(200 if job or fate or kept else 404)
            self.show("throttles_explain.html", **found)
        elif job or kept or self._is_watched(task):
            self._show_live(task, job, fate, kept)
        else:
            super().get(task_id)

    def _show_without_store(self, task_id: str, error: ThrottleError) -> None:
        task = self.application.events.state.tasks.get(task_id)
        if task is None:
            self.set_status(status_of(error))
            self.show("throttles_error.html", error=error)
        elif self._is_watched(task):
            self.set_status(status_of(error))
            self._show_live(task, None, None, None)
        else:
            super().get(task_id)

    def _is_watched(self, task: Task) -> bool:
        """Whether it has yet to end, and may be throttled for all that Flower's app knows."""
        tasks = self.capp.tasks
        is_plain = task.name in tasks and task.name not in throttled_tasks(tasks)
        return task.state not in states.READY_STATES and not is_plain

    def _show_live(
        self, task: Task, job: Explanation | None, fate: Fate | None, kept: FailedJob | None
    ) -> None:
        # `read_only` hides Flower's Revoke. Cancel stands for it while the job is held.
        read_only = bool(job or fate or kept or self.application.options.read_only)
        task = self.format_task(task)
        self.show(
            "throttles_task.html", task=task, read_only=read_only, job=job, fate=fate, kept=kept
        )


class Revoke(SameSite, TaskRevoke):  # type: ignore[misc]
    """Celery's revoke reaches only the workers that are up, so a held job is cancelled first."""

    @authenticated
    async def post(self, task_id: str) -> None:
        is_unsure = is_cancelled = False
        if not self.application.options.read_only:
            try:
                cancel = partial(self.operator.cancel, task_id)
                if is_cancelled := await self.source.control(cancel):
                    self.show_cancelled(task_id)
            except ThrottleError:
                is_unsure = True
        try:
            await asyncio.wait_for(super().post(task_id), REVOKE_PATIENCE)
        except asyncio.TimeoutError:  # Celery goes on trying to reach its broker.
            if not is_cancelled:
                message = "The broker is not answering, so the job may still run."
                raise refusal(503, message) from None
            self.write({"message": f"Revoked '{task_id}'"})
        if is_unsure:
            self.clear()
            self.write(
                {
                    "message": f"Revoked '{task_id}' on the live workers. The throttle store is "
                    "not answering, so if the job is held there, it may still run."
                }
            )
