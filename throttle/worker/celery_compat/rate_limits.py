"""The rate limits that Celery has for this worker's tasks, wherever they were set."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def lift_rate_limit(task: Any) -> None:
    """As Celery's own command does. It takes effect with the consumer's `reset_rate_limits`."""
    task.rate_limit = None


def watch_rate_limits(consumer: Any, on_change: Callable[[dict[str, float]], None]) -> None:
    """Pass on each limited task's starts a second: now, and after each remote command."""
    if consumer.disable_rate_limits:
        return
    theirs = consumer.reset_rate_limits

    def pass_on() -> None:
        buckets = consumer.task_buckets
        on_change({task: bucket.fill_rate for task, bucket in buckets.items() if bucket})

    def reset_rate_limits() -> None:
        theirs()
        pass_on()

    consumer.reset_rate_limits = reset_rate_limits
    pass_on()
