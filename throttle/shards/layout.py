"""One look at all partitions: what they have, which did not answer, and where to ask about what."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from throttle.errors import StoreUnavailable
from throttle.shards.map import Residence, ShardMap
from throttle.store.admin.reports import Catalogue, catalogue
from throttle.store.connection.script import Store
from throttle.store.partitions import MAIN, partition_of, partitions_for
from throttle.store.stores import Stores


@dataclass(frozen=True)
class Layout:
    stores: Stores
    map: ShardMap
    missing: dict[str, StoreUnavailable] = field(default_factory=dict)  # By partition.
    used: dict[str, frozenset[str]] = field(default_factory=dict)  # See `Catalogue.used`.

    def answering(self, partitions: Iterable[str] | None = None) -> list[Store]:
        """Return the stores of these partitions, or of all, that are not missing."""
        wanted = self.map.partitions() if partitions is None else partitions
        return [self.stores[each] for each in wanted if each not in self.missing]

    def require(self, partitions: Iterable[str] | None = None) -> None:
        """Raise if one of these partitions, or any, is missing."""
        for each in self.missing if partitions is None else partitions:
            if each in self.missing:
                raise self.missing[each]

    def homes_of(self, rules: Iterable[str], key: str | None = None) -> list[str]:
        """Return the partitions that have these rules' controls and state, for one key or all."""
        homes = dict.fromkeys(map(self.map.home, rules)) or [MAIN]
        return [each for home in homes for each in partitions_for(home, key)]

    def places_of(self, rule: str) -> list[str]:
        """Return every partition that may have a rule's jobs or totals, its home first."""
        target = partitions_for(self.map.destination(rule), None)
        others = (each for each, rules in self.used.items() if rule in rules)
        homes = self.homes_of([rule])
        return list(dict.fromkeys([*homes, MAIN, *target, *others]))

    def of_limiter(self, rule: str, key: str) -> Store:
        """Return a limiter's store. If that is missing, any other will show it as unspent."""
        own = self.answering([partition_of(self.map.home(rule), key)])
        return (own or self.answering())[0]


def read_layout(stores: Stores, declared: Mapping[str, str]) -> tuple[Layout, Catalogue]:
    """`declared` has the homes that the app gives its rules, for when the map is out of reach."""
    has_shards = declared or stores.map.servers
    found = stores.gather([MAIN], catalogue) if has_shards else {MAIN: catalogue(stores.main)}
    if isinstance(main := found[MAIN], Catalogue) and main.map:
        shards = stores.learn(main.map)
    else:
        servers = {home: stores.own_server(home) for home in declared.values()}
        rules = {name: Residence(home) for name, home in declared.items()}
        shards = ShardMap(servers | stores.map.servers, rules=rules | stores.map.rules)
    found |= stores.gather(shards.partitions()[1:], catalogue)
    parts = {name: each for name, each in found.items() if isinstance(each, Catalogue)}
    missing = {name: each for name, each in found.items() if isinstance(each, StoreUnavailable)}
    if not parts:
        raise missing[MAIN]
    whole = replace(
        next(iter(parts.values())),  # Every worker declares all its rules in each partition.
        lanes=[lane for each in parts.values() for lane in each.lanes],
        clock_behind=max(each.clock_behind for each in parts.values()),
        marks=frozenset().union(*(each.marks for each in parts.values())),
        keys=frozenset().union(*(each.keys for each in parts.values())),
        successors=frozenset.intersection(*(each.successors for each in parts.values())),
    )
    for each in parts.values():  # A rule that has been removed may still have jobs in a shard.
        for name in {name for lane in each.lanes for name, _ in lane.rules} & each.limits.keys():
            whole.limits.setdefault(name, each.limits[name])
    return Layout(stores, shards, missing, {name: each.used for name, each in parts.items()}), whole
