"""A worker's partitions: the main one, and one for each way of each shard in use.

Only the dispatcher's thread changes them.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

from throttle.settings import Settings
from throttle.store.connection.script import Store
from throttle.store.partitions import MAIN
from throttle.store.poll import Session
from throttle.worker.coordinator import Coordinator
from throttle.worker.dispatch.partition import Partition
from throttle.worker.job import Arrival
from throttle.worker.news import BrokerLost, Item, News, comes_again
from throttle.worker.policy.rotation import Rotation
from throttle.worker.specs import Specs

PARK_PAST = 200  # Well below what the intake lets be stuck.


class Partitions:
    def __init__(
        self, main: Session, settings: Settings, coordinator: Coordinator, specs: Specs, news: News
    ) -> None:
        self.rotation = Rotation()
        self._main, self._settings, self._coordinator = main, settings, coordinator
        self._specs, self._news = specs, news
        self._all = {MAIN: self._make(main)}  # Sorted, and replaced rather than changed.
        self._followed = coordinator.wanted
        self._early: list[tuple[str | None, Item]] = []  # News from before its partition was here.
        # By the partition that jobs were parked for: their host, and the last of them until that
        # has stored it, and from then the time, until the coordinator has looked there.
        self._last_parked: dict[str, tuple[Partition, Arrival]] = {}
        self._unnoticed: dict[str, tuple[Partition, float]] = {}

    def __iter__(self) -> Iterator[Partition]:
        return iter(self._all.values())

    def __len__(self) -> int:
        return len(self._all)

    def in_turn(self, now: float) -> list[Partition]:
        return [self._all[each] for each in self.rotation.order(now, list(self._all))]

    def poll_all_now(self) -> None:
        for partition in self:
            partition.next_at = 0

    def hear_news(self) -> None:
        """Give each item to its partition."""
        items = self._news.items
        while items:
            name, item = items[0]
            if isinstance(item, BrokerLost):
                self._early = [each for each in self._early if not comes_again(each[1])]
            if name is None:
                for partition in self:
                    partition.hear(item)
            elif name in self._all:
                self._all[name].hear(item)
            else:
                self._early.append((name, item))
            items.popleft()  # Only now, so that a shutdown finds it in one place or the other.

    # Following the map of shards.

    def follow_map(self) -> None:
        """Add the partitions that are wanted, and drop the others once it has nothing there."""
        wanted = self._coordinator.wanted
        if wanted is self._followed:
            return
        kept = {}
        for partition in self:
            is_in_use = partition.link.late or partition.has_leases or partition.arrivals
            if is_in_use or partition.session.store in wanted:
                kept[partition.name] = partition
            else:
                partition.link.stop()
                self._coordinator.leave(partition.session)
        for store in wanted:
            if store.partition not in kept:
                kept[store.partition] = self._make(self._session_in(store))
                kept[store.partition].link.start()
        self._all = dict(sorted(kept.items()))
        self._news.items.extendleft(reversed(self._early))
        self._early.clear()
        if [partition.session.store for partition in self] == wanted:
            self._followed = wanted

    def _make(self, session: Session) -> Partition:
        return Partition(session, self._settings.lease, self._specs, self._news.bell)

    def _session_in(self, store: Store) -> Session:
        settings = self._settings
        return Session(store, settings.lease, settings.max_deliveries, settings.host, self._main)

    # Parking new jobs while their partition takes none.

    def work_around_stuck(self) -> bool:
        """Return whether any takes no new jobs. Theirs must not fill the prefetch window."""
        self._await_parked_jobs()
        stuck = [partition for partition in self if partition.link.is_stuck]
        self._coordinator.down = {each.name for each in stuck if not each.link.is_up}
        if stuck and sum(len(partition.arrivals) for partition in self) > PARK_PAST:
            host = next((partition for partition in self if not partition.link.is_stuck), None)
            for partition in stuck:
                is_behind = partition.name in self._coordinator.awaited
                if host and (is_behind or partition.link.is_full or not partition.link.is_up):
                    self._park(partition, host)
        return bool(stuck)

    def _await_parked_jobs(self) -> None:
        """Keep a partition's new jobs back until those that were parked for it are there."""
        coordinator = self._coordinator
        for name, (host, last) in list(self._last_parked.items()):
            if last not in host.arrivals:
                self._unnoticed[name] = host, time.monotonic()
                coordinator.look_at(host.name)
                del self._last_parked[name]
        for name, (host, stored_at) in list(self._unnoticed.items()):
            if coordinator.looked_at.get(host.name, 0) > stored_at or host.link.is_down:
                del self._unnoticed[name]
        on_their_way = {x for x, (host, _) in self._last_parked.items() if not host.link.is_down}
        awaited = {*on_their_way, *self._unnoticed, *coordinator.awaited}
        for partition in self:
            awaits = partition.name in awaited
            if partition.link.awaits_parked_jobs and not awaits:
                partition.next_at = 0
            partition.link.awaits_parked_jobs = awaits

    def _park(self, stuck: Partition, host: Partition) -> None:
        parked: list[Arrival] = []
        while len(stuck.arrivals) > len(stuck.sent):  # Those may have reached it.
            parked.append(stuck.arrivals.pop())
        for each in reversed(parked):
            each.job = replace(each.job, placement=each.job.placement.parked(host.name))
            host.hear(each)
            self._news.wake()
            self._last_parked[stuck.name] = host, each
            stuck.link.awaits_parked_jobs = True
