"""The public names, and which part of the package may import which."""

import ast
from pathlib import Path

import pytest

import throttle

PACKAGE = Path(throttle.__file__).parent
BELOW_STORE = {"errors", "rules"}
BELOW_WORKER = BELOW_STORE | {"store", "shards", "settings", "signals", "jobs"}
FOR_SHOWING = BELOW_STORE | {
    "formatting",
    "client.throttler",
    "client.targets",
    "settings",
    "store.admin.snapshots",
}
FOR_SHOWING |= {"client.operator", "client.control", "client.failed", "formatting"}
FOR_WORKERS = {"client.direct_calls", "client.maps", "client.connection", "client.control"}
FOR_SHOWING |= {"client.depths", "client.queues", "client.one_job"}
MAY_IMPORT = {
    "errors": set(),
    "rules": {"errors"},
    "signals": set(),
    "forecast": BELOW_STORE,
    "store": BELOW_STORE
    | {"forecast", "formatting", "shards.map", "shards.layout", "shards.transit"},
    "shards": BELOW_STORE | {"store", "formatting"},
    "settings": BELOW_STORE | {"store"},
    "jobs": BELOW_STORE | {"store", "settings"},
    "formatting": BELOW_STORE,
    "client": BELOW_WORKER | {"forecast", "formatting"},
    "worker": BELOW_WORKER | {"decorator", *FOR_WORKERS},
    "testing": BELOW_WORKER | {"client"},
    "http": BELOW_WORKER | {"client"},
    "flower": FOR_SHOWING,
    "cli": FOR_SHOWING | {"flower", "store", "shards"},  # `check` looks at the server.
}
TOP_LEVEL = BELOW_WORKER | {"client", "decorator", "masking"}
CELERY_IN_RULES = {("schedules", "celery.schedules"), ("conf", "celery.utils.serialization")}
NAMES = """
    throttled Rule Concurrency FixedWindow LeakyBucket SlidingLog SlidingWindow TokenBucket
    Adapt Batch AnyOf Header Host Shard Unique RetryAfter Throttler CurrentJob current_job
    checkpoint
    ThrottleError BacklogFull InvalidJob InvalidRule RateLimited StoreUnavailable TooManyDeliveries
    UnknownRule
    Change FailedJob Forecast KeyLimits QuotaStatus ScheduleStatus Side StuckKey
    Explanation HeldJob History KeyStatus OverrideStatus PauseStatus QueueStatus RuleStatus
"""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def is_within(name, places):
    return any(f"{name}.".startswith(f"{place}.") for place in places)


@pytest.mark.parametrize(
    "path", sorted(PACKAGE.rglob("*.py")), ids=lambda p: str(p.relative_to(PACKAGE))
)
def test_rooms(path):
    room = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    allowed = {room, *MAY_IMPORT.get(room, TOP_LEVEL)}
    if room in ("cli", "flower"):
        allowed |= set(throttle.__all__)
    for name in imports(path):
        if is_within(name, ["throttle"]):
            assert is_within(name.removeprefix("throttle."), allowed), name
        assert room == "worker" or not is_within(name, ["celery.worker", "celery.concurrency"]), (
            name
        )
        assert room in ("store", "cli") or not is_within(name, ["redis"]), name
        if room == "rules" and is_within(name, ["celery", "kombu"]):
            assert (path.stem, name.rpartition(".")[0]) in CELERY_IN_RULES


def test_the_public_names():
    assert sorted(throttle.__all__) == sorted(NAMES.split())
    assert set(throttle.__all__) <= set(dir(throttle))
    assert [name for name in throttle.__all__ if not callable(getattr(throttle, name))] == [
        "checkpoint"
    ]
    assert [name for name in dir(throttle.Throttler) if not name.startswith("_")] == [
        *("acquire", "cancel", "changes", "clear_override", "enforce", "enqueue", "enqueue_many"),
        *(
            "explain",
            "failed",
            "forecast",
            "forget",
            "jobs",
            "keys",
            "migrate",
            "override",
            "pause",
            "purge",
            "queues",
            "replay",
            "requeue",
        ),
        *("reset", "resume", "set_limit", "status"),
    ]
