"""The page of failed jobs, its Replay and Forget, and their JSON."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from celery.events.state import Task
from tornado.web import authenticated

from throttle.client.failed import REASONS, Filters
from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import InvalidRule, UnknownRule
from throttle.flower import words
from throttle.flower.access import Steering, refusal
from throttle.flower.api import Control, Fields, ReadApi
from throttle.flower.dialogs import FormApi
from throttle.flower.form import read_key
from throttle.flower.handler import Handler
from throttle.flower.pages import TOOLS, Page
from throttle.formatting import counted, printable
from throttle.store.admin.snapshots import FailedJob

logger = logging.getLogger(__name__)

JOBS_A_PAGE = 50
DONE = {"replay": "replayed", "forget": "forgotten"}


@dataclass(frozen=True)
class Typed:
    """The filters as the page has them. One that is empty matches all."""

    target: str = ""
    key: str = ""
    reason: str = ""
    since: str = ""
    task_id: str = ""

    @classmethod
    def of(cls, handler: Handler) -> Typed:
        return cls(**{each.name: (handler.query(each.name) or "").strip() for each in fields(cls)})

    @property
    def given(self) -> dict[str, str]:
        return {name: text for name, text in asdict(self).items() if text}

    @property
    def filters(self) -> Filters:
        key, task_ids = read_key(self.key) if self.key else ALL, self.task_id or None
        return Filters(self.target or ALL, key, self.since or None, self.reason or None, task_ids)

    def as_shown(self, operator: Operator) -> Typed:
        """Return the filters with its digest in place of a hidden key."""
        if not (self.key and self.target and operator.hides_keys(self.target)):
            return self
        return replace(self, key=words.key(operator.shown_key(self.target, read_key(self.key))))


def formatted(handler: Handler, job: FailedJob) -> FailedJob:
    """Apply Flower's `format_task`, with which people hide secrets in arguments and errors."""
    about = {"name": job.task, "args": job.args, "kwargs": job.kwargs, "exception": job.error}
    task = Task(job.task_id, state="FAILURE", **about)
    shown = handler.format_task(task) or task
    return replace(job, args=str(shown.args), kwargs=str(shown.kwargs), error=str(shown.exception))


class FailedPage(Page):
    template = "throttles_failed.html"
    dialog_route, control_route = "throttles-failed-dialog", "throttles-failed-control"

    async def load(self) -> dict[str, Any]:
        typed = Typed.of(self)
        found = await self.source.read(partial(self._read, typed))
        if found["typed"] != typed:  # live.js takes the address, and the links are made from it.
            self.request.query_arguments["key"] = [found["typed"].key.encode()]
            self.set_header("Content-Location", self.here())
        jobs = [formatted(self, job) for job in found["jobs"]]
        older_after = jobs[JOBS_A_PAGE - 1].failed_at if jobs[JOBS_A_PAGE:] else None
        return found | {"jobs": jobs[:JOBS_A_PAGE], "older_after": older_after, "reasons": REASONS}

    def _read(self, typed: Typed, operator: Operator) -> dict[str, Any]:
        known = operator.directory()
        targets = sorted({*known.limits, *known.tasks, typed.target} - {""})
        found = {"typed": typed, "targets": targets, "jobs": [], "count": 0, "trouble": None}
        try:
            jobs = operator.failed(typed.filters, self.query("after") or None, JOBS_A_PAGE + 1)
            found |= {"jobs": jobs, "count": operator.count_failed(typed.filters)}
            with suppress(UnknownRule):  # The code may no longer have the task.
                found["typed"] = typed.as_shown(operator)
        except (InvalidRule, UnknownRule) as error:  # The filters stay, to be corrected.
            found["trouble"] = _in_words(error)
        return found

    def aim_at(self, control: str, **filters: str) -> str:
        return urlencode({"control": control, **filters}, errors="replace")


def _in_words(error: InvalidRule | UnknownRule) -> str:
    text = str(error)
    if text.startswith("since="):
        return "Since must be a length of time or a moment, like 2h or 2030-05-01 09:30."
    return words.trouble(error)


class _FailedForm(FormApi):
    @property
    def control(self) -> str:
        if (control := self.query("control")) not in DONE:
            raise refusal(400, "There is no such control. Reload the page.")
        return control


class FailedDialog(_FailedForm):
    @authenticated
    async def get(self) -> None:
        control, typed = self.control, Typed.of(self)
        preview = await self.source.read(partial(_preview, control, typed.filters))
        self.set_header("Cache-Control", "no-store")
        self.render(
            "throttles_failed_form.html", name=control, typed=typed, preview=preview, **TOOLS
        )


def _preview(control: str, filters: Filters, operator: Operator) -> str:
    count = operator.count_failed(filters, for_replay=control == "replay")
    preview = f"{counted(count, 'job')} will be {DONE[control]}."
    if control == "replay" and (spared := operator.count_spared(filters)):
        return (
            f"{preview} That leaves out {counted(spared, 'lost job')}, which may in fact have "
            "finished. Choose the reason lost to replay those."
        )
    if control == "replay" and (filters.reason or "lost") == "lost":
        lost = operator.count_failed(replace(filters, reason="lost"))
        return preview + " A lost job may in fact have finished, and would then run twice." * bool(
            lost
        )
    return preview


class FailedSubmit(_FailedForm, Steering):
    """Answers with one line of JSON, as the other controls end."""

    async def steer(self, *parts: str) -> None:
        control, filters = self.control, Typed.of(self).filters
        count = await self.source.control(partial(getattr(self.operator, control), filters))
        message = f"{counted(count, 'job')} {'was' if count == 1 else 'were'} {DONE[control]}."
        logger.info("Throttle control: %s", printable(message))
        self.set_header("Content-Type", "application/x-ndjson")
        self.write(f"{json.dumps({'message': message, 'is_warning': not count})}\n")


class FailedApi(ReadApi):
    @authenticated
    async def get(self) -> None:
        given = self.given("target", "since", "reason")
        filters = Filters(key=self.query_key(), task_ids=self.query("task_id") or None, **given)
        options = self.given("after", "limit")
        jobs = await self.source.read(lambda operator: operator.failed(filters, **options))
        self.write({"jobs": [asdict(formatted(self, job)) for job in jobs]})


class TakeApi(Control):
    controls = dict.fromkeys(DONE, Fields([], [each.name for each in fields(Filters)]))

    async def steer(self, *parts: str) -> None:
        [name] = parts
        given = self._fields(name)
        # A script's variable that is unset must not aim at all jobs.
        if empty := [field for field in given.keys() - {"key"} if given[field] is None]:
            raise refusal(400, f"The field {empty[0]!r} is null. To match all, leave it out.")
        count = await self.source.control(partial(getattr(self.operator, name), Filters(**given)))
        logger.info("Throttle control %s: %s", name, counted(count, "job"))
        self.write({DONE[name]: count})
