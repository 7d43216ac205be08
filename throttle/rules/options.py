"""A rule's keywords, checked alone and together, and turned into its Limit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import tzinfo
from difflib import get_close_matches
from typing import Any, Literal, TypedDict

from throttle.errors import InvalidRule
from throttle.rules.adapt import Adapt
from throttle.rules.keys import Key, to_key
from throttle.rules.limits import Limit, parse_zone
from throttle.rules.pools import AnyOf
from throttle.rules.quantities import (
    Duration,
    parse_choice,
    parse_count,
    parse_duration,
    parse_rate,
    show,
)
from throttle.rules.schedules import clean_cron
from throttle.rules.selectors import Host, Selector
from throttle.rules.shards import Shard, to_shard

MOST_SCHEDULED = 32
MOST_KEY_LIMITS = 200  # Each call to the store reads them all.
Size = str | int | tuple[str, float]


class Options(TypedDict, total=False):
    key: Selector | Host | AnyOf | None
    cost: float | Selector
    name: str | None
    max_waiting: int | None
    overflow: Literal["refuse", "drop-oldest"]
    sized_by: Selector | None
    limits: Mapping[Any, Size | None] | None
    during: Mapping[str, Size] | None
    tz: str | tzinfo | None
    enforce: bool
    shard: Shard | None
    show_keys: bool | None


class RateOptions(Options, total=False):
    margin: Duration | None


class WindowOptions(RateOptions, total=False):
    reserve: float | None


class Lowering(TypedDict, total=False):
    adapt: Adapt | bool | None
    warm_up: Duration | None


class LeakyOptions(RateOptions, Lowering, total=False):
    pass


class TokenOptions(WindowOptions, Lowering, total=False):
    pass


class ConcurrencyOptions(Options, Lowering, total=False):
    reserve: int | None


_ELSEWHERE = {
    "burst": "Only TokenBucket does.",
    "margin": "It has no period, so leave that out.",
    "reserve": "It saves nothing up that could be kept back. Use a TokenBucket.",
    "adapt": "Only the two buckets and Concurrency do. Put one beside this rule.",
    "warm_up": "Only the two buckets and Concurrency do. Put one beside this rule.",
    "timezone": "Write tz=.",
    "fair_by": "Give it to @throttled.",
    "weight": "Give it to @throttled.",
    "unique": "Give it to @throttled.",
}


def check_keywords(rule: str, options: Mapping[str, Any], known: frozenset[str]) -> None:
    for option in sorted(set(options) - known):
        close = get_close_matches(option, known, 1)
        guess = f"Did you mean {close[0]}=?" if close else f"It takes {', '.join(sorted(known))}."
        raise InvalidRule(f"{rule} takes no {option}=. {_ELSEWHERE.get(option, guess)}")


def make_limit(
    kind: str, size: object, burst: object, adapt: Adapt | None, options: Mapping[str, Any]
) -> Limit:
    margin, depth, tz = options.get("margin"), options.get("max_waiting"), options.get("tz")
    zone = "UTC" if tz is None else parse_zone(tz)
    if depth is not None:
        depth = int(parse_count(depth, "max_waiting", whole=True, zero=True))
    plain = Limit(
        kind,
        tz=zone if kind == "fixed_window" else None,
        chosen_margin=None if margin is None else parse_duration(margin, "margin"),
        max_waiting=depth,
    ).resized(size, burst)
    if tz is not None and not plain.tz and options.get("during") is None:
        raise InvalidRule("tz= is the clock of during=, or of a FixedWindow. Leave it out here.")
    during, warm_up = _schedule(plain, options.get("during")), options.get("warm_up")
    has_own_key = not isinstance(options.get("key"), Host | AnyOf | None)
    limit = replace(
        plain,
        warm_up=None if warm_up is None else parse_duration(warm_up, "warm_up") or None,
        overflow=_overflow(plain, options.get("overflow", "refuse")),
        sized=_is_sized(options) or None,
        unenforced=_is_unenforced(options.get("enforce", True)) or None,
        limits=_key_limits(plain, options),
        during=during,
        during_tz=zone if during else None,
        shard=to_shard(options.get("shard"), has_own_key),
        show_keys=_show_keys(options.get("show_keys")),
    )
    return replace(
        limit,
        floor=_floor(limit, adapt.floor) if adapt else None,
        reserve=_reserve(limit, options.get("reserve")),
    )


@contextmanager
def _naming(where: str) -> Iterator[None]:
    try:
        yield
    except InvalidRule as error:
        raise InvalidRule(f"In {where}: {error}") from None


def _schedule(plain: Limit, during: object) -> tuple[tuple[str, Limit | None], ...] | None:
    if during is None:
        return None
    if not isinstance(during, Mapping) or len(during) > MOST_SCHEDULED:
        raise InvalidRule(
            f"during={show(during)} must map up to {MOST_SCHEDULED} cron times to limits, as in "
            '{"* 0-5 * * *": "400/s", "* 9 * * mon": "paused"}.'
        )
    entries = []
    for text, size in during.items():
        cron = clean_cron(text)
        is_pause = isinstance(size, str) and size.strip().lower() == "paused"
        with _naming(f'during[{show(text)}], which takes a limit or "paused"'):
            entries.append((cron, None if is_pause else plain.with_size(size)))
    return tuple(entries) or None


def _key_limits(plain: Limit, options: Mapping[str, Any]) -> dict[Key, Limit] | None:
    """No error here quotes a key, which may be a secret."""
    sizes = options.get("limits")
    if sizes is None:
        return None
    if options.get("key") is None:
        raise InvalidRule("limits= gives single keys their limits, so it needs key=. Add that.")
    if not isinstance(sizes, Mapping) or len(sizes) > MOST_KEY_LIMITS:
        raise InvalidRule(
            f'limits= must map up to {MOST_KEY_LIMITS} keys to limits, as in {{"eu": "100/min"}}. '
            "For more keys, use Throttler.set_limit."
        )
    limits: dict[Key, Limit | None] = {}
    for place, (value, size) in enumerate(sizes.items(), 1):
        with _naming(f"entry {place} of limits="):
            try:
                key = to_key(value)
            except ValueError as error:
                raise InvalidRule(f"{error}.") from None
            if key in limits:
                raise InvalidRule('Its key is there twice, as 7 and "7" are one. Leave one out.')
            if isinstance(options["key"], AnyOf) and key not in options["key"]._keys:
                raise InvalidRule("Its key is not one of the rule's AnyOf. Check how it is spelt.")
            limits[key] = None if size is None else plain.with_size(size)
    return {key: limit for key, limit in limits.items() if limit} or None


def _overflow(limit: Limit, overflow: object) -> str | None:
    if parse_choice(overflow, "overflow", ("refuse", "drop-oldest")) == "refuse":
        return None
    if limit.max_waiting is None:
        raise InvalidRule("overflow= says what happens past max_waiting=. Add that.")
    return "drop-oldest"


def _is_sized(options: Mapping[str, Any]) -> bool:
    if options.get("sized_by") is None:
        return False
    if options.get("key") is None:
        raise InvalidRule("sized_by= gives each key its limit, so it needs key=. Add that.")
    if isinstance(options["key"], Host):
        raise InvalidRule(
            "sized_by= cannot go with key=Host(), since a job has no machine until it starts. "
            "Give machines their own limits with limits=."
        )
    if isinstance(options["key"], AnyOf):
        raise InvalidRule(
            "sized_by= cannot go with key=AnyOf(...), since a job has no such key until it starts. "
            "Give the keys their own limits with limits=."
        )
    return True


def _is_unenforced(enforce: object) -> bool:
    if not isinstance(enforce, bool):
        raise InvalidRule(f"enforce={show(enforce)} must be True or False.")
    return not enforce


def _show_keys(show_keys: object) -> bool | None:
    if not isinstance(show_keys, bool | None):
        raise InvalidRule(f"show_keys={show(show_keys)} must be True, False or None.")
    return show_keys


def _floor(limit: Limit, floor: object) -> float:
    """Return units a second, or for Concurrency a count. 0 stands for the default."""
    if floor is None:
        return 0
    with _naming("Adapt(floor=...)"):
        if limit.period:
            rate = parse_rate(floor)
            least = rate.count / rate.period
        else:
            least = limit.resized(floor).count
    is_reached = (x.unlimited or x.count / (x.period or 1) >= least for x in limit.sizes())
    if not (limit.sized or any(is_reached)):
        raise InvalidRule(f"floor={show(floor)} is above the limit of {limit}. Lower it.")
    return least


def _reserve(limit: Limit, reserve: object) -> float | None:
    if reserve is None:
        return None
    units = parse_count(reserve, "reserve", whole=not limit.period, zero=True)
    for each in limit.sizes():
        if units >= each.largest_cost:
            raise InvalidRule(f"reserve={show(reserve)} leaves jobs nothing of {each}. Lower it.")
    return units or None
