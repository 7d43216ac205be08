"""Runs `map`, `starmap` and `chunks` of a throttled task, with permits for each item.

When an item has to wait, the map sends itself again with a countdown, and so gives its slot back.
The message has its results so far, and its position among the jobs and callers that wait.
"""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, inf
from typing import Any

from celery import signature
from celery.backends.base import DisabledBackend
from celery.exceptions import Ignore
from kombu import serialization
from kombu.exceptions import SerializationError

from throttle.client.direct_calls import CallPermits, Site, current_site, paid_for
from throttle.errors import RateLimited, StoreUnavailable, ThrottleError, TooManyDeliveries
from throttle.formatting import short_span
from throttle.jobs.chords import WaitingChords, can_keep, chords_of
from throttle.jobs.messages import Call
from throttle.rules.declarations import ATTRIBUTE, ThrottledTask, throttled_task
from throttle.rules.retry_after import RetryAfter
from throttle.settings import read_settings
from throttle.store.permits import Caller, Position

logger = logging.getLogger("throttle")
PROGRESS = "throttle_progress"  # In the mapped task's signature, where Celery ignores it.
# A wait this short costs less than a trip through the broker. A delivery sleeps only so much.
SHORT_WAIT, MOST_SLEEP = 0.1, 0.5
SHORTEST_ABSENCE, LONGEST_ABSENCE = 0.5, 30.0
SLACK, MOST_SLACK = 1.0, 60.0  # For how long a permit is saved for a map that is late.


@dataclass
class Progress:
    """How far a map has got. All but `results` are about its next item. Times are Unix times."""

    results: list[Any] = field(default_factory=list)
    position: Sequence[Any] | None = None
    waiting_since: float | None = None
    due_at: float | None = None
    refusals: int = 0
    refused_since: float | None = None


class _MustWait(ThrottleError):
    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


def run_map(mapper: Any, task: Any, items: Sequence[Any], *, unpacks: bool) -> list[Any]:
    """This is the body of `mapper`, which is Celery's task `celery.map` or `celery.starmap`."""
    progress = Progress(**task.get(PROGRESS, {}))
    mapped, request = signature(task, app=mapper.app).type, mapper.request
    throttled, site = throttled_task(mapped), current_site()
    has_message = not (request.called_directly or request.is_eager)
    delivery = None
    if throttled and site and has_message:
        delivery = _Delivery(mapper, site, throttled, progress)
    for item in list(items)[len(progress.results) :]:
        args = tuple(item) if unpacks else (item,)
        progress.results.append(delivery.call(mapped, args) if delivery else mapped(*args))
    return progress.results


