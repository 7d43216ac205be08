"""The new jobs of all partitions, and the room that they take in the broker's prefetch window."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from throttle.worker.celery_compat.window import Window
from throttle.worker.dispatch.arrivals import Arrivals
from throttle.worker.job import Arrival
from throttle.worker.loop.thread import Loop
from throttle.worker.news import Outbox

# While the store is down or full, this many messages may wait in the worker on top of its
# prefetch, so that the ordinary tasks behind them still get through.
MOST_STUCK = 1000
SPARE = 24  # Room for the messages of quick jobs, which are granted and acked in batches.
SPARE_FOR_A_WAY = 12  # The same, for each way of a shard whose jobs gather between its polls.


class Inbox:
    """The intake adds, on the worker's loop. The dispatcher calls all else."""

    def __init__(
        self, new_arrivals: Callable[[], Arrivals], window: Window, outbox: Outbox, loop: Loop
    ) -> None:
        self._new_arrivals = new_arrivals
        self._window = window
        self._outbox = outbox
        self._loop = loop
        self._arrivals: dict[str, Arrivals] = {}
        self._is_stuck, self._spare = False, 0

    def __len__(self) -> int:
        return sum(map(len, self._arrivals.copy().values()))

    @property
    def fills_window(self) -> bool:
        """If so, no more will come until an ack."""
        return 0 < self._window.size <= len(self)

    def of(self, partition: str) -> Arrivals:
        if partition not in self._arrivals:
            self._arrivals.setdefault(partition, self._new_arrivals())
        return self._arrivals[partition]

    def add(self, arrival: Arrival) -> None:
        self.of(arrival.job.placement.partition).add(arrival)
        if self.fills_window:
            self._outbox.wake_at(0)
        else:
            self._outbox.wake()
        if self._is_stuck:
            self._make_room()
        self._window.wait_for_room()

    def add_again(self, arrival: Arrival) -> None:
        """Take in a job that must run again, and that neither broker nor store has any more."""
        self.of(arrival.job.placement.partition).add(arrival)
        self._outbox.wake()

    def park(self, partition: str, but: int, host: str) -> None:
        """Have another partition hold all `but` the first few jobs of one that takes none."""
        for each in self.of(partition).take_behind(but):
            placement = each.job.placement.parked(host)
            each.job = replace(each.job, placement=placement)
            self.add_again(each)

    def task_ids(self) -> list[str]:
        return [task_id for each in self._arrivals.copy().values() for task_id in each.task_ids()]

    def fit_window(self, is_stuck: bool, is_streaming: bool, gathering: int) -> None:
        """`is_stuck` says that some partition takes no new jobs. So many others are `gathering`."""
        spare = SPARE * is_streaming + SPARE_FOR_A_WAY * gathering
        changed = (is_stuck, spare) != (self._is_stuck, self._spare)
        self._is_stuck, self._spare = is_stuck, spare
        if changed or is_stuck:
            self._loop.post(self._make_room)

    def _make_room(self) -> None:
        stuck = min(len(self), MOST_STUCK) if self._is_stuck else 0
        self._window.make_room(stuck, self._spare)

    def forget(self) -> None:
        """No more acks can be sent, so the broker will deliver again all that lacks one."""
        for arrivals in self._arrivals.copy().values():
            arrivals.forget()
        self._is_stuck, self._spare = False, 0
        self._window.reset()
