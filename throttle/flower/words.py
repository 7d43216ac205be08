"""Sentences that only the pages have. The templates escape the HTML."""

from __future__ import annotations

import re

from throttle.client.targets import ALL
from throttle.errors import StoreUnavailable, ThrottleError
from throttle.formatting import NO_END, counted, key_text, number, printable, span, stuck_text
from throttle.rules.keys import to_key
from throttle.store.admin.snapshots import Forecast, RuleStatus

# A heading for each `reason` of an explanation.
WAITS = {
    "limit": "Waiting for its turn under a limit",
    "paused": "Paused",
    "countdown": "Not due yet",
    "batch": "Waiting for its batch to fill",
    "singleton": "Waiting for another job with its value",
    "too costly": "Costs more than the limit allows",
    "no worker": "No live worker",
    "rate limit": "Waiting for Celery's rate_limit",
    "no slot": "Waiting for a free slot",
}

_CODE = re.compile(r"`|\w=")


def key(value: object) -> str:
    return printable(key_text(to_key(value)))


def scope(target: str, only_key: object = ALL) -> str:
    return target if only_key is ALL else f"the key {key(only_key)} of {target}"


def lasting(remaining: float | None, until: str) -> str:
    return until if remaining is None else f"for another {span(remaining)}"


def tick(value: float) -> str:
    """Write a number short enough for a chart's margin: 40k."""
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{number(value / size)}{unit}"
    return number(value)


def moment(iso: str) -> str:
    return f"{iso[:19].replace('T', ' ')} UTC"


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def provisos(rule: RuleStatus) -> str:
    """Return what must hold for a rule's time to drain to come true, as the end of a sentence."""
    found = ["no more arrive"] if rule.growth else []
    if rule.limit_source == "adapted" or (rule.keyed and rule.adaptive):
        found.append("the limit stays as it is")
    return f", if {' and '.join(found)}" if found else ""


def ending(forecast: Forecast) -> str:
    if not forecast.jobs:
        return "No job is held."
    jobs = counted(forecast.jobs - forecast.stuck, "job")
    stuck = ""
    if forecast.stuck_keys:
        stuck = f"That leaves {stuck_text(forecast.stuck, forecast.stuck_keys)}."
    if forecast.ends_at is None:
        reason = NO_END.get(forecast.reason or "", "")
        return " ".join(filter(None, [f"The backlog of {jobs} would not end.", reason, stuck]))
    binds = f"{forecast.rule} would set the pace." if forecast.rule else ""
    when = f"in about {span(forecast.ends_in)} ({moment(forecast.ends_at)})"
    end = f"The backlog of {jobs} would end {when}, if no more arrive."
    return " ".join(filter(None, [end, binds, stuck, *forecast.notes]))


def is_code(text: str) -> bool:
    """Whether a message names a command or a parameter, which the page's reader has not typed."""
    return bool(_CODE.search(text))


def trouble(error: ThrottleError) -> str:
    """Return an error without its advice for programmers."""
    if isinstance(error, StoreUnavailable):
        return "The store is not answering."
    first, *advice = re.split(r"(?<=\.) ", str(error))
    return " ".join([first, *(each for each in advice if not is_code(each))])
