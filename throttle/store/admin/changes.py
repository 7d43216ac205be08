"""The record of controls and deployed limits."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import datetime, timezone
from typing import Any

from throttle.formatting import counted, span
from throttle.rules.limits import Limit
from throttle.store.admin.snapshots import Change
from throttle.store.connection.script import Store, compact
from throttle.store.wire.placement import decode_limit
from throttle.store.wire.tokens import ALL, from_token, to_text, to_token

MOST = 1000
PAGE = 250
OPTIONS = {
    "chosen_margin": "margin",
    "floor": "adapt",
    "sized": "sized_by",
    "unenforced": "enforce",
    "during_tz": "tz",
}


def record(store: Store, by: str, action: str, target: str, key: str | None, detail: str) -> None:
    change = compact(action=action, target=to_token(target), key=key, detail=to_token(detail))
    store.call("record", {"change": change, "by": to_token(by)})


def latest(store: Store, targets: Collection[str] | None) -> Iterator[Change]:
    """Yield the changes to these rules and tasks, or to all, the newest first."""
    for skip in range(0, MOST, PAGE):
        page = store.call("changes", {"skip": skip, "count": PAGE})[0]["changes"]
        for each in page:
            if targets is None or to_text(each["target"]) in targets:
                at = datetime.fromtimestamp(int(each["at"]) / 1e6, timezone.utc)
                key = each.get("key", ALL)
                yield Change(
                    at=at.isoformat(timespec="seconds"),
                    by=to_text(each.get("by", "")),
                    action=each["action"],
                    target=to_text(each["target"]) or "the store",
                    all_keys=key == ALL,
                    key=None if key == ALL else from_token(key),
                    detail=_detail(each),
                    number=each["number"],
                )
        if len(page) < PAGE:
            return


def difference(old: Limit, new: Limit) -> str:
    """Say how a deploy changes a declared limit."""
    if old.kind != new.kind:
        return f"from {_kind(old)} {old} to {_kind(new)} {new}"
    parts = [f"from {old} to {new}"] if str(old) != str(new) else []
    for name, before in vars(old).items():
        if name in ("count", "period", "burst", "unlimited") or before == (
            after := vars(new)[name]
        ):
            continue
        if name == "limits":  # The keys may be hidden ones.
            keys = {*(before or ()), *(after or ())}
            changed = sum(old.of_key(key) != new.of_key(key) for key in keys)
            parts.append(f"the limits of {counted(changed, 'key')}")
        else:
            option = OPTIONS.get(name, name)
            parts.append(f"{option} from {_option(name, before)} to {_option(name, after)}")
    return ", ".join(parts)


def _kind(limit: Limit) -> str:
    return limit.kind.title().replace("_", "")


def _option(name: str, value: Any) -> str:
    if name == "unenforced":
        return "off" if value else "on"
    if value is None:
        return "none"
    if name == "during":
        return "; ".join(f"{limit or 'paused'} at {cron}" for cron, limit in value)
    if name == "floor":
        return f"a floor of {value:g}" if value else "on"
    return "on" if value is True else f"{value:g}" if isinstance(value, float) else str(value)


def _detail(change: dict[str, Any]) -> str:
    action, before, after = change["action"], change.get("before"), change.get("after")
    keys = f", and ended those of {counted(change['keys'], 'key')}" if change.get("keys") else ""
    if action == "pause":
        reason = f": {change['reason']}" if "reason" in change else ""
        return f"{_paused(after)} (was {_paused(before)}){reason}"
    if action == "resume":
        return f"was {_paused(before)}{keys}"
    if action == "enforce":
        return "from off to on" if after else "from on to off"
    if action in ("override", "clear-override", "set-limit"):
        length = f" for {span(change['duration'] / 1e6)}" if "duration" in change else ""
        return f"from {_size(before)} to {_size(after)}{length}{keys}"
    if action == "deploy":
        ended = ", which ended its override" if change.get("ended_override") else ""
        return difference(decode_limit(change["before"]), decode_limit(change["after"])) + ended
    if action == "repair":
        return f"{counted(int(change['after']['lost']), 'job')} could not be saved"
    return to_text(change.get("detail", ""))


def _size(found: Any) -> str:
    if found.get("unlimited"):
        return "unlimited"
    return str(Limit("", found["count"], found["period"] / 1e6, found.get("burst")))


def _paused(micros: Any) -> str:
    if micros is False:
        return "paused until resumed"
    return f"paused for {span(micros / 1e6)}" if micros else "not paused"
