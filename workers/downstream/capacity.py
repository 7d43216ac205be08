"""What one account may use. Time is passed in."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass
class Tank:
    """Calls fill it, and it drains at a steady rate."""

    per_second: float
    size: float
    level: float = 0
    at: float = 0

    def add(self, amount: float, now: float) -> None:
        drained = max(0, now - self.at) * self.per_second
        self.level, self.at = max(0, max(0, self.level - drained) + amount), now

    def time_until_room(self, amount: float, now: float) -> float:
        self.add(0, now)
        return (self.level + amount - self.size) / self.per_second


class Account:
    """One overflow shuts it until the time that its `Retry-After` gave."""

    def __init__(self, **tanks: Tank) -> None:
        self.tanks = tanks
        self._shut_until = 0.0

    def admit(self, now: float, **amounts: float) -> int:
        """Take all the amounts and return 0, or none and return the whole seconds to wait."""
        if now < self._shut_until:
            return math.ceil(self._shut_until - now)
        wait = max(self.tanks[name].time_until_room(amounts[name], now) for name in amounts)
        if wait > 0:
            self._shut_until = now + math.ceil(wait)
            return math.ceil(wait)
        for name, amount in amounts.items():
            self.tanks[name].add(amount, now)
        return 0
