"""Runs the Lua: all files of `lua/` as one script, so that the store need load only one."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import redis
from redis.cluster import RedisCluster
from redis.exceptions import NoScriptError, OutOfMemoryError, RedisClusterException

from throttle.errors import StoreUnavailable
from throttle.rules.calendars import windows_at
from throttle.store.address import Address

LUA = Path(__file__).parent / "lua"
FAULTS = (redis.RedisError, RedisClusterException, OSError)
FORMAT = 1
MOST_ATTEMPTS = 8

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class StoreFull(StoreUnavailable):
    """The store is at `maxmemory`, and the call would have added to it."""


@cache
def assemble(grows: bool) -> tuple[str, str]:
    """Return the script and its SHA. Unless it `grows` the store, it runs even at `maxmemory`."""
    prelude = LUA / "prelude.lua"
    modules = "else".join(
        f"if name == '{path.relative_to(LUA).with_suffix('').as_posix()}' then\n"
        f"{path.read_text(encoding='utf-8')}"
        for path in sorted(set(LUA.rglob("*.lua")) - {prelude})
    )
    body = prelude.read_text(encoding="utf-8").replace("-- MODULES", f"{modules}end")
    text = f"#!lua{'' if grows else ' flags=allow-oom'}\n{body}"
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def seconds(micros: float | None) -> float | None:
    return None if micros is None else micros / 1e6


def compact(**fields: Any) -> dict[str, Any]:
    """Leave out what is None: to Lua, JSON's null is a true value."""
    return {name: value for name, value in fields.items() if value is not None}


class Store:
    """One store and prefix. It connects on first use, and is safe across threads and forks.

    `clock` stands in for Redis's own, and returns seconds since the epoch.
    """

    def __init__(
        self, address: Address, prefix: str, clock: Callable[[], float] | None = None
    ) -> None:
        self.address = address
        self.prefix = prefix
        self._clock = clock
        self._client: redis.Redis | RedisCluster | None = None

    @property
    def client(self) -> redis.Redis | RedisCluster:
        if self._client is None:
            self._client = self.address.connect()
        return self._client

    def call(
        self, name: str, fields: dict[str, Any], blobs: Sequence[bytes] = (), *, grows: bool = False
    ) -> tuple[dict[str, Any], list[bytes]]:
        """Run `lua/calls/<name>.lua`. Return its result and blobs, which are numbered from 1."""
        if self._clock:
            fields = {**fields, "now": micros(self._clock())}
        text, sha = assemble(grows)
        try:
            for _ in range(MOST_ATTEMPTS):  # Each refusal below comes before the first write.
                try:
                    reply = self._evaluate(sha, name, _encode(fields), *blobs)
                except NoScriptError:
                    self.client.script_load(text)
                except redis.ResponseError as error:
                    if not str(error).startswith("CALENDAR "):
                        raise
                    fields = {**fields, "windows": _windows(str(error))}
                else:
                    parts = [reply] if isinstance(reply, bytes) else reply
                    return json.loads(parts[0]), parts
        except FAULTS as error:
            raise self.unavailable(error) from None  # Its text may quote a password.
        raise self.unavailable("it keeps losing the script")

    def _evaluate(self, sha: str, *arguments: str | bytes) -> Any:
        return self.client.evalsha(sha, 1, f"{self.prefix}meta", *arguments)

    def unavailable(self, error: object) -> StoreUnavailable:
        place = f"The throttle store at {self.address}"
        if isinstance(error, OutOfMemoryError):
            return StoreFull(f"{place} is at maxmemory. Raise that, or let the backlog drain.")
        if str(error).startswith("FORMAT "):
            return StoreUnavailable(
                f"{place} has format version {str(error).split()[1]}, and this release knows only "
                f"{FORMAT}. Upgrade celery-throttler here."
            )
        if isinstance(error, redis.ReadOnlyError):  # After a failover, the name has moved on.
            self._client = None  # Closing it would break other threads in mid-call.
        return StoreUnavailable(
            f"{place} is unavailable: {self.address.censor(str(error)).rstrip('.')}. "
            "Check throttle_url, and that Redis 7 or later runs there."
        )

    def alarms(
        self, worker: str, ring: Callable[[float], None], goes_on: Callable[[], bool]
    ) -> None:
        """Pass on a worker's alarms, as seconds from now, until a fault or a minute has passed.

        Subscribing afresh now and then heals a half-open connection or a moved Cluster slot.
        """
        ends = time.monotonic() + 60
        with suppress(*FAULTS), self.client.pubsub() as channel:
            channel.subscribe(f"{self.prefix}alarm:{worker}")
            while goes_on() and time.monotonic() < ends:
                if message := channel.get_message(timeout=1):
                    ring(float(message["data"]) / 1e6 if message["type"] == "message" else 0)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()


def _windows(refusal: str) -> dict[str, Any]:
    _, now, *calendars = refusal.split(" script:")[0].split()
    return {
        name: windows_at(int(now), int(name.partition("@")[0]), name.partition("@")[2])
        for name in calendars
    }
