"""Checks a history for lost jobs, duplicates and broken limits. It never asks the store."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from tests.chaos.history import (
    DISCONNECTS,
    FORGETS,
    FREEZES,
    KILLS,
    LOSES_WRITES,
    parse,
    split,
)
from tests.chaos.lateness import Lateness
from tests.chaos.limits import Running
from tests.chaos.workload import LEASE, MAIN_TASKS

HAND_OVER = 1.0  # How long before a fault a job may have begun to change hands.
PATIENCE = 5.0  # How long a job that the pool has taken may wait for a new permit.
LONGEST_RUN = 30.0  # Of a job that calls the store for each page, while that may be silent.
LOST_WRITES = 1.0  # From the start of a failover until its master is dead, at the most.
PART = 2**25  # How many bytes of a history are judged at a time.
# Any run has these. If one is missing, the product no longer passes by its hook.
HOOKED = "delivered", "offered", "acked", "claimed", "accepted", "start"

LATE = "duplicates of acks_late jobs"
FROM_STORE = "duplicates from a hand-over to the pool"
FROM_BROKER = "duplicates from a hand-over from the broker"
RELEASED = "runs on the last release's workers"
RENEWED = "runs and acquire blocks that had replaced a stale permit"
RESUMED = "runs that went on from a checkpoint"
STALLED = "starts past a permit's lifetime, by a recorded stall or under 20 ms"
UNEXCUSED = "starts past a permit's lifetime, and not excused"
HUNG = "workers that hung after SIGQUIT, and were killed"
EXEMPT = "runs and acquire blocks whose lease a fault may have ended"
CUT_SHORT = "started jobs without acks_late that were killed, and are listed as lost"
REPLAYED = "jobs that were given up, and ran when replayed"
DROPPED = "messages that kombu dropped before any worker had them"
UNREADABLE = "unreadable jobs that failed visibly"
MERGED = "jobs merged with one that started later"
OVERFLOWED = "jobs that failed visibly for a full backlog"
UNCERTAIN = "jobs that enqueue_many called uncertain, and that never ran"
FAILOVER_LOST = "jobs lost with a failover's last writes"
FAILOVER_AGAIN = "duplicates from a failover's last writes"
FAILOVER_EXTRA = "starts whose permits a failover may have forgotten"


@dataclass
class Run:
    sent: Any
    worker: int
    claimed: float
    start: float
    host: str
    late: float
    excused: float  # Its lateness, if the guarantees allow that or a stall explains it.
    ready: float  # From then on, the product cannot keep it from starting.
    end: float = inf
    finished: bool = False
    deferred: bool = False
    followed: bool = False
    has_stalled: bool = False  # Its process stood still for so long that a lease may have lapsed.
    is_released: bool = False
    is_rider: bool = False  # It ran in a batch, and was not its first job.
    pages: tuple = ()  # Its checkpoint when it began, and when it ended.
    caller: str = ""  # Its kind, if this is an `acquire` block.
    region: str | None = None


@dataclass
class Findings:
    problems: list = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    peaks: dict = field(default_factory=dict)  # By rule.
    lateness: list = field(default_factory=list)  # Of each start, in order of size.

    def __str__(self):
        kinds = [LATE, FROM_STORE, FROM_BROKER, EXEMPT, CUT_SHORT, REPLAYED, DROPPED, UNREADABLE]
        kinds += [MERGED, OVERFLOWED, UNCERTAIN, FAILOVER_LOST, FAILOVER_AGAIN, FAILOVER_EXTRA]
        kinds += [RELEASED, RENEWED, RESUMED, STALLED, UNEXCUSED, HUNG]
        totals = "jobs", "runs", "acquires", "limit_reached", "limit_cleared", "faults"
        lines = [f"{self.counts[kind]:>9,} {kind}" for kind in [*totals, *kinds]]
        lines += ["  allowed    judged      seen"]
        lines += [
            f"{each.allowed:>9.4g} {each.judged:>9.4g} {each.seen:>9.4g} at the peak of {name}"
            for name, each in self.peaks.items()
        ]
        for share in (0.5, 0.9, 0.99, 0.999, 0.9999, 1) if self.lateness else ():
            late = self.lateness[round(share * (len(self.lateness) - 1))]
            lines.append(
                f"{late * 1000:>9.1f} ms after its permit at most, for {share:.2%} of starts"
            )
        return "\n".join([*lines, f"{len(self.problems):>9,} problems", *self.problems[:50]])


class Peak(NamedTuple):
    allowed: float
    judged: float
    seen: float  # With every start where it really was, and none exempt.


def check(events, limits):
    checker = Checker([each for each in events if not getattr(each, "job", None)], limits)
    checker.add([each for each in events if getattr(each, "job", None)])
    return checker.finish()


def check_file(path, limits):
    with TemporaryDirectory() as scratch:
        others, parts = split(path, scratch, path.stat().st_size // PART + 1)
        checker = Checker(others, limits)
        for each in parts:
            checker.add(map(parse, each.read_bytes().splitlines()))
    found = checker.finish()
    found.counts.update(each.name for each in others if each.kind == "signal")
    problems = [each.text for each in others if each.kind == "problem"]
    problems += [f"No hook wrote `{kind}`" for kind in HOOKED if kind not in checker.kinds]
    if end := next((each for each in others if each.kind == "finished"), None):
        found.counts[HUNG] = end.hung
        if end.jobs != found.counts["jobs"]:
            problems.append(f"The history should have {end.jobs:,} jobs")
    else:
        problems.append("The run did not come to its end")
    found.problems[:0] = problems
    return found


def _is_released(start):
    """Whether a worker of the last release wrote this `start` or `entered`."""
    return not hasattr(start, "age")


class Checker:
    def __init__(self, others, limits):
        """`others` are the events of no job."""
        faults = [each for each in others if each.kind == "fault"]
        self.lateness = Lateness(others)
        self.found = Findings(counts=Counter(faults=len(faults)))
        self.faults = defaultdict(list)  # By effect and worker.
        for fault in faults:
            for effect in fault.effects:
                self.faults[effect, fault.worker].append(fault)
        self.cuts = sum(DISCONNECTS in fault.effects for fault in faults)
        self.limits = limits
        self.uses = {limit.name: defaultdict(list) for limit in limits}  # With whether it counts.
        self.last_start = defaultdict(float)  # By task and key.
        self.released = {each.worker for each in others if each.kind == "released"}
        self.revoked = []
        self.kinds = set()  # Of the events that it has seen.
        self.lower_seconds = defaultdict(set)  # In which each worker of an even version was busy.
        self.last_old, self.first_new = -inf, inf  # Starts on the release's workers, and on others.

    def add(self, all_events):
        """Take all the events of some jobs."""
        jobs = defaultdict(lambda: defaultdict(list))  # Each job's events, by kind.
        for event in sorted(all_events, key=lambda each: each.time):
            jobs[event.job][event.kind].append(event)
            self.kinds.add(event.kind)
        for job, events in jobs.items():
            if not events["sent"]:
                self.found.problems.append(f"{job} was never sent")
                continue
            runs, value = self._runs(job, events), (events["sent"][0].task, events["sent"][0].key)
            for start in events["accepted"] + events["start"]:
                self.last_start[value] = max(self.last_start[value], start.time)
            self._check_outcome(job, events, runs)
            self._check_duplicates(job, events, runs)
            self._check_checkpoints(job, events, runs)
            for run in runs + self._blocks(events):
                self._note_uses(run)
            self.found.counts.update(jobs=1, runs=len(runs), acquires=len(events["entered"]))

    def finish(self):
        counts, problems = self.found.counts, self.found.problems
        for sent in self.revoked:
            if self.last_start[sent.task, sent.key] > sent.time:
                counts[MERGED] += 1
            else:
                problems.append(f"{sent.job} was lost")
        # kombu pops a message and only then notes it, so each cut connection can cost one.
        if counts[DROPPED] > self.cuts:
            problems.append(f"{counts[DROPPED]} jobs were lost before any delivery")
        if self.last_old > self.first_new:
            problems.append("A worker of the last release ran beside a new one")
        for limit in self.limits:
            self._check_limit(limit)
        self.found.lateness.sort()
        return self.found

    def _was_forgotten(self, since, until):
        """Whether the store lost what was written at some time in this stretch."""
        faults = self.faults[LOSES_WRITES, None]
        return any(each.time <= until and since <= each.time + LOST_WRITES for each in faults)

    def _fault(self, effect, worker, since, until):
        """Return the first such fault that was on a worker at some time in this stretch."""
        for fault in self.faults[effect, worker]:
            if fault.time <= until and since <= fault.until:
                return fault
        return None

    def _hit(self, effect, event):
        return self._fault(effect, event.worker, event.time, event.time + HAND_OVER)

    def _begin(self, sent, start, claimed):
        """Return the run that a `start` or an `entered` begins, and judge its permit's age."""
        where = sent, start.worker, claimed, start.time, getattr(start, "host", None)
        counts = self.found.counts
        if _is_released(start):  # It is not on trial, so its own word will do.
            self.last_old = max(self.last_old, start.time)
            counts[RELEASED] += start.kind == "start"
            late = start.late if start.kind == "start" else start.time - start.asked
            return Run(*where, late, excused=late, ready=claimed, is_released=True)
        self.first_new = min(self.first_new, start.time)
        verdict = self.lateness.judge(start, claimed)
        if verdict.is_stale:
            who = sent.job if start.kind == "start" else f"An acquire block of {sent.job}"
            self.found.problems.append(f"{who} began on a stale permit, {start.age:.3f} s old")
        counts[RENEWED] += start.grants > (start.kind == "entered")
        if start.late > verdict.lifetime:
            counts[STALLED if verdict.is_excused else UNEXCUSED] += 1
        if start.kind == "start":
            self.found.lateness.append(start.late)
            if start.version % 2 == 0 and sent.task in MAIN_TASKS:
                self.lower_seconds[start.worker].add(int(start.time))
        excused = start.late if verdict.is_excused else 0
        ready = start.time - start.late + start.age
        return Run(*where, start.late, excused, ready, region=getattr(start, "region", None))

    def _blocks(self, events):
        ends, blocks = {each.run: each.time for each in events["left"]}, []
        for each in events["entered"]:
            block = self._begin(events["sent"][0], each, each.time)
            block.end, block.caller = ends.get(each.run, each.time + 1e-6), each.caller
            if not _is_released(each):  # A caller renews its lease from its own process.
                stalled = self.lateness.stalled(each.pid, block.ready, block.end)
                block.has_stalled = stalled > LEASE / 2
            blocks.append(block)
        return blocks

    def _runs(self, job, events):
        ends, runs = {end.run: end for end in events["end"]}, []
        for start in events["start"]:
            claims = [
                each.time
                for each in events["claimed"]
                if each.worker == start.worker and each.time <= start.time
            ]
            run = self._begin(events["sent"][0], start, max(claims, default=start.time))
            run.is_rider = getattr(start, "is_rider", False)
            run.pages = tuple(x.page for x in (start, ends.get(start.run)) if hasattr(x, "page"))
            longest = LONGEST_RUN if run.pages else HAND_OVER
            if end := ends.get(start.run):
                run.end, run.finished, run.deferred = end.time, True, end.deferred
            elif fault := self._fault(KILLS, start.worker, start.time, start.time + longest):
                run.end = max(fault.time, start.time + 1e-6)
            else:
                self.found.problems.append(f"{job} stopped in mid-run, with no fault to blame")
                run.end = start.time + 1e-6
            if any(run.start <= each.time <= run.end for each in events["followed"]):
                stretch = run.worker, run.claimed, run.end  # It is ignored once the lease has gone.
                run.followed = not (self._fault(FORGETS, *stretch) or self._fault(KILLS, *stretch))
            runs.append(run)
        return runs

    def _check_outcome(self, job, events, runs):
        sent, counts, problems = events["sent"][0], self.found.counts, self.found.problems
        errors = {failure.error for failure in events["failed"]}
        expected = {
            "InvalidJob" if sent.bad else "WorkerLostError",
            sent.may_drop and "BacklogFull",
            getattr(sent, "doomed", False) and "TooManyDeliveries",  # The last release has none.
        }
        problems += [f"{job} failed with {error}" for error in errors - expected]
        if any(run.finished and not run.deferred for run in runs):
            counts[REPLAYED] += "TooManyDeliveries" in errors
            return
        if "BacklogFull" in errors:
            counts[OVERFLOWED] += 1
        elif events["revoked"] and sent.may_merge:
            self.revoked.append(sent)
        elif not (events["stored"] or events["delivered"] or events["claimed"] or runs):
            counts[UNCERTAIN if events["uncertain"] else DROPPED] += 1
        elif sent.bad and events["failed"]:
            counts[UNREADABLE] += 1
        elif not sent.acks_late and self._was_killed(events, runs):
            counts[CUT_SHORT] += 1
            if not self._is_listed_if_it_can_be(events):
                problems.append(f"{job} was killed, and is not listed as lost")
        elif self._went_in_unreplicated(events):
            counts[FAILOVER_LOST] += 1
        else:
            problems.append(f"{job} was lost")

    def _is_listed_if_it_can_be(self, events):
        """The last release kept no message of a job that had started."""
        last = max(events["accepted"] + events["start"], key=lambda each: each.time)
        is_listed = any(each.reason == "lost" for each in events["listed"])
        is_forgotten = self._was_forgotten(last.time - HAND_OVER, last.time + 3 * LEASE)
        return is_listed or last.worker in self.released or is_forgotten

    def _went_in_unreplicated(self, events):
        """A producer or a worker notes that the store has a job up to a moment after it has."""
        writes = events["stored"] + events["acked"] + events["end"]
        return any(self._was_forgotten(each.time - HAND_OVER, each.time) for each in writes)

    def _was_killed(self, events, runs):
        """Whether its last start was one that Celery too would not repeat."""
        last = max(events["accepted"] + events["start"], key=lambda e: e.time, default=None)
        if not last:
            return False
        wait = PATIENCE if last.kind == "accepted" else HAND_OVER
        if not self._fault(KILLS, last.worker, last.time, last.time + wait):
            return False
        # A RetryAfter counts from when the worker has told the store, which only a crash prevents.
        return not (runs and runs[-1].deferred and runs[-1].end > last.time) or bool(
            self._hit(FORGETS, last)
        )

    def _check_duplicates(self, job, events, runs):
        acks, spare = Counter(each.worker for each in events["acked"]), 0
        for delivery in reversed(events["delivered"]):
            if acks[delivery.worker]:
                acks[delivery.worker] -= 1
            elif delivery is not events["delivered"][-1] and self._was_cut(delivery, events):
                spare += 1  # The store may have got it, and the broker delivered it again.
        for run, _ in pairwise(runs):
            if run.deferred:
                continue
            stretch = run.worker, run.start, run.end + HAND_OVER
            if run.sent.acks_late and (
                self._fault(KILLS, *stretch) or self._fault(FORGETS, *stretch)
            ):
                self.found.counts[LATE] += 1
            elif self._fault(FORGETS, run.worker, run.claimed, run.start + HAND_OVER):
                self.found.counts[FROM_STORE] += 1
            elif self._was_forgotten(run.claimed - HAND_OVER, run.end + HAND_OVER):
                self.found.counts[FAILOVER_AGAIN] += 1
            elif spare:
                spare -= 1
                self.found.counts[FROM_BROKER] += 1
            else:
                self.found.problems.append(f"{job} ran again, with no fault to blame")

    def _check_checkpoints(self, job, events, runs):
        """A job goes on exactly where it stopped, until a fault may have made a second copy."""
        if not (runs and runs[0].pages) or len(events["delivered"]) > 1:
            return
        for run, following in pairwise(runs):
            stretch = run.worker, run.claimed, run.end + HAND_OVER
            is_hit = any(self._fault(effect, *stretch) for effect in (KILLS, FORGETS, FREEZES))
            if is_hit or not run.deferred or self._was_forgotten(runs[0].claimed, following.start):
                return
            self.found.counts[RESUMED] += following.pages[0] > 0
            if following.pages[0] != run.pages[1]:
                self.found.problems.append(f"{job} did not go on from its checkpoint")

    def _was_cut(self, delivery, events):
        """Whether the broker's connection went just after the store may have got this delivery."""

        def since(kind):
            own = (each for each in events[kind] if each.worker == delivery.worker)
            return [each for each in own if each.time >= delivery.time]

        moments = since("offered")
        if delivery.worker in self.released:  # It notes no offers, and may start before it stores.
            moments = [delivery, *since("start")[:1]]
        return any(self._hit(DISCONNECTS, each) for each in moments)

    def _note_uses(self, run):
        """A freeze while it runs costs a run its lease, and so its permits."""
        freeze = self._fault(FREEZES, run.worker, run.ready, run.end)
        has_lapsed = run.has_stalled or bool(freeze and run.ready <= freeze.time)
        is_forgotten = self._was_forgotten(run.start - run.late - 0.25, run.start)
        self.found.counts[EXEMPT] += has_lapsed
        self.found.counts[FAILOVER_EXTRA] += is_forgotten
        for limit in self.limits:
            if found := limit.use(run):
                is_exempt = is_forgotten or (has_lapsed and isinstance(limit.measure, Running))
                self.uses[limit.name][found[0]].append((found[1], not is_exempt))

    def _was_lower_live(self, moment):
        """A worker that starts jobs in each of these seconds has been live throughout."""
        around = set(range(int(moment) - 2, int(moment) + 2))
        return any(around <= seconds for seconds in self.lower_seconds.values())

    def _check_limit(self, limit):
        judged = seen = 0
        for uses in self.uses.pop(limit.name).values():
            if limit.lower:
                uses[:] = [each for each in uses if self._was_lower_live(each[0].start)]
            uses.sort()
            seen = max(seen, limit.measure.peak([use._replace(excused=0) for use, _ in uses]))
            judged = max(judged, limit.measure.peak([use for use, counts in uses if counts]))
        self.found.peaks[limit.name] = Peak(limit.measure.most, judged, seen)
        if judged > limit.measure.most:
            self.found.problems.append(f"{limit.name} was exceeded: {judged:g}")
