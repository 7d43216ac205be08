"""What `Throttler` reports. Lengths of time are in seconds, and None is unknown or never.

The attribute names are public: they are also those of the command line's and Flower's JSON.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from throttle.formatting import counted
from throttle.rules.keys import Key


@dataclass(frozen=True)
class PauseStatus:
    all_keys: bool
    key: Key
    task: str | None  # Set if only this task's jobs are paused.
    remaining: float | None
    automatic: bool = False  # A back-off from RetryAfter, not an operator's pause.
    by: str = ""  # Who paused, or "schedule", "back-off" or "migrate". Empty if that is not known.
    reason: str = ""  # A back-off's is its latest cause.
    since: str | None = None  # ISO 8601, in UTC. A back-off's is the start of this run of failures.


@dataclass(frozen=True)
class OverrideStatus:
    all_keys: bool
    key: Key
    limit: str
    remaining: float | None


@dataclass(frozen=True)
class QuotaStatus:
    """A provider's quota that is followed, and allows less than the rule does."""

    name: str
    remaining: float
    resets_in: float


@dataclass(frozen=True)
class ScheduleStatus:
    """What a rule's `during` says, whether or not something stronger takes its place."""

    limit: str | None  # None while it pauses the rule. Outside its hours, the declared limit.
    changes_in: float | None  # None if not within a week.
    next_limit: str | None

    @property
    def paused(self) -> bool:
        return self.limit is None


@dataclass(frozen=True)
class KeyLimits:
    """The range of the limits in force, over a rule's busiest keys and a sample of the others."""

    lowest: str
    highest: str
    sources: list[str]  # As for `limit_source`.


@dataclass(frozen=True)
class StuckKey:
    """A key whose backlog has no end, and is left out of the forecast for the other keys."""

    rule: str
    key: Key
    held: int
    reason: str  # As for a forecast.


@dataclass(frozen=True)
class KeyStatus:
    key: Key
    held: int  # Those that are due.
    paused: bool  # By a pause of its own, or of all keys.
    limit: str
    limit_source: str = "declared"
    pauses: list[PauseStatus] = field(default_factory=list)  # Its own.
    override: OverrideStatus | None = None  # Its own.
    would_wait: float | None = None  # If unenforced: how long its latest job still would.
    quota: QuotaStatus | None = None
    set_limit: str | None = None  # From `set_limit`, even while an override goes before it.
    callers: int = 0  # How many wait in `acquire` or `spend` now.


@dataclass(frozen=True)
class Side:
    """The live workers that declare one limit for a rule, while others declare another."""

    kind: str
    limit: str
    workers: int
    hosts: list[str]  # Of some of them.

    def __str__(self) -> str:
        hosts = ", ".join(self.hosts[:3]) + (" and more" if self.hosts[3:] else "")
        workers = counted(self.workers, "worker") + (f" ({hosts})" if hosts else "")
        return f"{self.kind} {self.limit} on {workers}"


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
    limit_source: str = "declared"  # Or "override", "job", "schedule", "warm-up" or "adapted".
    limit_ends_in: float | None = None  # When that source gives way, if that is known.
    units_in: float = 0.0  # As `rate_in` and `rate_out`, in units of cost.
    units_out: float = 0.0
    drain_rule: str | None = None  # The `rule` and `reason` of the forecast of `time_to_drain`.
    drain_reason: str | None = None
    stopped_by: list[str] = field(default_factory=list)  # Other rules that are paused for its jobs.
    key_pauses: int = 0  # How many keys have a pause of their own, and an override.
    key_overrides: int = 0
    set_limits: int = 0  # How many keys have a limit from `set_limit`.
    enforced: bool = True
    would_wait: float | None = None  # The longest wait that it would have caused in 15 minutes.
    shard: str | None = None  # The name and `ways` of the shard that it lives in.
    ways: int = 1
    moving: bool = False  # It is on its way to another shard, or has jobs that are not in its own.
    missing: list[str] = field(default_factory=list)  # What did not answer, and is left out.
    per_host: bool = False  # Its key is `Host()`, so each machine has this limit.
    quota: QuotaStatus | None = None  # With a key, each key has its own.
    disagreement: list[Side] = field(default_factory=list)
    growth: float = 0.0  # Jobs a second by which the backlog grows, while they keep arriving.
    stuck: int = 0  # The jobs that `time_to_drain` leaves out, and some of their keys.
    stuck_keys: list[StuckKey] = field(default_factory=list)
    schedule: ScheduleStatus | None = None
    callers: int = 0  # How many wait in `acquire` or `spend` now.
    adaptive: bool = False
    key_limits: KeyLimits | None = None  # If keys adapt, warm up or are sized by their jobs.
    # Its queues that have messages in the broker and no live worker, and how many messages.
    unattended: dict[str, int] = field(default_factory=dict)  # `Throttler` asks no broker.
    batches_out: float = 0.0  # Batches a second, lately, and how many jobs they had on average.
    batch_size: float | None = None
    failed: int = 0  # Its tasks' jobs that were given up, and are kept for a replay.


