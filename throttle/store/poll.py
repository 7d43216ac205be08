"""A worker's side of the store: joining, the one round trip that does all its work, and leaving.

A worker calls this on its dispatcher's thread or, with shards, on each link's own.
"""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any, NamedTuple

from throttle.rules.keys import Key, shorten
from throttle.rules.quantities import format_number
from throttle.rules.texts import printable
from throttle.store.admin.hiding import new_salt
from throttle.store.connection.linker import LONGEST_AHEAD
from throttle.store.connection.script import Store, compact, micros
from throttle.store.wire.arrivals import Encoder
from throttle.store.wire.failures import Failure, Keeping
from throttle.store.wire.jobs import Discard, Job, NewJob, id_token
from throttle.store.wire.manifests import Manifest, join
from throttle.store.wire.placement import offer
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token

# Outcomes whose job did not start, or goes back. See lua/workers/returns.lua.
_RETURNS = frozenset(
    ["unused", "revoked", "expired", "invalid", "requeued", "rejected", "deferred", "returned"]
)


class Pause(NamedTuple):
    """What a RetryAfter asks for. Without `rules`, the store chooses among the job's.

    `is_guess` says that no delay was given, so that `seconds` is the exponential back-off.
    """

    seconds: float
    rules: list[str] | None = None
    is_guess: bool = False
    keep_place: bool = True
    max_deliveries: int | None = None
    give_up_after: float | None = None
    cause: str | None = None  # See wire/causes.py.
    checkpoint: str | None = None  # The job's, if it is new.
    costs: dict[str, float] | None = None  # By rule: what the job is to wait for in its line.

    def encode(self) -> dict[str, Any]:
        return compact(
            duration=micros(self.seconds),
            rules=None if self.rules is None else [to_token(name) for name in self.rules],
            is_guess=self.is_guess,
            loses_place=not self.keep_place,
            most_returns=self.max_deliveries,
            give_up_after=self.give_up_after and micros(self.give_up_after),
            cause=self.cause,
            checkpoint=self.checkpoint,
            costs=self.costs and {to_token(name): cost for name, cost in self.costs.items()},
        )


class Release(NamedTuple):
    """`strained` names the adaptive rules for which the job was a sign of overload."""

    token: str
    outcome: str
    pause: Pause | None = None
    strained: Sequence[str] = ()
    failure: Failure | None = None


class Dropped(NamedTuple):
    """A job that its worker ended without holding it."""

    reason: str
    rules: list[str]
    place: str | None


class Outdated(NamedTuple):
    """A held job that was placed under another task spec than the one in force."""

    id: str
    lane: str
    queue: str
    task: str
    priority: int
    message: bytes


@dataclass(slots=True)
class Report:
    """What a worker has to say. `started` maps a token to whether its job must not run again.

    `splits` are for batches whose jobs are released one by one. Each maps a batch's token to the
    place, from 1, of the job that keeps the token and the grant. The others get `part_token`.
    """

    started: dict[str, bool] = field(default_factory=dict)
    splits: dict[str, int] = field(default_factory=dict)
    released: list[Release] = field(default_factory=list)
    dropped: list[Dropped] = field(default_factory=list)
    has: list[str] | None = None


@dataclass(slots=True)
class Answer:
    """Times are seconds from now. Arrivals are named by their index."""

    held: int  # How many arrivals the store has taken: held, granted or ended at once.
    discards: dict[int, Discard]  # Arrivals that end at once.
    claims: list[Job]
    discarded: list[Job]  # Leased, until Celery has been told.
    lost: list[str]  # Tokens that were no longer this worker's.
    forgotten_polls: range  # The numbers of earlier polls whose writes the store has lost.
    unused: list[str]  # Leases of an earlier try, whose answer was lost.
    signals: list[tuple[str, str, Key]]  # Each one's name, rule and key.
    notices: list[str]  # To be logged.
    due: float  # Until a job may start.
    wake: float  # Until the store has anything to do.
    place: int | None  # Among the idle workers. Only the first is notified.
    passed_over: list[str]  # Tasks that had a ready lane, and no allowance left.
    closed: list[str]  # Rules whose gate has held a job back.
    has_leaving_jobs: bool  # Jobs wait to be filed again. See store/refiling.py.
    has_shards: bool  # Only the main partition says so, and only to a report with `has`.


