"""What `Throttler` reports. Lengths of time are in seconds, and None is unknown or never.

The attribute names are public: they are also those of the command line's and Flower's JSON.
"""

from __future__ import annotations

from dataclasses import dataclass

from throttle.rules.keys import Key


@dataclass(frozen=True)
class KeyStatus:
    key: Key
    held: int  # Those that are due.
    paused: bool
    limit: str


@dataclass(frozen=True)
class PauseStatus:
    all_keys: bool
    key: Key
    task: str | None  # Set if only this task's jobs are paused.
    remaining: float | None


@dataclass(frozen=True)
class OverrideStatus:
    all_keys: bool
    key: Key
    limit: str
    remaining: float | None


@dataclass(frozen=True)
class RuleStatus:
    name: str
    kind: str
    tasks: list[str]
    keyed: bool
    limit: str  # The one in force.
    declared_limit: str
    limit_per_second: float | None  # For each key, after the margin.
    max_waiting: int | None
    held: int
    running: int
    paused: bool  # For all keys: the rule is, or every task that uses it.
    rate_in: float  # Jobs a second, lately.
    rate_out: float
    oldest_wait: float | None
    time_to_drain: float | None
    totals: dict[str, int]
    waits: dict[str, int]  # Starts that waited at most this many seconds, up to "+Inf".
    total_wait: float
    busiest_keys: list[KeyStatus]
    pauses: list[PauseStatus]
    overrides: list[OverrideStatus]


@dataclass(frozen=True)
class History:
    """Jobs in each whole second from `start`, in Unix time, until now."""

    start: int
    arrivals: list[int]
    starts: list[int]


@dataclass(frozen=True)
class QueueStatus:
    name: str
    held: int
    workers: int
    needs_worker: bool  # A job could start now, and no live worker has a slot for it.


@dataclass(frozen=True)
class HeldJob:
    task_id: str
    task: str
    queue: str
    args: str  # As Celery shows them: the message's `argsrepr` and `kwargsrepr`.
    kwargs: str
    keys: dict[str, Key]  # By rule.
    place: int  # In its line, from 1.
    waited: float
    due_in: float  # Above 0 while a countdown runs.


@dataclass(frozen=True)
class Explanation:
    task_id: str
    task: str
    queue: str
    reason: str  # "limit", "paused", "countdown", "too costly", "no worker" or "no slot"
    rule: str | None
    keyed: bool
    key: Key
    place: int
    waited: float
    workers: int  # Live ones on its queue. The estimate assumes that there is one.
    starts_in: float | None
    starts_at: str | None  # ISO 8601, in UTC.
