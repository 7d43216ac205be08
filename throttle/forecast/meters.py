"""How a limiter fills and empties, with work taken as a fluid. Times are seconds from now."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle, islice
from math import floor, inf

from throttle.forecast.backlog import Limiter
from throttle.forecast.ceilings import possible, stretch_at
from throttle.rules.calendars import windows_at
from throttle.rules.limits import Limit
from throttle.rules.quotas import Quota

INSTANT = 1e-6  # The store's own resolution.
MANY_JOBS = 100  # What is left unused of a window that holds more does not matter.


@dataclass(frozen=True)
class Traffic:
    """What a meter needs to know of the jobs that it will see."""

    now: float  # Unix time.
    costs: tuple[float, ...]  # A sample of stated costs.
    run_time: float


class Meter:
    """It has `size` units, of which `used` are taken and `drain` a second come free.

    All but `used` stay as they are until `until`, when `update` must be called.
    """

    def __init__(self, limiter: Limiter, traffic: Traffic) -> None:
        self.limiter, self.traffic = limiter, traffic
        self.cost = sum(traffic.costs) / len(traffic.costs) * limiter.settled
        self.used = self.size = self.drain = self.until = 0.0
        self.largest = inf  # The largest cost that can pass.
        self.is_paused = False
        self._limit: Limit | None = None
        self._limit_until, self._share = 0.0, 1.0

    def update(self, time: float) -> None:
        if self._limit_until <= time + INSTANT:
            stretch = stretch_at(self.limiter, self.traffic.now, time + INSTANT)
            self._limit_until, self._limit, self._share, self.is_paused = stretch
            self.size = self.largest = inf
            if self._limit:
                self.largest = self._limit.largest_cost
                self._resize(self._limit)
        self.until = min(self._limit_until, self._expire(time))

    def take(self, time: float, duration: float, units: float) -> None:
        """Let `duration` pass from `time`, and spend the units evenly over it."""
        self.used = max(0.0, self.used + units - self.drain * duration)

    def _resize(self, limit: Limit) -> None:
        raise NotImplementedError

    def _expire(self, time: float) -> float:
        """Free what is due, and return when that is next needed."""
        return inf

    def _room_in(self, limit: Limit) -> float:
        """Return how much of a window or of a count of permits whole jobs can fill."""
        count = limit.count if limit.period else max(1, floor(limit.count * self._share + 1e-9))
        count -= self.limiter.declared.reserve or 0
        return filled(count, self.traffic.costs, self.limiter.settled)

    def _length(self, limit: Limit) -> float:
        """Return for how long a start counts."""
        return limit.period + (0 if limit.tz else limit.margin) or self.traffic.run_time


class Bucket(Meter):
    def __init__(self, limiter: Limiter, traffic: Traffic) -> None:
        super().__init__(limiter, traffic)
        self.used = limiter.level

    def _resize(self, limit: Limit) -> None:
        self.drain = (limit.per_second or 0) * self._share
        # A job needs room for its stated cost. A leaky bucket has room for one job.
        burst = (limit.burst or 0) * self._share - (self.limiter.declared.reserve or 0)
        self.size = self.cost + max(0.0, burst - self.cost / self.limiter.settled)


class Window(Meter):
    """Counts all starts, and binds while the limit in force has its period."""

    def __init__(self, limiter: Limiter, traffic: Traffic, shape: Limit) -> None:
        super().__init__(limiter, traffic)
        self.shape, self.length = shape, self._length(shape)
        self.spends = limiter.other_spends.get(shape.period, limiter.spends)

    def _resize(self, limit: Limit) -> None:
        if limit.period == self.shape.period:
            self.size = self._room_in(limit)


class Fixed(Window):
    def __init__(self, limiter: Limiter, traffic: Traffic, shape: Limit) -> None:
        super().__init__(limiter, traffic, shape)
        began, self._reset = self._window(0)
        self.used = sum(units for time, units in self.spends if time >= began - INSTANT)

    def _window(self, time: float) -> tuple[float, float]:
        moment = round((self.traffic.now + time) * 1e6) + 2
        run = windows_at(moment, round(self.shape.period * 1e6), self.shape.tz or "UTC")
        start = moment - (moment - run.start) % run.length
        return start / 1e6 - self.traffic.now, (start + run.length) / 1e6 - self.traffic.now

    def _expire(self, time: float) -> float:
        if self._reset <= time + INSTANT:
            self.used, self._reset = 0.0, self._window(time)[1]
        return self._reset

    def backlog(self) -> float:
        return self.used * self._reset / self.length


class Sliding(Window):
    """What is spent comes free after a set time. So do permits and slots, after a job's run."""

    def __init__(self, limiter: Limiter, traffic: Traffic, shape: Limit) -> None:
        super().__init__(limiter, traffic, shape)
        # From when until when so many units come free.
        self._returns = deque(
            (time + self.length, time + self.length, units)
            for time, units in self.spends
            if time + self.length > 0
        )
        if limiter.level:  # Nobody knows how far the running jobs have got.
            self._returns.append((0.0, self.length, limiter.level))
        self.used = sum(units for _, _, units in self._returns)

    def take(self, time: float, duration: float, units: float) -> None:
        super().take(time, duration, units)
        if not units:
            return
        start, returns = time + self.length, self._returns
        if returns and duration and abs(returns[-1][1] - start) < INSTANT:
            first, last, before = returns[-1]
            if abs(before * duration - units * (last - first)) < 1e-9 * before * duration:
                returns[-1] = (first, start + duration, before + units)  # The same pace goes on.
                return
        returns.append((start, start + duration, units))

    def _expire(self, time: float) -> float:
        returns, self.drain = self._returns, 0.0
        while returns and returns[0][1] <= time + INSTANT:
            start, end, units = returns.popleft()
            if start == end:
                self.used = max(0.0, self.used - units)
        if not returns:
            self.used = 0.0
            return time + self.length  # Nothing that is spent from now on comes free sooner.
        start, end, units = returns[0]
        if start > time + INSTANT:
            return start
        self.drain = units / (end - start)
        return end

    def backlog(self) -> float:
        returns = self._returns
        return sum(units * (start + end) / 2 for start, end, units in returns) / self.length


