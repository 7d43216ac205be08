"""Lists a rule's keys, in bounded calls. Keys are tokens here."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from heapq import nsmallest

from throttle.rules.keys import parse_key
from throttle.store.connection.script import Store, compact
from throttle.store.wire.tokens import to_token

KEYS_A_CALL = 250


def scan(store: Store, what: str, **subject: str) -> Iterator[list[str]]:
    """Yield pages of the keys that have `what`, such as `pauses`. Some may be empty."""
    cursor = "0"
    while cursor:
        page = store.call("scan", {"what": what, "cursor": cursor, **subject})[0]
        yield list(page["keys"])
        cursor = page.get("cursor", "")


def controlled(store: Store, rule: str, tasks: Iterable[str]) -> Iterator[str]:
    """Yield the keys with a pause, an override, an entry in `limits` or callers, some twice."""
    scopes = [f"rule|{to_token(rule)}", *(f"task|{to_token(task)}" for task in tasks)]
    scans = [scan(store, "pauses", scope=scope) for scope in scopes]
    scans += [scan(store, what, rule=to_token(rule)) for what in ("overrides", "limits", "callers")]
    for pages in scans:
        for page in pages:
            yield from page


def page(
    store: Store,
    rule: str,
    tasks: Iterable[str],
    lanes: Iterable[str],
    match: str,
    after: str | None,
    limit: int,
) -> list[str]:
    """Return the first keys past `after` that `every` yields, and that begin as `match` does."""
    starts, order = _starts(match), _order(match)
    past = "" if after is None else order(after)
    found = {key for key in controlled(store, rule, tasks) if key.startswith(starts)}
    for lane in (None, *lanes):
        if exact := _exact(match):
            found.update(_in_order(store, rule, lane, _rank(exact), None, 1))
        for start in starts:  # One more, since the exact key may be among them.
            since = after if past >= start else None
            found.update(_in_order(store, rule, lane, start, since, limit + 1))
    return nsmallest(limit, (key for key in found if order(key) > past), key=order)


def every(store: Store, rule: str, tasks: Iterable[str], lanes: Iterable[str]) -> Iterator[str]:
    """Yield all keys that have jobs, controls or a limit of their own, perhaps more than once."""
    yield from controlled(store, rule, tasks)
    for lane in (None, *lanes):
        yield from _in_order(store, rule, lane, "", None, sys.maxsize)


def matching(keys: Iterable[str], match: str, after: str | None) -> list[str]:
    """Return those of these keys that `page` would."""
    starts, order = _starts(match), _order(match)
    past = "" if after is None else order(after)
    return [key for key in keys if key.startswith(starts) and order(key) > past]


def first_of(pages: Iterable[list[str]], match: str, limit: int) -> list[str]:
    """Join the pages of several partitions into one."""
    return nsmallest(limit, {key for page in pages for key in page}, key=_order(match))


def _in_order(
    store: Store, rule: str, lane: str | None, start: str, after: str | None, limit: int
) -> Iterator[str]:
    """Yield the keys that have jobs in a lane, or without one those that have a set limit."""
    while limit > 0:
        count = min(limit, KEYS_A_CALL)
        fields = compact(lane=lane, rule=to_token(rule), start=start, after=after, limit=count)
        keys = list(store.call("keys", fields)[0]["keys"])
        yield from keys
        limit, after = (limit - count, keys[-1]) if len(keys) == count else (0, None)


def _rank(key: str) -> str:
    """The order in which the store's index has keys."""
    return f"{key}|"


def _order(match: str) -> Callable[[str], str]:
    """The key that `match` spells in full comes first. In the index it follows all longer ones."""
    exact = _exact(match)
    return lambda key: " " if key == exact else _rank(key)  # A token has nothing below a space.


def _exact(match: str) -> str | None:
    try:
        return to_token(parse_key(match)) if match else None
    except ValueError:
        return to_token(match)


def _starts(match: str) -> tuple[str, ...]:
    """Return how the tokens begin of keys whose text does so: bare, or as JSON shows it."""
    if not match:
        return ("",)
    starts = [to_token(match), f"({to_token(match)}"]  # A tuple goes by its first part.
    if "null".startswith(match):
        starts.append(to_token(None))
    if match.startswith('"'):
        starts.append(to_token(match.strip('"')))
    if match.startswith("["):
        parts = [part.strip().strip('"') for part in match.strip("[]").split(",")]
        starts.append(f"({','.join(map(to_token, parts))}")
    return tuple(starts)
