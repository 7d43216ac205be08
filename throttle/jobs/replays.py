"""What a replayed job loses: its `eta`, its `expires`, and the chord that has heard of its end.

The store only puts a mark in front of the message, since an operator's process may not be able to
read or sign the body. Whoever unpacks the message does the rest.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from typing import Any

from kombu import Message, serialization

MARK = b"r"  # See lua/calls/admin/take_failed.lua.
_FIELDS = ("eta", "expires", "group", "group_index")
_OF_CHORD = ("chord", "group_id", "group_index")  # In a signature's options.


def strip(message: Message) -> None:
    """A body that this process does not accept stays as it is. No chord hears of a job without
    a `group`, so that matters only for a chain that ends in one, and in protocol 1.
    """
    _clear(message.headers, _FIELDS)
    with suppress(Exception):  # Whoever reads the body next will meet the same error.
        if message.accept and _strip_payload(payload := message.payload):
            serializer = serialization.registry.type_to_name[message.content_type]
            body = serialization.dumps(payload, serializer)[2]
            message.body = body.encode() if isinstance(body, str) else body


def _strip_payload(payload: Any) -> bool:
    """Return whether it has changed."""
    if isinstance(payload, MutableMapping):  # Protocol 1 has everything in the body.
        return _clear(payload, (*_FIELDS, "taskset", "chord"))
    embed = payload[2] or {}
    steps: list[Mapping[str, Any]] = embed.get("chain") or []
    in_chord = [step["options"] for step in steps if step["options"].get("chord")]
    return any([_clear(embed, ("chord",)), *(_clear(options, _OF_CHORD) for options in in_chord)])


def _clear(fields: MutableMapping[str, Any], names: tuple[str, ...]) -> bool:
    present = [name for name in names if fields.get(name) is not None]
    fields.update(dict.fromkeys(present))
    return bool(present)
