"""Runs a backlog forward, from one change of pace to the next, until the wanted lines are empty."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import inf
from statistics import fmean

from throttle.forecast.backlog import SHORTEST_RUN, Estimate, Limiter, Line, Load
from throttle.forecast.batches import as_starts
from throttle.forecast.choices import ways_of
from throttle.forecast.flows import merged, relevant, spaced, split_by_cost, users_of
from throttle.forecast.meters import INSTANT, Meter, Smoothed, Traffic, meters_of
from throttle.forecast.sharing import Flow, Share, Stock, share
from throttle.rules.quantities import LONGEST

SMOOTHING = (50, 12, 3)  # A window that fits so often into the wait may be taken as an even pace.
STEPS = 1200  # Shared between the flows of one run.
MIXED = 400
NOTHING = 1e-6  # Of a job.


def estimate(
    lines: list[Line], wanted: Sequence[Line], now: float, last_only: bool = False
) -> Estimate:
    """Return when the wanted lines will have started all their jobs. `now` is a Unix time.

    With `last_only` they are the parts of one line, and only its last job matters.
    """
    parts = {
        line: {
            fits: spaced(as_starts(part, now), now)
            for fits, part in split_by_cost(line, now).items()
        }
        for line in lines
    }
    lines = [part for line in lines for part in parts[line].values()]
    if last_only:  # It overtakes those that are too costly, unless it is so too.
        fits = next(iter(parts[wanted[-1]]), None)
        wanted = [parts[line][fits] for line in wanted if fits in parts[line]]
    else:
        wanted = [part for line in wanted for part in parts[line].values()]
    if not wanted:
        return Estimate(0.0)
    for line in wanted:
        if line.stranded:
            return Estimate(None, None, line.stranded)
    for line in wanted:
        if line.paused_until == inf:
            return Estimate(None, _pauser(line), "paused")
    moving = [line for line in lines if line.can_move]
    few = merged(relevant(moving, set(wanted), now), set(wanted), now)

    ways = ways_of(few, now)
    rough = _Run(few, ways, now, inf)
    found, is_whole = rough.finish()
    if found.seconds is not None and is_whole:
        for finest in [max(found.seconds / times, INSTANT) for times in SMOOTHING]:
            if finest >= rough.longest_window:
                break
            finer, is_whole = _Run(few, ways, now, finest).finish()
            if is_whole:
                found = finer
                break
    fills_until = max(line.fills_until for line in wanted)
    if found.seconds is not None and found.seconds < fills_until:
        found = Estimate(fills_until)
    return found if (found.seconds or 0) < LONGEST else Estimate(None, found.limiter, "too far")


def _pauser(line: Line) -> Limiter | None:
    rule = line.paused_by
    return next((each.limiter for each in line.demands if rule and each.limiter.rule == rule), None)


def _mixed(samples: list[tuple[float, ...]], jobs: list[float]) -> tuple[float, ...]:
    """Return costs as a limiter would see them: the lines' in turn, and each from its front."""
    if len(distinct := set().union(*samples)) == 1:
        return tuple(distinct)
    size = min(sum(jobs), MIXED) / sum(jobs)
    turns = [
        (turn, sample[-1 - turn % len(sample)])
        for sample, count in zip(samples, jobs, strict=True)
        for turn in range(max(1, round(count * size)))
    ]
    return tuple(cost for _, cost in sorted(turns, key=lambda each: each[0]))


def _by_stock(shares: dict[Flow, Share]) -> dict[Stock, float]:
    jobs: dict[Stock, float] = defaultdict(float)
    for flow, (own, _) in shares.items():
        jobs[flow.stock] += own
    return jobs


def _run_times(demands: list[tuple[Line, Load]]) -> tuple[list[float], float] | None:
    """Return each line's run time, and for how long a permit that is out has been taken.

    A long job is the likelier to have one at any moment. It is None if no run time is known.
    """
    known = [line.run_time for line, _ in demands if line.run_time is not None]
    if not known:
        return None
    times = [
        max(fmean(known) if line.run_time is None else line.run_time, SHORTEST_RUN)
        for line, _ in demands
    ]
    work = [line.jobs * x.lines * time for (line, x), time in zip(demands, times, strict=True)]
    return times, sum(each * time for each, time in zip(work, times, strict=True)) / sum(work)


