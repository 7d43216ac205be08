"""Numbers, times and users' text as the command line and Flower show them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from throttle.rules.keys import Key
from throttle.rules.quantities import SPAN_UNITS, format_number, split_span
from throttle.rules.texts import printable as printable

UNKNOWN = "-"
DIGEST_START = "hidden:"  # What stands for a hidden key begins so.

# Why a job waits, by the `reason` of an explanation.
WAITS = {
    "limit": "It waits for its turn under the limit.",
    "paused": "It is paused: by an operator, by a schedule, or because the downstream asked.",
    "countdown": "Its countdown or eta has not come yet, or it waits for its repeats to stop.",
    "batch": "It waits for more jobs to join its batch, until that is full or `within` has passed.",
    "singleton": "It waits until another job with its unique value has finished.",
    "too costly": "It costs more than the limit in force allows. Raise it, or clear the override.",
    "no worker": "Its rules allow it, but no live worker consumes its queue. Start one.",
    "rate limit": "It waits for the task's own rate_limit, which Celery has for each worker.",
    "no slot": "Its rules allow it, but no worker has a free slot.",
}
# Why a backlog has no end, by the `reason` of a forecast.
NO_END = {
    "paused": "A pause holds it, and the pause has no end.",
    "no worker": "No live worker consumes its queue.",
    "removed task": "No live worker on its queue has this task any more.",
    "too costly": "Jobs cost more than the limit in force can ever allow.",
    "failing": "The downstream refuses every job, so they leave only by running out of deliveries.",
    "singleton": "Jobs with one unique value run one at a time, and an earlier one is not done.",
    "too far": "Under the limit in force it would take more than 10 years.",
    "unknown rate limit": "Its workers have a rate_limit for it that this app does not declare.",
    "unknown run time": "It waits for running jobs, and none has yet shown how long they take.",
}
# Why one key's backlog has none, by the same reasons.
STUCK = {
    "paused": "is paused",
    "too costly": "has jobs that cost more than its override allows",
    "failing": "has every job refused by the downstream",
}
MOST_NAMED = 3
EACH = {"s": "a second", "min": "a minute", "h": "an hour", "d": "a day"}
# Why a limit is what it is, by `limit_source`.
LIMIT_SOURCES = {
    "declared": "as declared",
    "override": "set by an override",
    "set": "set for this key",
    "job": "set by the key's jobs",
    "schedule": "set by the schedule",
    "warm-up": "lowered while it warms up",
    "adapted": "adapted to the downstream",
}

_BARE_KEY = re.compile(r"[\w.@:/+=-]+")
_CREDENTIALS = re.compile(r"(?<=://)([^:/@\s]*):\S*@")


def key_text(key: Key) -> str:
    """Write a simple key as it is, and any other as JSON, so that it can be typed back."""
    if isinstance(key, str) and key != "null" and _BARE_KEY.fullmatch(key):
        return key
    return json.dumps(key, ensure_ascii=False)


def span(seconds: float | None) -> str:
    """Write a length of time in its two largest units: "1 min 52 s"."""
    if seconds is None:
        return UNKNOWN
    return " ".join(f"{amount:,.15g} {unit}" for amount, unit in split_span(seconds))


def short_span(seconds: float | None) -> str:
    """Write a length of time as one word, as a command takes it: "1m52s"."""
    if seconds is None:
        return UNKNOWN
    return "".join(f"{format_number(amount)}{unit[0]}" for amount, unit in split_span(seconds))


def sourced(limit: str, source: str | None) -> str:
    """Write a limit, with the reason if it is not the declared one."""
    return f"{limit}, {LIMIT_SOURCES[source]}" if source and source != "declared" else limit


def pause_note(by: str, reason: str, since: str | None, automatic: bool, **_: object) -> str:
    """Say who set a pause, since when and why, as far as that is known."""
    who = "failing" if automatic and since else f"by {by}" if by and not automatic else ""
    when = f"since {since[:19].replace('T', ' ')} UTC" if since else ""
    return printable(": ".join(filter(None, [f"{who} {when}".strip(), reason])))


def quota_text(name: str, remaining: float, resets_in: float) -> str:
    called = f" {json.dumps(name, ensure_ascii=False)}" if name else ""
    left = f"{format_number(round(remaining, 2))} left, and resets in {span(resets_in)}"
    return printable(f"the provider's quota{called} has {left}")


def schedule_text(limit: str | None, changes_in: float | None, next_limit: str | None) -> str:
    if changes_in is None:
        return f"the schedule has {limit or 'a pause'} for over a week"
    lasting = f"{limit or 'a pause'} for another {span(changes_in)}"
    return f"the schedule has {lasting}, and then {next_limit or 'a pause'}"


def key_limits_text(lowest: str, highest: str, sources: Sequence[str]) -> str:
    limits = lowest if lowest == highest else f"from {lowest} to {highest}"
    return f"keys now have {limits}, {' or '.join(LIMIT_SOURCES[each] for each in sources)}"


def growth_text(per_second: float) -> str:
    amount, unit = pace(per_second, digits=2).split("/")
    return f"growing by {amount} {EACH[unit]}"


def stuck_text(jobs: int, keys: Sequence[Any]) -> str:
    """Name the jobs that a forecast leaves out. Each of `keys` is a `StuckKey`."""
    named = [f"key {key_text(each.key)} {STUCK[each.reason]}" for each in keys[:MOST_NAMED]]
    more = ["other keys are stuck too"] if keys[MOST_NAMED:] else []
    return printable(f"{counted(jobs, 'job')} with no end: {'; '.join([*named, *more])}")


def count(amount: int | None) -> str:
    return UNKNOWN if amount is None else f"{amount:,}"


def counted(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def number(value: float, digits: int = 3) -> str:
    """Round to so many significant digits, but never a whole number."""
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def pace(per_second: float, digits: int = 3) -> str:
    """Write a rate in the smallest unit in which it is not a small fraction: "3/min"."""
    for unit, seconds in reversed(SPAN_UNITS):
        if per_second * seconds >= 0.5:
            return f"{number(per_second * seconds, digits)}/{unit}"
    return f"{number(per_second * 86400, digits)}/d" if per_second else "0/s"


def cause(error: BaseException, message: str | None = None) -> str:
    """Name another library's error in one line, without the passwords in its URLs."""
    words = (str(error) if message is None else message).split()
    text = _CREDENTIALS.sub(r"\1:**@", " ".join(words))
    return f"{type(error).__name__}: {text}".rstrip(".: ")


def shard_text(name: str | None, ways: int) -> str:
    return f"{name}, in {ways} ways" if ways > 1 else name or ""
