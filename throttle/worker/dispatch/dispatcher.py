"""The dispatcher's thread. It decides when to poll which partition, and acts on the answers."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import suppress
from math import inf

from throttle.errors import StoreUnavailable
from throttle.jobs.outcomes import UNSTARTED, Outcome
from throttle.jobs.rate_limits import RateLimits
from throttle.store.poll import Answer
from throttle.store.wire.manifests import Manifest
from throttle.worker.coordinator import Coordinator
from throttle.worker.dispatch.link import Poll
from throttle.worker.dispatch.partition import MOST_JOBS, Partition, heartbeat_for
from throttle.worker.dispatch.partitions import Partitions
from throttle.worker.dispatch.watchdog import Watchdog
from throttle.worker.job import GrantedJob
from throttle.worker.loop.executor import Executor
from throttle.worker.loop.intake import Intake
from throttle.worker.loop.slots import NO_OFFER
from throttle.worker.news import QUICK_JOB, BrokerLost, News
from throttle.worker.policy.prefetch import look_ahead
from throttle.worker.policy.staleness import Staleness
from throttle.worker.specs import Specs

logger = logging.getLogger("throttle")

GATHER = 0.007  # While quick jobs stream, news gathers for this long between polls.
WAY_TURN = 0.01  # Of the ways that have only news which can wait, one is polled this often.
# Among several partitions, one that is this slow to answer is left behind until it has.
PATIENCE, PATIENCE_AT_THE_END = 0.2, 2.0


class Dispatcher:
    def __init__(
        self,
        partitions: Partitions,
        coordinator: Coordinator,
        lease: float,
        specs: Specs,
        staleness: Staleness,
        intake: Intake,
        executor: Executor,
        news: News,
    ) -> None:
        self._partitions = partitions
        self._coordinator = coordinator
        self._specs = specs
        self._intake = intake
        self._staleness = staleness
        self._executor = executor
        self._news = news
        self._watchdog = Watchdog(executor.runs, news, lease / 2)
        self._rate_limits = RateLimits()
        self._rates = self._rate_limits.rates  # As Celery last gave them, on its loop.
        self._heartbeat = heartbeat_for(lease)
        self._thread = threading.Thread(target=self._run, name="throttle-dispatcher", daemon=True)
        self._polled = threading.Condition()
        self._is_running = True
        self._is_retired = False
        self._manifest: Manifest | None = None
        self._back_at = inf  # When the executor needs another poll.
        self._watch_at = self._gathers_until = self._round_ends_at = 0.0
        self._gathered_at = -inf  # When new jobs last had to wait for their way's turn.

    # What Celery's loop calls.

    def start(self) -> None:
        for partition in self._partitions:
            partition.link.start()
        self._thread.start()

    def set_rate_limits(self, rates: dict[str, float]) -> None:
        self._rates = rates
        self._news.wake()

    def retire(self, patience: float) -> None:
        """Wait until the store has all that came in, if it is taking any. Then declare no more."""

        def is_done(partition: Partition) -> bool:
            link = partition.link
            takes_none = link.is_down or link.is_full or link.awaits_parked_jobs
            return takes_none or not (self._news.items or partition.arrivals)

        self._news.wake_at(0)
        with self._polled:
            self._polled.wait_for(lambda: all(map(is_done, self._partitions)), patience)
        self._is_retired = True

    def stop(self, patience: float) -> None:
        """Send what is left to say, and give up the remaining leases."""
        self._is_running, self._is_retired = False, True
        self._news.bell.set()
        self._thread.join(patience)

    # When to poll.

    def _run(self) -> None:
        news = self._news
        while self._is_running:
            news.bell.clear()
            try:
                wait = self._step()
            except Exception:
                logger.exception("Unexpected error in the throttler")
                time.sleep(1)
                continue
            if wait > 0 and self._is_running:
                news.bell.wait(wait)
        self._finish()

    def _step(self) -> float:
        """Poll the partitions that are due, or return how long until one is."""
        partitions = self._partitions
        partitions.hear_news()
        partitions.follow_map()
        for partition in partitions:
            if partition.link.late and partition.link.is_answered.is_set():
                self._conclude(partition, partition.link.late)
        now, woken_at = time.monotonic(), min(self._news.send_at, self._back_at)
        due_at = {partition: partition.due_at(self._news.quiet_until) for partition in partitions}
        if (wait := min(woken_at, *due_at.values()) - now) > 0:
            return min(wait, self._heartbeat)
        self._round(now, {partition for partition in due_at if due_at[partition] <= now}, woken_at)
        gathering = len(partitions) if now < self._gathered_at + self._heartbeat else 0
        self._intake.fit_window(
            partitions.work_around_stuck(), self._executor.is_streaming, gathering
        )
        with self._polled:
            self._polled.notify_all()
        return 0

    def _round(self, now: float, due: set[Partition], woken_at: float) -> None:
        """Poll those that are `due` or must hear news and, while slots are free, any with jobs."""
        partitions, news = self._partitions, self._news
        news.send_at = self._back_at = inf
        self._round_ends_at = now + self._heartbeat
        self._prepare(now)
        up = [
            partition for partition in partitions if partition.link.is_up and partition not in due
        ]
        has_news = {partition for partition in up if partition.has_report or partition.arrivals}
        wanted = has_news | {partition for partition in up if partition.may_have_jobs}
        if woken_at > now and has_news:  # It can still wait, and share a round trip.
            news.wake_at(min(woken_at, now + QUICK_JOB))
            wanted = {partition for partition in wanted if partition.may_have_jobs}
        elif up and not (due or wanted):
            wanted = {min(up, key=lambda partition: partition.job_at)}
        later = self._gathering(now, wanted, has_news)
        has_slots = True
        for partition in partitions.in_turn(now):
            if partition in later:
                if has_slots and partition.has_jobs(now):
                    has_slots = self._poll(partition, False, only_to_claim=True)
            elif partition in due or (partition in wanted and (has_slots or partition in has_news)):
                has_slots = self._poll(partition, partition in due or len(partitions) == 1)
        if later and (has_slots or not later.isdisjoint(has_news)):
            news.wake_at(self._gathers_until)

    def _gathering(
        self, now: float, wanted: set[Partition], has_news: set[Partition]
    ) -> set[Partition]:
        """Return the ways that must wait, so that each of their polls carries several jobs."""
        later = {partition for partition in wanted if partition.can_gather}
        if not later or self._intake.fills_window:
            return set()
        if now >= self._gathers_until:
            self._gathers_until = now + WAY_TURN
            later.remove(min(later, key=lambda each: (each not in has_news, each.polled_at)))
        if any(partition.arrivals for partition in later):
            self._gathered_at = now
        return later

    def _prepare(self, now: float) -> None:
        if now >= self._watch_at:
            self._watch_at = now + self._heartbeat
            self._watchdog.check(now)
        self._partitions.hear_news()
        manifest = None if self._is_retired else self._specs.manifest()
        if manifest is not self._manifest:
            self._manifest = manifest
            self._coordinator.declare(manifest)
            self._partitions.poll_all_now()
        if self._rates is not self._rate_limits.rates:
            self._rate_limits.rates = self._rates
            self._partitions.poll_all_now()

    # One poll.

    def _poll(self, partition: Partition, is_due: bool, only_to_claim: bool = False) -> bool:
        """Report, send new jobs and claim, in one round trip. Return whether slots may be left."""
        executor, link, now = self._executor, partition.link, time.monotonic()
        offer = executor.offer(now)
        slots = min(offer.slots, MOST_JOBS) if partition.link.is_up else 0
        if only_to_claim and not slots:
            return False
        self._partitions.hear_news()  # After the offer, which may be of a slot that it frees.
        arrivals = partition.choose_arrivals()
        if not (is_due or slots or arrivals or partition.has_report):
            return False
        partition.session.capacity = executor.capacity()
        partition.session.declare(self._manifest)
        report = partition.write_report(now)
        may_discard = MOST_JOBS - len(partition.discarded) if executor.is_open else 0
        ahead = look_ahead(link.round_trip) if offer.may_look_ahead else 0.0
        asked = offer._replace(slots=0 if partition.has_unreported_returns else slots)

        self._refund_unstarted(partition)
        poll = Poll(
            now, report, arrivals, asked, may_discard, ahead, self._rate_limits.allowances(now)
        )
        self._news.quiet_until = poll.asked_at + GATHER if executor.is_streaming else 0.0
        if partition.link.send(poll, self._patience(partition)):
            self._conclude(partition, poll)
        else:
            self._do_without()
        return offer.slots > (len(poll.answer.claims) if poll.answer else 0)

    def _refund_unstarted(self, partition: Partition) -> None:
        for release in partition.report.released:
            if release.outcome in UNSTARTED and (job := partition.jobs.get(release.token)):
                self._rate_limits.refund(job.claim.task, (job.partition, release.token))

    def _patience(self, partition: Partition) -> float | None:
        if len(self._partitions) == 1:
            return None
        if partition.link.is_down:
            return 0
        if not self._is_running:
            return PATIENCE_AT_THE_END
        # Waiting for each of many slow partitions in turn would outlast the leases in all of them.
        left = max(0.0, self._round_ends_at - time.monotonic())
        return min(PATIENCE + 2 * partition.link.round_trip, left)

    def _job_at(self, now: float, but: Partition | None) -> float:
        """Return when a job of another partition may next start."""
        others = (each for each in self._partitions if each is not but and each.link.is_up)
        return min((now if each.may_have_jobs else each.job_at for each in others), default=inf)

    def _do_without(self) -> None:
        """A partition has not answered, so no slot may be kept for it."""
        if any(partition.link.is_up for partition in self._partitions):
            now = time.monotonic()
            self._back_at = self._executor.fill(now, [], NO_OFFER, False, self._job_at(now, None))
        else:
            self._executor.suspend()

    # Its answer.

    def _conclude(self, partition: Partition, poll: Poll) -> None:
        now = time.monotonic()
        self._partitions.hear_news()
        partition.plan_next(poll, now)
        if poll.answer:
            self._acknowledge(partition, poll, poll.answer)
            self._start(partition, poll, poll.answer, now)
            self._pass_on(partition, poll.answer, now)
            if partition.revoke(poll.began_at):
                self._news.wake()
        else:
            self._do_without()

    def _acknowledge(self, partition: Partition, poll: Poll, answer: Answer) -> None:
        """The store has the new jobs' messages now, so the broker may forget them."""
        stored, ends = partition.take_stored(poll.arrivals, answer), answer.discards
        self._intake.ack(each.message for index, each in stored.items() if index not in ends)
        if refused := [(stored[index], ends[index]) for index in ends if index in stored]:
            self._intake.refuse(refused)

    def _start(self, partition: Partition, poll: Poll, answer: Answer, now: float) -> None:
        staleness, store = self._staleness, partition.session.store
        jobs = []
        for claim in answer.claims:
            lifetime = staleness.lifetime(claim.margin, partition.link.round_trip)
            timing = staleness.timing(poll.asked_at, now, claim.delay, lifetime, claim.misses)
            decoded = None if claim.arrival is None else poll.arrivals[claim.arrival].message
            job = GrantedJob(claim, timing, decoded, store.partition, store.server.url)
            partition.jobs[claim.token] = job
            if self._rate_limits.take(claim.task, (job.partition, claim.token), timing.start_at):
                jobs.append(job)
            else:  # The limit has changed during the poll, or another partition has used it.
                self._news.release(job, Outcome.UNUSED)
        partition.expect_job_at(self._rate_limits.next_at(answer.passed_over, now))
        if jobs:
            self._partitions.rotation.observe_claims(now, store.partition)
        job_at = min(partition.job_at, elsewhere := self._job_at(now, partition))
        granted = {claim.arrival for claim in answer.claims}
        passed = bool(poll.arrivals) and granted.issuperset(range(len(poll.arrivals)))
        # A short answer is no reason to stop prefetching while other partitions have plenty.
        passed |= elsewhere <= now or any(
            each.arrivals for each in self._partitions if each is not partition
        )
        self._back_at = self._executor.fill(now, jobs, poll.offer, passed, job_at)

    def _pass_on(self, partition: Partition, answer: Answer, now: float) -> None:
        for arrival in partition.close_report(answer, now):
            self._news.tell(arrival.job.placement.partition, arrival)
        for job in answer.discarded:
            self._executor.discard(partition.name, job)
        for name, rule, key in answer.signals:
            self._executor.send_signal(name, rule, key)
        for notice in answer.notices:
            logger.warning("%s", notice)
        self._coordinator.observe(partition.name, answer)
        self._partitions.hear_news()
        # News of quick jobs is sure to come. With their poll planned, it need not wake this thread.
        expects_news = answer.claims and now < self._news.quiet_until
        if expects_news or partition.must_report or partition.can_send_arrivals:
            self._news.wake()

    # The shutdown.

    def _finish(self) -> None:
        self._coordinator.stop(PATIENCE_AT_THE_END)
        self._news.tell(None, BrokerLost())
        self._prepare(time.monotonic())
        for partition in sorted(self._partitions, key=lambda partition: not partition.has_leases):
            self._leave(partition)
        self._partitions.hear_news()
        if task_ids := [task_id for each in self._partitions for task_id in each.unreturned()]:
            logger.error(
                "The throttle store could not take these jobs back before the shutdown, so they "
                "will not run again unless you replay them. `celery throttle failed --reason lost` "
                "will list them: %s",
                ", ".join(task_ids),
            )

    def _leave(self, partition: Partition) -> None:
        for job in partition.jobs.values():
            if not job.has_run:
                self._news.release(job, Outcome.UNUSED)
        if partition.link.late and partition.link.is_answered.wait(PATIENCE):
            self._conclude(partition, partition.link.late)
        if not partition.link.late:
            self._poll(partition, True)
        while partition.link.is_up and (partition.must_report or partition.can_send_arrivals):
            self._poll(partition, True)
        partition.link.stop()
        if partition.link.is_up:
            with suppress(StoreUnavailable):
                partition.session.leave()
