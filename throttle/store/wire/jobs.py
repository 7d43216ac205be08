"""Jobs as they go into the store and come out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from throttle.errors import BacklogFull, InvalidJob, ThrottleError, TooManyDeliveries
from throttle.formatting import counted, printable, short_span
from throttle.rules.keys import Key, shorten
from throttle.rules.quantities import format_number, show
from throttle.store.connection.script import seconds
from throttle.store.wire.failures import Failure
from throttle.store.wire.placement import Placement
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token


def id_token(task_id: object) -> str:
    return to_token(shorten(str(task_id)))


def name_limiter(rule: str, key: str) -> str:
    """Name a limiter in a message, from its tokens."""
    name = printable(to_text(rule))
    return name if key == ALL else f"{name} (key {show(from_token(key))})"


@dataclass(slots=True)
class NewJob:
    task_id: str
    message: bytes
    placement: Placement
    eta: float | None = None
    expires: float | None = None
    tags: list[str] | None = None  # For revoking by stamped header.
    place: str | None = None
    refusable: bool = True
    may_merge: bool = True
    sent: int | None = None  # Its stamp, in microseconds by the clock of its `machine`.
    machine: str | None = None
    is_retry: bool = False
    failure: Failure | None = None  # If so, it has ended, and comes only to be kept.


@dataclass(frozen=True)
class Discard:
    """Why a job will never run. `error` is None if it was revoked, has expired or has merged."""

    reason: str
    error: ThrottleError | None = None
    into: str | None = None  # The task id of the job that it has merged with.

    @classmethod
    def read(cls, found: dict[str, Any]) -> Discard:
        reason = found["reason"]
        if reason == "refused":
            return cls(reason, _backlog_full(found))
        if reason == "invalid":
            return cls(reason, InvalidJob(found.get("error") or _too_costly(found)))
        if reason == "merged":
            return cls(reason, into=to_text(found["into"]))
        if reason == "exhausted":
            return cls(reason, TooManyDeliveries(_exhausted(found)))
        return cls(reason)


def _backlog_full(found: dict[str, Any]) -> BacklogFull:
    cause = "A newer job took this one's place." if "is_dropped" in found else "Send it later,"
    advice = "Raise max_waiting to keep more." if "is_dropped" in found else "or raise max_waiting."
    return BacklogFull(
        f"The backlog of {name_limiter(found['rule'], found['key'])} is full "
        f"(max_waiting={found['most']}). {cause} {advice}",
        to_text(found["rule"]),
        seconds(found.get("retry_after")),
    )


def _exhausted(found: dict[str, Any]) -> str:
    """See lua/workers/deliveries.lua. A discard from format 1 has only `most`."""
    setting, most = found.get("setting", "throttle_max_deliveries"), found["most"]
    if setting == "give_up_after":
        excess = f"kept coming back for longer than {setting}={short_span(most / 1e6)}"
    else:
        times = counted(found.get("returns", most + 1), "time")
        excess = f"came back {times}, which is more than {setting}={most}"
    limiters = dict.fromkeys(name_limiter(*each) for each in found.get("limiters", ()))
    under = f" under {', '.join(limiters)}" if limiters else ""
    cause = found.get("cause") or "its worker or pool process was lost, or it was never acked"
    return (
        f"The job{under} {excess} allows. "
        + (f"The last cause: {cause}. " if "setting" in found else "")
        + f"Find what stops it, or raise {setting}."
    )


def _too_costly(found: dict[str, Any]) -> str:
    rule = printable(to_text(found["rule"]))
    return (
        f"A cost of {format_number(found['cost'])} can never pass {rule}, which "
        f"holds at most {format_number(found['most'])}. Split the work, or raise the limit."
    )


@dataclass(slots=True)
class Job:
    """A job from the store. With a `token` it is leased, and with a `discard` it must not run."""

    task: str
    task_id: str
    queue: str
    message: bytes
    token: str = ""
    discard: Discard | None = None
    margin: float | None = None  # The narrowest of its rules with a rate.
    returns: int = 0
    refusals: int = 0  # By its pool's chosen key, beyond those that `returns` counts.
    misses: int = 0
    redelivered: bool = False
    arrival: int | None = None  # Its index among this poll's arrivals, if it was never held.
    delay: float = 0.0  # From the store's answer until it may start.
    waited: float = 0.0
    keys: dict[str, Key] = field(default_factory=dict)  # By rule, for those that have one.
    has_permit: bool = False  # Of a Concurrency, which others may wait for.
    # If it is the first of a batch, each other job's task id, message and `redelivered`.
    others: Sequence[tuple[str, bytes, bool]] = ()

    def each(self) -> list[Job]:
        """Return the jobs of its batch, or itself alone."""
        return [replace(self, others=()) if self.others else self] + [
            replace(self, task_id=task_id, message=message, redelivered=is_again, others=())
            for task_id, message, is_again in self.others
        ]

    @classmethod
    def read(cls, found: dict[str, Any], blobs: list[bytes]) -> Job:
        return cls(
            to_text(found["task"]),
            to_text(found["task_id"]),
            to_text(found["queue"]),
            blobs[found["message"]] if "message" in found else b"",
            found.get("token", ""),
            Discard.read(found["discard"]) if "discard" in found else None,
            seconds(found.get("margin")),
            found.get("returns", 0),
            found.get("refusals", 0),
            found.get("misses", 0),
            "redelivered" in found,
            found.get("arrival"),
            found.get("delay", 0) / 1e6,
            found.get("waited", 0) / 1e6,
            {to_text(rule): from_token(key) for rule, key in found.get("keys", {}).items()},
            "has_permit" in found,
            [(to_text(x), blobs[blob], again) for x, blob, again in found.get("others", ())],
        )
