"""The thread that polls the store for a worker, and carries out the answers."""

from __future__ import annotations

import logging
import threading
import time
from contextlib import suppress
from math import inf

from throttle.errors import StoreUnavailable
from throttle.jobs.outcomes import Outcome
from throttle.jobs.rate_limits import RateLimits
from throttle.store.manifests import Manifest
from throttle.store.session import Answer
from throttle.worker.coordinator import Coordinator
from throttle.worker.dispatch.partition import MOST_JOBS, WAY_TURN, Poll, Poller, heartbeat_for
from throttle.worker.dispatch.partitions import Pollers
from throttle.worker.dispatch.watchdog import Watchdog
from throttle.worker.job import GrantedJob
from throttle.worker.loop.executor import Executor
from throttle.worker.loop.inbox import Inbox
from throttle.worker.news import QUICK_JOB, Ended, Outbox
from throttle.worker.policy.prefetch import look_ahead
from throttle.worker.policy.staleness import Staleness
from throttle.worker.specs import Specs

logger = logging.getLogger("throttle")

GATHER = 0.005  # While quick jobs stream, news gathers for this long between polls.
# Among several partitions, one that is this slow to answer is left behind until it has.
PATIENCE, PATIENCE_AT_THE_END = 0.2, 2.0
UNSTARTED = (Outcome.UNUSED, Outcome.REVOKED, Outcome.INVALID)


