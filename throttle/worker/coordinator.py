"""The thread that follows the map of shards, and moves rules and jobs when a deploy changes it.

A worker whose store has no shards never starts it.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from math import inf

from throttle.errors import StoreUnavailable
from throttle.settings import Settings
from throttle.store import moves
from throttle.store.manifests import Manifest
from throttle.store.partitions import MAIN, partitions_of
from throttle.store.relocation import Relocation
from throttle.store.script import Store
from throttle.store.session import Answer, Session
from throttle.store.stores import Stores
from throttle.worker.specs import Specs

logger = logging.getLogger("throttle")
USUAL_PAUSE, PAUSE_WHILE_MOVING = 1.0, 0.1
LOG_EVERY = 60.0
LONGEST_CARRYING = 0.5  # From one partition, before it sees to the rest.


class Coordinator:
    """It sets `wanted`, the partitions that the worker should poll, and then rings the `bell`."""

    def __init__(
        self, stores: Stores, settings: Settings, worker: str, specs: Specs, bell: threading.Event
    ) -> None:
        self.wanted: list[Store] = [stores.main]
        self.down: Collection[str] = ()  # The dispatcher sets it, so that no call waits on those.
        self._stores, self._settings, self._worker, self._specs = stores, settings, worker, specs
        self._dispatchers_bell = bell
        self._bell = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_running = True
        self._logged_at = -inf
        self._manifest: Manifest | None = None
        self._homes: set[str] = set()
        self._shards: object = None  # What `wanted` was made from.
        self._leaving: dict[str, None] = {}  # Partitions that have jobs to be carried out.
        self._closed: dict[str, list[str]] = {}
        self._abandoned: deque[Session] = deque()

    def declare(self, manifest: Manifest | None) -> None:
        self._manifest = manifest
        if homes := {spec.home for spec in self._specs.by_task.values()} - {MAIN}:
            self._homes = homes
            self._wake()

    def observe(self, partition: str, answer: Answer) -> None:
        is_news = answer.has_leaving_jobs and partition not in self._leaving
        if is_news:
            self._leaving[partition] = None
        if answer.closed:
            self._closed[partition] = answer.closed
        if is_news or (not self._thread and (answer.has_shards or answer.closed)):
            self._wake()

    def leave(self, session: Session) -> None:
        """Take the worker out of a partition that it no longer polls."""
        self._abandoned.append(session)

    def stop(self, patience: float) -> None:
        self._is_running = False
        self._bell.set()
        if self._thread:
            self._thread.join(patience)

    def _wake(self) -> None:
        self._bell.set()
        if not self._thread:
            self._thread = threading.Thread(target=self._run, name="throttle-shards", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while self._is_running:
            self._bell.clear()
            pause = USUAL_PAUSE
            try:
                pause = self._round()
            except Exception:
                logger.exception("Unexpected error in the throttler")
            self._bell.wait(pause)

    def _round(self) -> float:
        """Return how long to pause."""
        stores, is_current = self._stores, False
        with suppress(StoreUnavailable):
            is_current = MAIN not in self.down and bool(stores.register(self._homes))
        if (shards := (stores.map.servers, self._homes)) != self._shards:
            own = (each for home in self._homes for each in partitions_of(home))
            self.wanted = [stores[each] for each in sorted({*stores.map.partitions(), *own})]
            self._shards = shards
            self._dispatchers_bell.set()
        for partition in list(self._leaving):
            del self._leaving[partition]
            with self._trying():
                self._carry_from(partition)
        is_moving = is_current and self._move_rules()
        while self._abandoned:
            with self._trying():
                (session := self._abandoned.popleft()).leave()
                moves.clear(session.store)
        return 0 if self._leaving else PAUSE_WHILE_MOVING if is_moving else USUAL_PAUSE

    def _carry_from(self, partition: str) -> None:
        manifest, settings = self._manifest, self._settings
        if not manifest or partition in self.down:
            return
        source, ends_at = self._stores[partition], time.monotonic() + LONGEST_CARRYING
        relocation = Relocation(
            self._stores, source, self._worker, manifest, settings.lease, settings.max_deliveries
        )
        with closing(relocation):
            while self._is_running and relocation.carry_batch(self._specs.place_again, self.down):
                if time.monotonic() > ends_at:
                    self._leaving[partition] = None
                    break
        if relocation.trouble:
            raise relocation.trouble

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """What fails is tried again in the next round, and logged now and then."""
        try:
            yield
        except StoreUnavailable as error:
            if time.monotonic() > self._logged_at + LOG_EVERY:
                self._logged_at = time.monotonic()
                logger.warning("%s A move between shards waits meanwhile.", error)

    def _move_rules(self) -> bool:
        """Return whether any rule was moving."""
        stores, found = self._stores, self._stores.map
        moving = [rule for rule in found.rules if found.is_moving(rule)]
        for rule in moving:
            with self._trying():
                if self._is_running and self._is_up(found.home(rule), found.rules[rule].target):
                    moves.advance(stores, rule)
        while self._closed:
            with self._trying():
                moves.reopen(stores, *self._closed.popitem())
        for home in filter(self._is_up, found.unused):
            with self._trying():
                moves.retire(stores, home)
        return bool(moving)

    def _is_up(self, *homes: str | None) -> bool:
        listed = (home or MAIN for home in homes if not home or home in self._stores.map.servers)
        return not any(each in self.down for home in listed for each in partitions_of(home))
