"""Lays out a rule's history as SVG paths, in a box of 100 by 100 that the page stretches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, log10

from throttle.store.admin.snapshots import History

# The seconds that a chart can span, and the seconds in each of its steps.
WINDOWS = {120: 1, 300: 2, 900: 5}
TOWERING = 8  # A peak this many times the pace would flatten the starts on a linear scale.
OUT_OF_SIGHT = 20  # A limit this far above all traffic would too, so it is not drawn.


@dataclass(frozen=True)
class Scale:
    top: float
    is_root: bool = False

    def y(self, value: float) -> float:
        share = value / self.top
        return round(100 - 100 * float(share**0.5 if self.is_root else share), 2)

    @property
    def ticks(self) -> list[float]:
        return [self.top * share for share in ((0, 0.1, 0.5, 1) if self.is_root else (0, 0.5, 1))]

    def line(self, values: Sequence[float | None]) -> str:
        """The line has a gap where a value is unknown, or above the top."""
        known = [
            None,
            *(None if each is None or each > self.top else each for each in values),
            None,
        ]
        return "".join(
            f"{'M' if before is None else 'L'}{100 * i / (len(values) - 1):.2f} {self.y(value):g}"
            for i, (before, value, after) in enumerate(
                zip(known, known[1:], known[2:], strict=False)
            )
            if value is not None and not before == value == after  # Only the corners.
        )

    def area(self, values: Sequence[float]) -> str:
        return f"{self.line(values)}V100H0Z"


@dataclass(frozen=True)
class Chart:
    start: int  # Unix time.
    step: int
    is_in_units: bool  # Of cost, where jobs do not all cost 1.
    arrivals: list[float]  # A second, in each step.
    starts: list[float]
    limits: list[float | None]
    scale: Scale
    at_once: Scale | None  # For a Concurrency limit that moved, since that is no rate.

    @property
    def limit_line(self) -> str:
        return (self.at_once or self.scale).line(self.limits)


def lay_out(history: History, is_rate: bool) -> Chart:
    """`is_rate` says whether its limits are in units a second, or at once."""
    length = len(history.starts)
    step = WINDOWS[length]
    skip = -history.start % step  # Steps keep to the clock, or the shape would shimmer.
    firsts = range(skip, length - step + 1, step)

    def rates(counts: Sequence[float]) -> list[float]:
        return [max(0, round(sum(counts[first : first + step]) / step, 6)) for first in firsts]

    jobs, units = [history.arrivals, history.starts], [history.units_arrived, history.units_started]
    is_in_units = all(units) and units != jobs
    arrivals, starts = map(rates, units if is_in_units else jobs)
    limits = [_mean(history.limits[first : first + step]) for first in firsts]
    known = {limit for limit in limits if limit is not None}

    at_once = None
    if not is_rate:
        if len(known) > 1:
            at_once = Scale(_round_up(max(known) * 1.15))
        else:
            limits = [None] * len(limits)
        known = set()
    peak = max(*arrivals, *starts)
    pace = max(*starts, *(each for each in known if not peak or each <= peak * OUT_OF_SIGHT))
    scale = Scale(_round_up(max(peak, pace * 1.15) or 1), peak > pace * TOWERING > 0)
    return Chart(history.start + skip, step, is_in_units, arrivals, starts, limits, scale, at_once)


def _mean(limits: Sequence[float | None]) -> float | None:
    """So that a limit which was shorter than a step leaves a trace."""
    known = [each for each in limits if each is not None]
    return round(sum(known) / len(known), 6) if known else None


def _round_up(value: float) -> float:
    power = 10.0 ** floor(log10(value))
    return next(size * power for size in (1, 1.5, 2, 3, 4, 6, 8, 10, 15) if size * power >= value)