@dataclass(frozen=True)
class History:
    """Jobs in each whole second from `start`, in Unix time, until now."""

    start: int
    arrivals: list[int]
    starts: list[int]
    units_arrived: list[float] = field(default_factory=list)  # The same, in units of cost.
    units_started: list[float] = field(default_factory=list)
    # The limit in units a second, or at once. It is None where there was none, or it is not known.
    limits: list[float | None] = field(default_factory=list)


@dataclass(frozen=True)
class QueueStatus:
    name: str
    held: int
    workers: int
    needs_worker: bool  # A job could start now, and no live worker has a slot for it.
    missing: list[str] = field(default_factory=list, hash=False)  # As for a rule.
    rules: list[str] = field(default_factory=list, hash=False)  # Of the tasks that go to it.
    broker_depth: int | None = None  # `Throttler` asks no broker.
    unattended: bool = False  # Jobs wait, here or in the broker, and it has no live worker.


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
class FailedJob:
    task_id: str
    task: str
    queue: str
    args: str  # These three are as in a HeldJob. A job whose selectors failed has no keys.
    kwargs: str
    keys: dict[str, Key]
    reason: str  # "exhausted", "invalid", "lost", "rejected" or "failed".
    error: str
    deliveries: int
    failed_at: str  # ISO 8601, in UTC. No two jobs have the same.


@dataclass(frozen=True)
class Explanation:
    task_id: str
    task: str
    queue: str
    # "limit", "paused", "countdown", "batch", "singleton", "too costly", "rate limit",
    # "no worker" or "no slot"
    reason: str
    rule: str | None
    keyed: bool
    key: Key
    place: int
    waited: float
    workers: int  # Live ones on its queue.
    starts_in: float | None
    starts_at: str | None  # ISO 8601, in UTC.
    # Why there is no `starts_in`: a forecast's `reason`, or "unknown rate limit".
    no_start_reason: str | None = None
    limit: str | None = None  # The one in force for that rule and key, and where it comes from.
    limit_source: str | None = None
    quota: QuotaStatus | None = None
    pause: PauseStatus | None = None  # The one that holds it longest.


@dataclass(frozen=True)
class Forecast:
    jobs: int
    ends_in: float | None  # Until the last of them starts.
    ends_at: str | None  # ISO 8601, in UTC.
    rule: str | None  # The one that binds. None if slots do, or nothing does.
    # Why there is no end: "paused", "no worker", "removed task", "too costly", "too far",
    # "failing", "singleton" or "unknown run time".
    reason: str | None
    notes: list[str] = field(default_factory=list)  # What it assumes, in sentences.
    stuck: int = 0  # Those of the jobs that the end leaves out, and some of their keys.
    stuck_keys: list[StuckKey] = field(default_factory=list)


@dataclass(frozen=True)
class Change:
    at: str  # ISO 8601, in UTC.
    by: str
    action: str
    target: str
    all_keys: bool
    key: Key
    detail: str
    number: int = 0  # Each has one more than the change before it.
