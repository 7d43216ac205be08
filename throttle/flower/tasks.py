"""Flower's own task page and Revoke, made to know of held jobs."""

from __future__ import annotations

from functools import partial

from flower.api.control import TaskRevoke
from flower.views.tasks import TaskView
from tornado.web import authenticated

from throttle.errors import ThrottleError
from throttle.flower.access import SameSite
from throttle.flower.pages import View


class TaskPage(View, TaskView):  # type: ignore[misc]
    @authenticated
    async def get(self, task_id: str) -> None:
        try:
            found = await self.source.read(lambda operator: operator.explain(task_id))
        except ThrottleError:
            found = None
        task = self.application.events.state.tasks.get(task_id)
        if not found:
            super().get(task_id)
        elif task is None:  # Flower knows only the jobs whose events it saw.
            self.redirect(self.link("throttles-explain", task_id=task_id))
        else:  # `read_only` hides Flower's Revoke, for which Cancel stands.
            self.show("throttles_task.html", task=self.format_task(task), read_only=True, job=found)


class Revoke(SameSite, TaskRevoke):  # type: ignore[misc]
    """Celery's revoke reaches only the workers that are up, so a held job is cancelled first."""

    @authenticated
    async def post(self, task_id: str) -> None:
        is_unsure = False
        if not self.application.options.read_only:
            try:
                if await self.source.control(partial(self.operator.cancel, task_id)):
                    self.show_cancelled(task_id)
            except ThrottleError:
                is_unsure = True
        await super().post(task_id)
        if is_unsure:
            self.clear()
            self.write(
                {
                    "message": f"Revoked '{task_id}' on the live workers. The throttle store is "
                    "not answering, so if the job is held there, it may still run."
                }
            )
