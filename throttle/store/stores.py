"""All partitions of one store: which server each is on, and the latest `ShardMap`."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

from throttle.errors import StoreUnavailable
from throttle.rules.kinds import spec_of
from throttle.rules.limits import Limit
from throttle.shards.map import Rules, ShardMap
from throttle.store.connection.address import Address, parse_address
from throttle.store.connection.script import Server, Store, compact, micros
from throttle.store.partitions import MAIN, former_prefix_of, home_at, home_of, prefix_of, shard_of
from throttle.store.wire.placement import offer
from throttle.store.wire.tokens import to_token

T = TypeVar("T")
Item = TypeVar("Item")
PATIENCE = 2.0
GROUPS_A_CALL = 20


class Stores:
    """Safe across threads and forks. `addresses` is `throttle_shards`."""

    def __init__(self, main: Store, addresses: Mapping[str, Address] | None = None) -> None:
        self.main = main
        main.stores = self
        self.map = ShardMap()
        self._addresses = addresses or {}
        self._stores: dict[tuple[str, str], Store] = {}
        self._servers = {"": main.server}
        self._overdue: dict[str, threading.Thread] = {}

    def __getitem__(self, partition: str) -> Store:
        if partition == MAIN:
            return self.main
        home = home_at(partition)
        return self.at(partition, self.map.servers.get(home, self.own_server(home)))

    def own_server(self, home: str) -> str:
        """Return the server that this process's settings give a shard, without its password."""
        address = self._address(home)
        return address.public_url if address else ""

    def _address(self, home: str) -> Address | None:
        shard = shard_of(home)
        return self._addresses.get(shard.name) if shard else None

    def at(self, partition: str, recorded: str) -> Store:
        """`recorded` is the shard's server, as the map has it.

        The settings say how to reach it. A process that lacks them, such as a tool or a worker
        after a rollback, tries the recorded address without a password.
        """
        if partition == MAIN:
            return self.main
        address = self._address(home_at(partition)) if recorded else None
        url = address.public_url if address else recorded
        if (partition, url) not in self._stores:
            if url not in self._servers:
                self._servers.setdefault(url, Server(address or parse_address(url, {}), url))
            prefix = prefix_of(self.main.prefix, partition)
            made = self.main.beside(self._servers[url], prefix, partition)
            made.former_prefix = former_prefix_of(self.main.prefix, partition)
            self._stores.setdefault((partition, url), made)
        return self._stores[partition, url]

    def learn(self, found: ShardMap) -> ShardMap:
        self.map = found
        return found

    def register(
        self,
        groups: Mapping[str | None, Rules] | None = None,
        limits: Mapping[str, Limit] | None = None,
        ttl: float = 0,
        visited: Collection[str] = (),
    ) -> ShardMap:
        """Read the map, once it has homes for these tasks' rules. A caller's are under None.

        A caller offers its `limits` too. Shards that were `visited` get on the map, so that any
        jobs there are found.
        """
        new = [
            compact(
                task=task and to_token(task),
                rules=[to_token(name) for name, _ in rules],
                home=home_of(spec_of(rules[0][1]).limit.shard),
            )
            for task, rules in (groups or {}).items()
            if any(name not in self.map.rules for name, _ in rules)
        ]
        homes = {*self.map.servers, *visited, *(group["home"] for group in new)}
        fields: dict[str, object] = {"servers": {home: self.own_server(home) for home in homes}}
        fields["visited"] = list(visited)
        fields |= {**offer(limits), "ttl": micros(ttl)} if limits else {}
        for start in range(0, max(len(new), 1), GROUPS_A_CALL):
            some = {"groups": new[start : start + GROUPS_A_CALL]}
            self.learn(ShardMap.read(self.main.call("register", fields | some)[0]))
        return self.map

    def gather(
        self, partitions: Sequence[str], read: Callable[[Store], T]
    ) -> dict[str, T | StoreUnavailable]:
        """Read partitions side by side, and give up on the rest once none answers for a while."""
        futures: dict[str, Future[T]] = {each: Future() for each in partitions}
        threads = {}
        for each, future in futures.items():
            if not (each in self._overdue and self._overdue[each].is_alive()):
                job = future, read, self[each]
                threads[each] = threading.Thread(target=_settle, args=job, daemon=True)
                threads[each].start()
        done, pending = {Future[T]()}, {futures[each] for each in threads}
        while done and pending:
            done, pending = wait(pending, PATIENCE, FIRST_COMPLETED)
        self._overdue |= {each: threads[each] for each in threads if futures[each] in pending}
        return {each: _outcome(future, self[each]) for each, future in futures.items()}

    def close(self) -> None:
        for server in list(self._servers.values()):
            server.close()


def by_store(
    stores: Sequence[Store], items: Sequence[Item], read: Callable[[Store, list[Item]], Iterable[T]]
) -> list[T]:
    """Ask each item's store about it, in one go for each store. Answers keep the items' order."""
    indexes: dict[Store, list[int]] = {}
    for index, store in enumerate(stores):
        indexes.setdefault(store, []).append(index)
    answers: dict[int, T] = {}
    for store, some in indexes.items():
        answers.update(zip(some, read(store, [items[index] for index in some]), strict=True))
    return [answers[index] for index in range(len(items))]


def _settle(future: Future[T], read: Callable[[Store], T], store: Store) -> None:
    """Not in an executor, whose threads would keep a command from exiting while they wait."""
    try:
        future.set_result(read(store))
    except Exception as error:
        future.set_exception(error)


def _outcome(future: Future[T], store: Store) -> T | StoreUnavailable:
    if not future.done():
        return store.unavailable(f"it has not answered for {PATIENCE:g} seconds")
    try:
        return future.result()
    except StoreUnavailable as error:
        return error