class _Delivery:
    """One stay of a map in a pool slot."""

    def __init__(self, mapper: Any, site: Site, task: ThrottledTask, progress: Progress) -> None:
        self.site, self.task, self.progress = site, task, progress
        self.slept = 0.0
        lateness = max(0.0, time.time() - (progress.due_at or inf))
        self.slack = min(SLACK + 2 * lateness, MOST_SLACK)
        self._mapper = mapper
        self._app = mapper.app

    def call(self, mapped: Any, args: Sequence[Any]) -> Any:
        """Run one item. If it has to wait, send the map again and raise Ignore."""
        progress = self.progress
        while True:
            progress.waiting_since = progress.waiting_since or time.time()
            has_begun = False
            try:
                with _ItemPermits(self, args), paid_for(getattr(mapped.run, ATTRIBUTE)):
                    has_begun, progress.position = True, None
                    result = mapped(*args)
            except _MustWait as wait:
                self._wait(wait.seconds)
            except (StoreUnavailable, RateLimited):  # The second is for a rule that is moving.
                if has_begun:
                    raise
                self._wait(self.absence())
            except RetryAfter as request:
                self._wait(self._count(request))
            else:
                progress.waiting_since = progress.refused_since = None
                progress.refusals = 0
                return result

    def absence(self) -> float:
        """Return how long to stay away at most. It grows, since very many maps may be waiting."""
        waited = time.time() - (self.progress.waiting_since or inf)
        return min(max(SHORTEST_ABSENCE, waited / 8), LONGEST_ABSENCE)

    def _count(self, request: RetryAfter) -> float:
        """The item is run again, as a job would be. Return how long the map itself must wait."""
        progress = self.progress
        seconds = request._seconds(progress.refusals)
        progress.refusals += 1
        progress.refused_since = progress.refused_since or time.time()
        if setting := self._exceeded(request, time.time() - progress.refused_since):
            raise TooManyDeliveries(
                f"An item of {self.task.name} raised RetryAfter {progress.refusals} times, which "
                f"is more than {setting} allows. Find what stops it, or raise that."
            ) from request
        has_paused_rules = request.keep_place and request._names(lambda _: None) is None
        return min(seconds, SHORTEST_ABSENCE) if has_paused_rules else seconds

    def _exceeded(self, request: RetryAfter, refused_for: float) -> str | None:
        """Name the setting by which the item must now be given up, if there is one."""
        refusals, most = self.progress.refusals, request.max_deliveries
        if most and refusals > most:
            return f"max_deliveries={most}"
        if longest := request.give_up_after:
            return f"give_up_after={short_span(longest)}" if refused_for >= longest else None
        default = read_settings(self._app).max_deliveries
        return f"throttle_max_deliveries={default}" if not most and refusals > default else None

    def _wait(self, seconds: float) -> None:
        self.progress.due_at = time.time() + seconds
        try:
            self._tell_chords(seconds)
            self._send_again(seconds)
        except Exception as error:
            logger.warning(
                "A map of %s cannot be sent again (%s), so it waits in its pool slot.",
                self.task.name,
                type(error).__name__,
            )
            time.sleep(seconds)
        else:
            raise Ignore

    def _tell_chords(self, seconds: float) -> None:
        fields = vars(self._mapper.request)
        group_ids = chords_of(Call(fields, (), {}, {}))
        if group_ids and can_keep(self._app.backend):
            WaitingChords(self._app).add(group_ids, fields["id"], seconds + self.slack)

    def _send_again(self, seconds: float) -> None:
        request = self._mapper.request
        serializer, progress = self._portable()
        kwargs = {**request.kwargs, "task": {**request.kwargs["task"], PROGRESS: vars(progress)}}
        again = self._mapper.signature_from_request(request, (), kwargs).set(
            serializer=serializer,
            ignore_result=request.ignore_result,
            argsrepr=request.get("argsrepr"),
            kwargsrepr=request.get("kwargsrepr"),
        )
        if progress.results:  # It has begun, so it can no longer expire.
            again.set(expires=None)
        try:
            again.apply_async(countdown=seconds)
        except ValueError:  # The delays of quorum queues are whole seconds, from 1.
            again.apply_async(countdown=ceil(seconds))

    def _portable(self) -> tuple[str, Progress]:
        """Return a serializer that workers accept and that changes no item or result, or raise."""
        conf, progress = self._app.conf, self.progress
        accepted = serialization.prepare_accept_content(conf.accept_content)
        serializer: str = conf.task_serializer
        if "application/x-python-serialize" in accepted:
            serializer = "pickle"

        def carries(value: Any, *, exactly: bool) -> bool:
            try:
                content_type, encoding, body = serialization.dumps(value, serializer)
                if serializer == "pickle" or not exactly:
                    return True
                copy = serialization.loads(body, content_type, encoding, accept=accepted)
            except SerializationError:
                return False
            return repr(copy) == repr(value)

        if not carries(self._mapper.request.kwargs["it"][len(progress.results) :], exactly=True):
            raise SerializationError
        # Whatever the result backend's own serializer would change anyway may change here.
        if carries(progress.results, exactly=conf.result_serializer != serializer):
            return serializer, progress
        if self._has_reader():
            raise SerializationError
        return serializer, replace(progress, results=[None] * len(progress.results))

    def _has_reader(self) -> bool:
        request, mapper = self._mapper.request, self._mapper
        is_ignored = request.ignore_result or isinstance(mapper.backend, DisabledBackend)
        return bool(request.chain or request.callbacks or request.chord or not is_ignored)


class _ItemPermits(CallPermits):
    """It raises _MustWait in place of any but a short sleep, and keeps its turn meanwhile."""

    def __init__(self, delivery: _Delivery, args: Sequence[Any]) -> None:
        super().__init__(delivery.site, delivery.task, args, {}, inf)
        self._delivery = delivery
        self._absence = delivery.absence()
        self._grace = self._absence + delivery.slack
        self._position = Position(*position) if (position := delivery.progress.position) else None

    def _sleep(self, caller: Caller, seconds: float) -> None:
        delivery, due_in = self._delivery, caller.retry_after
        if due_in is not None and due_in <= SHORT_WAIT and delivery.slept < MOST_SLEEP:
            delivery.slept += max(seconds, 0.001)
            return super()._sleep(caller, seconds)
        delivery.progress.position = caller.position and list(caller.position)
        if caller.is_next:
            raise _MustWait(min(SHORTEST_ABSENCE if due_in is None else due_in, self._absence))
        raise _MustWait(self._absence * random.uniform(0.5, 1))
