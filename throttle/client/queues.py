"""Celery's queues: what is held for each, whose jobs go to it, and whether they have a worker."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from throttle.client.connection import Connection
from throttle.client.targets import Directory
from throttle.shards.totals import queue_totals
from throttle.store.admin.snapshots import QueueStatus, RuleStatus
from throttle.store.partitions import MAIN
from throttle.store.wire.tokens import to_text


@dataclass(frozen=True)
class Queues:
    """The store cannot tell that messages pile up for a queue with no worker. The broker can."""

    statuses: list[QueueStatus]
    left: frozenset[str]  # Those that have lately lost their last worker. Some have no status.

    @property
    def names(self) -> list[str]:
        return sorted(self.left.union(each.name for each in self.statuses))

    @property
    def without_workers(self) -> list[str]:
        """Return those that throttled jobs go to or have gone to, and that no worker consumes."""
        served = {each.name for each in self.statuses if each.workers}
        return sorted(self.left.union(each.name for each in self.statuses if each.rules) - served)

    def with_depths(self, depths: Mapping[str, int]) -> Queues:
        """Add how many messages the broker has. A queue that was left is listed if it has any."""
        found = {each.name: each for each in self.statuses}
        for name in filter(depths.get, self.without_workers):
            status = found.get(name) or QueueStatus(name, 0, 0, needs_worker=True)
            found[name] = replace(status, needs_worker=True, unattended=True)
        statuses = [replace(found[name], broker_depth=depths.get(name)) for name in sorted(found)]
        return replace(self, statuses=statuses)

    def mark(self, rule: RuleStatus) -> RuleStatus:
        """Return a rule's status with its `unattended` queues."""
        own = (each for each in self.statuses if each.unattended and rule.name in each.rules)
        return replace(rule, unattended={x.name: x.broker_depth for x in own if x.broker_depth})


def read_queues(connection: Connection) -> Queues:
    known = connection.directory()
    rules = _rules_by_queue(known)
    statuses = [
        replace(x, rules=sorted(rules[x.name]), unattended=bool(x.held) and not x.workers)
        for x in queue_totals(known.layout, [*connection.app.amqp.queues, *rules])
    ]
    is_up = MAIN not in known.layout.missing
    left = connection.store.call("left_queues", {})[0]["queues"] if is_up else ()
    return Queues(statuses, frozenset(map(to_text, left)))


def _rules_by_queue(known: Directory) -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for lane in known.lanes:
        found[lane.queue].update(name for name, _ in lane.rules)
    for task, names in known.tasks.items():
        with suppress(Exception):  # The app's router may need the arguments of a call.
            if queue := known.route_of(task):
                found[queue].update(names)
    return found
