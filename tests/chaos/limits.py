"""Limits as a downstream would measure them.

Each `peak` takes uses in order of their start, and returns the most that was in use at any time.

A rule's margin allows for a start that is a little late after its permit. One that was later than
that is `excused` by the difference, as far as `lateness.py` allows: it counts against a rate only
where it would wherever in that time it had started.
"""

from collections import Counter
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

CATCH_UP = 0.01  # The part of a margin that the store may use itself.


class Use(NamedTuple):
    start: float
    end: float
    cost: float
    excused: float = 0


class Window(NamedTuple):
    """At most `most` in any stretch of `seconds`."""

    most: float
    seconds: float

    def peak(self, uses):
        peak, inside, counted = 0, 0, []
        for use in uses:
            inside += use.cost
            heappush(counted, (use.start - use.excused, use.cost))
            while counted and use.start - counted[0][0] >= self.seconds:
                inside -= heappop(counted)[1]
            peak = max(peak, inside)
        return peak


class Calendar(NamedTuple):
    """At most `most` in each window of the clock."""

    most: float
    seconds: float

    def peak(self, uses):
        windows = Counter()
        for use in uses:
            window = use.start // self.seconds
            windows[window] += use.cost * (window == (use.start - use.excused) // self.seconds)
        return max(windows.values(), default=0)


class Bucket(NamedTuple):
    """In any stretch, at most `burst` and what refills in that time and its `jitter`.

    A start that is excused by up to `slack` counts, with that much more jitter. Others do not.
    """

    rate: float
    burst: float
    jitter: float
    slack: float = 0

    @property
    def most(self):
        return self.burst + self.rate * (self.jitter + self.slack)

    def peak(self, uses):
        peak, level, last = 0, 0, -inf
        for use in (each for each in uses if each.excused <= self.slack):
            level, last = max(0, level - (use.start - last) * self.rate) + use.cost, use.start
            peak = max(peak, level)
        return peak


class Running(NamedTuple):
    most: float

    def peak(self, uses):
        peak = running = 0
        changes = [(use.start, use.cost) for use in uses] + [(use.end, -use.cost) for use in uses]
        for _, change in sorted(changes):
            running += change
            peak = max(peak, running)
        return peak


class Limit(NamedTuple):
    name: str
    tasks: set
    measure: Window | Calendar | Bucket | Running
    margin: float = 0
    keyed: bool = False
    costed: bool = False
    per_host: bool = False
    regions: tuple = ()  # The keys of an AnyOf, each of which has this limit.
    only: object = None  # The one key that it is for.
    followed: bool = False  # It is only for runs whose `follow` reached the store.
    is_new: bool = False  # The last release's workers do not declare it.
    lower: bool = False  # It holds only while a worker with an even version is live.

    def use(self, run):
        """Return which of its limiters a run spends and how, or None."""
        if (run.caller or run.sent.task) not in self.tasks or self.only not in (None, run.sent.key):
            return None
        if (self.followed and not run.followed) or (self.is_new and run.is_released):
            return None
        if run.is_rider and not self.costed:  # Its batch counts once.
            return None
        if self.regions and run.region not in self.regions:
            return None
        excused = max(0, run.excused - max(0, self.margin - CATCH_UP))
        use = Use(run.start, run.end, run.sent.cost if self.costed else 1, excused)
        return (
            self.keyed and run.sent.key,
            self.per_host and run.host,
            self.regions and run.region,
        ), use