class Smoothed(Window):
    """A window that is short against the whole wait, as a bucket of the same average pace."""

    def __init__(self, window: Fixed | Sliding) -> None:
        super().__init__(window.limiter, window.traffic, window.shape)
        self.used = window.backlog()

    def _resize(self, limit: Limit) -> None:
        if limit.period == self.shape.period:
            room = self._room_in(limit)
            self.size, self.drain = (room + self.cost) / 2, room / self.length

    def _expire(self, time: float) -> float:
        if self.size == inf:
            self.used = 0.0
        return inf

    def take(self, time: float, duration: float, units: float) -> None:
        super().take(time, duration, 0 if self.size == inf else units)


class Allowance(Meter):
    """What a provider said is left until its reset."""

    def __init__(self, limiter: Limiter, traffic: Traffic, quota: Quota) -> None:
        super().__init__(limiter, traffic)
        self.quota = quota

    def _resize(self, limit: Limit) -> None:
        pass

    def _expire(self, time: float) -> float:
        units, ends = self.quota.remaining, self.quota.resets_in or 0.0
        is_over = ends <= time + INSTANT or not self._limit
        self.size = inf if is_over else floor(units / self.cost + 1e-9) * self.cost
        return inf if is_over else ends


def meters_of(limiter: Limiter, traffic: Traffic, finest: float) -> Iterator[Meter]:
    """Yield a limiter's meters. Windows that are shorter than `finest` are smoothed."""
    for quota in limiter.quotas:
        yield Allowance(limiter, traffic, quota)
    if limiter.declared.kind.endswith("bucket"):
        yield Bucket(limiter, traffic)
        return
    for shape in {limit.period: limit for limit in possible(limiter)}.values():
        window = (Fixed if shape.tz else Sliding)(limiter, traffic, shape)
        yield Smoothed(window) if window.length < finest else window


@lru_cache(maxsize=1024)
def filled(count: float, costs: tuple[float, ...], settled: float) -> float:
    """Return the units that jobs use of a count, on average. One that does not fit waits."""
    stated = sum(costs) / len(costs)
    if min(costs) == max(costs):
        return (floor(max(0.0, count - stated) / (stated * settled) + 1e-9) + 1) * stated * settled
    if count > MANY_JOBS * stated:
        return count
    windows, used, total = 0, 0.0, 0.0
    for cost in islice(cycle(costs), 8 * MANY_JOBS):
        if used and used + cost > count + 1e-9:
            windows, total, used = windows + 1, total + used, 0.0
        used += cost * settled
    return total / windows if windows else count
