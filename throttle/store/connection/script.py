"""Runs the Lua, and turns what goes wrong into errors that name the remedy."""

from __future__ import annotations

import json
import logging
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import redis
from redis.exceptions import NoScriptError, OutOfMemoryError, RedisClusterException

from throttle.errors import StoreUnavailable
from throttle.formatting import printable
from throttle.rules.calendars import windows_at
from throttle.rules.schedules import phase_at
from throttle.store.connection import linker
from throttle.store.connection.address import Address
from throttle.store.connection.clients import ClusterClient, ServerClient
from throttle.store.connection.replicas import NotReplicated, Replication
from throttle.store.partitions import MAIN, home_at, shard_of
from throttle.store.wire.tokens import to_text

if TYPE_CHECKING:
    from throttle.store.stores import Stores

logger = logging.getLogger("throttle")

FAULTS = (redis.RedisError, RedisClusterException, OSError)
FORMAT = linker.FORMAT
MOST_LOADS = 8
# A store in an earlier format refuses these calls. Any other migrates it first.
READING = frozenset(
    {"catalogue", "changes", "check", "costs", "explain", "faults", "jobs", "keys", "limiters"}
    | {"lines", "queues", "read_jobs", "scan", "status", "successors", "survey", "workers"}
    | {"failed_counts", "find_failed", "read_failed"}
)
REBUILD_PATIENCE = 2.0  # A call helps with a repair or a migration for this long.
MOST_SET_ASIDE = 1000  # Pieces of work, in one call.

encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_LINE = re.compile(r"user_script:(\d+):")
# What the server refuses because of its own state or set-up. Any other failure is ours.
_NOT_OUR_BUG = re.compile(r"\b(READONLY|NOPERM|NOREPLICAS|MISCONF|LOADING|ACL failure|can't run)\b")


class StoreFull(StoreUnavailable):
    """The store is at `maxmemory`, and the call would have added to it."""


class StoreBug(StoreUnavailable):
    """The Lua failed, and the call was undone."""


class StoreRepairing(StoreUnavailable):
    """The call needs a part of the store that was found damaged, and is not rebuilt yet."""


class StoreOutdated(StoreUnavailable):
    """The store is in an earlier format, or on its way from one."""


class StoreUnconfirmed(StoreUnavailable):
    """The call has run and given this `reply`, but the replicas have not confirmed it."""

    def __init__(self, message: str, reply: Any = None) -> None:
        super().__init__(message)
        self.reply = reply


class Relocated(StoreUnavailable):
    """A rule has left this partition, or has not arrived yet."""


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


def seconds(micros: float | None) -> float | None:
    return None if micros is None else micros / 1e6


def compact(**fields: Any) -> dict[str, Any]:
    """Leave out what is None: to Lua, JSON's null is a true value."""
    return {name: value for name, value in fields.items() if value is not None}


class Server:
    """The client that all partitions on one server or Cluster share. It connects on first use."""

    def __init__(self, address: Address, url: str = "") -> None:
        self.address = address
        self.url = url  # Empty for the main store's. See `ShardMap.servers`.
        self._client: ServerClient | ClusterClient | None = None
        self._connecting = threading.Lock()

    @property
    def client(self) -> ServerClient | ClusterClient:
        if (client := self._client) is None:
            with self._connecting:
                client = self._client = self._client or self.address.connect()
        return client

    def forget(self) -> None:
        """Connect afresh next time. Closing the client would break other threads in mid-call."""
        self._client = None

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()


