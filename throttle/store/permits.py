"""Permits outside a poll: callers in `acquire`, and what a running job says."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

from throttle.errors import RateLimited, StoreUnavailable
from throttle.rules.demands import Demand
from throttle.rules.keys import Key, shorten
from throttle.rules.kinds import spec_of
from throttle.rules.limits import Limit
from throttle.rules.quotas import Quota
from throttle.store.connection.linker import LONGEST_AHEAD
from throttle.store.connection.script import (
    Store,
    StoreUnconfirmed,
    compact,
    encode,
    micros,
    relocated,
    seconds,
)
from throttle.store.poll import Pause
from throttle.store.wire.jobs import Discard, name_limiter
from throttle.store.wire.placement import encode_limit, encode_size, key_token
from throttle.store.wire.pools import describe_pool
from throttle.store.wire.quotas import encode_quotas
from throttle.store.wire.tokens import from_token, to_text, to_token

CALLERS_TOKEN = "0"  # A caller has one lease.


@lru_cache(maxsize=1024)
def _rule_fields(name: str, limit: Limit, chosen: str | None) -> str:
    fields = compact(rule=to_token(name), limit=encode_limit(limit), chosen=chosen)
    return encode(fields)[1:-1]


def encode_demands(demands: list[Demand]) -> str:
    """Return JSON. This is most of what a quick `acquire` does, so the fixed parts are cached."""
    parts = []
    for each in demands:
        spec = spec_of(each.rule)
        chosen = "host" if spec.per_host else "pool" if each.pool else None
        fixed = _rule_fields(each.name, spec.limit, chosen)
        size = f',"size":{encode(encode_size(each.limit))}' if spec.sized_by else ""
        hides = ',"hides":true' if each.hides else ""
        parts.append(f'{{{fixed},"key":"{key_token(each)}","cost":{each.cost!r}{size}{hides}}}')
    return f"[{','.join(parts)}]"


class Position(NamedTuple):
    """A waiting caller's position in the order, which one in another process can take over."""

    caller: str
    partition: str
    rank: list[int]


