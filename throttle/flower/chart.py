"""Lays out a rule's history as SVG paths, in a box of 100 by 100 that the page stretches."""

from __future__ import annotations

from dataclasses import dataclass
from math import floor, log10

from throttle.store.snapshots import History

# The seconds that a chart can span, and the seconds in each of its steps.
WINDOWS = {120: 1, 300: 2, 900: 5}
TOWERING = 8  # A peak this many times the pace would flatten the starts on a linear scale.
OUT_OF_SIGHT = 20  # A limit this far above all traffic would too, so it is not drawn.


@dataclass(frozen=True)
class Chart:
    start: int  # Unix time.
    step: int
    arrivals: list[float]  # Jobs a second, in each step.
    starts: list[float]
    limit: float | None  # None if it is not drawn.
    top: float
    is_root_scale: bool

    def y(self, value: float) -> float:
        share = value / self.top
        return round(100 - 100 * float(share**0.5 if self.is_root_scale else share), 2)

    @property
    def ticks(self) -> list[float]:
        shares = (0, 0.1, 0.5, 1) if self.is_root_scale else (0, 0.5, 1)
        return [self.top * share for share in shares]

    def line(self, values: list[float]) -> str:
        last = len(values) - 1
        return "M" + "L".join(
            f"{100 * i / last:.2f} {self.y(value):g}"
            for i, value in enumerate(values)
            if i in (0, last) or not values[i - 1] == value == values[i + 1]  # Only the corners.
        )

    def area(self, values: list[float]) -> str:
        return f"{self.line(values)}V100H0Z"


def lay_out(history: History, limit: float | None) -> Chart:
    step = WINDOWS[len(history.starts)]
    skip = -history.start % step  # Steps keep to the clock, or the shape would shimmer.

    def rates(counts: list[int]) -> list[float]:
        firsts = range(skip, len(counts) - step + 1, step)
        return [sum(counts[first : first + step]) / step for first in firsts]

    arrivals, starts = rates(history.arrivals), rates(history.starts)
    peak = max(*arrivals, *starts)
    if limit and peak and limit > peak * OUT_OF_SIGHT:
        limit = None
    pace = max(*starts, limit or 0)
    top = _round_up(max(peak, pace * 1.15) or 1)
    return Chart(
        history.start + skip, step, arrivals, starts, limit, top, peak > pace * TOWERING > 0
    )


def _round_up(value: float) -> float:
    power = 10.0 ** floor(log10(value))
    return next(size * power for size in (1, 1.5, 2, 3, 4, 6, 8, 10, 15) if size * power >= value)
