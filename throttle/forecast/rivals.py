"""Estimates for many rules of one backlog, at a cost for each that does not grow with the rest."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence

from throttle.forecast.backlog import Estimate, Line
from throttle.forecast.batches import as_starts
from throttle.forecast.estimate import estimate
from throttle.forecast.flows import MOST_LINES, Crowd, users_of

MOST_NEAR = 200
MOST_STAND_INS = 6


class Rivals:
    """A limiter that many tasks use, as they do the workers' slots, is crowded.

    The lines of the crowd are merged once, and each estimate sees only their few stand-ins.
    """

    def __init__(self, lines: list[Line], now: float) -> None:
        self._now = now
        self._starts = {line: as_starts(line, now) for line in lines}
        lines = list(self._starts.values())
        self._order = {line: index for index, line in enumerate(lines)}
        self._users = users_of([line for line in lines if line.can_move])
        self._crowded = {
            limiter
            for limiter, users in self._users.items()
            if len({line.task for line, _ in users}) > MOST_LINES
        }
        crowd = [line for line in lines if line.can_move and self._is_in_crowd(line)]
        self._crowd = Crowd(crowd, now)
        self._stand_ins = self._crowd.stand_ins(set(), MOST_STAND_INS)
        self._stand_in_of = {x: line for line, alike in self._stand_ins.items() for x in alike}

    def estimate(self, wanted: Sequence[Line]) -> Estimate:
        wanted = [self._starts[line] for line in wanted]
        near = self._near(wanted)
        replaced: dict[Line, float] = defaultdict(float)  # The jobs that need no stand-in.
        for line in near:
            if stand_in := self._stand_in_of.get(line):
                replaced[stand_in] += line.jobs * line.copies
        if not replaced:
            return estimate(near, wanted, self._now)
        own = {line: self._crowd.apart(line, self._crowded) for line in near}
        rest = [self._crowd.without(line, replaced[line]) for line in self._stand_ins]
        lines = [*own.values(), *filter(None, rest)]
        return estimate(lines, [own[line] for line in wanted], self._now)

    def _is_in_crowd(self, line: Line) -> bool:
        return any(each.limiter in self._crowded for each in line.demands)

    def _near(self, wanted: Sequence[Line]) -> list[Line]:
        """Return these lines, and the nearest that compete with them outside the crowd."""
        found, seen, unvisited = set(wanted), set(), deque(wanted)
        while unvisited and len(found) <= len(wanted) + MOST_NEAR:
            for limiter, _, _ in unvisited.popleft().demands:
                if limiter not in seen and limiter not in self._crowded:
                    seen.add(limiter)
                    users = self._users.get(limiter, ())
                    unvisited += [line for line, _ in users if line not in found]
                    found.update(line for line, _ in users)
        return sorted(found, key=self._order.__getitem__)
