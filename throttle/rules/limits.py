"""A limit: the part of a rule that the store enforces."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from throttle.errors import InvalidRule
from throttle.rules.keys import Key
from throttle.rules.quantities import (
    DAY,
    LARGEST_COUNT,
    LONGEST_TEXT,
    MONTH,
    WEEK,
    YEAR,
    Rate,
    format_number,
    parse_count,
    parse_rate,
    show,
)
from throttle.rules.shards import Shard

MARGIN_SHARE = 0.02
WIDEST_DEFAULT_MARGIN = 0.05
_AT_ONCE = re.compile(r"\s*at\s+once\s*$", re.IGNORECASE)
_WITH_BURST = re.compile(r"(.*?)[\s,]+burst[\s=]*(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class Limit:
    kind: str  # The name of its file in store/lua/algorithms.
    count: float = 0
    period: float = 0  # Seconds. Concurrency has none.
    burst: float | None = None
    tz: str | None = None
    chosen_margin: float | None = None
    max_waiting: int | None = None
    # The rest is None unless asked for, which keeps it out of a plain rule's stored text.
    unlimited: bool | None = None  # It stops nothing, and its figures only say how to count.
    floor: float | None = None  # Set if adaptive: units a second, a count, or 0 for the default.
    warm_up: float | None = None  # Seconds.
    reserve: float | None = None
    overflow: str | None = None
    sized: bool | None = None
    unenforced: bool | None = None
    during: tuple[tuple[str, Limit | None], ...] | None = None  # By cron text. None is a pause.
    during_tz: str | None = None
    limits: Mapping[Key, Limit] | None = field(default=None, hash=False)
    shard: Shard | None = None
    show_keys: bool | None = None

    @property
    def margin(self) -> float:
        if self.chosen_margin is not None:
            return self.chosen_margin
        return min(self.period * MARGIN_SHARE, WIDEST_DEFAULT_MARGIN)

    @property
    def per_second(self) -> float | None:
        """The long-run pace in units a second, after the margin."""
        if self.unlimited or not self.period:
            return None
        return self.count / (self.period + (0 if self.tz else self.margin))

    @property
    def largest_cost(self) -> float:
        return inf if self.unlimited or self.kind == "leaky_bucket" else self.burst or self.count

    def __str__(self) -> str:
        if self.unlimited:
            return "unlimited"
        if not self.period:
            return f"{format_number(self.count)} at once"
        burst = f", burst {format_number(self.burst)}" if self.burst else ""
        return f"{Rate(self.count, self.period)}{burst}"

    def plain(self) -> Limit:
        """Return the size alone, without the options that move it or keep part of it back."""
        size = self.kind, self.count, self.period, self.burst, self.tz
        return Limit(*size, self.chosen_margin, self.max_waiting, self.unlimited)

    def ceilings(self) -> list[Limit]:
        """Return this limit, and those that its schedule puts in its place."""
        return [self, *(limit for _, limit in self.during or () if limit)]

    def sizes(self) -> list[Limit]:
        """Return every limit that is declared for any key at any time."""
        return [*self.ceilings(), *(self.limits or {}).values()]

    def of_key(self, key: Key) -> Limit | None:
        """Return what `limits=` declares for a key."""
        return self.limits.get(key) if self.limits else None

    def with_size(self, size: object) -> Limit:
        """Return a plain limit of this kind, given a rate, a count or a (rate, burst) pair."""
        if isinstance(size, tuple | list) and len(size) == 2:
            return self.plain().resized(*size)
        return self.plain().resized(size)

    def resized(self, size: object, burst: object = None) -> Limit:
        """Return this limit with another rate or count, checked for its kind.

        It also reads what `str` writes: "2 at once", "3/s, burst 9" or "unlimited".
        """
        if isinstance(size, str) and len(size) <= LONGEST_TEXT:
            if self.kind == "concurrency":
                size = _AT_ONCE.sub("", size)
            else:
                size, written = split_burst(size)
                burst = written if burst is None else burst
        if burst is not None and self.kind != "token_bucket":
            raise InvalidRule(f"burst={show(burst)} is only for a TokenBucket. Leave it out.")
        depth = self.burst if burst is None else parse_count(burst, "burst")
        if isinstance(size, str) and size.strip().lower() == "unlimited":
            period = self.period or float(self.kind != "concurrency")
            count = self.count or float(LARGEST_COUNT)
            return replace(self, count=count, period=period, burst=depth, unlimited=True)
        if self.kind == "concurrency":
            count = parse_count(size, "Concurrency's limit", whole=True)
            return replace(self, count=count, unlimited=None)
        rate = parse_rate(size)
        if not self.kind.endswith("bucket") and not rate.count.is_integer():
            raise InvalidRule(
                f"A window counts whole starts, and {show(size)} does not. "
                'Lengthen the period: "1/2s" for "0.5/s".'
            )
        if self.tz:
            self._check_calendar(size, rate)
        return replace(self, count=rate.count, period=rate.period, burst=depth, unlimited=None)

    def _check_calendar(self, size: object, rate: Rate) -> None:
        is_dated = rate.period == WEEK or (rate.by_calendar and rate.period in (MONTH, YEAR))
        if not is_dated and DAY * 10**6 % round(rate.period * 10**6):
            raise InvalidRule(
                f"{show(size)} does not fit the clock: a FixedWindow's period divides a day, or "
                "is one day, week, month or year. SlidingWindow takes any period."
            )
        if self.margin >= rate.period:
            raise InvalidRule(f"margin={self.margin:g} leaves nothing of {show(size)}. Shorten it.")


def split_burst(text: str) -> tuple[str, str | None]:
    """Return the rate and the burst of a limit such as "3/s, burst 9"."""
    written = _WITH_BURST.fullmatch(text) if len(text) <= LONGEST_TEXT else None
    return (written[1], written[2]) if written else (text, None)


def parse_zone(tz: object) -> str:
    """Return a time zone's IANA name, given that name in any letter case, or a ZoneInfo."""
    name = "_".join(str(tz).split())
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        spellings = {zone.lower(): zone for zone in available_timezones()}
    if name.lower() not in spellings:
        raise InvalidRule(f'tz={show(tz)} is not a time zone. Name one like "Europe/Paris".')
    return spellings[name.lower()]
