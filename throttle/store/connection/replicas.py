"""Waiting until a server's replicas have a call's writes, so that a failover forgets none.

Redis's WAIT takes a number of replicas, and knows only the writes of its own connection. So each
function here gets the connection on which the script has just run.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from enum import Enum, auto
from math import ceil, inf
from typing import Any, NamedTuple

import redis

logger = logging.getLogger("throttle")

LONGEST_SILENCE = 10.0  # After this, calls go on without a replica.
PATIENCE = 1.0  # Of a call that fails if the replicas do not answer.
MOMENT = 0.25
COUNT_EVERY = 1.0
PROBE_EVERY = 5.0  # How often a replica that was given up on may cost a call a MOMENT.
FORGOTTEN_AFTER = 30.0  # A count this old does not tell whether a replica has only just gone.
ASK_AGAIN_AFTER = 60.0  # A server has refused INFO or WAIT.


class IfSilent(Enum):
    """What a call does while a replica that should have its writes does not answer."""

    FAIL = auto()  # It will be repeated. Meanwhile its thread has other work.
    BLOCK = auto()
    GO_ON = auto()


# These accept jobs or grant permits, so they fail if `throttle_replicas` is not met.
_PROMISES = {
    "poll": IfSilent.FAIL,
    **dict.fromkeys(["hold", "move", "gate", "send", "parcels", "receive"], IfSilent.BLOCK),
    **dict.fromkeys(["acquire", "regrant"], IfSilent.GO_ON),
}
# These never fail, since an operator must be able to steer a store that has lost its replicas.
_CONTROLS = {
    **dict.fromkeys(["pause", "override", "enforce", "reset", "take_failed"], IfSilent.BLOCK),
    **dict.fromkeys(["set_limit", "expect"], IfSilent.BLOCK),
    **dict.fromkeys(["revoke", "take", "release"], IfSilent.GO_ON),  # Their callers have leases.
}


class Wait(NamedTuple):
    required: int | None  # None stands for those that are connected.
    if_silent: IfSilent
    patience: float
    store: object  # For the log.


class Replication(NamedTuple):
    """What the settings ask for."""

    required: int | None = 0
    lease: float = inf

    def wait_for(self, call: str, store: object) -> Wait | None:
        if_silent = _PROMISES.get(call) or _CONTROLS.get(call)
        if self.required == 0 or not if_silent:
            return None
        required = self.required if call in _PROMISES else None
        return Wait(required, if_silent, min(PATIENCE, self.lease / 4), store)


class NotReplicated(redis.RedisError):
    """The script has run, but too few replicas have its writes. Its text follows a store's name."""

    reply: Any = None  # The script's.


def replicas_reached(connection: Any, count: int, patience: float) -> int:
    """Return how many replicas have this connection's writes, as soon as `count` do."""
    connection.send_command("WAIT", count, max(1, ceil(patience * 1000)))
    connection.can_read(timeout=patience)  # The socket's own timeout begins after that.
    return int(connection.read_response())


def try_replicas(node: redis.Redis, key: str, count: int) -> int:
    """Write and delete `key`, and return how many replicas get that in time."""
    timeout = node.get_connection_kwargs().get("socket_timeout") or inf
    with node.pipeline(transaction=False) as commands:
        commands.set(key, 1)
        commands.delete(key)
        commands.wait(count, ceil(min(PATIENCE, timeout / 2) * 1000))
        reached = commands.execute(raise_on_error=False)[-1]  # A full store refuses the SET.
    if isinstance(reached, Exception):
        raise reached
    return int(reached)