class Store:
    """One partition: a server and a prefix. It is safe across threads and forks.

    `clock` stands in for Redis's own, and returns seconds since the epoch.
    """

    def __init__(
        self,
        address: Address,
        prefix: str,
        clock: Callable[[], float] | None = None,
        replication: Replication | None = None,
    ) -> None:
        self.address = address
        self._prefix = prefix
        self.former_prefix: str | None = None  # It stays there, if it has been stored there.
        self._clock = clock
        self.replication = replication or Replication()
        self.server = Server(address)
        self.partition = MAIN
        self.stores: Stores | None = None  # All partitions, which a migration must look at.

    def beside(self, server: Server, prefix: str, partition: str) -> Store:
        """Return another partition of the same store."""
        other = Store(server.address, prefix, self._clock, self.replication)
        other.server, other.partition = server, partition
        other.stores = self.stores
        return other

    @property
    def client(self) -> ServerClient | ClusterClient:
        return self.server.client

    @property
    def prefix(self) -> str:
        if former := self.former_prefix:
            if self.client.exists(f"{former}meta"):
                self._prefix = former
            self.former_prefix = None
        return self._prefix

    @property
    def _keys(self) -> tuple[bytes, bytes]:
        prefix = self.prefix.encode()
        return prefix + b"meta", prefix + b"absent"  # See lua/main.lua.

    @property
    def node(self) -> Any:
        """A plain client for the one server that has this partition now."""
        return self.client.node_for(self._keys[0])

    def __str__(self) -> str:
        shard = shard_of(home_at(self.partition))
        return f"The throttle store{f' of shard {shard.name}' if shard else ''} at {self.address}"

    def call(
        self, name: str, fields: dict[str, Any], blobs: Sequence[bytes] = (), *, grows: bool = False
    ) -> tuple[dict[str, Any], list[bytes]]:
        """Run `lua/calls/*/<name>.lua`. Return its result and blobs, which are numbered from 1."""
        reply = self.run(name, encode(fields), blobs, grows)
        parts = [reply] if isinstance(reply, bytes) else reply
        return json.loads(parts[0].decode()), parts

    def run(self, name: str, fields: str, blobs: Sequence[bytes] = (), grows: bool = False) -> Any:
        """Like `call`, with the input as JSON and the reply as it comes."""
        if self._clock:
            fields = _with(fields, "now", micros(self._clock()))
        script, module = linker.assemble(grows), linker.call_names()[name]
        text, given, loads, recovery = fields, dict[str, dict[str, Any]](), 0, None
        waiting = {"wait": wait} if (wait := self.replication.wait_for(name, self)) else {}
        try:
            while loads < MOST_LOADS:  # A call that is refused has changed nothing.
                try:
                    sent = _with(text, "watched", recovery.pieces) if recovery else text
                    arguments = script.sha, 2, *self._keys, module, sent, *blobs
                    return self.client.evalsha(*arguments, **waiting)
                except NoScriptError:
                    for each in (True, False):  # Or a large message would be sent in vain later.
                        self.node.script_load(linker.assemble(each).text)
                    loads += 1
                except redis.ResponseError as error:
                    refusal, _, details = str(error).partition(" ")
                    if refusal in _LOOK_UPS:
                        text = _look_up(refusal, details, fields, given)
                    elif refusal == "FAILED" and not recovery and not _NOT_OUR_BUG.search(details):
                        recovery = _Recovery(self)
                    elif refusal == "FAULT":
                        recovery = recovery or _Recovery(self)
                        recovery.set_aside(json.loads(details))
                    elif refusal == "REPAIRING":
                        recovery = recovery or _Recovery(self)
                        recovery.help_rebuild(name)
                    elif refusal == "OUTDATED":
                        self._migrate_for(name)
                    elif refusal == "RELOCATED":
                        raise relocated(details) from None
                    else:
                        raise
        except FAULTS as error:
            raise self.unavailable(error) from None  # Its text may quote a password.
        raise self.unavailable("it keeps losing the script")

    def _migrate_for(self, name: str) -> None:
        from throttle.store.admin import migration  # It makes its own calls through this class.

        if name in READING:
            raise StoreOutdated(
                f"{self} was written by an earlier release of celery-throttler, and has not been "
                "migrated yet. Stop that release's workers. Then start a new one, or run "
                "`celery throttle migrate`."
            ) from None
        migration.help_along(self, REBUILD_PATIENCE)

    def unavailable(self, error: object) -> StoreUnavailable:
        place, text = str(self), str(error)
        if isinstance(error, OutOfMemoryError):
            return StoreFull(f"{place} is at maxmemory. Raise that, or let the backlog drain.")
        if isinstance(error, NotReplicated):
            return StoreUnconfirmed(f"{place} {error}", error.reply)
        if version := re.match(r"(?:user_script:\d+: )?FORMAT (\S+)", text):
            return StoreUnavailable(
                f"{place} has format version {version[1]}, and this release knows only {FORMAT}. "
                "Upgrade celery-throttler here."
            )
        if text.startswith("FAILED "):
            if not _NOT_OUR_BUG.search(text):
                return _bug(_located(text))
            text = _without_lines(text)
        if isinstance(error, redis.ReadOnlyError):  # After a failover, the name has moved on.
            self.server.forget()
        return StoreUnavailable(
            f"{place} is unavailable: {self.address.censor(text).rstrip('.')}. "
            f"Check throttle_{'shards' if self.server.url else 'url'}, and that Redis 7 or later "
            "runs there."
        )

    def notifications(
        self, worker: str, ring: Callable[[float], None], goes_on: Callable[[], bool]
    ) -> None:
        """Pass on when a worker should poll, as seconds from now, until a fault or for a while.

        Each time replaces the one before. Subscribing afresh now and then heals a half-open
        connection or a moved Cluster slot.
        """
        is_shard = self.partition != MAIN  # A worker may have many, so they wake less often.
        ends = time.monotonic() + (240 if is_shard else 60)
        with suppress(*FAULTS), self.node.pubsub() as channel:
            (channel.ssubscribe if is_shard else channel.subscribe)(f"{self.prefix}notify:{worker}")
            login = self.client.connections.login
            token = login and login.renewed  # A subscribed connection cannot log in again.
            while goes_on() and time.monotonic() < ends and token == (login and login.renewed):
                if message := channel.get_message(timeout=60 if is_shard else 1):
                    if message["type"] == "sunsubscribe":  # Its slot has moved.
                        return
                    ring(float(message["data"]) / 1e6 if message["type"].endswith("message") else 0)

    def close(self) -> None:
        self.server.close()


