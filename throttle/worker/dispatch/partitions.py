"""A worker's pollers: one for the main partition, and one for each way of each shard in use."""

from __future__ import annotations

from collections.abc import Iterator

from throttle.settings import Settings
from throttle.store.partitions import MAIN
from throttle.store.script import Store
from throttle.store.session import Session
from throttle.worker.coordinator import Coordinator
from throttle.worker.dispatch.leases import Leases
from throttle.worker.dispatch.partition import Poller
from throttle.worker.loop.inbox import Inbox
from throttle.worker.news import Outbox
from throttle.worker.policy.rotation import Rotation
from throttle.worker.specs import Specs

PARK_PAST = 200  # Well below what the inbox lets be stuck.


class Pollers:
    """Only the dispatcher's thread changes it."""

    def __init__(
        self,
        main: Session,
        settings: Settings,
        coordinator: Coordinator,
        specs: Specs,
        inbox: Inbox,
        outbox: Outbox,
    ) -> None:
        self.rotation = Rotation()
        self._main, self._settings, self._coordinator = main, settings, coordinator
        self._specs, self._inbox, self._outbox = specs, inbox, outbox
        self._all = {MAIN: self._make(main)}  # Sorted, and replaced rather than changed.
        self._followed = coordinator.wanted

    def __iter__(self) -> Iterator[Poller]:
        return iter(self._all.values())

    def __len__(self) -> int:
        return len(self._all)

    def in_turn(self, now: float) -> list[Poller]:
        return [self._all[each] for each in self.rotation.order(now, list(self._all))]

    def _make(self, session: Session) -> Poller:
        partition, inbox, outbox = session.store.partition, self._inbox, self._outbox
        leases = Leases(self._specs, inbox, outbox.news(partition))
        return Poller(session, self._settings.lease, inbox.of(partition), leases, outbox)

    def follow_map(self) -> None:
        """Add the partitions that are wanted, and drop the others once it has nothing there."""
        wanted = self._coordinator.wanted
        if wanted is self._followed:
            return
        kept = {}
        for poller in self:
            is_in_use = poller.call or poller.has_leases or poller.arrivals
            if is_in_use or poller.session.store in wanted:
                kept[poller.partition] = poller
            else:
                poller.stop()
                self._coordinator.leave(poller.session)
        for store in wanted:
            if store.partition not in kept:
                kept[store.partition] = self._make(self._session_in(store))
                kept[store.partition].start()
        self._all = dict(sorted(kept.items()))
        if [poller.session.store for poller in self] == wanted:
            self._followed = wanted

    def _session_in(self, store: Store) -> Session:
        settings = self._settings
        return Session(store, settings.lease, settings.max_deliveries, settings.host, self._main)

    def poll_all_now(self) -> None:
        for poller in self:
            poller.next_at = 0

    def share_news(self) -> None:
        """Give each poller what the outbox has for every partition."""
        while self._outbox.drops:
            dropped = self._outbox.drops.popleft()
            for poller in self:
                poller.leases.news.drops.append(dropped)
        while self._outbox.revokes:
            revoke = self._outbox.revokes.popleft()
            for poller in self:
                poller.revokes.append(revoke)

    def work_around_stuck(self) -> bool:
        """Return whether any takes no new jobs. Theirs must not fill the prefetch window."""
        stuck = [poller for poller in self if poller.is_stuck]
        self._coordinator.down = {poller.partition for poller in stuck if not poller.is_up}
        if stuck and len(self._inbox) > PARK_PAST:
            host = next((poller for poller in self if not poller.is_stuck), None)
            for poller in stuck:
                if host:  # Its last batch may have arrived, so that must go there again.
                    self._inbox.park(poller.partition, len(poller.batch), host.partition)
        return bool(stuck)
