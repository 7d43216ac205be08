"""What each control on a page does, and what it tells the person afterwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from throttle.client.operator import Operator
from throttle.client.targets import ALL
from throttle.flower.form import Form, one_rule, reading_limit
from throttle.formatting import counted, span


class Outcome(NamedTuple):
    message: str
    is_warning: bool = False


class Unconfirmed(Exception):
    """The control is valid, but may not be what was meant. Nothing was changed."""


def _confirm(form: Form, warnings: list[str]) -> None:
    if warnings and not form.confirmed:
        raise Unconfirmed(" ".join(warnings))


def _lasting(form: Form, until: str) -> str:
    return until if form.seconds is None else f"for {span(form.seconds)}"


def _keys_too(form: Form, ended: int) -> str:
    return f", and {counted(ended, 'key')} with it" if ended and form.only_key is ALL else ""


def pause(operator: Operator, form: Form) -> Outcome:
    target, key, seconds = form.target, form.only_key, form.seconds
    _confirm(form, operator.warnings("pause", target, key=key, duration=seconds))
    operator.pause(target, key=key, duration=seconds, reason=form.reason)
    return Outcome(f"Paused {form.subject} {_lasting(form, 'until it is resumed')}.")


def resume(operator: Operator, form: Form) -> Outcome:
    ended = operator.resume(form.target, key=form.only_key, keys=bool(form.keys))
    done = f"{form.subject}{_keys_too(form, ended)}."
    if others := operator.remaining_pauses(form.target, key=form.only_key):
        return Outcome(" ".join([f"Ended the pause of {done}", *others]), is_warning=True)
    return Outcome(f"Resumed {done}")


def override(operator: Operator, form: Form) -> Outcome:
    target, key, seconds, limit = form.target, form.only_key, form.seconds, form.whole_limit
    rule = one_rule(target, operator.status(target))
    with reading_limit(rule, limit):
        warnings = operator.warnings("override", target, key=key, duration=seconds)
        _confirm(form, [*operator.too_small(target, limit, key=key), *warnings])
        operator.override(target, limit, key=key, duration=seconds)
    until = _lasting(form, "until it is cleared")
    if caveats := operator.after_override(target, limit, key=key):
        done = f"Overrode {form.subject} with {limit} {until}."
        return Outcome(" ".join([done, *caveats]), is_warning=True)
    return Outcome(f"The limit of {form.subject} is {limit} {until}.")


def clear_override(operator: Operator, form: Form) -> Outcome:
    ended = operator.clear_override(form.target, key=form.only_key, keys=bool(form.keys))
    return Outcome(f"Cleared the override of {form.subject}{_keys_too(form, ended)}.")


def reset(operator: Operator, form: Form) -> Outcome:
    _confirm(form, operator.warnings("reset", form.target, key=form.only_key))
    operator.reset(form.target, key=form.only_key)
    return Outcome(f"Reset {form.subject}: what it had spent and learnt is forgotten.")


def enforce(operator: Operator, form: Form) -> Outcome:
    operator.enforce(form.target, on=True)
    return Outcome(f"{form.target} is enforced.")


def stop_enforcing(operator: Operator, form: Form) -> Outcome:
    operator.enforce(form.target, on=False)
    return Outcome(f"{form.target} is not enforced, until it is switched on again.")


def cancel(operator: Operator, form: Form) -> Outcome:
    if operator.cancel(form.task_id):
        return Outcome(f"Cancelled the job {form.task_id}. It will not run.")
    message = f"The job {form.task_id} was not cancelled: it is no longer held."
    return Outcome(message, is_warning=True)


def purged(form: Form, count: int, was_stopped: bool) -> Outcome:
    jobs = f"{counted(count, 'job')} of {form.subject}"
    if was_stopped:
        return Outcome(f"Stopped after purging {jobs}. The rest are still held.", is_warning=True)
    if not count:
        whose = "" if form.only_key is ALL else " Check the key's spelling."
        return Outcome(f"Nothing was purged: {form.subject} has no held job.{whose}", True)
    return Outcome(f"Purged {jobs}.")


class Control(NamedTuple):
    label: str
    run: Callable[[Operator, Form], Outcome] | None  # A purge reports as it goes.
    is_grave: bool = False  # Its dialog opens with the focus on the way out.


CONTROLS = {
    "pause": Control("Pause", pause),
    "resume": Control("Resume", resume),
    "override": Control("Override", override),
    "clear-override": Control("Clear override", clear_override),
    "enforce": Control("Enforce", enforce),
    "stop-enforcing": Control("Stop enforcing", stop_enforcing, is_grave=True),
    "reset": Control("Reset", reset, is_grave=True),
    "cancel": Control("Cancel job", cancel, is_grave=True),
    "purge": Control("Purge", None, is_grave=True),
}
