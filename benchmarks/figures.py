"""What a load reports: figures, each for one subject and one measure, some with a target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

OURS = "celery-throttler"  # Every subject that is the product begins with this.
Better = Literal["more", "less"] | None


@dataclass(frozen=True)
class Figure:
    subject: str
    measure: str
    samples: list[float]
    better: Better = None
    at_least: float | None = None
    at_most: float | None = None
    case: str = ""  # For a load with several tables.

    @property
    def value(self) -> float:
        return median(self.samples)

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {number(bound)}" for sign, bound in bounds if bound is not None)

    @property
    def verdict(self) -> str:
        too_low = self.at_least is not None and self.value < self.at_least
        too_high = self.at_most is not None and self.value > self.at_most
        return "missed" if too_low or too_high else "met" if self.target else ""

    def __str__(self) -> str:
        low, high = number(min(self.samples)), number(max(self.samples))
        return number(self.value) + (f" ({low} to {high})" if low != high else "")


@dataclass(frozen=True)
class Measure:
    """With `better`, the report names any alternative that beats the product at it."""

    name: str
    better: Better = None

    def of(
        self,
        subject: str,
        samples: float | Iterable[float],
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> Figure:
        taken = list(samples) if isinstance(samples, Iterable) else [samples]
        return Figure(subject, self.name, taken, self.better, at_least, at_most)


RATE = Measure("jobs/s", "more")
WORKER_CPU = Measure("worker CPU µs/job", "less")
CLIENT_CPU = Measure("client CPU µs each", "less")
REDIS_CPU = Measure("Redis CPU µs each", "less")
TIMES_PLAIN = Measure("speed ÷ plain Celery's")
MEAN_RATE = Measure("starts/s")
IN_A_SECOND = Measure("most in any second")
IN_100_MS = Measure("most in any 100 ms")
LONGEST_GAP = Measure("longest gap, ms")
TO_START = Measure("ms from delay() to start", "less")


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Divide round by round, so that what slowed a whole round cancels out."""
    return [this / that for this, that in zip(these, those, strict=True)]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
