"""Delivers what one partition has put in transit for another. See lua/queue/transit.lua."""

from __future__ import annotations

from throttle.store.connection.script import Store, compact
from throttle.store.partitions import home_at
from throttle.store.stores import Stores


def deliver(stores: Stores, source: Store, target: str) -> None:
    """Jobs for a shard that is gone come back to their source, where workers file them again."""
    home = home_at(target)
    is_listed = stores.map.is_listed(home) or stores.register().is_listed(home)
    receiver = stores[target] if is_listed else source
    route, received = {"route": f"{source.partition}>{target}"}, None
    # A full server must take its own jobs, or they could neither run nor move.
    grows = receiver.server is not source.server
    while blobs := source.call("parcels", compact(target=target, received=received))[1][1:]:
        received = receiver.call("receive", route, blobs, grows=grows)[0]["received"]
