"""Runs a backlog forward, from one change of pace to the next, until the wanted lines are empty."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import inf

from throttle.forecast.backlog import Estimate, Limiter, Line, Load
from throttle.forecast.flows import merged, relevant, spaced, split_by_cost
from throttle.forecast.meters import INSTANT, Meter, Smoothed, Traffic, meters_of
from throttle.forecast.sharing import Flow, share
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
        line: {fits: spaced(part, now) for fits, part in split_by_cost(line, now).items()}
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
    moving = [line for line in lines if not line.stranded and line.paused_until < inf]
    few = merged(relevant(moving, set(wanted), now), set(wanted), now)

    rough = _Run(few, now, inf)
    found, is_whole = rough.finish()
    if found.seconds is not None and is_whole:
        for finest in [max(found.seconds / times, INSTANT) for times in SMOOTHING]:
            if finest >= rough.longest_window:
                break
            finer, is_whole = _Run(few, now, finest).finish()
            if is_whole:
                found = finer
                break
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


class _Run:
    def __init__(self, lines: dict[Line, bool], now: float, finest: float) -> None:
        users: dict[Limiter, list[tuple[Line, Load]]] = defaultdict(list)
        for line in lines:
            for demand in line.demands:
                users[demand.limiter].append((line, demand))
        flows = {line: Flow(line, line.jobs, {}, {}) for line in lines}
        self.meters: list[Meter] = []
        self.untimed: set[Meter] = set()
        for limiter, demands in users.items():
            for meter in self._meters(limiter, demands, now, finest):
                self.meters.append(meter)
                for line, demand in demands:
                    flows[line].costs[meter] = demand.cost
                    if demand.cost:
                        flows[line].loads[meter] = demand.cost * demand.lines * limiter.settled
        self.flows = sorted(flows.values(), key=lambda flow: flow.line.priority)
        self.wanted = [flow for flow in self.flows if lines[flow.line]]
        smoothed = [meter.length for meter in self.meters if isinstance(meter, Smoothed)]
        self.longest_window = max(smoothed, default=0.0)
        self.time = 0.0

    def _meters(
        self, limiter: Limiter, demands: list[tuple[Line, Load]], now: float, finest: float
    ) -> list[Meter]:
        jobs = [line.jobs * demand.lines for line, demand in demands]
        costs = _mixed([demand.costs for _, demand in demands], jobs)
        times = [line.run_time for line, _ in demands]
        run_time = sum(n * (time or 0) for n, time in zip(jobs, times, strict=True)) / sum(jobs)
        is_untimed = not limiter.declared.period and all(time is None for time in times)
        if is_untimed and limiter.rule is None:
            return []
        length = LONGEST if is_untimed else max(run_time, 10 * INSTANT)
        traffic = Traffic(now, costs if any(costs) else (1,), length)
        meters = list(meters_of(limiter, traffic, 0 if is_untimed else finest))
        self.untimed.update(meters if is_untimed else ())
        return meters

    def finish(self) -> tuple[Estimate, bool]:
        """Return the estimate, and False if it ran out of steps and so goes by the pace so far."""
        last = self.wanted[0]
        for _ in range(max(STEPS // (len(self.flows) + 2), 6 * len(self.flows))):
            self._burst()
            if not (waiting := [flow for flow in self.wanted if flow.left > NOTHING]):
                return Estimate(self.time, self._binding(last)), True
            last = max(waiting, key=lambda flow: flow.left / flow.line.jobs)
            if untimed := self.untimed.intersection(self._flow()).intersection(last.loads):
                return Estimate(None, untimed.pop().limiter, "unknown run time"), True
            if self.time >= LONGEST:
                return self._stuck(last), True
        done = 1 - last.left / last.line.jobs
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
            if flow.left > NOTHING
            and max(flow.line.due, flow.line.paused_until) <= self.time + INSTANT
            and not self._obstacle(flow)
        ]

    def _burst(self) -> None:
        """Start at once all that there is room for."""
        for meter in self.meters:
            if meter.until <= self.time + INSTANT:
                meter.update(self.time)
        room = {each: max(0.0, each.size - each.used) for each in self.meters if each.size < inf}
        shares = share(self._ready(), room, lambda flow: flow.left)
        self._advance({flow: jobs for flow, (jobs, _) in shares.items()}, 0)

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

        inflow: dict[Meter, float] = defaultdict(float)
        for flow, (pace, _) in shares.items():
            change = min(change, flow.left / pace if pace else inf)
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
            flow.left -= jobs
            for meter, load in flow.loads.items():
                units[meter] += jobs * load
        for meter in self.meters if duration else units:
            meter.take(self.time, duration, units[meter])
        self.time += duration
