"""The two routes behind the pages' controls: one draws a dialog, and one carries it out."""

from __future__ import annotations

import asyncio
import json
import logging
import uuid
from dataclasses import fields, replace
from functools import partial
from typing import Any

from tornado.web import authenticated

from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.errors import InvalidRule, ThrottleError
from throttle.flower import words
from throttle.flower.access import Api, Steering, refusal
from throttle.flower.controls import CONTROLS, Outcome, Unconfirmed, purged
from throttle.flower.form import Form, limit_example, one_rule, what_if
from throttle.flower.pages import TOOLS
from throttle.formatting import counted, printable, short_span
from throttle.rules.limits import split_burst
from throttle.store.admin.snapshots import HeldJob, RuleStatus

logger = logging.getLogger(__name__)

PROGRESS_EVERY = 0.2


class FormApi(Api):
    def read_form(self) -> Form:
        return Form(**{each.name: self.query(each.name) or "" for each in fields(Form)})

    def error_text(self, error: ThrottleError) -> str:
        return words.trouble(error)


class Dialog(FormApi):
    """The page asks again as the form changes, and takes the preview from the answer."""

    @authenticated
    async def get(self) -> None:
        form = replace(self.read_form(), run=uuid.uuid4().hex)
        if form.control not in CONTROLS:
            raise refusal(400, "There is no such control. Reload the page.")
        if form.control == "cancel":
            job = await self.source.read(lambda operator: operator.job(form.task_id))
            preview = _which_job(self.formatted(job)) if job else "It is no longer held."
            found = {"form": form, "rule": None, "preview": preview}
        else:
            is_opening = not self.query("run")
            found = await self.source.read(partial(_describe, form=form, is_opening=is_opening))
        self.set_header("Cache-Control", "no-store")
        self.render("throttles_form.html", control=CONTROLS[form.control], **TOOLS, **found)


def _which_job(job: HeldJob) -> str:
    keys = " and ".join(words.scope(rule, key) for rule, key in job.keys.items())
    arguments = " ".join(each for each in (job.args, job.kwargs) if each not in ("", "()", "{}"))
    return (
        f"It is a job of {job.task}{keys and ', under '}{keys}."
        f"{arguments and ' Its arguments are '}{arguments}"
    )


def _describe(operator: Operator, form: Form, is_opening: bool) -> dict[str, Any]:
    form, rules = form.as_shown(operator), operator.status(form.target)
    # A task's pause is ended under the task's name, which may stand for several rules.
    rule = rules[0] if rules and form.control == "resume" else one_rule(form.target, rules)
    try:
        if form.control == "override" and is_opening:
            form = _filled_in(operator, rule, form)
        preview = _preview(operator, rule, form)
    except InvalidRule as error:
        preview = words.trouble(error)
    return {"form": form, "rule": rule, "preview": preview, "example": limit_example(rule)}


def _filled_in(operator: Operator, rule: RuleStatus, form: Form) -> Form:
    """Offer the limit in force unless a what-if has given one, and the end of any override."""
    key = form.only_key
    present = operator.override_in_force(rule.name, key)
    status = rule if key is ALL else operator.key_status(rule.name, key)
    form = replace(form, limit=form.limit.strip() or (present or status).limit)
    if rule.kind == "TokenBucket":
        limit, burst = split_burst(form.limit)
        form = replace(form, limit=limit, burst=burst or "")
    if present and present.remaining:
        form = replace(form, duration=short_span(present.remaining))
        form = replace(form, kept=form.timing)
    return form


def _preview(operator: Operator, rule: RuleStatus, form: Form) -> str:
    if form.control == "override":
        caveat = " That is if this limit lasted until then." if form.duration.strip() else ""
        answer = what_if(operator, rule, form.only_key, form.whole_limit)
        return answer + (caveat if rule.held else "")
    if form.control != "purge":
        return ""
    held = {task: n for task, n in operator.count(rule.name, key=form.only_key).items() if n}
    tasks = ", ".join(f"{n:,} of {task}" for task, n in sorted(held.items()))
    under = form.subject + (", over all keys" if rule.keyed and form.only_key is ALL else "")
    return f"{counted(sum(held.values()), 'job')} held under {under}{tasks and ': '}{tasks}."


class Submit(FormApi, Steering):
    """Answers in lines of JSON: a purge's progress, and last the outcome."""

    _is_abandoned = False

    def on_connection_close(self) -> None:
        self._is_abandoned = True

    async def steer(self, *parts: str) -> None:
        form = self.read_form()
        self.set_header("Content-Type", "application/x-ndjson")
        if form.control == "stop-purge":
            self.source.stopped_purges.append(form.run)
            return
        if form.control not in CONTROLS:
            raise refusal(400, "There is no such control. Reload the page.")
        form = await self.source.read(form.as_shown)
        form = await self.source.read(form.with_kept_end)
        try:
            run = CONTROLS[form.control].run
            doing = self.source.control(partial(run, self.operator, form)) if run else None
            outcome = await (doing or self._purge(form))
        except Unconfirmed as warning:
            raise refusal(409, str(warning)) from None
        if form.control == "cancel" and not outcome.is_warning:
            self.show_cancelled(form.task_id)
        logger.info("Throttle control: %s", printable(outcome.message))
        self._write_line(message=printable(outcome.message), is_warning=outcome.is_warning)

    async def _purge(self, form: Form) -> Outcome:
        key, operator, done, was_stopped = form.only_key, self.operator, 0, False
        total = sum((await self.source.read(lambda o: o.count(form.target, key=key))).values())

        def progress(count: int, _: int | None) -> None:
            nonlocal done
            done = count

        def goes_on() -> bool:
            nonlocal was_stopped
            was_stopped = self._is_abandoned or form.run in self.source.stopped_purges
            return not was_stopped

        self.set_header("X-Accel-Buffering", "no")  # Or nginx would keep the progress back.
        call = partial(operator.purge_gradually, key=key, progress=progress, goes_on=goes_on)
        purge = asyncio.ensure_future(self.source.control(partial(call, form.target)))
        while not purge.done():
            self._write_line(done=done, total=max(done, total))
            await asyncio.wait([purge], timeout=PROGRESS_EVERY)
        if error := purge.exception():  # The status has been sent, so it must be an outcome.
            logger.error("A purge of %s failed", printable(form.subject), exc_info=error)
            cause = (
                words.trouble(error) if isinstance(error, ThrottleError) else "See Flower's log."
            )
            so_far = f"{counted(done, 'job')} of {form.subject}"
            return Outcome(f"The purge failed after {so_far}. {cause}", is_warning=True)
        return purged(form, purge.result(), was_stopped and purge.result() < total)

    def _write_line(self, **line: object) -> None:
        if not self._is_abandoned:
            self.write(f"{json.dumps(line)}\n")
            self.flush()
