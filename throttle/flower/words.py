"""Numbers, times and users' text as the pages show them. The templates escape the HTML."""

from __future__ import annotations

from throttle.rules.keys import Key
from throttle.rules.quantities import SPAN_UNITS, split_span
from throttle.store.snapshots import Explanation

MISSING = "—"


def printable(text: str) -> str:
    """Spell out what cannot be seen or encoded, such as escape codes and lone surrogates."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_plain(key: Key) -> bool:
    """Whether the key is text that reads right without quotes."""
    return isinstance(key, str) and key.isprintable() and key == key.strip() != ""


def key_text(key: Key) -> str:
    return str(key) if is_plain(key) else repr(key)


def count(number: int | None) -> str:
    return MISSING if number is None else f"{number:,}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def pace(per_second: float) -> str:
    for unit, seconds in reversed(SPAN_UNITS):
        if per_second * seconds >= 0.5:
            return f"{number(per_second * seconds)}/{unit}"
    return f"{number(per_second * 86400)}/d" if per_second else "0/s"


def span(seconds: float | None) -> str:
    """Return a length of time in its two largest units."""
    if seconds is None:
        return MISSING
    return " ".join(f"{amount:,.15g} {unit}" for amount, unit in split_span(seconds))


def lasting(remaining: float | None, until: str) -> str:
    return until if remaining is None else f"for another {span(remaining)}"


def reason(found: Explanation) -> tuple[str, str]:
    """Return why a job waits, and what would change that."""
    return {
        "limit": ("Waiting for its turn under a limit", "An override changes the pace."),
        "paused": ("Paused", "An operator or a RetryAfter paused it. Resuming ends either."),
        "countdown": ("Not due yet", "It joins its line when its countdown or ETA has passed."),
        "too costly": (
            "Costs more than an override allows",
            "It waits, and blocks no other job, until the override is raised or cleared.",
        ),
        "no worker": (
            "No live worker",
            f"Its rules allow it. Start a worker on the queue {printable(found.queue)}.",
        ),
        "no slot": ("Waiting for a free slot", "Its rules allow it, but every worker is busy."),
    }.get(found.reason, (found.reason, ""))
