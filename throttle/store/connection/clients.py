"""redis-py's clients, changed in three ways.

A script is sent once only, since a repeat after a lost reply would charge twice. Threads wait for
a connection, where redis-py's pool would raise. And a script skips the pool's and the client's
bookkeeping, which costs as much as the rest of the call.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import redis
from redis.cluster import ClusterNode, RedisCluster
from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError
from redis.sentinel import Sentinel

from throttle.store.connection.logins import Login
from throttle.store.connection.replicas import NotReplicated, Replicas, Wait

MOST_CONNECTIONS = 100
UNLIMITED = 2**31
LARGEST_COPIED = 2**16  # A larger argument is sent as it is, in a write of its own.

_BROKEN = (redis.ConnectionError, redis.TimeoutError, OSError)
_FOR_SCRIPT = ("EVALSHA",) if redis.VERSION < (5, 3) else ()  # Required before, refused since.
_INFO = b"*2\r\n$4\r\nINFO\r\n$11\r\nreplication\r\n"


class Connections:
    """Lets at most `size` threads use a connection at once."""

    def __init__(self, size: int, patience: float | None, login: Login | None = None) -> None:
        self.login = login
        self._size = size
        self._patience = patience
        self._answers = 0
        self._replicas: dict[Any, Replicas] = {}  # By pool.
        self._reset()

    def _reset(self) -> None:
        self._free = threading.Semaphore(self._size)
        self._kept: list[tuple[Any, Any]] = []  # The last script's pool and connection.
        self._pid = os.getpid()

    def run(self, command: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Wait for a turn, for as long as the server answers those that are ahead."""
        if self._pid != os.getpid():  # A child has neither its parent's threads nor its sockets.
            self._reset()
        free, answers = self._free, self._answers
        while not free.acquire(timeout=self._patience):
            if answers == self._answers:
                raise redis.TimeoutError(f"none of {self._size} connections gets an answer")
            answers = self._answers
        try:
            reply = command(*arguments, **options)
            self._answers += 1
            return reply
        finally:
            free.release()

    def send_script(self, pool: Any, arguments: Sequence[Any], wait: Wait | None) -> Any:
        connection = self._take_kept(pool) or pool.get_connection(*_FOR_SCRIPT)
        try:
            if self.login:
                self.login.renew(connection)
            if wait:
                reply = self._send_and_wait(pool, connection, _pack_script(arguments), wait)
            else:
                connection.send_packed_command(_pack_script(arguments))
                reply = connection.read_response()
        except BaseException as error:
            # The reply may still be on its way, or the master may be another by now.
            if not isinstance(error, redis.ResponseError):
                connection.disconnect()
            pool.release(connection)
            raise
        if self._kept:
            pool.release(connection)
        else:
            self._kept.append((pool, connection))
        return reply

    def _send_and_wait(self, pool: Any, connection: Any, script: list[bytes], wait: Wait) -> Any:
        replicas = self._replicas.get(pool) or self._replicas.setdefault(pool, Replicas())
        counts = replicas.is_count_due(wait)
        connection.send_packed_command([*script[:-1], script[-1] + _INFO] if counts else script)
        try:
            reply = connection.read_response()
        except redis.ResponseError:
            if counts:
                with suppress(redis.ResponseError):
                    connection.read_response()
            raise
        if counts:
            replicas.count(connection, wait)
        try:
            replicas.confirm(connection, wait)
        except NotReplicated as error:
            error.reply = reply
            raise
        return reply

    def _take_kept(self, pool: Any) -> Any:
        """Return the kept connection, unless the server has closed it or is no longer the one."""
        try:
            owner, connection = self._kept.pop()
        except IndexError:
            return None
        try:
            if owner is pool and pool.owns_connection(connection) and not connection.can_read():
                return connection
        except _BROKEN:
            connection.disconnect()
        owner.release(connection)
        return None


def _pack_script(arguments: Sequence[bytes | str | int]) -> list[bytes]:
    """Without hiredis, redis-py takes three times as long for this."""
    writes, parts = [], [b"*%d\r\n$7\r\nEVALSHA\r\n" % (len(arguments) + 1)]
    for each in arguments:
        data = each if isinstance(each, bytes) else str(each).encode()
        if len(data) > LARGEST_COPIED:
            writes += [b"".join([*parts, b"$%d\r\n" % len(data)]), data]
            parts = [b"\r\n"]
        else:
            parts.append(b"$%d\r\n%b\r\n" % (len(data), data))
    return [*writes, b"".join(parts)]


