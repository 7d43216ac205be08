"""Followed quotas, in the form that the Lua reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from throttle.rules.quotas import Quota
from throttle.store.connection.script import compact, micros
from throttle.store.wire.tokens import to_token

MOST_SENT = 8  # As many as lua/limits/quotas.lua keeps.
JUST_PASSED = 1.0  # Resets are cut to whole seconds, so one that seems past may be this far off.


def encode_quotas(rule: str, quotas: Sequence[Quota]) -> dict[str, Any]:
    """Of too many, those with the least left are sent."""
    lowest = sorted(quotas, key=lambda quota: quota.remaining)[:MOST_SENT]
    return {"rule": to_token(rule), "quotas": [*map(_encode, lowest)]}


def _encode(quota: Quota) -> dict[str, Any]:
    return compact(
        name=to_token(quota.name),
        remaining=quota.remaining,
        resets_in=None if quota.resets_in is None else micros(quota.resets_in or JUST_PASSED),
        window=micros(quota.window) if quota.window else None,
        refills=quota.refills or None,
    )
