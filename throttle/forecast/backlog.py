"""What a forecast starts from. Times are seconds from now."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from throttle.rules.limits import Limit
from throttle.rules.quotas import Quota

SHORTEST_RUN = 1e-5


class Spend(NamedTuple):
    time: float  # 0 or less.
    units: float


@dataclass(eq=False)
class Limiter:
    """One rule's state for one key, or the slots of some workers, which have no `rule`."""

    rule: str | None
    key: str
    declared: Limit
    overrides: list[tuple[Limit, float]] = field(default_factory=list)  # The strongest first.
    own_overrides: int = 0  # 1 if the first of them is for this key alone.
    own: Limit | None = None  # The key's own limit, which stands in for the rule's schedule too.
    is_enforced: bool = True
    adapted: float | None = None  # In units a second, or at once.
    warm_since: float | None = None
    quotas: list[Quota] = field(default_factory=list)  # From `follow`.
    is_followed: bool = False
    level: float = 0  # What a bucket holds, or the permits that are taken.
    spends: list[Spend] = field(default_factory=list)  # A window's.
    other_spends: dict[float, list[Spend]] = field(default_factory=dict)  # Under other periods.
    settled: float = 1  # The share of its stated cost that a job turns out to cost.
    has_key: bool = False
    is_failing: bool = False  # The downstream has been refusing all its jobs.
    # By key, if a job takes any one of these in its place, as it does a machine's.
    members: dict[str, Limiter] = field(default_factory=dict)

    @property
    def spent(self) -> float:
        return self.level + sum(units for _, units in self.spends)

    def copy(self) -> Limiter:
        return replace(self, members={key: each.copy() for key, each in self.members.items()})


class Load(NamedTuple):
    limiter: Limiter
    costs: tuple[float, ...]  # The stated costs of the same sample of jobs, from the last.
    lines: float = 1  # How many of the lines that it stands for share this limiter.

    @property
    def cost(self) -> float:
        return sum(self.costs) / len(self.costs)


class Choice(NamedTuple):
    """A job takes one of these keys as it starts, and the same one under all these rules."""

    rules: frozenset[str | None]  # None is for slots.
    keys: dict[str, float]  # Until when each is paused.


class Batching(NamedTuple):
    size: int
    summed: frozenset[str]  # The rules that charge each job's cost. Others charge 1 for the batch.


@dataclass(eq=False)
class Line:
    """Jobs that start in order. A line from a sample stands for `copies` like it."""

    task: str
    queue: str
    jobs: float
    demands: list[Load]
    copies: float = 1
    priority: int = 0
    group: Hashable = None  # The lines of a group share one turn. None is a group of its own.
    weight: float = 1
    due: float = 0
    paused_until: float = 0
    paused_by: str | None = None  # A rule. None if it is the task that is paused.
    paused_key: Limiter | None = None  # Set if only that key's pause has no end.
    choices: list[Choice] = field(default_factory=list)  # Of a machine, and of a pool's key.
    batch: Batching | None = None
    fills_until: float = 0  # Until when its last batch waits for more jobs.
    run_time: float | None = None
    stranded: str | None = None  # Why no worker will take it.
    is_locked_out: bool = False  # Its jobs wait for others of their singleton's value.
    is_sent_back: bool = False  # It is one batch, which waits for what it could not `spend`.

    def may_take(self, key: str | None) -> bool:
        return any(key in choice.keys for choice in self.choices)

    @property
    def can_move(self) -> bool:
        return not self.stranded and self.paused_until < inf


class Estimate(NamedTuple):
    seconds: float | None
    limiter: Limiter | None = None  # The one that binds.
    reason: str | None = None  # Why there is no end.
