"""The hand-over to the pool, for ordinary tasks and jobs alike.

Ordinary tasks wait here and not in the pool, so that a freed slot can go to a due job, whose permit
is taken only once it has a slot. While both wait, they take turns. For the one exception, see
`lead`.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from celery.worker import state

from throttle.worker.lead import LIFETIME, Lead
from throttle.worker.mailbox import Mailbox
from throttle.worker.prefork import flush_pool
from throttle.worker.seats import JobSeat, Seat, current_seat

LONGEST_IDLE = 0.025  # How long a slot may stand empty for a job that is nearly due.
NEWS_EVERY = 0.1  # A full worker gets no alarms, so it asks this often whether a job is due.


class Slots:
    """Safe across threads. The pool itself is only ever fed from the worker's own loop."""

    def __init__(self, consumer: Any, mailbox: Mailbox) -> None:
        self.pool = pool = consumer.pool
        # Of the other pools, threads and solo can pass a buffer, and prefork cannot.
        self.runs_in_process = bool(pool.is_green or pool.body_can_be_buffer)
        self.seats: set[Seat] = set()
        self.wake_dispatcher: Callable[[], None] = lambda: None
        self.start_job: Callable[[JobSeat], None] = lambda _: None
        self._controller = consumer.controller
        self._mailbox = mailbox
        self._calls_back_on_loop = bool(consumer.hub) and not self.runs_in_process
        self._lock = threading.RLock()  # A cold shutdown runs callbacks inside a signal handler.
        self._waiting: deque[Any] = deque()
        self._claimed: deque[JobSeat] = deque()  # They wait for the loop, or if ahead for a slot.
        self._lead = Lead()
        self._ahead = 0  # How many jobs may be claimed beyond the free slots.
        self._open = False
        self._kept = 0  # Free slots that ordinary tasks must leave to the dispatcher.
        self._kept_at = 0.0
        self._jobs_turn = True
        self._offered = 0
        self._due = inf
        self._news_at = inf
        self._task_length = 0.0

        self._on_apply, pool.on_apply = pool.on_apply, self._apply
        if pool.uses_semaphore and consumer.hub and pool.flush:
            pool.flush = partial(flush_pool, pool.flush, self.seats)

    def _capacity(self) -> int:
        if not self.pool.active:
            return 0
        if scaler := getattr(self._controller, "autoscaler", None):
            return int(scaler.max_concurrency)
        if self.pool.is_green:  # In Celery 5.4, gevent's `num_processes` counts the busy ones.
            return int(self.pool._pool.size)
        return int(self.pool.num_processes)

    def _free(self) -> int:
        return self._capacity() - len(self.seats) - len(self._claimed)

    def _apply(self, target: Any, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
        seat = current_seat.get()
        if seat is None or seat.applied:
            return self._on_apply(target, args, kwargs, **options)
        return seat.apply(self._on_apply, target, args, kwargs, options)

    def submit(self, request: Any) -> None:
        """Take a request from a Celery strategy."""
        seat = current_seat.get()
        if seat is not None and seat.request is None:
            seat.execute(request)
        else:
            self._waiting.append(request)
            self._start_waiting()

    def _start_waiting(self) -> None:
        for _ in range(len(self._claimed)):  # Bounded, or the solo pool might never leave it.
            with self._lock:
                if not self._claimed or len(self.seats) >= self._capacity():
                    break
                claim = self._claimed.popleft()
                claim.taken_at = time.monotonic()
                self.seats.add(claim)
            self.start_job(claim)
        while self._waiting:
            with self._lock:
                if not self._waiting or self._free() <= self._kept:
                    return
                request, seat = self._waiting.popleft(), Seat(self)
                self.seats.add(seat)
                self._jobs_turn = True
            seat.execute(request)

    def vacate(self, seat: Seat) -> None:
        with self._lock:
            if seat not in self.seats:
                return
            self.seats.remove(seat)
            now = time.monotonic()
            if type(seat) is Seat:
                self._task_length += (min(now - seat.taken_at, 1.0) - self._task_length) / 8
            elif seat.applied:
                self._lead.observe_job(now - seat.taken_at)
            soon = self._due - now <= self._horizon() and not self._kept
            keep = self._jobs_turn and (soon or self._due <= now or self._news_at <= now)
            keep = keep and self._free() > 0
            if keep:
                self._kept, self._kept_at, self._jobs_turn = self._kept + 1, now, False
        if keep or not (self._offered or self._waiting):
            self.wake_dispatcher()
        if self._claimed or (self._waiting and not keep):
            if self._calls_back_on_loop and seat.applied:
                self._start_waiting()
            else:
                self._mailbox.post(self._start_waiting)

    def _horizon(self) -> float:
        """A job that is due within this time would be late if an ordinary task went first."""
        return min(self._task_length / (len(self.seats) + 1), LONGEST_IDLE)

    def open(self) -> None:
        """Called on the loop, which so grants the right to claim."""
        self._open = True
        self.wake_dispatcher()

    def close(self) -> None:
        self._open = False

    def forget(self) -> None:
        """Drop all that still waits. The broker and the store will deliver it again."""
        with self._lock:
            self._waiting.clear()
        self.take_back()

    def has_stale_claim(self) -> bool:
        with self._lock:
            return self._stale_at() < time.monotonic()

    def _stale_at(self) -> float:
        return min((claim.feed_by for claim in self._claimed), default=inf)

    def take_back(self) -> None:
        """Return the claims that have not gone to the pool, and stop claiming ahead."""
        with self._lock:
            claims, self._claimed, self._ahead = self._claimed, deque(), 0
            self._lead.end()
        for claim in claims:
            claim.release("unused")
        if claims and self._waiting:
            self._mailbox.post(self._start_waiting)

    @property
    def is_open(self) -> bool:
        # A warm shutdown sets `should_stop` to 0.
        flags = state.should_stop, state.should_terminate
        return self._open and all(flag is None or flag is False for flag in flags)

    @property
    def is_streaming(self) -> bool:
        return self._ahead > 0 and self._lead.in_batches

    def offer(self) -> int:
        """Return how many jobs could start now. An ordinary task may yet come first."""
        with self._lock:
            self._ahead = 0 if self._waiting else self._capacity() * self._lead.per_slot
            free = self._free() + self._ahead if self.is_open else 0
            self._offered = max(0, min(free, self._kept) if self._waiting else free)
            return self._offered

    def fill(self, claims: list[JobSeat], due: float | None) -> tuple[list[JobSeat], float]:
        """Seat the store's answer. `due` is when a job may next start; None if the store is down.

        Return the claims that found no slot, and when to come back: for a slot that is being kept,
        or for a claim that is ahead.
        """
        with self._lock:
            now = time.monotonic()
            free = self._seat(claims, now)
            self._due = now if claims[free:] else inf if due is None else due
            self._news_at = inf if due is None or not self.is_open else now + NEWS_EVERY
            self._jobs_turn |= bool(claims[free:])
            self._offered -= min(self._offered, len(claims))
            in_time = self._due - self._kept_at <= 2 * LONGEST_IDLE and self.is_open
            still_needed = in_time and self._due - now <= self._horizon()
            self._kept = max(0, self._kept - len(claims)) if still_needed else 0
            if self._due > now:
                self._kept = min(self._kept, 1)
            if self._kept and now - self._kept_at > 2 * LONGEST_IDLE:
                self._kept = 0
            back = self._due if self._kept else inf
            if self._free() < 0:
                back = min(back, self._stale_at())
        if self._waiting or claims[:free]:
            self._mailbox.post(self._start_waiting)
        return claims[free:], back

    def _seat(self, claims: list[JobSeat], now: float) -> int:
        """Keep as many of the claims as there is room for. Return how much room there was."""
        free = self._free()
        room = max(0, free + self._ahead) if self.is_open else 0
        self._lead.observe_answer(len(claims), self._offered)
        for claim in claims[max(0, free) : room]:
            claim.feed_by = min(claim.feed_by, now + LIFETIME)
        self._claimed.extend(claims[:room])
        return room
