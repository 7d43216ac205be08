"""The thread that follows the map of shards, and files held jobs again after a deploy.

In a store without shards it reads the map once, and then sleeps until there are jobs to file.
"""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from math import inf

from throttle.errors import StoreUnavailable
from throttle.jobs.messages import read_call
from throttle.rules.kinds import spec_of
from throttle.settings import Settings
from throttle.shards import housekeeping
from throttle.shards.map import REMEDY, Rules
from throttle.shards.moves import finish_inherited
from throttle.store.connection.script import Store
from throttle.store.partitions import MAIN, home_at, partitions_of
from throttle.store.poll import Answer, Outdated, Session
from throttle.store.refiling import Refiler
from throttle.store.stores import Stores
from throttle.store.wire.jobs import NewJob
from throttle.store.wire.manifests import Manifest
from throttle.store.wire.placement import TaskSpec
from throttle.worker.specs import Specs, as_invalid

logger = logging.getLogger("throttle")
USUAL_PAUSE, SHORTEST_PAUSE = 1.0, 0.1
LOG_EVERY = 60.0
LONGEST_REFILING = 0.5  # In one partition, before it sees to the rest.


class Coordinator:
    """It sets `wanted`, the partitions that the worker should poll, and then rings the `bell`."""

    def __init__(
        self, stores: Stores, settings: Settings, worker: str, specs: Specs, bell: threading.Event
    ) -> None:
        self.wanted: list[Store] = [stores.main]
        self.down: Collection[str] = ()  # The dispatcher sets it, so that no call waits on those.
        self.awaited: Collection[str] = ()  # The partitions whose parked jobs are not back yet.
        self.looked_at: dict[str, float] = {}  # By partition. `awaited` covers what it had by then.
        self._stores, self._worker, self._specs = stores, worker, specs
        self._dispatchers_bell = bell
        self._bell, self._has_looked = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="throttle-coordinator", daemon=True)
        self._is_running = True
        self._logged_at = -inf
        self._complaints: dict[str, str | None] = {}  # What was last logged of each task.
        self._manifest: Manifest | None = None
        self._located: dict[str, TaskSpec] | None = None  # The specs whose rules all have homes.
        self._shards: object = None  # What `wanted` was made from.
        self._gates: dict[str, object] = {}  # By partition, the entries that they were set from.
        self._to_refile: dict[str, set[str]] = {}  # By partition, the rules found closed there.
        self._awaited: dict[str, set[str]] = {}  # By the partition that has the jobs.
        self._abandoned: deque[Session] = deque()

    def locate(self) -> None:
        """Find out where new task specs' jobs go. It waits a moment, so that the first go there."""
        self._has_looked.clear()
        self._wake()
        self._has_looked.wait(USUAL_PAUSE)

    def declare(self, manifest: Manifest | None) -> None:
        self._manifest = manifest
        self._wake()

    def observe(self, partition: str, answer: Answer) -> None:
        if answer.has_leaving_jobs or answer.closed:
            self.look_at(partition, answer.closed)
        elif answer.has_shards and not self._stores.map.servers:
            self._wake()

    def look_at(self, partition: str, closed: Collection[str] = ()) -> None:
        """A partition may have jobs to file again. `closed` names the rules that it found so."""
        self._to_refile[partition] = {*self._to_refile.get(partition, ()), *closed}
        self._wake()

    def leave(self, session: Session) -> None:
        """Take the worker out of a partition that it no longer polls."""
        self._abandoned.append(session)
        self._wake()

    def stop(self, patience: float) -> None:
        self._is_running = False
        self._bell.set()
        if self._thread.ident:
            self._thread.join(patience)

    def _wake(self) -> None:
        self._bell.set()
        if not self._thread.ident:
            self._thread.start()

    def _run(self) -> None:
        while self._is_running:
            self._bell.clear()
            is_busy = False
            try:
                is_busy = self._round()
            except Exception:
                logger.exception("Unexpected error in the throttler")
            if not is_busy:
                time.sleep(SHORTEST_PAUSE)  # Jobs that cannot go yet ring the bell with each poll.
                is_settled = self._located is self._specs.by_task and not self._to_refile
                self._bell.wait(None if is_settled and len(self.wanted) == 1 else USUAL_PAUSE)

    def _round(self) -> bool:
        """Return whether it should go on at once."""
        is_current = self._follow_map()
        self._has_looked.set()
        for partition in [store.partition for store in self.wanted if is_current]:
            with self._trying():
                self._set_gates(partition)
        is_busy, looked_at = False, {}
        hosts_with_jobs = (each for each in self._awaited if self._awaited[each])
        for partition in sorted({*self._to_refile.copy(), *hosts_with_jobs}.difference(self.down)):
            closed, began_at = self._to_refile.pop(partition, set()), time.monotonic()
            with self._trying():
                is_busy |= self._refile(partition, closed, is_current)
            looked_at[partition] = began_at
        hosts = (each for each in self._awaited if each not in self.down)
        self.awaited = {partition for host in hosts for partition in self._awaited[host]}
        self.looked_at = self.looked_at | looked_at
        if is_current:
            self._tidy_up()
        return is_busy

    def _follow_map(self) -> bool:
        """Return whether the map could be read. If it never was, the code is all there is."""
        stores, specs, is_current = self._stores, self._specs.by_task, False
        with suppress(StoreUnavailable):
            if MAIN not in self.down:
                if self._located is specs:
                    stores.register()
                self._find_homes(specs)
                self._located, is_current = specs, True
        if self._located is not None:
            for task, spec in specs.items():
                spec.home = stores.map.home_for(spec.rules)
                self._complain(task, spec)
        homes = {spec.home for spec in specs.values()}
        if (shards := (stores.map.servers, homes)) != self._shards:
            own = (each for home in homes for each in partitions_of(home))
            self.wanted = [stores[each] for each in sorted({*stores.map.partitions(), *own})]
            self._shards = shards
            self._dispatchers_bell.set()
        return is_current

    def _find_homes(self, specs: dict[str, TaskSpec]) -> None:
        """Have the store give homes to new rules, and to any whose entries it has lost."""
        stores, is_first = self._stores, self._located is not specs
        groups: dict[str | None, Rules] = {
            task: spec.rules
            for task, spec in specs.items()
            if any(
                spec_of(rule).limit.shard and name not in stores.map.rules
                for name, rule in spec.rules
            )
        }
        if groups or is_first:
            # Before it knew better, it may have put jobs where the code says.
            visited = {home_at(store.partition) for store in self.wanted}
            stores.register(groups, visited=visited if self._located is None else ())
        if is_first and stores.map.servers:  # A rule without a shard may join one that has one.
            stores.register({task: spec.rules for task, spec in specs.items()})

    def _complain(self, task: str, spec: TaskSpec) -> None:
        found = self._stores.map
        complaint = found.complaint(f"The task {task}", spec.rules)
        if is_moving := any(found.is_moving(name) for name, _ in spec.rules):
            complaint = f"The task {task} waits while its rules move."
        if complaint and complaint != self._complaints.get(task):
            if is_moving:
                logger.warning("%s If `migrate` was interrupted, run it again.", complaint)
            elif found.obstacle(spec.rules):
                logger.error("%s Its jobs are held meanwhile. %s", complaint, REMEDY)
            else:
                logger.warning("%s %s", complaint, REMEDY)
        self._complaints[task] = complaint

    def _set_gates(self, partition: str) -> None:
        entries = self._stores.map.rules
        if entries != self._gates.get(partition, {}) and partition not in self.down:
            housekeeping.set_gates(self._stores, partition, entries)
            self._gates[partition] = entries

    def _refile(self, partition: str, closed: set[str], is_current: bool) -> bool:
        """Return whether it stopped for lack of time."""
        stores, manifest, place = self._stores, self._manifest, self._specs.place_again
        if not manifest:
            return False
        if is_current:
            housekeeping.set_gates(stores, partition, closed)
        source, ends_at = stores[partition], time.monotonic() + LONGEST_REFILING
        refiler = Refiler(
            stores, source, self._worker, manifest, place, self._take_in, self.down, closed
        )
        while (has_more := refiler.step()) and self._is_running and time.monotonic() < ends_at:
            pass
        self._awaited[partition] = refiler.awaited
        if has_more:
            self._to_refile.setdefault(partition, closed)
        if refiler.trouble:
            raise refiler.trouble
        return has_more

    def _take_in(self, job: Outdated) -> NewJob | str:
        try:
            message = self._specs.unpack(job.message)
            return self._specs.new_job(job.task, job.queue, message, read_call(message))
        except Exception as error:
            return str(as_invalid(error))

    def _tidy_up(self) -> None:
        stores = self._stores
        with self._trying():
            finish_inherited(stores)
        for home in stores.map.unused:
            if not any(each in self.down for each in partitions_of(home)):
                with self._trying():
                    housekeeping.retire(stores, home)
        while self._abandoned:
            with self._trying():
                (session := self._abandoned.popleft()).leave()
                housekeeping.clear(session.store)

    @contextmanager
    def _trying(self) -> Iterator[None]:
        """What fails is tried again in a later round, and logged now and then."""
        try:
            yield
        except StoreUnavailable as error:
            if time.monotonic() > self._logged_at + LOG_EVERY:
                self._logged_at = time.monotonic()
                logger.warning("%s Jobs that must be filed again wait meanwhile.", error)
