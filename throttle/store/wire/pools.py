"""An `AnyOf` in the form that the Lua reads. See lua/limits/pools.lua."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from throttle.rules.demands import Demand, pool_of
from throttle.rules.pools import AnyOf
from throttle.store.connection.script import compact
from throttle.store.wire.tokens import to_text, to_token


def pool_tokens(pool: AnyOf) -> list[str]:
    return [to_token(key) for key in pool._keys]


def pool_version(pool: AnyOf) -> list[object]:
    """Workers that list the same keys in different orders agree, unless the order counts."""
    return [pool._in_order, pool_tokens(pool) if pool._in_order else sorted(pool_tokens(pool))]


def describe_pool(demands: Sequence[Demand]) -> dict[str, Any] | None:
    """Return the pool from which these demands have yet to get their key, if any."""
    pool = pool_of(demands)
    return _describe(pool, tuple(each.name for each in demands if each.pool)) if pool else None


@lru_cache(maxsize=256)
def _describe(pool: AnyOf, names: tuple[str, ...]) -> dict[str, Any]:
    rules, keys = [to_token(name) for name in names], pool_tokens(pool)
    return compact(
        id=hashlib.sha256(repr((rules, keys)).encode()).hexdigest()[:16],
        rules=dict.fromkeys(rules, True),
        keys=keys,
        in_order=pool._in_order or None,
    )


def read_pool(found: dict[str, Any] | None) -> dict[str, tuple[str, ...]]:
    """Return the tokens of a described pool's keys, under the name of each of its rules."""
    return {to_text(rule): tuple(found["keys"]) for rule in found["rules"]} if found else {}
