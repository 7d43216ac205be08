"""When a job will next be due, as the store has last said: in an answer, or by pub/sub."""

from __future__ import annotations

import threading
import time
from math import inf

from throttle.store.session import Session
from throttle.worker.connection import Connection

# By its place among the idle workers, how long after a job is due a worker calls. The second stands
# in for a first that has frozen, and the others' heartbeats for both.
DELAYS = {0: 0.0, 1: 0.25}


class Notifier:
    def __init__(
        self, session: Session, connection: Connection, bell: threading.Event, retry_delay: float
    ) -> None:
        self._retry_delay = retry_delay
        self._session = session
        self._connection = connection
        self._bell = bell
        self._answered = inf
        self._notified: float | None = None
        self._is_running = True

    @property
    def due_at(self) -> float:
        """When to call, so that the call reaches the store on time."""
        notified = self._notified
        return min(self._answered, inf if notified is None else notified)

    def start(self) -> None:
        threading.Thread(target=self._listen, name="throttle-notifier", daemon=True).start()

    def stop(self) -> None:
        self._is_running = False

    def before_poll(self) -> None:
        self._notified = None

    def after_poll(self, origin: float, wake: float, place: int | None) -> None:
        """A notification that came during the poll may be older or newer, so both count."""
        self._answered = inf if place is None else origin + wake + DELAYS.get(place, inf)

    def _listen(self) -> None:
        store, worker = self._session.store, self._session.id
        while self._is_running:
            store.notifications(worker, self._on_notification, lambda: self._is_running)
            time.sleep(self._retry_delay)

    def _on_notification(self, delay: float) -> None:
        earlier = self.due_at
        self._notified = time.monotonic() + delay - self._connection.round_trip
        self._answered = inf
        if self._notified < earlier:
            self._bell.set()
