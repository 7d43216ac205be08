"""Rate limits for Celery tasks that hold over all workers."""

from typing import TYPE_CHECKING, Any

from celery.signals import worker_init

from throttle import masking as _masking
from throttle import signals as signals
from throttle.client import celery_purge as _celery_purge
from throttle.decorator import throttled
from throttle.errors import (
    BacklogFull,
    InvalidJob,
    InvalidRule,
    RateLimited,
    StoreUnavailable,
    ThrottleError,
    TooManyDeliveries,
    UnknownRule,
)
from throttle.jobs import stamps as _stamps
from throttle.jobs.checkpoints import checkpoint
from throttle.jobs.current import CurrentJob, current_job
from throttle.rules.adapt import Adapt
from throttle.rules.batch import Batch
from throttle.rules.kinds import (
    Concurrency,
    FixedWindow,
    LeakyBucket,
    Rule,
    SlidingLog,
    SlidingWindow,
    TokenBucket,
)
from throttle.rules.pools import AnyOf
from throttle.rules.retry_after import RetryAfter
from throttle.rules.selectors import Header, Host
from throttle.rules.shards import Shard
from throttle.rules.unique import Unique
from throttle.store.admin.snapshots import (
    Change,
    Explanation,
    FailedJob,
    Forecast,
    HeldJob,
    History,
    KeyLimits,
    KeyStatus,
    OverrideStatus,
    PauseStatus,
    QueueStatus,
    QuotaStatus,
    RuleStatus,
    ScheduleStatus,
    Side,
    StuckKey,
)

__all__ = [
    "Adapt",
    "AnyOf",
    "BacklogFull",
    "Batch",
    "Change",
    "Concurrency",
    "CurrentJob",
    "Explanation",
    "FailedJob",
    "FixedWindow",
    "Forecast",
    "Header",
    "HeldJob",
    "History",
    "Host",
    "InvalidJob",
    "InvalidRule",
    "KeyLimits",
    "KeyStatus",
    "LeakyBucket",
    "OverrideStatus",
    "PauseStatus",
    "QueueStatus",
    "QuotaStatus",
    "RateLimited",
    "RetryAfter",
    "Rule",
    "RuleStatus",
    "ScheduleStatus",
    "Shard",
    "Side",
    "SlidingLog",
    "SlidingWindow",
    "StoreUnavailable",
    "StuckKey",
    "ThrottleError",
    "Throttler",
    "TokenBucket",
    "TooManyDeliveries",
    "Unique",
    "UnknownRule",
    "checkpoint",
    "current_job",
    "throttled",
]

if TYPE_CHECKING:
    from throttle.client.throttler import Throttler
else:

    def __getattr__(name: str) -> Any:
        """Import redis-py only for those who need it: every `celery` command comes by here."""
        if name != "Throttler":
            raise AttributeError(f"module 'throttle' has no attribute {name!r}")
        from throttle.client.throttler import Throttler

        return Throttler

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _install(sender: Any, **_: Any) -> None:
    # A signal swallows exceptions, so everything that can fail is left to the step.
    sender.app.steps["consumer"].add("throttle.worker.step:Throttle")


worker_init.connect(_install, weak=False, dispatch_uid="throttle.install")
_masking.install()
_stamps.install()
_celery_purge.install()