class Caller:
    """One use of `acquire`: it asks until it has a `grant`."""

    def __init__(
        self,
        store: Store,
        demands: list[Demand],
        lease: float,
        urgent: bool = False,
        host: str = "",
        task: str | None = None,
        position: Position | None = None,
    ) -> None:
        self.store = store
        self.id = position.caller if position else os.urandom(10).hex()
        self.grant: bytes | None = None
        self.leased = False
        self.chosen: Key = None  # Of its pool's keys, once it has a grant.
        self._is_adaptive = self._is_failing = False
        self.position = position
        self.retry_after: float | None = None  # While it waits: for how long, if that is known.
        self.is_next = False  # While it waits: whether its limiter saves for it.
        self._fields = f'"caller":"{self.id}","ttl":{micros(lease)}'
        if urgent:
            self._fields += ',"urgent":true'
        if task:
            self._fields += f',"task":"{to_token(task)}"'
        for demand in demands:
            self._is_adaptive |= spec_of(demand.rule).limit.floor is not None
        if any(spec_of(demand.rule).per_host for demand in demands):
            self._fields += f',"host":"{to_token(shorten(host))}"'
        self._pool = describe_pool(demands)
        if self._pool:
            self._fields += f',"pool":{encode(self._pool)}'
        self._fields += f',"demands":{encode_demands(demands)}'

    @property
    def must_finish(self) -> bool:
        """Whether the store must hear of its block's end even if that brings no pause."""
        return self.leased or self._is_adaptive or self._is_failing

    def keep_sizes(self) -> None:
        """Give its keys no size. Its job or block has, and a newer one may have since."""
        self._fields += ',"keeps_sizes":true'

    def ask(self, patience: float, grace: float) -> float | None:
        """Return None once it has the permits, or the seconds after which to ask again.

        A grant that it has already is refunded first. Raises Relocated if a rule is not open in
        its `store`.
        """
        waiting = f',"grace":{micros(grace)}' if patience > 0 else ""
        if self.position and self.position.partition == self.store.partition:
            waiting += f',"rank":{encode(self.position.rank)}'
        if patience < inf:
            waiting += f',"patience":{micros(patience)}'
        blobs = [] if self.grant is None else [self.grant]
        if blobs:
            waiting += ',"grant":1'
        try:
            reply = self.store.run("acquire", f"{{{self._fields}{waiting}}}", blobs)
        except StoreUnconfirmed as unconfirmed:  # The master has charged it, or reserved its turn.
            self._keep_grant(unconfirmed.reply)
            with suppress(StoreUnavailable):
                self.give_up()
            raise
        if not reply.startswith(b"{"):
            self._keep_grant(reply)
            return None
        found = json.loads(reply)
        if "closed" in found and self.grant:
            self.give_up()
        self._keep_grant(reply)
        if "closed" in found:
            raise relocated(found["closed"])
        if "wait" in found:
            self.position = Position(self.id, self.store.partition, found["rank"])
            self.retry_after, self.is_next = seconds(found.get("retry_after")), "is_next" in found
            return seconds(found["wait"])
        if "invalid" in found and (error := Discard.read(found["invalid"]).error):
            raise error
        wait = seconds(found.get("retry_after"))
        advice = "later" if wait is None else f"in {wait:.3g} s"
        raise RateLimited(
            f"{name_limiter(found['rule'], found['key'])} allows no more now. Try again {advice}.",
            to_text(found["rule"]),
            wait,
        )

    def _keep_grant(self, reply: bytes) -> None:
        self.grant = None if reply.startswith(b"{") else reply[1:]
        self.leased, self._is_failing = reply.startswith(b"L"), reply.startswith(b"F")
        if self.grant and self._pool:
            place, self.grant = self.grant[0], self.grant[1:]
            self.chosen = from_token(self._pool["keys"][place - 1])

    def _with_grant(self, name: str, fields: dict[str, Any]) -> list[bytes]:
        if self.leased:
            fields = {**fields, "owner": self.id, "token": CALLERS_TOKEN}
        if self.grant is None:
            return self.store.call(name, fields)[1]
        return self.store.call(name, {**fields, "grant": 1}, [self.grant])[1]

    def settle(self, rule: str, cost: float) -> None:
        self.grant = self._with_grant("settle", {"rule": to_token(rule), "cost": cost})[1]

    def follow(self, rule: str, quotas: Sequence[Quota]) -> None:
        self._with_grant("follow", encode_quotas(rule, quotas))

    def finish(
        self, pause: Pause | None = None, strained: Iterable[str] = (), succeeded: bool = True
    ) -> None:
        """Say how the block ended."""
        fields = compact(pause=pause and pause.encode(), succeeded=succeeded)
        self._with_grant("finish", fields | {"strained": [to_token(name) for name in strained]})

    def give_up(self) -> None:
        """Leave nothing reserved, and refund what was granted."""
        self._with_grant("give_up", json.loads(f"{{{self._fields}}}"))


def renew(store: Store, callers: list[str], lease: float) -> list[str]:
    """Return the callers that had been presumed dead."""
    return list(store.call("renew", {"owners": callers, "ttl": micros(lease)})[0]["lost"])


def settle_job(store: Store, worker: str, token: str, rule: str, cost: float) -> None:
    store.call("settle", {"owner": worker, "token": token, "rule": to_token(rule), "cost": cost})


def follow_job(store: Store, worker: str, token: str, rule: str, quotas: Sequence[Quota]) -> None:
    store.call("follow", {"owner": worker, "token": token, **encode_quotas(rule, quotas)})


def regrant_job(store: Store, worker: str, token: str, task: str) -> tuple[bool, float]:
    """Refund a stale permit, and ask for another.

    Return True and the seconds after which the job may start, or False and the seconds after which
    to ask again. That is infinite if the job is paused, or its lease has been lost.
    """
    fields = {"owner": worker, "token": token, "task": to_token(task)}
    found = store.call("regrant", fields | {"ahead": micros(LONGEST_AHEAD)})[0]
    return "delay" in found, found.get("delay", found.get("wait", inf)) / 1e6
