"""One contender at work: a Redis of its own, real prefork workers, and a producer."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

import psutil
from celery import Celery

from benchmarks import record
from benchmarks.bench import ROOT, Bench, Cost, Meter
from benchmarks.contenders import Setup
from benchmarks.envelopes import Envelopes, push, user
from benchmarks.record import Start
from harness.processes import Process, wait_for
from harness.proxy import Proxy
from throttle import Throttler


class Site:
    def __init__(self, bench: Bench, setup: Setup) -> None:
        self.server = bench.redis()
        self.app = bench.enter_context(Celery("bench", broker=self.server.url))
        self.app.conf.throttle_url = setup.store or None
        self._folder = bench.folder()
        self._envelopes = Envelopes(self.app, self.server)
        self.throttler = Throttler(self.app)
        self.proxy = bench.enter_context(Proxy(self.server.port)) if setup.is_far else None
        self._sent = 0
        workers = {
            name: self.start_worker(bench, setup, name)
            for name in (f"worker{index}@bench" for index in range(setup.workers))
        }
        for name, worker in workers.items():
            worker.wait_until((self._folder / f"{name}.ready").exists, "it was ready", 120)
        self.workers = list(workers.values())
        mains = [psutil.Process(worker.pid) for worker in self.workers]
        self._processes = [each for main in mains for each in (main, *main.children())]

    def start_worker(self, bench: Bench, setup: Setup, name: str) -> Process:
        command = [sys.executable, "-m", "celery", "-A", "benchmarks.worker_app", "worker"]
        quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
        env = {
            "BENCH_FOLDER": str(self._folder),
            "BENCH_SETUP": json.dumps(asdict(setup)),
            "BENCH_BROKER": self.server.url,
            "BENCH_STORE": setup.store or (self.proxy or self.server).url,
            "PYTHONPATH": str(ROOT),
        }
        options = ["-n", name, f"-c{setup.processes}", *quiet]
        worker = Process([*command, *options], self._folder / f"{name}.log", env, ROOT)
        bench.callback(worker.kill)
        return worker

    def _numbers(self, count: int) -> range:
        self._sent += count
        return range(self._sent - count, self._sent)

    def prepare(self, task: str, count: int, *more: float) -> list[str]:
        """Return messages, each for another user and with a number that no other has."""
        numbers = self._numbers(count)
        return [self._envelopes.for_broker(task, (user(n), n, *more)) for n in numbers]

    def burst(self, task: str, count: int, *more: float) -> None:
        push(self.server, self.prepare(task, count, *more))

    def send(self, task: str, numbers: list[int]) -> None:
        push(self.server, [self._envelopes.for_broker(task, (user(n), n)) for n in numbers])

    def starts(self, task: str = "job", skip: int = 0) -> list[Start]:
        return record.read(self._folder / task, skip)

    def count(self, task: str = "job") -> int:
        return record.count(self._folder / task)

    def wait_starts(self, count: int, task: str = "job", timeout: float = 60) -> list[Start]:
        wait_for(lambda: self.count(task) >= count, f"{count} starts of {task}", timeout)
        return self.starts(task)

    def starts_within(self, count: int, seconds: float) -> list[Start]:
        """Wait for `count` starts, but give a contender that is slow only so long."""
        with suppress(TimeoutError):
            self.wait_starts(count, timeout=seconds)
        return self.starts()

    def wait_taken_in(self, count: int, timeout: float = 60) -> None:
        """Wait until the store has seen this many throttled jobs arrive."""

        def has_all() -> bool:
            time.sleep(0.1)
            return any(rule.totals["arrived"] >= count for rule in self.throttler.status())

        wait_for(has_all, f"{count} jobs to reach the store", timeout)

    def wait_settled(self, ways: int) -> None:
        """Wait until the rule is in a shard of so many ways. 0 stands for none."""
        status = self.throttler.status
        wait_for(lambda: [x.ways * bool(x.shard) for x in status()] == [ways], "it", pause=0.5)

    def hold(self, count: int) -> None:
        """Pause `job`, and have the workers take this many more of it into the store."""
        wait_for(self.throttler.status, "a worker to declare its rules")
        self.throttler.pause("job")
        self.burst("job", count)
        self.wait_taken_in(self._sent)

    @contextmanager
    def resumed(self, settle: float = 0) -> Iterator[None]:
        """Let held jobs run for a block, which begins `settle` seconds after the first start."""
        before = self.count()
        self.throttler.resume("job")
        wait_for(lambda: self.count() > before, "a start")
        time.sleep(settle)
        yield
        if not self.throttler.status("job")[0].held:
            raise RuntimeError("The backlog ran out before the measurement ended.")
        self.throttler.pause("job")

    def cpu(self) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in self._processes)

    def memory(self) -> int:
        return sum(each.memory_info().rss for each in self._processes)

    def drain(self, task: str, count: int) -> Cost:
        """Put a burst in the broker, and measure until its last job has started."""
        messages, expected = self.prepare(task, count), self.count(task) + count
        meter = Meter(self.server, self.cpu)
        push(self.server, messages)
        return meter.cost(count, self.wait_starts(expected, task)[-1].time)

    def delays(self, task: str, count: int, pause: float, recorded_as: str = "") -> list[float]:
        """Call `delay()` now and then. Return the milliseconds from each call to its start."""
        sent = {}
        for number in self._numbers(count):
            signature = self.app.signature(task, (user(number), number))
            sent[number] = time.time()
            signature.delay()
            time.sleep(pause)

        def waits() -> list[float] | None:
            starts = [each for each in self.starts(recorded_as or task) if each.number in sent]
            found = [(each.time - sent[each.number]) * 1000 for each in starts]
            return found if len(found) >= count else None

        return wait_for(waits, f"{count} starts of {task}")
