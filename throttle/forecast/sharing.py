"""How flows share what their meters allow: by priority, and then in turns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import groupby
from math import inf

from throttle.forecast.backlog import Line
from throttle.forecast.meters import Meter


@dataclass(eq=False)
class Stock:
    """The jobs of a line that have yet to start. Each way that they can go is a flow."""

    left: float


@dataclass(eq=False)
class Flow:
    """A line on its way through its meters. Amounts of jobs are for each of its copies."""

    line: Line
    stock: Stock
    loads: dict[Meter, float]  # The units that one job of each copy takes.
    costs: dict[Meter, float]  # One job's stated cost.
    waits: Counter[Meter] = field(default_factory=Counter)  # For how long each has held it back.


Share = tuple[float, Meter | None]  # Jobs, and the meter that allows no more.


def share(
    flows: list[Flow], room: dict[Meter, float], most: Callable[[Flow], float]
) -> dict[Flow, Share]:
    """Divide `room` between flows, which are sorted by priority. Other meters do not bind."""
    shares: dict[Flow, Share] = {}
    for _, equals in groupby(flows, lambda flow: flow.line.priority):
        open_flows = list(equals)
        while open_flows:
            for flow, found in _next_shares(open_flows, room, most).items():
                shares[flow] = found
                for meter, load in flow.loads.items():
                    if meter in room:
                        room[meter] = max(0.0, room[meter] - load * found[0])
            open_flows = [flow for flow in open_flows if flow not in shares]
    return shares


def _next_shares(
    flows: list[Flow], room: dict[Meter, float], most: Callable[[Flow], float]
) -> dict[Flow, Share]:
    """Give out turns evenly, and return the flows that are the first to get no more."""
    turns = _turns(flows)
    demand: dict[Meter, float] = defaultdict(float)
    users: Counter[Meter] = Counter()
    for flow in flows:
        for meter, load in flow.loads.items():
            if meter in room:
                demand[meter] += load * turns[flow]
                users[meter] += 1
    rounds = {meter: room[meter] / units for meter, units in demand.items()}

    def rank(meter: Meter) -> tuple[float, float]:
        return rounds[meter], -meter.until  # Of two that are spent, the one that is so for longer.

    tightest = min((meter for meter in rounds if users[meter] > 1), key=rank, default=None)
    level = rounds[tightest] if tightest else inf
    found: dict[Flow, Share] = {}
    for flow in flows:  # What only one flow needs takes nothing from the others.
        own = min((meter for meter in flow.loads if users[meter] == 1), key=rank, default=None)
        jobs = rounds[own] * turns[flow] if own else inf
        if most(flow) <= min(jobs, level * turns[flow]):
            found[flow] = most(flow), None
        elif own and (not tightest or rank(own) <= rank(tightest)):
            found[flow] = jobs, own
    return found or {
        flow: (level * turns[flow], tightest) for flow in flows if tightest in flow.loads
    }


def _turns(flows: list[Flow]) -> dict[Flow, float]:
    lines: dict[Hashable, float] = defaultdict(float)
    for flow in flows:
        lines[flow.line.group] += flow.line.copies
    return {
        flow: flow.line.weight / (1 if flow.line.group is None else lines[flow.line.group])
        for flow in flows
    }
