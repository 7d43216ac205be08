"""What a provider says is left of one of its quotas."""

from __future__ import annotations

from typing import NamedTuple


class Quota(NamedTuple):
    remaining: float
    resets_in: float | None = None  # Seconds.