class Session:
    """One run of one worker, in one partition. A session in a shard has the worker's `main` one.

    `capacity` is its slots, for forecasts. It is sent when it joins, as is `keeping`. `allowances`
    says how many jobs the next poll may claim, for each task that has Celery's `rate_limit`.
    """

    def __init__(
        self,
        store: Store,
        lease: float,
        max_deliveries: int,
        host: str = "",
        main: Session | None = None,
    ) -> None:
        self.store = store
        self.id: str = main.id if main else uuid.uuid4().hex[:20]
        self._main = main
        self._dates: tuple[Manifest | None, str] | None = None  # See lua/workers/manifests.lua.
        self.capacity = 0
        self.keeping: Keeping = main.keeping if main else Keeping()
        self.allowances: dict[str, int] = {}
        self._host = to_token(shorten(host))
        self._identity = {"worker": self.id, "ttl": micros(lease), "most_returns": max_deliveries}
        self._fields: dict[str, Any] = {**self._identity, "queues": []}
        self._manifest: Manifest | None = None
        self._last_manifest: Manifest | None = None
        self._joined = False
        self._since: str | None = None
        # A shard may still know the last poll of an earlier session, so no number is used twice.
        self._numbers: Iterator[int] = main._numbers if main else itertools.count(1)
        self._number = next(self._numbers)
        self._salt = new_salt()  # For hidden keys. All partitions share the main one's.
        self._last_answered = 0
        self._notices: list[str] = []

    def declare(self, manifest: Manifest | None) -> None:
        """Set what the next poll declares. None is for a worker that is shutting down."""
        if manifest is self._manifest:
            return
        self._manifest, self._joined = manifest, False
        self._last_manifest = manifest or self._last_manifest
        self._fields = self._identity | compact(
            queues=manifest.queue_tokens if manifest else [],
            in_order=(manifest and manifest.in_order) or None,
            host=self._host if self._last_manifest and self._last_manifest.is_per_host else None,
        )

    @property
    def must_join(self) -> bool:
        return not self._joined or (self._main is not None and self._main._dates != self._dates)

    def _join(self) -> None:
        main = self._main or self
        fields, dates = compact(**self._identity, since=self._since or main._since), main._dates
        fields |= {"capacity": self.capacity, "host": self._host, "is_first": not self._since}
        fields["keeping"] = self.keeping.encode()
        manifest = self._manifest
        if manifest and self._main and dates and dates[0] is manifest:
            fields["dates"] = dates[1]
        if main is self or main._since:
            fields["salt"] = main._salt
        found = join(self.store, fields, manifest)
        self._salt = found.get("salt") or self._salt
        if "dates" in found:
            dates = manifest, json.dumps(found["dates"], sort_keys=True)
        self._dates = dates
        self._since, self._joined = found["since"], True
        self._notices += [
            f"This deploy changed the limit of {printable(rule)}, which ended its override."
            for rule in map(to_text, found["ended_overrides"])
        ]

    def poll(
        self,
        report: Report,
        arrivals: list[NewJob],
        slots: int,
        may_discard: int = 0,
        ahead: float = 0.0,
    ) -> Answer:
        """After an error, call this again with the same report: it will take effect only once.

        With `ahead`, a claim may be for a start that is up to so many seconds away.
        """
        encoder = Encoder()
        fields = {**self._fields, "number": self._number, "slots": slots}
        fields |= {"last_answered": self._last_answered, "may_discard": may_discard}
        _encode(report, fields, self.keeping)
        if arrivals:
            fields["arrivals"] = [encoder.arrival(job) for job in arrivals]
            for job, encoded in zip(arrivals, fields["arrivals"], strict=True):
                if job.failure:
                    encoded["failure"] = job.failure._asdict()
        if encoder.lanes:
            fields["lanes"] = encoder.lanes
            if self._last_manifest and not self._manifest:  # Its rules may have left with it.
                fields |= offer(self._last_manifest.limits)
        if self.allowances:
            fields["allowances"] = {to_token(task): n for task, n in self.allowances.items()}
        if ahead:
            fields["ahead"] = micros(min(ahead, LONGEST_AHEAD))
        while True:
            if self.must_join:
                self._join()
            found, blobs = self.store.call("poll", fields, encoder.messages, grows=bool(arrivals))
            if "unknown" not in found:
                break
            self._joined = False  # It was presumed dead, or the store has lost data.
        self._last_answered, self._number = self._number, next(self._numbers)
        answer = _decode(found, blobs, arrivals)
        answer.notices, self._notices = self._notices + answer.notices, []
        return answer

    def leave(self) -> None:
        while "more" in self.store.call("leave", {"owner": self.id})[0]:
            pass


