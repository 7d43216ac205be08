"""Followed quotas, in the form that the Lua reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from throttle.rules.quotas import Quota
from throttle.store.script import compact, micros
from throttle.store.tokens import to_token


def encode_quotas(rule: str, quotas: Sequence[Quota]) -> dict[str, Any]:
    [(remaining, resets_in)] = quotas
    reset = None if resets_in is None else micros(resets_in)
    return compact(rule=to_token(rule), remaining=remaining, resets_in=reset)
