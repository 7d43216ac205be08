"""Prometheus series, after Flower's own. /metrics needs no login, so no key value goes here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from flower.views import monitor
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from throttle.client.operator import Operator
from throttle.errors import ThrottleError
from throttle.flower.card import is_stalled
from throttle.flower.handler import Handler
from throttle.formatting import printable
from throttle.store.admin.snapshots import QueueStatus, RuleStatus

PATIENCE = 3.0  # Well within Prometheus's default scrape timeout of 10 s.


def _at_once(rule: RuleStatus) -> float | None:
    return float(rule.limit.split()[0]) if rule.kind == "Concurrency" else None


RULE_GAUGES: dict[str, tuple[str, Callable[[RuleStatus], float | None]]] = {
    "held_jobs": ("Jobs held under the rule", lambda rule: rule.held),
    "running_jobs": ("Jobs running under the rule", lambda rule: rule.running),
    "callers": ("Callers that wait in acquire or spend", lambda rule: rule.callers),
    "failed_jobs": ("Failed jobs that are kept for a replay", lambda rule: rule.failed),
    "oldest_wait_seconds": ("Wait of the oldest due job", lambda rule: rule.oldest_wait or 0),
    "paused": ("1 if the rule is paused for all keys", lambda rule: rule.paused),
    "limit_per_second": ("The pace in force, for each key", lambda rule: rule.limit_per_second),
    "limit_at_once": ("The Concurrency limit in force, for each key", _at_once),
    "units_per_second": ("Units of cost that started lately", lambda rule: rule.units_out),
    "batch_size": ("Mean number of jobs in recent batches", lambda rule: rule.batch_size),
    "drain_seconds": ("Forecast time until the backlog ends", lambda rule: rule.time_to_drain),
    "stalled": ("1 if the backlog cannot end as things stand", is_stalled),
    "paused_keys": ("Keys with a pause or back-off of their own", lambda rule: rule.key_pauses),
    "overridden_keys": ("Keys with an override of their own", lambda rule: rule.key_overrides),
    "set_limit_keys": ("Keys with a limit from set_limit", lambda rule: rule.set_limits),
    "enforced": ("0 if the rule only measures", lambda rule: rule.enforced),
    "would_wait_seconds": ("Longest wait it would have caused", lambda rule: rule.would_wait),
    "moving": ("1 while the rule moves between shards", lambda rule: rule.moving),
    "incomplete": ("1 if its figures lack a shard that is down", lambda rule: bool(rule.missing)),
}
QUEUE_GAUGES: dict[str, tuple[str, Callable[[QueueStatus], float]]] = {
    "held_jobs": ("Jobs held for the queue", lambda queue: queue.held),
    "workers": ("Live workers for its throttled tasks", lambda queue: queue.workers),
    "needs_worker": ("1 if a job could start but has no slot", lambda queue: queue.needs_worker),
}


@dataclass(frozen=True)
class Scrape:
    """A Prometheus collector for one reading of the store."""

    is_up: bool
    rules: list[RuleStatus]
    queues: list[QueueStatus]
    dropped: dict[str, int]  # By task.

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("throttle_store_up", "1 if the store answered", self.is_up)
        if self.rules:
            yield from self._rule_gauges()
            yield from self._totals()
            yield self._waits()
            yield self._limit_sources()
            yield self._dropped()
        if self.queues:
            yield from self._queue_gauges()

    def _rule_gauges(self) -> Iterator[Metric]:
        for name, (meaning, read) in RULE_GAUGES.items():
            gauge = GaugeMetricFamily(f"throttle_{name}", meaning, labels=["rule"])
            for rule in self.rules:
                if (value := read(rule)) is not None:
                    gauge.add_metric([printable(rule.name)], value)
            yield gauge

    def _complete(self) -> list[RuleStatus]:
        """Prometheus would take a sum that lacks a shard for a counter's reset."""
        return [rule for rule in self.rules if not rule.missing]

    def _totals(self) -> Iterator[Metric]:
        # A series each, not a label: one job counts in several, so their sum would mean nothing.
        for outcome in self.rules[0].totals:
            name, meaning = f"throttle_jobs_{outcome}", f"Jobs counted as {outcome}"
            counter = CounterMetricFamily(name, meaning, labels=["rule"])
            for rule in self._complete():
                counter.add_metric([printable(rule.name)], rule.totals[outcome])
            yield counter

    def _dropped(self) -> Metric:
        name, meaning = "throttle_dropped_failed_jobs", "Failed jobs that the caps have cost"
        counter = CounterMetricFamily(name, meaning, labels=["task"])
        # Each starts at 0, or Prometheus would miss its first rise.
        for task in sorted({*self.dropped, *(x for rule in self.rules for x in rule.tasks)}):
            if not any(rule.missing for rule in self.rules):
                counter.add_metric([printable(task)], self.dropped.get(task, 0))
        return counter

    def _waits(self) -> Metric:
        meaning = "How long jobs waited before they started"
        waits = HistogramMetricFamily("throttle_wait_seconds", meaning, labels=["rule"])
        for rule in self._complete():
            buckets = [(_bound(bound), count) for bound, count in rule.waits.items()]
            waits.add_metric([printable(rule.name)], buckets, rule.total_wait)
        return waits

    def _limit_sources(self) -> Metric:
        meaning = "1, for where the limit in force comes from"
        sources = GaugeMetricFamily("throttle_limit_source", meaning, labels=["rule", "source"])
        for rule in self.rules:
            sources.add_metric([printable(rule.name), rule.limit_source], 1)
        return sources

    def _queue_gauges(self) -> Iterator[Metric]:
        for name, (meaning, read) in QUEUE_GAUGES.items():
            gauge = GaugeMetricFamily(f"throttle_queue_{name}", meaning, labels=["queue"])
            for queue in self.queues:
                gauge.add_metric([printable(queue.name)], read(queue))
            yield gauge


def _bound(text: str) -> str:
    """Spell it as Prometheus 3 stores it, and as Flower's histogram does: `1.0`, not `1`."""
    return text if text == "+Inf" else str(float(text))


def _scrape(operator: Operator) -> Scrape:
    dropped = {task: each.count for task, each in operator.dropped().items()}
    return Scrape(True, operator.status(), operator.queues(), dropped)


class Metrics(Handler, monitor.Metrics):  # type: ignore[misc]
    async def get(self) -> None:
        try:
            scrape = await self.source.read(_scrape, PATIENCE)
        except ThrottleError:
            scrape = Scrape(False, [], [], {})
        await super().get()
        self.write(generate_latest(scrape))
