"""Finds the partition for a caller or a producer, which has no worker to follow the map for it."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from math import inf
from typing import TypeVar

from throttle.errors import StoreUnavailable
from throttle.rules.declarations import ThrottledTask
from throttle.rules.demands import Demand
from throttle.rules.kinds import spec_of
from throttle.shards.housekeeping import set_gates
from throttle.shards.map import REMEDY, Rules
from throttle.shards.moves import finish_inherited
from throttle.store.connection.script import Relocated, Store
from throttle.store.partitions import MAIN, home_of, shared_partition
from throttle.store.producers import Place, hold_jobs
from throttle.store.stores import Stores
from throttle.store.wire.jobs import Discard, NewJob
from throttle.store.wire.placement import TaskSpec, key_token

logger = logging.getLogger("throttle")
LONGEST_BETWEEN = 10.0
MOST_TRIES = 3
T = TypeVar("T")
Held = tuple[int, Discard | None, dict[int, Discard]]  # As `hold_jobs` returns.


class Router:
    """Safe across threads and forks. With no shard anywhere, it makes no call of its own.

    It goes by the map as it last read it. A partition refuses the rules that it no longer has.
    """

    def __init__(self, stores: Stores, lease: float) -> None:
        self.stores = stores
        self._lease = lease
        self._asked_at: dict[object, float] = {}
        self._logged: set[str] = set()

    def for_caller(self, demands: Sequence[Demand]) -> Store:
        """Return where these rules are."""
        if not (spec_of(demands[0].rule).limit.shard or self.stores.map.rules):
            return self.stores.main
        rules = [(each.name, each.rule) for each in demands]
        self._keep_fresh(None, rules)
        if self.stores.map.obstacle(rules):
            self._ask(None, rules)
        if self.stores.map.obstacle(rules):
            raise StoreUnavailable(f"{self.stores.map.complaint('This acquire', rules)} {REMEDY}")
        return self.stores[shared_partition(self._home(rules), map(key_token, demands))]

    def after_closed(self, demands: Sequence[Demand], tried: Store) -> Store:
        """A rule was not open in the store that was `tried`. Return where to ask next."""
        self._ask(None, [(each.name, each.rule) for each in demands])
        finish_inherited(self.stores)
        set_gates(self.stores, tried.partition, [each.name for each in demands])
        return self.for_caller(demands)

    def hold(self, specs: Iterable[TaskSpec], jobs: Sequence[NewJob], is_last_try: bool) -> Held:
        """Do as `hold_jobs` does, for those of the first jobs that belong in one partition."""
        specs = list(specs)

        def ask(store: Store, some: Sequence[NewJob], present: list[str]) -> Held:
            return hold_jobs(store, specs, some, is_last_try, present)

        return self._offer(specs, jobs, ask)

    def reserve(
        self, spec: TaskSpec, job: NewJob, place: str, is_last_try: bool
    ) -> tuple[Place, Discard | None]:
        """Ask for a producer's place. Return it, and the refusal if there is none."""

        def ask(
            store: Store, jobs: Sequence[NewJob], present: list[str]
        ) -> tuple[Place, Discard | None]:
            reservation = Place(store, place)
            return reservation, reservation.ask(spec, jobs[0], is_last_try, present)

        return self._offer([spec], [job], ask)

    def settle(self, tasks: Mapping[str, ThrottledTask]) -> bool:
        """Have the store give homes to new rules with a shard. Return whether there were any."""
        new: dict[str | None, Rules] = {
            name: task.rules
            for name, task in tasks.items()
            if any(
                spec_of(rule).limit.shard and x not in self.stores.map.rules
                for x, rule in task.rules
            )
        }
        if new:
            self.stores.register(new)
        return bool(new)

    def _offer(
        self,
        specs: list[TaskSpec],
        jobs: Sequence[NewJob],
        call: Callable[[Store, Sequence[NewJob], list[str]], T],
    ) -> T:
        """`call` gets a partition, its jobs, and the rules that should be present there."""
        tries = 0
        while True:
            some = self._first_located(specs, jobs)
            partition, tasks = some[0].placement.partition, {job.placement.task for job in some}
            own = [spec for spec in specs if spec.task in tasks]
            try:
                return call(self.stores[partition], some, self._present(own))
            except Relocated:
                if (tries := tries + 1) == MOST_TRIES:
                    raise
                self._after_refusal(own, partition)

    def _first_located(self, specs: list[TaskSpec], jobs: Sequence[NewJob]) -> Sequence[NewJob]:
        if not (self.stores.map.rules or any(spec.home for spec in specs)):
            return jobs
        for spec in specs:
            self._keep_fresh(spec.task, spec.rules)
            spec.home = self._home(spec.rules)
        homes = {spec.task: spec.home for spec in specs}
        located = (replace(x, placement=x.placement.in_home(homes[x.placement.task])) for x in jobs)
        return list(next(groupby(located, lambda job: job.placement.partition))[1])

    def _present(self, specs: Iterable[TaskSpec]) -> list[str]:
        """The jobs of a task that cannot work are held where its rules are not."""
        working = (spec for spec in specs if not self.stores.map.obstacle(spec.rules))
        return [name for spec in working for name, _ in spec.rules]

    def _after_refusal(self, specs: Iterable[TaskSpec], partition: str) -> None:
        for spec in specs:
            self._ask(spec.task, spec.rules)
            set_gates(self.stores, partition, dict(spec.rules))

    def _home(self, rules: Rules) -> str:
        """Until the main store has answered, there is only the code to go by."""
        if any(name in self.stores.map.rules for name, _ in rules):
            return self.stores.map.home_for(rules)
        return home_of(spec_of(rules[0][1]).limit.shard) if rules else MAIN

    def _ask(self, task: str | None, rules: Rules) -> None:
        limits = None if task else {name: spec_of(rule).limit for name, rule in rules}
        found = self.stores.register({task: rules}, limits, self._lease)
        subject = f"The task {task}" if task else f"An acquire of {rules[0][0]}"
        if (complaint := found.complaint(subject, rules)) and complaint not in self._logged:
            self._logged.add(complaint)
            logger.warning("%s %s", complaint, REMEDY)

    def _keep_fresh(self, task: str | None, rules: Rules) -> None:
        """After the first time, ask in the background, so that a shard needs no other server."""
        subject = task or tuple(name for name, _ in rules)

        def ask_quietly() -> None:
            with suppress(StoreUnavailable):
                self._ask(task, rules)
            self._asked_at[subject] = time.monotonic()

        age = time.monotonic() - self._asked_at.get(subject, -inf)
        if age == inf:
            ask_quietly()
        elif age > min(self._lease / 3, LONGEST_BETWEEN):
            self._asked_at[subject] = time.monotonic()
            threading.Thread(target=ask_quietly, name="throttle-shards", daemon=True).start()
