"""How long after its permit a job or an `acquire` block may begin.

The numbers are those of docs/internals/faults.md, stated apart from the product's on purpose.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple

from tests.chaos.workload import LEASE

ALLOWANCE = 0.1  # The most that a lifetime adds to the round trip, under this run's margins.
QUICK = 0.02  # A shorter round trip is not recorded.
STALL = 0.02  # Nor is a shorter stall.

_time, _until = attrgetter("time"), attrgetter("until")


class Verdict(NamedTuple):
    is_excused: bool  # Its lateness is allowed, or explained by a stall.
    lifetime: float
    is_stale: bool  # The product could see that its permit was too old.


class Lateness:
    def __init__(self, events):
        self._slow_polls, self._stalls = defaultdict(list), defaultdict(list)
        for each in sorted(events, key=_time):
            if each.kind == "slow_poll":
                self._slow_polls[each.worker].append(each)
            elif each.kind == "stall":
                self._stalls[each.pid].append(each)

    def judge(self, start, claimed):
        """`start` is a `start` or an `entered` event."""
        lifetime = self._lifetime(start, claimed)
        # The product must itself notice whatever held it up before it was ready.
        ready = start.time - start.late + start.age
        is_excused = start.late <= lifetime or (
            start.late <= lifetime + STALL + self.stalled(start.pid, ready, start.time)
        )
        is_stale = start.age > min(lifetime, getattr(start, "lifetime", lifetime)) + 0.001
        return Verdict(is_excused, lifetime, is_stale)

    def _lifetime(self, start, claimed):
        """Return the longest that the guarantees allow."""
        if start.kind == "entered":
            round_trip = start.round_trip
        else:
            polls = self._slow_polls[start.worker]
            first = bisect_left(polls, claimed - LEASE, key=_time)
            recent = polls[first : bisect_right(polls, claimed, key=_time)]
            round_trip = max((each.round_trip for each in recent), default=0)
        return (max(QUICK, round_trip) + ALLOWANCE) * 2 ** max(0, start.grants - 1)

    def stalled(self, pid, since, until):
        """Return for how much of this stretch a process was seen to stand still."""
        stalls = self._stalls[pid]
        first = bisect_right(stalls, since, key=_until)
        inside = stalls[first : bisect_left(stalls, until, key=_time)]
        return sum(min(each.until, until) - max(each.time, since) for each in inside)