class Dispatcher:
    def __init__(
        self,
        pollers: Pollers,
        coordinator: Coordinator,
        lease: float,
        specs: Specs,
        inbox: Inbox,
        staleness: Staleness,
        executor: Executor,
        outbox: Outbox,
    ) -> None:
        self._pollers = pollers
        self._coordinator = coordinator
        self._specs = specs
        self._inbox = inbox
        self._staleness = staleness
        self._executor = executor
        self._outbox = outbox
        self._watchdog = Watchdog(executor.runs, outbox, lease / 2)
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

    def start(self) -> None:
        for poller in self._pollers:
            poller.start()
        self._thread.start()

    def set_rate_limits(self, rates: dict[str, float]) -> None:
        self._rates = rates
        self._outbox.wake()

    def retire(self, patience: float) -> None:
        """Wait until the store has all that came in, if it is taking any. Then declare no more."""

        def is_done(poller: Poller) -> bool:
            return poller.connection.is_stuck or not poller.arrivals

        self._outbox.wake_at(0)
        with self._polled:
            self._polled.wait_for(lambda: all(map(is_done, self._pollers)), patience)
        self._is_retired = True

    def stop(self, patience: float) -> None:
        """Send what is left to say, and give up the remaining leases."""
        self._is_running, self._is_retired = False, True
        self._outbox.bell.set()
        self._thread.join(patience)

    def _run(self) -> None:
        outbox = self._outbox
        while self._is_running:
            outbox.bell.clear()
            try:
                wait = self._step()
            except Exception:
                logger.exception("Unexpected error in the throttler")
                time.sleep(1)
                continue
            if wait > 0 and self._is_running:
                outbox.bell.wait(wait)
        self._finish()

    def _step(self) -> float:
        """Poll the partitions that are due, or return how long until one is."""
        pollers = self._pollers
        pollers.follow_map()
        for poller in pollers:
            if poller.call and poller.is_answered.is_set():
                self._conclude(poller, poller.call)
        now, woken_at = time.monotonic(), min(self._outbox.send_at, self._back_at)
        due_at = {poller: poller.due_at() for poller in pollers}
        if (wait := min(woken_at, *due_at.values()) - now) > 0:
            return min(wait, self._heartbeat)
        self._round(now, {poller for poller in due_at if due_at[poller] <= now}, woken_at)
        gathering = len(pollers) if now < self._gathered_at + self._heartbeat else 0
        self._inbox.fit_window(pollers.work_around_stuck(), self._executor.is_streaming, gathering)
        with self._polled:
            self._polled.notify_all()
        return 0

    def _round(self, now: float, due: set[Poller], woken_at: float) -> None:
        """Poll those that are `due` or must hear news and, while slots are free, any with jobs."""
        pollers, outbox = self._pollers, self._outbox
        outbox.send_at = self._back_at = inf
        self._round_ends_at = now + self._heartbeat
        self._prepare(now)
        up = [poller for poller in pollers if poller.is_up and poller not in due]
        has_news = {poller for poller in up if poller.has_report or poller.arrivals}
        wanted = has_news | {poller for poller in up if poller.may_have_jobs}
        if woken_at > now and has_news:  # It can still wait, and share a round trip.
            outbox.wake_at(min(woken_at, now + QUICK_JOB))
            wanted = {poller for poller in wanted if poller.may_have_jobs}
        elif up and not (due or wanted):
            wanted = {min(up, key=lambda poller: poller.job_at)}
        later = self._gathering(now, wanted, has_news)
        has_slots = True
        for poller in pollers.in_turn(now):
            if poller in later:
                if has_slots and poller.has_jobs(now):
                    has_slots = self._poll(poller, False, only_to_claim=True)
            elif poller in due or (poller in wanted and (has_slots or poller in has_news)):
                has_slots = self._poll(poller, poller in due or len(pollers) == 1)
        if later and (has_slots or not later.isdisjoint(has_news)):
            outbox.wake_at(self._gathers_until)

    def _gathering(self, now: float, wanted: set[Poller], has_news: set[Poller]) -> set[Poller]:
        """Return the ways that must wait, so that each of their polls carries several jobs."""
        later = {poller for poller in wanted if poller.can_gather}
        if not later or self._inbox.fills_window:
            return set()
        if now >= self._gathers_until:
            self._gathers_until = now + WAY_TURN
            later.remove(min(later, key=lambda each: (each not in has_news, each.polled_at)))
        if any(poller.arrivals for poller in later):
            self._gathered_at = now
        return later

    def _prepare(self, now: float) -> None:
        if now >= self._watch_at:
            self._watch_at = now + self._heartbeat
            self._watchdog.check(now)
        self._pollers.share_news()
        manifest = None if self._is_retired else self._specs.manifest()
        if manifest is not self._manifest:
            self._manifest = manifest
            self._coordinator.declare(manifest)
            self._pollers.poll_all_now()
        if self._rates is not self._rate_limits.rates:
            self._rate_limits.rates = self._rates
            self._pollers.poll_all_now()

    def _poll(self, poller: Poller, is_due: bool, only_to_claim: bool = False) -> bool:
        """Report, send new jobs and claim, in one round trip. Return whether slots may be left."""
        executor, connection, now = self._executor, poller.connection, time.monotonic()
        offer = executor.offer(now)
        slots = min(offer.slots, MOST_JOBS) if poller.is_up else 0
        if only_to_claim and not slots:
            return False
        batch = poller.gather()
        if not (is_due or slots or batch or poller.has_report):
            poller.plan_arrivals()
            return False
        poller.session.capacity = executor.capacity()
        poller.session.declare(self._manifest)
        poller.write_report(now)
        may_discard = MOST_JOBS - len(poller.leases.discarded) if executor.is_open else 0
        ahead = look_ahead(connection.round_trip) if offer.may_look_ahead else 0.0

        self._refund_unstarted(poller)
        call = Poll(now, batch, slots, may_discard, ahead, self._rate_limits.allowances(now))
        self._outbox.quiet_until = call.asked_at + GATHER if executor.is_streaming else 0.0
        if poller.send(call, self._patience(poller)):
            self._conclude(poller, call)
        else:
            self._do_without()
        return offer.slots > (len(call.answer.claims) if call.answer else 0)

    def _refund_unstarted(self, poller: Poller) -> None:
        for release in poller.leases.report.released:
            if release.outcome in UNSTARTED and (job := poller.leases.jobs.get(release.token)):
                self._rate_limits.refund(job.claim.task, (job.partition, release.token))

    def _patience(self, poller: Poller) -> float | None:
        if len(self._pollers) == 1:
            return None
        if poller.connection.is_down:
            return 0
        if not self._is_running:
            return PATIENCE_AT_THE_END
        # Waiting for each of many slow partitions in turn would outlast the leases in all of them.
        left = max(0.0, self._round_ends_at - time.monotonic())
        return min(PATIENCE + 2 * poller.connection.round_trip, left)

    def _job_at(self, now: float, but: Poller | None) -> float:
        """Return when a job of another partition may next start."""
        others = (each for each in self._pollers if each is not but and each.is_up)
        return min((now if each.may_have_jobs else each.job_at for each in others), default=inf)

    def _do_without(self) -> None:
        """A partition has not answered, so no slot may be kept for it."""
        if any(poller.is_up for poller in self._pollers):
            now = time.monotonic()
            self._back_at = self._executor.fill(now, [], 0, False, self._job_at(now, None))
        else:
            self._executor.suspend()

    def _conclude(self, poller: Poller, call: Poll) -> None:
        now = time.monotonic()
        poller.observe(call, now)
        if call.answer:
            self._start(poller, call, call.answer, now)
            self._pass_on(poller, call.answer, now)
            poller.revoke(call.began_at)
        else:
            self._do_without()

    def _start(self, poller: Poller, call: Poll, answer: Answer, now: float) -> None:
        staleness, store = self._staleness, poller.session.store
        passed = poller.arrivals.settle(call.batch, answer)
        jobs = []
        for claim in answer.claims:
            lifetime = staleness.lifetime(claim.margin, poller.connection.round_trip)
            timing = staleness.timing(call.asked_at, now, claim.delay, lifetime, claim.misses)
            decoded = None if claim.arrival is None else call.batch[claim.arrival].message
            job = GrantedJob(claim, timing, decoded, store.partition, store.server.url)
            poller.leases.jobs[claim.token] = job
            if self._rate_limits.take(claim.task, (job.partition, claim.token), timing.start_at):
                jobs.append(job)
            else:  # The limit has changed during the call, or another partition has used it.
                self._outbox.release(job, Outcome.UNUSED)
        poller.expect_job_at(self._rate_limits.next_at(answer.passed_over, now))
        if jobs:
            self._pollers.rotation.observe_claims(now, store.partition)
        job_at = min(poller.job_at, elsewhere := self._job_at(now, poller))
        # A short answer is no reason to stop prefetching while other partitions have plenty.
        passed |= elsewhere <= now or len(self._inbox) > len(poller.arrivals)
        self._back_at = self._executor.fill(now, jobs, call.slots, passed, job_at)

    def _pass_on(self, poller: Poller, answer: Answer, now: float) -> None:
        leases = poller.leases
        leases.close_report(answer, now)
        leases.news.releases.extend(Ended(each, Outcome.UNUSED) for each in reversed(answer.unused))
        for job in answer.discarded:
            leases.discarded.add(job.token)
            self._executor.discard(poller.partition, job)
        for name, rule, key in answer.signals:
            self._executor.send_signal(name, rule, key)
        for notice in answer.notices:
            logger.warning("%s", notice)
        leases.report.refiled = [(job, self._specs.place_again(job)) for job in answer.outdated]
        self._coordinator.observe(poller.partition, answer)
        if leases.has_more or answer.outdated:
            self._outbox.wake()
        poller.plan_arrivals()

    def _finish(self) -> None:
        self._coordinator.stop(PATIENCE_AT_THE_END)
        self._inbox.forget()
        self._prepare(time.monotonic())
        for poller in sorted(self._pollers, key=lambda poller: not poller.has_leases):
            self._leave(poller)
        lost = [task_id for poller in self._pollers for task_id in poller.leases.unreturned()]
        if task_ids := self._inbox.task_ids() + lost:
            logger.error(
                "The throttle store could not take these jobs back before the shutdown, so they "
                "will not run again: %s",
                ", ".join(task_ids),
            )

    def _leave(self, poller: Poller) -> None:
        for job in poller.leases.jobs.values():
            if not job.has_run:
                self._outbox.release(job, Outcome.UNUSED)
        if poller.call and poller.is_answered.wait(PATIENCE):
            self._conclude(poller, poller.call)
        if not poller.call:
            self._poll(poller, True)
        while poller.is_up and (
            poller.leases.news or (poller.arrivals and poller.connection.may_hold)
        ):
            self._poll(poller, True)
        poller.stop()
        if poller.is_up:
            with suppress(StoreUnavailable):
                poller.session.leave()