class _Run:
    def __init__(
        self, lines: dict[Line, bool], ways: dict[Line, list[Line]], now: float, finest: float
    ) -> None:
        stocks = {line: Stock(line.jobs) for line in lines}
        flows = {way: Flow(way, stocks[line], {}, {}) for line in lines for way in ways[line]}
        self.meters: list[Meter] = []
        self.untimed: set[Meter] = set()
        for limiter, demands in users_of(list(flows)).items():
            meters, weights = self._meters(limiter, demands, now, finest)
            self.meters += meters
            for (line, demand), weight in zip(demands, weights, strict=True):
                flows[line].costs |= dict.fromkeys(meters, demand.cost)
                if load := demand.cost * demand.lines * limiter.settled * weight:
                    flows[line].loads |= dict.fromkeys(meters, load)
        self.flows = sorted(flows.values(), key=lambda flow: flow.line.priority)
        wanted = {stocks[line] for line, is_wanted in lines.items() if is_wanted}
        self.wanted = [flow for flow in self.flows if flow.stock in wanted]
        smoothed = [meter.length for meter in self.meters if isinstance(meter, Smoothed)]
        self.longest_window = max(smoothed, default=0.0)
        self.time = 0.0

    def _meters(
        self, limiter: Limiter, demands: list[tuple[Line, Load]], now: float, finest: float
    ) -> tuple[list[Meter], list[float]]:
        """Return a limiter's meters, and how much each line's jobs weigh on them.

        A meter of permits frees all after one time, so a job that runs for half of it weighs half.
        """
        jobs = [line.jobs * demand.lines for line, demand in demands]
        costs = _mixed([demand.costs for _, demand in demands], jobs)
        costs, evenly = costs if any(costs) else (1,), [1.0] * len(demands)
        if limiter.declared.period:
            return list(meters_of(limiter, Traffic(now, costs, 0), finest)), evenly
        if timed := _run_times(demands):
            times, length = timed
            meters = meters_of(limiter, Traffic(now, costs, length), finest)
            return list(meters), [time / length for time in times]
        untimed = list(meters_of(limiter, Traffic(now, costs, LONGEST), 0)) if limiter.rule else []
        self.untimed.update(untimed)
        return untimed, evenly

    def finish(self) -> tuple[Estimate, bool]:
        """Return the estimate, and False if it ran out of steps and so goes by the pace so far."""
        last = self.wanted[0]
        for _ in range(max(STEPS // (len(self.flows) + 2), 6 * len(self.flows))):
            self._burst()
            if not (waiting := [flow for flow in self.wanted if flow.stock.left > NOTHING]):
                return Estimate(self.time, self._binding(last)), True
            last = max(waiting, key=lambda flow: flow.stock.left / flow.line.jobs)
            if untimed := self.untimed.intersection(self._flow()).intersection(last.loads):
                return Estimate(None, untimed.pop().limiter, "unknown run time"), True
            if self.time >= LONGEST:
                return self._stuck(last), True
        done = 1 - last.stock.left / last.line.jobs
        if done < NOTHING:
            return self._stuck(last), False
        return Estimate(self.time / done, self._binding(last)), False

    def _binding(self, flow: Flow) -> Limiter | None:
        """Return what has held the flow back for longest."""
        if flow.waits:
            return flow.waits.most_common(1)[0][0].limiter
        return _pauser(flow.line)

    def _stuck(self, flow: Flow) -> Estimate:
        if meter := self._obstacle(flow):
            return Estimate(None, meter.limiter, "paused" if meter.is_paused else "too costly")
        return Estimate(None, self._binding(flow), "too far")

    def _obstacle(self, flow: Flow) -> Meter | None:
        for meter, cost in flow.costs.items():
            if meter.is_paused or cost > meter.largest + 1e-9:
                return meter
        return None

    def _ready(self) -> list[Flow]:
        return [
            flow
            for flow in self.flows
            if flow.stock.left > NOTHING
            and max(flow.line.due, flow.line.paused_until) <= self.time + INSTANT
            and not self._obstacle(flow)
        ]

    def _burst(self) -> None:
        """Start at once all that there is room for."""
        for meter in self.meters:
            if meter.until <= self.time + INSTANT:
                meter.update(self.time)
        room = {each: max(0.0, each.size - each.used) for each in self.meters if each.size < inf}
        shares = share(self._ready(), room, lambda flow: flow.stock.left)
        fits = {stock: min(1, stock.left / n) for stock, n in _by_stock(shares).items() if n}
        self._advance({flow: n * fits[flow.stock] for flow, (n, _) in shares.items() if n}, 0)

    def _flow(self) -> list[Meter]:
        """Go on at one pace until something changes it. Return the meters that set it."""
        # A meter that is in debt gives nothing, and a full one gives what it drains.
        room, change = {}, min((meter.until for meter in self.meters), default=inf) - self.time
        for meter in self.meters:
            free, slack = meter.size - meter.used, NOTHING * meter.cost
            if free < -slack:
                room[meter] = 0.0
                change = min(change, -free / meter.drain if meter.drain else inf)
            elif free <= slack:
                room[meter] = meter.drain
        shares = share(self._ready(), dict(room), lambda _: 1 / INSTANT**2)

        for stock, pace in _by_stock(shares).items():
            change = min(change, stock.left / pace if pace else inf)
        inflow: dict[Meter, float] = defaultdict(float)
        for flow, (pace, _) in shares.items():
            for meter, load in flow.loads.items():
                inflow[meter] += pace * load
        for meter, units in inflow.items():
            if meter not in room and units > meter.drain:
                change = min(change, (meter.size - meter.used) / (units - meter.drain))
        for flow in self.flows:
            if (wait := max(flow.line.due, flow.line.paused_until) - self.time) > INSTANT:
                change = min(change, wait)
        change = min(change, LONGEST)

        for flow in self.wanted:
            if blamed := shares[flow][1] if flow in shares else self._obstacle(flow):
                flow.waits[blamed] += change  # type: ignore[assignment]
        self._advance({flow: pace * change for flow, (pace, _) in shares.items()}, change)
        return [meter for _, meter in shares.values() if meter]

    def _advance(self, started: dict[Flow, float], duration: float) -> None:
        units: dict[Meter, float] = defaultdict(float)
        for flow, jobs in started.items():
            flow.stock.left -= jobs
            for meter, load in flow.loads.items():
                units[meter] += jobs * load
        for meter in self.meters if duration else units:
            meter.take(self.time, duration, units[meter])
        self.time += duration
