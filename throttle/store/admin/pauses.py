"""Reads a pause as lua/limits/pause_reports.lua describes it."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from throttle.store.admin.snapshots import PauseStatus
from throttle.store.connection.script import seconds
from throttle.store.wire.tokens import ALL, from_token, to_text


def read_pause(found: dict[str, Any]) -> PauseStatus:
    since = None
    if "since" in found:
        at = datetime.fromtimestamp(int(found["since"]) / 1e6, timezone.utc)
        since = at.isoformat(timespec="seconds")
    return PauseStatus(
        all_keys=found["key"] == ALL,
        key=None if found["key"] == ALL else from_token(found["key"]),
        task=to_text(found["task"]) if "task" in found else None,
        remaining=seconds(found.get("ends")),
        automatic=found["automatic"],
        by=to_text(found.get("by", "")),
        reason=found.get("reason", ""),
        since=since,
    )
