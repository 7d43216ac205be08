"""Where the store is, from `throttle_url` or the broker, and a client for it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode, RedisCluster
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from throttle.errors import InvalidRule

TIMEOUT = 5.0

_SCHEMES = {  # Our scheme: the kind of server, and redis-py's scheme.
    "redis": ("server", "redis"),
    "rediss": ("server", "rediss"),
    "valkey": ("server", "redis"),
    "valkeys": ("server", "rediss"),
    "unix": ("server", "unix"),
    "socket": ("server", "unix"),
    "redis+socket": ("server", "unix"),
    "sentinel": ("sentinel", "redis"),
    "redis+cluster": ("cluster", "redis"),
    "rediss+cluster": ("cluster", "rediss"),
}
_FROM_BROKER = ("master_name", "sentinel_kwargs", "min_other_sentinels", "socket_keepalive")
_BETWEEN_URLS = re.compile(r";[\s;]*(?=[\w+]+://|$)")  # A password may have a semicolon too.
_EXAMPLE = (
    'Write it like "redis://localhost:6379/0"; special characters in a password need %-escapes.'
)


@dataclass(frozen=True)
class Address:
    kind: str
    nodes: tuple[tuple[str, int], ...]
    options: Mapping[str, Any] = field(repr=False)

    def __str__(self) -> str:
        """Name the place, and never the password."""
        nodes = ";".join(f"{host}:{port}" for host, port in self.nodes)
        return f"{self.options.get('path', nodes)}/{self.options.get('db', 0)}"

    def censor(self, text: str) -> str:
        """Take the passwords out of an error. A server quotes a command that it does not know."""
        for options in (self.options, self.options.get("sentinel_kwargs") or {}):
            if password := options.get("password"):
                secret = password.decode(errors="replace") if type(password) is bytes else password
                text = re.sub(rf"(?<!\w){re.escape(str(secret))}(?!\w)", "***", text)
        return text

    def connect(self) -> redis.Redis | RedisCluster:
        options = {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            **self.options,
            "retry": Retry(NoBackoff(), 0),  # A retry after a lost reply would run a script twice.
            "decode_responses": False,
        }
        if self.kind == "cluster":
            options.pop("db", None)
            return RedisCluster(
                startup_nodes=[ClusterNode(*node) for node in self.nodes], **options
            )
        if self.kind == "sentinel":
            name = options.pop("master_name")
            patience = {"socket_timeout": options["socket_timeout"], "retry": options["retry"]}
            options["sentinel_kwargs"] = {**patience, **(options.get("sentinel_kwargs") or {})}
            client: redis.Redis = Sentinel(self.nodes, **options).master_for(name)
            return client
        if path := options.pop("path", None):
            return redis.Redis(unix_socket_path=path, **options)
        return redis.Redis(*self.nodes[0], **options)


def parse_address(url: object, options: Mapping[str, Any]) -> Address:
    """Read `throttle_url`. Semicolons separate the nodes of Sentinel or Cluster."""
    urls = _BETWEEN_URLS.split(url) if isinstance(url, str) else url
    if not isinstance(urls, list | tuple):
        raise InvalidRule(f"throttle_url is a {type(url).__name__}, not a URL. {_EXAMPLE}")
    parsed = [_parse_one(str(each).strip()) for each in urls if str(each).strip()]
    if not parsed:
        raise InvalidRule(f"throttle_url is blank. {_EXAMPLE}")
    kind, _, found = parsed[0]
    if len(parsed) > 1 and (kind == "server" or any(other != kind for other, _, _ in parsed)):
        raise InvalidRule(
            "throttle_url names several servers. Only the nodes of one sentinel:// or "
            "redis+cluster:// store can be listed."
        )
    if kind == "cluster" and {**found, **options}.get("db"):
        raise InvalidRule("throttle_url names a database, but Redis Cluster has only database 0.")
    if kind == "sentinel" and "master_name" not in {**found, **options}:
        raise InvalidRule('A sentinel:// store needs throttle_options = {"master_name": "..."}.')
    address = Address(kind, tuple(node for _, node, _ in parsed), {**found, **options})
    if kind != "cluster":  # Only a cluster client connects when it is made.
        try:
            address.connect()
        except (TypeError, ValueError, redis.RedisError) as error:
            cause = address.censor(str(error))
            raise InvalidRule(f"throttle_url or throttle_options is wrong: {cause}.") from None
    return address


def _parse_one(url: str) -> tuple[str, tuple[str, int], dict[str, Any]]:
    scheme, separator, rest = url.partition("://")
    if not separator or scheme.lower() not in _SCHEMES:
        is_scheme = separator and re.fullmatch(r"[\w+]{1,20}", scheme)
        start = f"starts with {scheme}://" if is_scheme else "has no scheme"
        raise InvalidRule(
            f"throttle_url {start}. Use one of {'://, '.join(_SCHEMES)}://. {_EXAMPLE}"
        )
    kind, plain = _SCHEMES[scheme.lower()]
    try:
        found: dict[str, Any] = dict(parse_url(f"{plain}://{rest}"))
        if "virtual_host" in found:
            found["db"] = int(found.pop("virtual_host"))
        parts = urlsplit(url)
        if plain != "unix":
            int(parts.path.strip("/") or 0)  # redis-py would ignore a bad database number.
        if parts.fragment or "@" in parts.query.partition("=")[0]:
            raise ValueError  # A # or ? has cut the password short, and made its start the port.
    except ValueError:  # Its message may quote a part of the password.
        raise InvalidRule(f"throttle_url has a bad port, database or option. {_EXAMPLE}") from None
    if plain == "unix" and (parts.hostname or not parts.path):
        raise InvalidRule('throttle_url needs a full path, like "unix:///run/redis.sock".')
    found.pop("connection_class", None)
    if plain == "rediss":
        found["ssl"] = True
    if "ssl_cert_reqs" in found:  # Celery spells it CERT_REQUIRED.
        found["ssl_cert_reqs"] = found["ssl_cert_reqs"].lower().removeprefix("cert_")
    node = found.pop("host", "localhost"), found.pop("port", 26379 if kind == "sentinel" else 6379)
    return kind, node, found


def broker_address(broker: Any, options: Mapping[str, Any]) -> Address:
    """Use a kombu connection's Redis, with its TLS and Sentinel options."""
    if broker.transport_cls not in ("redis", "rediss", "sentinel"):
        raise InvalidRule(
            f"The broker ({broker.transport_cls}) is not Redis, so throttled tasks need a store. "
            'Set throttle_url = "redis://...".'
        )
    shared = broker.transport_options
    found = {name: shared[name] for name in _FROM_BROKER if name in shared}
    if broker.ssl or broker.transport_cls == "rediss":
        found.update(broker.ssl if isinstance(broker.ssl, Mapping) else {}, ssl=True)
    if provider := getattr(broker, "credential_provider", None):
        found["credential_provider"] = provider
    if broker.transport_cls == "sentinel" and broker.alt:
        return parse_address(broker.alt, {**found, **options})
    return parse_address(broker.as_uri(include_password=True), {**found, **options})
