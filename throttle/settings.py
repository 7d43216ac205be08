"""The `throttle_*` settings of a Celery app, checked."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from throttle.errors import InvalidRule
from throttle.rules.conf import get_flag, get_setting
from throttle.rules.quantities import parse_count, parse_duration, show
from throttle.store.connection.address import Address, broker_address, parse_address
from throttle.store.connection.replicas import Replication
from throttle.store.connection.script import Store
from throttle.store.partitions import escape_braces
from throttle.store.stores import Stores
from throttle.store.wire.failures import Keeping

NAMES = (
    *("url", "options", "prefix", "enabled", "lease", "max_deliveries"),
    *("host", "replicas", "shards", "rules", "rate_limits"),
    *("keep_failed", "failed_ttl", "failed_max"),
)
SHORTEST_LEASE = 1.0


@dataclass(frozen=True)
class Settings:
    address: Address = field(repr=False)
    prefix: str  # What every key in the store begins with.
    lease: float
    max_deliveries: int
    host: str = field(default_factory=socket.gethostname)  # This machine, as a key of `Host()`.
    replicas: int | None = None  # None stands for those that are connected.
    shards: Mapping[str, Address] = field(default_factory=dict, repr=False)  # Their own servers.
    keeping: Keeping = field(default_factory=Keeping)

    def store(self) -> Store:
        return Store(self.address, self.prefix, replication=Replication(self.replicas, self.lease))

    def stores(self) -> Stores:
        return Stores(self.store(), self.shards)


def is_enabled(app: Any) -> bool:
    return get_flag(app, "enabled", True)


def read_settings(app: Any, address: Address | None = None) -> Settings:
    lease = parse_duration(get_setting(app, "lease", 30), "throttle_lease")
    if lease < SHORTEST_LEASE:
        raise InvalidRule(
            f"throttle_lease={lease:g} would take a busy worker for dead. Give 1 second or more."
        )
    deliveries = get_setting(app, "max_deliveries", 25)
    address = address or _address(app)
    return Settings(
        address,
        _prefix(app, address),
        lease,
        int(parse_count(deliveries, "throttle_max_deliveries", whole=True)),
        read_host(app),
        _replicas(app),
        _shards(app),
        _keeping(app),
    )


def misspelt_settings(app: Any) -> list[str]:
    """Return a warning for each setting that is nearly one of ours."""
    known = [f"throttle_{name}" for name in NAMES]
    namespace = (app.conf.prefix or "").lower()
    names = {str(key).lower().removeprefix(namespace) for key in app.conf}
    return [
        f"{name} is not a setting. Did you mean {near[0]}?"
        for name in sorted(names - set(known))
        if name.startswith("throttle") and (near := get_close_matches(name, known, 1, 0.8))
    ]


def _address(app: Any) -> Address:
    options = get_setting(app, "options", {})
    if not isinstance(options, Mapping):
        raise InvalidRule(
            f"throttle_options is a {type(options).__name__}. Give a dict of redis-py's options."
        )
    if url := get_setting(app, "url"):
        return parse_address(url, options)
    with app.connection_for_read() as broker:
        return broker_address(broker, options)


def _shards(app: Any) -> dict[str, Address]:
    urls = get_setting(app, "shards", {})
    if not isinstance(urls, Mapping) or not all(isinstance(name, str) for name in urls):
        raise InvalidRule(
            'throttle_shards must map names of shards to URLs, as in {"mail": "redis://..."}.'
        )
    found = {}
    for name, url in urls.items():
        try:
            found[name.strip()] = parse_address(url, {})
        except InvalidRule as error:
            setting = f"throttle_shards[{show(name)}]"
            advice = str(error).replace("throttle_url or throttle_options", "throttle_url")
            advice = advice.replace('throttle_options = {"master_name": "..."}', "?master_name=...")
            raise InvalidRule(advice.replace("throttle_url", setting)) from None
    return found


def _keeping(app: Any) -> Keeping:
    usual = Keeping()
    given = get_setting(app, "keep_failed", usual.which)
    if (which := str(given).strip().lower().replace("_", "-")) not in ("given-up", "all", "none"):
        raise InvalidRule(
            f'throttle_keep_failed={show(given)} must be "given-up", "all" or "none".'
        )
    ttl = parse_duration(get_setting(app, "failed_ttl", usual.ttl), "throttle_failed_ttl")
    if not ttl:
        raise InvalidRule(
            'throttle_failed_ttl=0 would keep nothing. For that, set throttle_keep_failed="none".'
        )
    most = get_setting(app, "failed_max", usual.most)
    return Keeping(which, ttl, int(parse_count(most, "throttle_failed_max", whole=True)))


def _replicas(app: Any) -> int | None:
    value = get_setting(app, "replicas")
    if value is None:
        return None
    return int(parse_count(value, "throttle_replicas", whole=True, zero=True))


def _prefix(app: Any, address: Address) -> str:
    prefix = get_setting(app, "prefix", "throttle")
    if not isinstance(prefix, str) or not 1 <= len(prefix) <= 100 or set(prefix) & set("{}"):
        raise InvalidRule(
            f"throttle_prefix={show(prefix)} must be text of 1 to 100 characters, without braces."
        )
    shared = (app.conf.broker_transport_options or {}).get("global_keyprefix") or ""
    if address.kind == "cluster" and shared.partition("{")[2].startswith("}"):
        shared = escape_braces(shared)  # After `{}`, Cluster gives each key a slot of its own.
    return f"{shared}{prefix}:{{{prefix}}}:"


def read_host(app: Any) -> str:
    host = get_setting(app, "host", socket.gethostname())
    if not isinstance(host, str) or not 1 <= len(host.strip()) <= 255:
        raise InvalidRule(
            f"throttle_host={show(host)} must be text of 1 to 255 characters. "
            "Leave it out to use this machine's name."
        )
    return host.strip()