def _encode(report: Report, fields: dict[str, Any], keeping: Keeping) -> None:
    if report.started:
        fields["started"] = [
            (token, "final" if is_final else "late") for token, is_final in report.started.items()
        ]
    if report.splits:
        fields["splits"] = list(report.splits.items())
    for token, outcome, pause, names, failure in report.released:
        if failure and keeping.keeps(failure.reason):
            fields.setdefault("failures", []).append((token, failure._asdict()))
        strained = [to_token(name) for name in names] or None
        if outcome in _RETURNS:
            returned = compact(token=token, outcome=outcome, strained=strained)
            returned |= compact(pause=pause and pause.encode())
            fields.setdefault("returned", []).append(returned)
        else:
            finished = (token, outcome, strained) if strained else (token, outcome)
            fields.setdefault("finished", []).append(finished)
    if report.dropped:
        fields["dropped"] = [
            compact(
                reason=reason,
                rules=[to_token(name) for name in rules],
                place=place and id_token(place),
            )
            for reason, rules, place in report.dropped
        ]
    if report.has is not None:
        fields["has"] = report.has


def _decode(found: dict[str, Any], blobs: list[bytes], arrivals: list[NewJob]) -> Answer:
    if "repeated" in found:
        return _decode_repeat(found["repeated"])
    claims = [Job.read(job, blobs) for job in found.get("claims", ())]
    for job in claims:
        if job.arrival is not None:  # Its message does not travel back.
            job.message = arrivals[job.arrival].message
    return Answer(
        held=found.get("seen", 0),
        discards={index: Discard.read(discard) for index, discard in found.get("discards", ())},
        claims=claims,
        discarded=[Job.read(job, blobs) for job in found.get("discarded", ())],
        lost=found.get("lost", []),
        forgotten_polls=range(*found.get("forgotten", [0])),
        unused=[],
        signals=[
            (name, to_text(rule), None if key == ALL else from_token(key))
            for name, rule, key in found.get("signals", ())
        ],
        notices=[_describe_repair(**notice["repaired"]) for notice in found.get("notices", ())],
        due=found.get("due", inf) / 1e6,
        wake=found.get("wake", inf) / 1e6,
        place=found.get("place"),
        passed_over=[to_text(task) for task in found.get("passed_over", ())],
        closed=[to_text(name) for name in found.get("closed", ())],
        has_leaving_jobs="leaving" in found,
        has_shards="has_shards" in found,
    )


def _decode_repeat(first: dict[str, Any]) -> Answer:
    """By now its claims are stale. Their leases have their messages, so they can go back."""
    claims, discarded = first.pop("claims", []), first.pop("discarded", [])
    answer = _decode(first | {"due": 0, "wake": 0, "place": 0}, [], [])
    answer.unused = [job["token"] for job in (*claims, *discarded)]
    return answer


def part_token(token: str, place: int) -> str:
    return f"{token}.{place}"


def poll_of(token: str) -> int:
    """Return the number of the poll that opened a lease."""
    return int(token.partition(".")[0])


def _describe_repair(cause: str, lost: int) -> str:
    return (
        f"The throttle store was rebuilt, because {cause}. {format_number(lost)} held jobs were "
        "lost. If Redis evicted keys, set maxmemory-policy noeviction."
    )