class _Recovery:
    """Gets one call past a failure or a rebuild. From now on its tries are watched.

    `pieces` is the work that they leave out. See lua/dispatch/watch.lua.
    """

    def __init__(self, store: Store) -> None:
        self.pieces: dict[str, dict[str, str]] = {}
        self._store = store
        self._ends = time.monotonic() + REBUILD_PATIENCE

    def set_aside(self, fault: dict[str, str]) -> None:
        """Deal with what lua/dispatch/blame.lua has found."""
        cause = _located(fault["cause"]) if "cause" in fault else None
        if "verdict" in fault:
            fields = compact(action="remedy", verdict=fault["verdict"], cause=cause)
            self._report(self._store.call("repair", fields)[0].get("what"), cause)
            self._require_patience()
        elif len(self.pieces) < MOST_SET_ASIDE:
            self.pieces[fault["name"]] = compact(cause=cause, lane=fault.get("lane"))
            self._report(fault["what"], cause)
        else:
            raise _bug(cause or "too much of the call has to wait for a repair")

    def help_rebuild(self, call: str) -> None:
        self._require_patience()
        if call not in ("repair", "migrate"):
            self._store.call("repair", {"action": "step"})

    def _report(self, what: str | None, cause: str | None) -> None:
        if what and cause:
            logger.error(
                "%s has set aside %s, because of this fault: %s. Other work goes on. "
                "Run `celery throttle check --repair`.",
                self._store,
                printable(what),
                printable(cause),
            )

    def _require_patience(self) -> None:
        if time.monotonic() > self._ends:
            raise StoreRepairing(
                f"{self._store} is damaged, and what this needs has not been rebuilt yet. "
                "`celery throttle check` says more. If Redis evicted keys, set maxmemory-policy "
                "noeviction."
            ) from None


def relocated(rule: str) -> Relocated:
    name = printable(to_text(rule))
    return Relocated(
        f"{name} is moving to another shard. Try again in a moment. "
        "If `celery throttle migrate` was interrupted, run it again."
    )


def _without_lines(failure: str) -> str:
    return _LINE.sub("", failure.removeprefix("FAILED ")).strip()


def _located(failure: str) -> str:
    """Return a failure's text, with the Lua files and lines of its stack if it has one."""
    places = [linker.assemble(False).locate(int(line)) for line in _LINE.findall(failure)]
    ours = [place for place in places if place and not place.startswith("base/trace.lua")]
    where = ", called from ".join(list(dict.fromkeys(ours))[:3])
    cause = _without_lines(failure).rstrip(".")
    return f"{cause}, at throttle/store/lua/{where}" if where else cause


def _bug(cause: str) -> StoreBug:
    return StoreBug(
        f"This is a bug in celery-throttler, so please report it: {cause}. "
        "The call changed nothing."
    )


def _with(fields: str, name: str, value: object) -> str:
    """Add a field to an object that is already JSON."""
    return f'{{"{name}":{encode(value)}{"}" if fields == "{}" else "," + fields[1:]}'


def _windows(now: int, calendar: str) -> object:
    period, _, tz = calendar.partition("@")
    return windows_at(now, int(period), tz)


def _phase(now: int, schedule: str) -> object:
    tz, *crons = json.loads(schedule)
    starts, ends, *entries = phase_at(now, crons, tz)
    entry, previous = (None if index is None else index + 1 for index in entries)
    return compact(schedule=schedule, starts=starts, ends=ends, entry=entry, previous=previous)


# What Lua asks for because it knows no time zones: the field of the input, and how to work it out.
_LOOK_UPS = {"CALENDAR": ("windows", _windows), "SCHEDULE": ("phases", _phase)}


def _look_up(refusal: str, details: str, fields: str, given: dict[str, dict[str, Any]]) -> str:
    """Add what a refusal asks for to `given`. Return the input with all of that."""
    field, work_out = _LOOK_UPS[refusal]
    now, _, subject = details.partition(" ")
    given.setdefault(field, {})[subject] = work_out(int(now), subject)
    for name, values in given.items():
        fields = _with(fields, name, values)
    return fields
