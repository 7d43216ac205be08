"""Keeps alive the leases that a process's callers have in one partition."""

from __future__ import annotations

import logging
import os
import threading
import time
from contextlib import suppress

from throttle.errors import StoreUnavailable
from throttle.store.connection.script import Store
from throttle.store.permits import renew

logger = logging.getLogger("throttle")


class Renewal:
    """It has a thread for as long as there is a lease."""

    def __init__(self, store: Store, lease: float) -> None:
        self._store = store
        self._lease = lease
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._leased: set[str] = set()
        self._is_renewing = False

    def add(self, caller: str) -> None:
        if self._pid != os.getpid():  # A child has neither the thread nor its parent's permits.
            self._reset()
        with self._lock:
            self._leased.add(caller)
            if not self._is_renewing:
                self._is_renewing = True
                threading.Thread(target=self._renew, name="throttle-renew", daemon=True).start()

    def discard(self, caller: str) -> None:
        self._leased.discard(caller)

    def _renew(self) -> None:
        while True:
            time.sleep(min(1.0, self._lease / 6))
            with self._lock:
                callers = list(self._leased)
                if not callers:
                    self._is_renewing = False
                    return
            with suppress(StoreUnavailable):
                if lost := self._leased.intersection(renew(self._store, callers, self._lease)):
                    self._leased -= lost
                    logger.warning("%d Concurrency permits lapsed while in use.", len(lost))
