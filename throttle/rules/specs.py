"""A rule's spec: what the rest of the package reads of it, through `kinds.spec_of`."""

from __future__ import annotations

from dataclasses import dataclass, field

from throttle.rules.adapt import Adapt
from throttle.rules.limits import Limit
from throttle.rules.pools import AnyOf
from throttle.rules.quantities import format_period
from throttle.rules.selectors import Picker


@dataclass(frozen=True)
class RuleSpec:
    """A rule's arguments, checked and compiled.

    Two rules compare their selectors as they were given, so the compiled ones are left out here.
    """

    limit: Limit
    adapt: Adapt | None
    per_host: bool = field(compare=False)
    key: Picker | None = field(compare=False)  # None for Host() and AnyOf, which no job can tell.
    cost: Picker | None = field(compare=False)  # None if every job costs the same.
    sized_by: Picker | None = field(compare=False)
    pool: AnyOf | None = field(default=None, compare=False)
    has_cost: bool = field(default=False, compare=False)  # If not, a whole batch costs 1.

    @property
    def is_chosen(self) -> bool:
        """Whether a job gets its key only as it starts."""
        return self.per_host or self.pool is not None

    @property
    def key_label(self) -> str | None:
        if self.pool:  # Without its keys, so that a rule keeps its name when they change.
            return "AnyOf()"
        return "Host()" if self.per_host else self.key.label if self.key else None

    @property
    def key_reads_arguments(self) -> bool:
        return self.key is not None and self.key.reads_arguments

    def default_name(self, task: str) -> str:
        """Return a name for a rule that has none. It survives a change of count or burst."""
        period = f"/{format_period(self.limit.period)}" if self.limit.period else ""
        key = f":{self.key_label}" if self.key_label else ""
        return f"{task}:{self.limit.kind.replace('_', '-')}{period}{key}"
