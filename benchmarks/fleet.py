"""Many simulated dispatchers on a passed-in clock, making real calls to a real store."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import inf

from benchmarks.backlog import Clock, Tasks
from benchmarks.bench import Bench
from throttle.store.poll import Release, Report, Session

SLOTS = 2
RUNTIME = 0.001
ROUND_TRIP = 0.0002
HEARTBEAT = 1.0
BACKUP_DELAY = 0.05  # An idle worker looks in this much later than the one before it in turn.
AHEAD = 0.015


@dataclass
class Dispatcher:
    session: Session
    planned: float
    notified: float = inf
    running: dict[str, float] = field(default_factory=dict)  # When each token's job ends.

    @property
    def next_call(self) -> float:
        return min(self.planned, self.notified, *self.running.values())


class Fleet:
    """Each calls when a job of its own ends, when the store tells it to, and once a second."""

    def __init__(self, bench: Bench, tasks: Tasks, clock: Clock, sessions: list[Session]) -> None:
        self._clock = clock
        self._dispatchers = {
            session.id: Dispatcher(session, clock.now + index * ROUND_TRIP)
            for index, session in enumerate(sessions)
        }
        self._listener = bench.enter_context(tasks.server.client.pubsub())
        self._listener.psubscribe("*")

    def run(self, seconds: float) -> int:
        """Return the number of jobs claimed."""
        end, claimed = self._clock.now + seconds, 0
        while True:
            first = min(self._dispatchers.values(), key=lambda each: each.next_call)
            self._clock.now = max(self._clock.now, min(first.next_call, end))
            if first.next_call >= end:
                return claimed
            claimed += self._call(first)
            self._hear()

    def _call(self, one: Dispatcher) -> int:
        now = self._clock.now
        ended = [Release(token, "succeeded") for token, end in one.running.items() if end <= now]
        one.running = {token: end for token, end in one.running.items() if end > now}
        free = SLOTS - len(one.running)
        answer = one.session.poll(Report(released=ended), [], free, ahead=AHEAD)
        for job in answer.claims:
            one.running[job.token] = now + job.delay + ROUND_TRIP + RUNTIME
        wait = inf if answer.place is None else answer.wake + answer.place * BACKUP_DELAY
        one.planned, one.notified = now + min(max(wait, ROUND_TRIP), HEARTBEAT), inf
        return len(answer.claims)

    def _hear(self) -> None:
        self._listener.ping()
        while (message := self._listener.get_message(timeout=10))["type"] != "pong":
            if message["type"] == "pmessage":
                one = self._dispatchers[message["channel"].decode().rpartition(":")[2]]
                one.notified = self._clock.now + max(float(message["data"]) / 1e6, ROUND_TRIP)
