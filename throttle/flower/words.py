"""Sentences that only the pages have. The templates escape the HTML."""

from __future__ import annotations

import re

from throttle.client.targets import ALL
from throttle.errors import StoreUnavailable, ThrottleError
from throttle.formatting import NO_END, counted, key_text, number, printable, span
from throttle.rules.keys import to_key
from throttle.store.admin.snapshots import Forecast

# A heading for each `reason` of an explanation.
WAITS = {
    "limit": "Waiting for its turn under a limit",
    "paused": "Paused",
    "countdown": "Not due yet",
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


def ending(forecast: Forecast) -> str:
    if not forecast.jobs:
        return "No job is held."
    jobs = counted(forecast.jobs, "job")
    if forecast.ends_at is None:
        return f"The backlog of {jobs} would not end. {NO_END.get(forecast.reason or '', '')}"
    binds = f"{forecast.rule} would set the pace." if forecast.rule else ""
    when = f"in about {span(forecast.ends_in)} ({moment(forecast.ends_at)})"
    return " ".join([f"The backlog of {jobs} would end {when}.", binds, *forecast.notes])


def is_code(text: str) -> bool:
    """Whether a message names a command or a parameter, which the page's reader has not typed."""
    return bool(_CODE.search(text))


def trouble(error: ThrottleError) -> str:
    """Return an error without its advice for programmers."""
    if isinstance(error, StoreUnavailable):
        return "The store is not answering."
    first, *advice = re.split(r"(?<=\.) ", str(error))
    return " ".join([first, *(each for each in advice if not is_code(each))])
