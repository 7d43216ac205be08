"""The thread that keeps a chord's finished parts in a Redis result backend while its jobs wait.

Celery gives them `result_expires` again whenever a part ends, on whichever worker. So this looks
several times within that span, and lengthens their lives. Once no job of a chord is held, its keys
get their usual lifetimes back, so that even a chord which never ends leaves nothing.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from throttle.errors import StoreUnavailable
from throttle.jobs.chords import (
    UNATTENDED,
    WaitingChords,
    chord_tag,
    chords_of,
    lifetimes,
    parts_of,
)
from throttle.jobs.messages import Call
from throttle.settings import read_settings
from throttle.store.admin.tags import held_tags
from throttle.worker.celery_compat.chords import chord_keys

logger = logging.getLogger("throttle")
LONGEST_BETWEEN_ROUNDS = 60.0
GATHERING = 0.1  # A header's jobs arrive together, and are listed in one call.
_keepers: WeakKeyDictionary[Any, ChordKeeper] = WeakKeyDictionary()


def note_chords(app: Any, call: Call) -> None:
    """A job has arrived, which chords may have to wait for. This makes no call to a server."""
    if (group_ids := chords_of(call)) and (keeper := _keepers.get(app)):
        keeper.note(group_ids)


class ChordKeeper:
    def __init__(self, app: Any) -> None:
        self._app = app
        self._stores = read_settings(app).stores()
        self._chord_life, self._result_life = lives = lifetimes(app.backend)
        self._interval = min(min(filter(None, lives)) / 5, LONGEST_BETWEEN_ROUNDS)
        self._arrived: deque[set[str]] = deque()
        self._unlisted: set[str] = set()
        self._bell = threading.Event()
        self._is_running = True
        self._thread = threading.Thread(target=self._run, name="throttle-chords", daemon=True)

    def start(self) -> None:
        _keepers[self._app] = self
        self._thread.start()

    def stop(self, patience: float) -> None:
        """Make a last round, since it may be long until a worker makes the next."""
        _keepers.pop(self._app, None)
        self._is_running = False
        self._bell.set()
        self._thread.join(patience)

    def note(self, group_ids: set[str]) -> None:
        self._arrived.append(group_ids)
        self._bell.set()

    def _run(self) -> None:
        is_last, has_failed = False, False
        while not is_last:
            self._bell.clear()
            is_last = not self._is_running
            try:
                self._step(is_last)
                has_failed = False
            except Exception as error:
                if not has_failed:
                    logger.warning("The results of waiting chords cannot be kept now: %r", error)
                has_failed = True
            if not is_last and self._bell.wait(self._interval) and self._is_running:
                time.sleep(GATHERING)

    def _step(self, is_last: bool) -> None:
        waiting, client = WaitingChords(self._app), self._app.backend.client
        while self._arrived:
            self._unlisted |= self._arrived.popleft()
        waiting.add(self._unlisted)
        self._unlisted.clear()
        if client.exists(waiting.key):
            turn = waiting.key + b".turn"  # One worker makes each round.
            if is_last or client.set(turn, 1, nx=True, px=int(self._interval * 900)):
                self._round(waiting)

    def _round(self, waiting: WaitingChords) -> None:
        now, listed = waiting.now(), waiting.read()
        held = self._with_held_jobs(list(listed))
        waiting.add(held)
        held |= {group_id for group_id, waits_until in listed.items() if waits_until > now}
        # A chord stays listed for a while, since a job that is running may yet be held again.
        lingering = self._chord_life or self._result_life
        with self._app.backend.client.pipeline(transaction=False) as pipe:
            for group_id in listed:
                for key, life in self._keys(group_id):
                    if life:
                        pipe.expire(key, life + (UNATTENDED if group_id in held else 0))
            pipe.expire(waiting.key, lingering + (UNATTENDED if held else 0))
            pipe.execute()
        waiting.forget_before(now - lingering)

    def _with_held_jobs(self, group_ids: list[str]) -> set[str]:
        by_tag = {chord_tag(group_id): group_id for group_id in group_ids}
        try:
            return {by_tag[tag] for tag in held_tags(self._stores, list(by_tag))}
        except StoreUnavailable:  # Then no job starts, so all of them wait.
            return set(group_ids)

    def _keys(self, group_id: str) -> Iterator[tuple[bytes, int]]:
        """Yield each key that the chord needs, with its usual lifetime."""
        backend = self._app.backend
        for key in chord_keys(backend, group_id):
            yield key, self._chord_life
        # A header with groups in it is saved, and is joined from its tasks' own results.
        if header := backend.restore_group(group_id, cache=False):
            life = self._chord_life and max(self._chord_life, self._result_life)
            yield backend.get_key_for_group(group_id), life
            for part in parts_of(header):
                yield backend.get_key_for_task(part.id), self._result_life