class Replicas:
    """What this process knows of one server's replicas. Its threads share that without a lock."""

    now: Callable[[], float] = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self._history = ""  # The server's replication id, which changes with a failover.
        self._expected = 0  # Also one that has gone, as it may yet be promoted.
        self._answering = 0  # Those that the server has just heard from.
        self._is_short = False  # Whether calls go on without some replica.
        self._silent_since: float | None = None
        self._counted_at = -inf
        self._count_at = self._probe_at = self._go_on_until = -inf
        self._refusals: set[str] = set()

    def is_count_due(self, wait: Wait) -> bool:
        """Whether this call should bring INFO along, for `count`."""
        return not wait.required and self.now() >= self._count_at

    def count(self, connection: Any, wait: Wait) -> None:
        """Read the reply to INFO REPLICATION."""
        try:
            history, lags = _read_info(connection.read_response())
        except redis.ResponseError:
            return self._do_without("INFO", wait)
        now, connected = self.now(), sum(lag < LONGEST_SILENCE for lag in lags)
        if history != self._history:
            self._expected, self._silent_since, self._is_short = 0, None, False
        elif now - self._counted_at > FORGOTTEN_AFTER:
            self._expected, self._silent_since = min(self._expected, connected), None
        self._answering = sum(lag <= 1 for lag in lags)  # A replica reports once a second.
        if not self._is_short:
            self._expected = max(self._expected, connected)
            if self._expected < len(lags):
                self._give_up(self._expected, wait)
        self._history, self._counted_at, self._count_at = history, now, now + COUNT_EVERY

    def confirm(self, connection: Any, wait: Wait) -> None:
        """Return once the call may be answered, or raise NotReplicated."""
        if wait.required:
            return _require(connection, wait.required, wait.patience)
        try:
            if self._is_short and self._answering > self._expected:
                self._probe(connection, wait)
            if self._expected:
                self._wait(connection, wait)
        except redis.ResponseError as error:
            if str(error).startswith("UNBLOCKED") or "replica instances" in str(error):
                raise  # It has just been demoted, and so will lose this write.
            self._do_without("WAIT", wait)

    def _wait(self, connection: Any, wait: Wait) -> None:
        began, expected = self.now(), self._expected
        since = began if self._silent_since is None else self._silent_since
        patience = since + LONGEST_SILENCE - began
        if wait.if_silent is IfSilent.FAIL:
            patience = min(patience, wait.patience)
        elif wait.if_silent is IfSilent.GO_ON:
            if began < self._go_on_until:  # A late permit is asked for again, and must not be late.
                return
            patience = MOMENT
        # It gets a full chance, since it may have come back while nobody asked.
        reached = replicas_reached(connection, expected, max(patience, min(MOMENT, wait.patience)))
        now = self.now()
        if reached >= expected:
            self._silent_since, self._go_on_until = None, -inf
            return
        self._check_still_master(connection)
        if now - since >= LONGEST_SILENCE or wait.if_silent is IfSilent.BLOCK:
            return self._give_up(reached, wait)
        self._silent_since, self._go_on_until = since, now + COUNT_EVERY
        if wait.if_silent is IfSilent.FAIL:
            raise NotReplicated(
                f"is waiting for a replica, for {LONGEST_SILENCE:g} seconds at the most."
            )

    def _check_still_master(self, connection: Any) -> None:
        """A replica is also silent once it has been promoted, while its old master still answers.

        Only a new connection asks Sentinel, or DNS, where the master is now.
        """
        connection.disconnect()
        connection.send_command("INFO", "replication")
        if _read_info(connection.read_response())[0] != self._history:
            self._count_at = -inf
            raise redis.ConnectionError("it has failed over before its replica got this call")

    def _give_up(self, reached: int, wait: Wait) -> None:
        was_short, self._is_short = self._is_short, True
        self._expected, self._silent_since, self._go_on_until = reached, None, -inf
        if not was_short:
            logger.warning(
                "%s has a replica that has been silent for %g seconds, and goes on without it. "
                "A failover to that replica would lose the latest jobs.",
                *(wait.store, LONGEST_SILENCE),
            )

    def _probe(self, connection: Any, wait: Wait) -> None:
        """A replica that reports again may still be loading, or far behind."""
        if self.now() < self._probe_at:
            return
        self._probe_at, wanted = self.now() + PROBE_EVERY, self._answering
        reached = replicas_reached(connection, wanted, min(MOMENT, wait.patience))
        self._expected = max(self._expected, reached)
        if reached >= wanted:
            self._is_short, self._probe_at = False, -inf
            logger.warning("%s waits for its replica again, which has caught up.", wait.store)

    def _do_without(self, command: str, wait: Wait) -> None:
        self._expected = self._answering = 0
        self._count_at = self.now() + ASK_AGAIN_AFTER
        if command not in self._refusals:
            self._refusals.add(command)
            logger.warning(
                "%s refuses %s, so nothing waits for its replicas, and a failover could lose the "
                "latest jobs. Allow that command, or set throttle_replicas = 0.",
                *(wait.store, command),
            )


def _require(connection: Any, required: int, patience: float) -> None:
    try:
        reached = replicas_reached(connection, required, patience)
    except redis.ResponseError as error:
        raise NotReplicated(
            f"refuses WAIT, which throttle_replicas needs: {str(error).rstrip('. ')}. "
            "Allow that command, or remove that setting."
        ) from None
    if reached < required:
        raise NotReplicated(
            f"has {reached} of the {required} replicas that throttle_replicas asks for up to "
            "date. Bring a replica back, or lower that setting."
        )


def _read_info(reply: bytes) -> tuple[str, list[float]]:
    """Return the replication id, and for how long each replica that has synced has been silent."""
    history, lags = "unknown", []
    for line in reply.decode(errors="replace").splitlines():
        name, _, value = line.partition(":")
        if name == "master_replid":
            history = value
        elif name.startswith("slave") and "state=online" in value:
            fields = dict(each.partition("=")[::2] for each in value.split(","))
            lags.append(float(fields.get("lag", 0)))
    return history, lags
