"""A singleton as the store knows it. See lua/queue/singletons.lua."""

from __future__ import annotations

import hashlib

from throttle.rules.declarations import ThrottledTask
from throttle.rules.demands import Demand
from throttle.rules.keys import Key
from throttle.rules.kinds import spec_of


def singleton_of(
    task: ThrottledTask, queue: str, priority: int, value: str, demands: list[Demand], group: Key
) -> str | None:
    """Return what a job shares with its repeats, or None if its task is no singleton.

    Repeats are jobs of one line. But a running job is not filed again after a deploy, so this
    leaves out all that may change its line without telling jobs apart: the names and order of the
    rules, and any key that follows from the `value`.

    The part before the dot names its lock, which jobs with this value share in all lines.
    """
    if not (unique := task.declaration.singleton):
        return None
    picked = [(task.declaration.fair_by, group), *((spec_of(x.rule).key, x.key) for x in demands)]
    keys = {ascii((by.version, key)) for by, key in picked if by and not unique._decides(by)}
    lock = _digest(task.name, unique._picker.version, value)
    return f"{lock[:24]}.{_digest(queue, priority, sorted(keys))[:12]}"


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