class ServerClient(redis.Redis):
    """For a single server, or the master that Sentinel names."""

    connections: Connections

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        return self.connections.run(super().execute_command, *arguments, **options)

    def evalsha(self, *arguments: Any, wait: Wait | None = None) -> Any:
        return self.connections.run(
            self.connections.send_script, self.connection_pool, arguments, wait
        )

    def close_idle(self) -> None:
        self.connection_pool.disconnect(inuse_connections=False)

    def node_for(self, key: bytes) -> redis.Redis:
        return self


class ClusterClient(RedisCluster):
    """A script goes only to the node that owns its slot, and never follows an ASK."""

    def __init__(self, connections: Connections, **options: Any) -> None:
        self.connections = connections
        self._pools: dict[bytes, Any] = {}  # By a script's first key.
        super().__init__(**options)

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        return self.connections.run(super().execute_command, *arguments, **options)

    def evalsha(self, *arguments: Any, wait: Wait | None = None) -> Any:
        try:
            return self._send_script(arguments, wait)
        except MovedError:  # It has not run.
            return self._send_script(arguments, wait)

    def _send_script(self, arguments: Sequence[Any], wait: Wait | None) -> Any:
        key = arguments[2]
        pool = self._pools.get(key) or self._find_pool(key)
        try:
            return self.connections.run(self.connections.send_script, pool, arguments, wait)
        except (*_BROKEN, AskError, ClusterDownError):  # MOVED is a kind of ASK to redis-py.
            self._pools.pop(key, None)
            raise

    def close_idle(self) -> None:
        for node in list(self.nodes_manager.nodes_cache.values()):
            if node.redis_connection:
                node.redis_connection.connection_pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        """The pools' own `disconnect` would now spare the kept connection, as being in use."""
        for pool in list(self._pools.values()):
            type(pool).disconnect(pool)
        super().close()

    def get_redis_connection(self, node: ClusterNode) -> Any:
        """When one node fails, an older redis-py would cut off the calls under way to another."""
        client = super().get_redis_connection(node)
        pool: Any = client.connection_pool
        pool.disconnect = partial(type(pool).disconnect, pool, inuse_connections=False)
        return client

    def _find_pool(self, key: bytes) -> Any:
        pool = self._pools[key] = self.node_for(key).connection_pool
        return pool

    def node_for(self, key: bytes) -> Any:
        """Return a client for the one node that has this key. Any other may be down."""
        self.exists(key)  # With a harmless command, redis-py follows a move or a failover.
        return self.get_redis_connection(self.nodes_manager.get_node_from_slot(key_slot(key)))


def connect(
    kind: str, nodes: Sequence[tuple[str, int]], options: dict[str, Any]
) -> ServerClient | ClusterClient:
    size = options.get("max_connections") or MOST_CONNECTIONS
    if type(size) is not int or size < 1:
        raise ValueError("max_connections must be a whole number above 0")
    options, login = {**options, "max_connections": UNLIMITED}, None
    if hasattr(options.get("credential_provider"), "on_next"):
        login = options["credential_provider"] = Login(options["credential_provider"])
    client = _make_client(kind, nodes, options, Connections(size, options["socket_timeout"], login))
    if login:
        login.on_renewal = client.close_idle
    return client


def _make_client(
    kind: str, nodes: Sequence[tuple[str, int]], options: dict[str, Any], connections: Connections
) -> ServerClient | ClusterClient:
    if kind == "cluster":
        options.pop("db", None)
        options.setdefault("require_full_coverage", False)
        startup_nodes = [ClusterNode(*node) for node in nodes]
        return ClusterClient(connections, startup_nodes=startup_nodes, **options)
    client: ServerClient
    if kind == "sentinel":
        name = options.pop("master_name")
        shared = {each: options[each] for each in ("socket_timeout", "retry", "max_connections")}
        options["sentinel_kwargs"] = {**shared, **(options.get("sentinel_kwargs") or {})}
        client = Sentinel(nodes, **options).master_for(name, ServerClient)
    elif path := options.pop("path", None):
        client = ServerClient(unix_socket_path=path, **options)
    else:
        client = ServerClient(*nodes[0], **options)
    client.connections = connections
    return client
