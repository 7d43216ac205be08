"""What a provider says is left of one of its quotas."""

from __future__ import annotations

from typing import NamedTuple

REQUESTS = "requests"


class Quota(NamedTuple):
    remaining: float
    resets_in: float | None = None  # Seconds.
    name: str = REQUESTS  # It tells the provider's quotas apart, from one reply to the next.
    window: float | None = None  # The seconds that it counts over, if the reply says so.
    refills: bool = False  # It comes back bit by bit, and is whole again at its reset.
