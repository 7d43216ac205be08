"""Which chords wait for a job, and the list of such chords that a Redis result backend has.

worker/chord_keeper.py keeps the finished parts of the listed chords from expiring.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from celery.backends.redis import RedisBackend
from celery.result import GroupResult

from throttle.jobs.messages import Call
from throttle.settings import read_settings
from throttle.store.wire.placement import digest

# How long the list and its chords outlast the last worker, on top of their own lifetimes.
UNATTENDED = 30 * 86400


def chords_of(call: Call) -> set[str]:
    """Return the group ids of the chords that cannot end before this job has."""
    parts = call.embed or call.fields  # Protocol 1 has no `embed`.
    chord, chain, callbacks = parts.get("chord"), parts.get("chain"), parts.get("callbacks")
    if not (chord or chain or callbacks):
        return set()
    options = {"group_id": call.fields.get("group"), "chord": chord, "chain": chain}
    return set(_chords_in({"options": options | {"link": callbacks}}))


def _chords_in(canvas: Any) -> Iterator[str]:
    """A job may be an early step of a chain in a header, or in a chord that is in a header."""
    if isinstance(canvas, list | tuple):
        for signature in canvas:
            yield from _chords_in(signature)
    elif isinstance(canvas, Mapping) and isinstance(options := canvas.get("options"), Mapping):
        if options.get("chord") and options.get("group_id"):
            yield str(options["group_id"])
        yield from _chords_in([options.get(name) for name in ("chord", "chain", "link")])
        if canvas.get("subtask_type") and isinstance(parts := canvas.get("kwargs"), Mapping):
            yield from _chords_in([parts.get("tasks"), parts.get("body")])


def chord_tag(group_id: str) -> str:
    """Return the tag by which the store finds a chord's held jobs."""
    return digest(ascii(("chord", group_id)))


def chord_tags(call: Call) -> list[str]:
    return sorted(map(chord_tag, chords_of(call)))


def parts_of(header: Any) -> Iterator[Any]:
    """Yield the result of each task in a header's result, which may have groups in it."""
    if isinstance(header, GroupResult):
        for part in header.results:
            yield from parts_of(part)
    else:
        yield header


def lifetimes(backend: Any) -> tuple[int, int]:
    """Return for how many seconds a chord's own keys last, and a result. 0 is for ever."""
    results = int(backend.expires or 0)
    return int(getattr(backend, "chord_expires", results) or 0), results  # New in Celery 5.7.


def can_keep(backend: Any) -> bool:
    return isinstance(backend, RedisBackend) and any(lifetimes(backend))


class WaitingChords:
    """A sorted set of group ids, each scored by the latest time at which it is known to wait.

    Each of a chord's maps has a member of its own, so that a short wait cannot replace a long one.
    `ZADD GT` would do that too, but a result backend may be older than Redis 6.2.
    """

    def __init__(self, app: Any) -> None:
        self._client = app.backend.client
        self.key = app.backend.get_key_for_group(f"throttle-{digest(read_settings(app).prefix)}")

    def now(self) -> float:
        seconds, microseconds = self._client.time()
        return float(seconds + microseconds / 1e6)

    def add(self, group_ids: Collection[str], map_id: str = "", wait: float = 0) -> None:
        if group_ids:
            members = [f"{digest(map_id)} {group_id}" for group_id in group_ids]
            with self._client.pipeline() as pipe:
                pipe.zadd(self.key, dict.fromkeys(members, self.now() + wait))
                pipe.expire(self.key, UNATTENDED).execute()

    def read(self) -> dict[str, float]:
        latest: dict[str, float] = {}
        for member, at in self._client.zscan_iter(self.key):
            group_id = member.decode().partition(" ")[2]
            latest[group_id] = max(at, latest.get(group_id, at))
        return latest

    def forget_before(self, moment: float) -> None:
        self._client.zremrangebyscore(self.key, "-inf", moment)
