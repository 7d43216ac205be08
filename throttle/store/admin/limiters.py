"""Reads limiters: the limit in force, pauses, overrides, and what has been spent."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import inf
from typing import Any

from throttle.forecast.backlog import Limiter, Spend
from throttle.rules.calendars import windows_at
from throttle.rules.limits import Limit
from throttle.rules.quotas import Quota
from throttle.store.connection.script import Store
from throttle.store.wire.placement import decode_limit
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token

ITEMS_A_CALL = 200
FAILING = 3  # So many times in a row the downstream has refused a limiter's jobs.


def in_pages(
    store: Store, call: str, items: list[Any], **fields: Any
) -> Iterator[tuple[Any, float]]:
    """Yield each item's answer, and the store's time. A call answers as many as it has time for."""
    done = 0
    while done < len(items):
        page = store.call(call, {"items": items[done : done + ITEMS_A_CALL], **fields})[0]
        yield from ((each, int(page["now"]) / 1e6) for each in page["items"])
        done += len(page["items"])


def read_limiters(
    store: Store, wanted: Iterable[tuple[str, str, Sequence[str]]], with_state: bool = False
) -> Iterator[tuple[dict[str, Any], float]]:
    """Each of `wanted` is a rule, a key's token, and the tasks whose pauses matter."""
    items = [(to_token(rule), key, [*map(to_token, tasks)]) for rule, key, tasks in wanted]
    return in_pages(store, "limiters", items, with_state=with_state)


def time_of(micros: float | bool) -> float:
    """The store says False for never."""
    return inf if micros is False else micros / 1e6


def resized(declared: Limit, size: dict[str, Any] | None) -> Limit:
    """Return a rule's limit at another size."""
    if size is None:
        return declared.plain()
    figures = {"count": size["count"], "period": size["period"] / 1e6, "burst": size.get("burst")}
    return replace(declared.plain(), **figures, unlimited=size.get("unlimited"))


def to_limiter(rule: str, key: str, declared: Limit, found: dict[str, Any]) -> Limiter:
    limiter = Limiter(rule, key, declared, level=found.get("level", 0), has_key=key != ALL)
    limiter.is_enforced = found.get("is_enforced", not declared.unenforced)
    limiter.is_followed = "is_followed" in found
    limiter.is_failing = found.get("refusals", 0) >= FAILING
    for each in found["overrides"]:
        limit = replace(decode_limit(each["limit"]).plain(), chosen_margin=declared.chosen_margin)
        limiter.overrides.append((limit, time_of(each["ends"])))
        limiter.own_overrides += each["key"] != ALL
    if "own" in found:
        limiter.own = resized(declared, found["own"])
    elif "limit" not in found and limiter.has_key:  # No worker has declared the rule yet.
        limiter.own = declared.of_key(from_token(key))
    ceiling = resized(declared, found.get("ceiling"))
    if declared.floor is not None and not ceiling.unlimited:
        limiter.adapted = found.get("adapted", 0.1) * ceiling.count / (ceiling.period or 1)
    if declared.warm_up:
        limiter.warm_since = found.get("warm_since", 0) / 1e6
    limiter.quotas = [_quota(each) for each in found.get("quotas", ())]
    limiter.spends = _spends(found.get("spends", ()))
    for period, spends in dict(found.get("other_spends", ())).items():
        limiter.other_spends[int(period) / 1e6] = _spends(spends)
    return limiter


def binding_quota(found: dict[str, Any]) -> Quota | None:
    """Return the followed quota that allows less until its reset than the limiter would."""
    return _quota(found["binding_quota"]) if "binding_quota" in found else None


def _quota(found: dict[str, Any]) -> Quota:
    return Quota(max(0, found["left"]), found["resets_in"] / 1e6, to_text(found["name"]))


def _spends(found: Iterable[tuple[float, float]]) -> list[Spend]:
    return [Spend(time / 1e6, units) for time, units in found]


def spent(store: Store, rule: str, declared: Limit, keys: Sequence[str]) -> Iterator[float]:
    """Yield how much of the declared limit each key has spent."""
    for found, now in read_limiters(store, [(rule, key, ()) for key in keys], with_state=True):
        limiter, since = to_limiter(rule, ALL, declared, found), -declared.period
        if declared.tz:
            run = windows_at(moment := round(now * 1e6), round(declared.period * 1e6), declared.tz)
            since = -((moment - run.start) % run.length) / 1e6
        spends = limiter.other_spends.get(declared.period, limiter.spends)
        yield limiter.level + sum(units for time, units in spends if time >= since)
