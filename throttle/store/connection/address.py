"""Where the store is, from `throttle_url` or the broker, and a client for it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

import redis
from kombu.transport.redis import SentinelTransport
from kombu.utils.imports import symbol_by_name
from kombu.utils.url import url_to_parts
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from throttle.errors import InvalidRule
from throttle.store.connection.clients import ClusterClient, ServerClient, connect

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
_SENTINEL_OPTIONS = ("master_name", "sentinel_kwargs", "min_other_sentinels")
_SOCKET_OPTIONS = ("socket_keepalive", "socket_keepalive_options")
_HOST_OF_SOCKET = re.compile(r"^(socket://(?:[^/]*@)?)[^/@]*/")  # kombu ignores it.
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

    @property
    def public_url(self) -> str:
        """A URL of the same place that has no login, and so may be stored."""
        options, is_tls = self.options, "s" if self.options.get("ssl") else ""
        query = urlencode(
            {name: options[name] for name in ("db", "master_name") if name in options}
        )
        if "path" in options:
            return f"unix://{options['path']}?{query}"
        scheme = {"server": f"redis{is_tls}", "cluster": f"redis{is_tls}+cluster"}
        hosts = (
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.nodes
        )
        return ";".join(f"{scheme.get(self.kind, self.kind)}://{host}?{query}" for host in hosts)

    def censor(self, text: str) -> str:
        """Take the passwords out of an error. A server quotes a command that it does not know."""
        for options in (self.options, self.options.get("sentinel_kwargs") or {}):
            if password := options.get("password"):
                secret = password.decode(errors="replace") if type(password) is bytes else password
                text = re.sub(rf"(?<!\w){re.escape(str(secret))}(?!\w)", "***", text)
        return text

    def connect(self) -> ServerClient | ClusterClient:
        options = {
            "socket_timeout": TIMEOUT,
            "socket_connect_timeout": TIMEOUT,
            **self.options,
            "retry": Retry(NoBackoff(), 0),  # An outage is reported within one timeout.
            "decode_responses": False,
        }
        return connect(self.kind, self.nodes, options)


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
    return _checked(kind, [node for _, node, _ in parsed], {**found, **options})


def _checked(kind: str, nodes: list[tuple[str, int]], options: dict[str, Any]) -> Address:
    if kind == "cluster" and options.get("db"):
        raise InvalidRule("throttle_url names a database, but Redis Cluster has only database 0.")
    if kind == "sentinel" and "master_name" not in options:
        raise InvalidRule('A sentinel:// store needs throttle_options = {"master_name": "..."}.')
    if provider := options.get("credential_provider"):  # As in kombu, it replaces the login.
        options = {name: options[name] for name in options.keys() - {"username", "password"}}
        options["credential_provider"] = _load_provider(provider)
    address = Address(kind, tuple(nodes), options)
    if kind != "cluster":  # Only a cluster client connects when it is made.
        try:
            address.connect()
        except (TypeError, ValueError, redis.RedisError) as error:
            cause = address.censor(str(error))
            raise InvalidRule(f"throttle_url or throttle_options is wrong: {cause}.") from None
    return address


def _load_provider(provider: object) -> object:
    try:
        made = symbol_by_name(provider)() if isinstance(provider, str) else provider
    except Exception as error:
        raise InvalidRule(
            f"The store's credential_provider, {provider}, gave {type(error).__name__}: {error}. "
            'Name a class that takes no arguments, like "proj.auth.Provider".'
        ) from error
    if not hasattr(made, "get_credentials"):
        raise InvalidRule(
            f"The store's credential_provider is a {type(made).__name__}. "
            "Give a redis.CredentialProvider."
        )
    return made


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
    """Use a kombu connection's Redis: what kombu has made of the URL and Celery's settings.

    Of several `redis://` brokers, the first is the store. A second would have limits of its own.
    """
    transport = broker.get_transport_cls()
    if transport.driver_type != "redis":
        raise InvalidRule(
            f"The broker ({broker.transport_cls}) is not Redis, so throttled tasks need a store. "
            'Set throttle_url = "redis://...".'
        )
    is_sentinel = issubclass(transport, SentinelTransport)
    names = _SOCKET_OPTIONS + (_SENTINEL_OPTIONS if is_sentinel else ())
    found = {name: value for name, value in broker.transport_options.items() if name in names}
    tls = broker.ssl if isinstance(broker.ssl, Mapping) else {}  # kombu ignores `ssl=True`.
    if tls or broker.transport_cls == "rediss":
        found.update(tls, ssl=True)
    if provider := getattr(broker, "credential_provider", None):
        found["credential_provider"] = provider
    host = broker.hostname or "127.0.0.1"
    if "://" in host:  # kombu leaves redis+socket:// unparsed.
        return parse_address("redis+" + _HOST_OF_SOCKET.sub(r"\1/", host), {**found, **options})

    nodes, database = [(host, int(broker.port or transport.default_port))], broker.virtual_host
    listed = [url_to_parts(url.strip()) for url in broker.alt if is_sentinel]
    if listed := [each for each in listed if each.scheme == "sentinel"]:
        nodes = [(each.hostname or host, each.port or transport.default_port) for each in listed]
        database = listed[0].path
    password = broker.password() if callable(broker.password) else broker.password
    login = {"username": broker.userid, "password": password, "db": _database(database)}
    found.update({name: value for name, value in login.items() if value})
    return _checked("sentinel" if is_sentinel else "server", nodes, {**found, **options})


def _database(virtual_host: object) -> int:
    try:
        return int(str(virtual_host or "").strip("/") or 0)
    except ValueError:  # Its message may quote a part of the password.
        raise InvalidRule(f"The broker's URL has a bad database number. {_EXAMPLE}") from None
