"""One burst through one task, and what the downstream saw of it."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field

from workers.downstream.services import Call


@dataclass
class Run:
    title: str
    code: str
    task: str
    account: str
    sent: list[float] = field(default_factory=list)  # When each job left the producer.
    calls: list[Call] = field(default_factory=list)

    @property
    def accepted(self) -> list[float]:
        return [call.at for call in self.calls if call.retry_after == 0]

    @property
    def delivered(self) -> list[float]:
        """When each job was accepted. A batch has several."""
        return [call.at for call in self.calls if call.retry_after == 0 for _ in range(call.items)]

    @property
    def refused(self) -> list[float]:
        return [call.at for call in self.calls if call.retry_after != 0]

    @property
    def peak(self) -> int:
        """The most calls in any one second, wherever it begins."""
        times = [call.at for call in self.calls]
        return max(bisect_left(times, time + 1) - first for first, time in enumerate(times))

    @property
    def seconds(self) -> float:
        return self.calls[-1].at - self.calls[0].at


def plan() -> list[Run]:
    return [
        Run("Unthrottled", "self.retry() on each 429", "send_unthrottled", "unthrottled"),
        Run("Leaky bucket", '@throttled("25/s")', "send_evenly", "evenly"),
        Run(
            "Token bucket",
            '@throttled(TokenBucket("25/s", burst=40))',
            "send_in_bursts",
            "in-bursts",
        ),
        Run("Batches", '@throttled("5/s", batch=Batch(50))', "send_in_batches", "in-batches"),
    ]
