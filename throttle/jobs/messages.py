"""From a Celery message to the bytes that the store holds, and back."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from json import JSONDecoder
from typing import Any, NamedTuple

from celery.utils.saferepr import saferepr
from celery.utils.time import maybe_iso8601, maybe_make_aware
from kombu import Message
from kombu.utils import json

from throttle.errors import InvalidJob
from throttle.jobs import checkpoints, replays
from throttle.store.wire.jobs import Job
from throttle.store.wire.placement import digest

PLACE_HEADER = "throttle_reservation"
REPLAYED = "replayed"  # In that header, once a replayed job has been requeued.
LARGEST_BODY = 64 * 2**20
LARGEST_DEFLATED = 64 * 2**10  # Deflating more than this would hold up the worker's loop.

# Part of the stored format: a change needs a new first byte. It is what most messages have in
# common, so that a small one deflates to little more than its ids and arguments.
_FIRST_PRESET = (
    b'"stamps":{}},"application/x-python-serialize","binary","redelivered":true,"ignore_result":true'
    b'{"callbacks":null,"errbacks":null,"chain":null,"chord":null}]'
    b'[{"lang":"py","task":"","id":"","shadow":null,"eta":null,"expires":null,"group":null,'
    b'"group_index":null,"retries":0,"timelimit":[null,null],"root_id":"","parent_id":null,'
    b'"argsrepr":"(,)","kwargsrepr":"{}","origin":"gen","ignore_result":false,'
    b'"replaced_task_nesting":0,"stamped_headers":null,"stamps":{}},{"correlation_id":"",'
    b'"reply_to":"","delivery_mode":2,"priority":0},{"exchange":"","routing_key":"celery"},'
    b'"application/json","utf-8"]\n'
    b'[[], {}, {"callbacks": null, "errbacks": null, "chain": null, "chord": null}]'
)
_PRESET = _FIRST_PRESET.replace(b'{}},{"corr', b'{},"throttle_sent":"6 "},{"corr')
_WINDOW_BITS = -11
_PLAIN, _DEFLATED = b"0", b"2"
_PRESETS = {b"1": _FIRST_PRESET, _DEFLATED: _PRESET}  # By the first byte.
# A task can read the properties that its producer gave, so only a transport's own are left out.
_OF_ONE_DELIVERY = frozenset(
    ["delivery_info", "delivery_tag", "body_encoding", "application_headers", "consumer_tag"]
)
# All that Celery reads of `delivery_info`. Transports keep their receipts there, which may be live
# objects or a second copy of the whole message.
_ROUTE = ("exchange", "routing_key", "redelivered")
_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = JSONDecoder(object_hook=json.object_hook).decode  # `loads` makes one for each call.


def envelope_of(message: Message) -> bytes:
    """Return all of a message but its body. If this succeeds, then so will `pack`."""
    if len(message.body) > LARGEST_BODY:
        raise InvalidJob(
            f"The message has {len(message.body):,} bytes, and a held job may have "
            f"{LARGEST_BODY:,}. Pass a reference to the data."
        )
    headers = message.headers
    if "compression" in headers:  # kombu has inflated the body.
        headers = {name: value for name, value in headers.items() if name != "compression"}
    envelope = [
        headers,
        {k: v for k, v in message.properties.items() if k not in _OF_ONE_DELIVERY},
        {k: message.delivery_info[k] for k in _ROUTE if k in message.delivery_info},
        message.content_type,
        message.content_encoding,
    ]
    text: str = _encode(envelope)
    return text.encode()


def pack(message: Message, envelope: bytes | None = None) -> bytes:
    """Keep the body's own bytes, since they may be signed."""
    body = message.body.encode() if isinstance(message.body, str) else message.body
    head = (envelope or envelope_of(message)) + b"\n"
    if len(head) + len(body) > LARGEST_DEFLATED:
        return b"".join([_PLAIN, head, body])
    deflater = zlib.compressobj(3, zlib.DEFLATED, _WINDOW_BITS, 3, zdict=_PRESET)
    return _DEFLATED + deflater.compress(head + body) + deflater.flush()


def unpack(packed: bytes, accept: Any = None) -> Message:
    """Return a message without a channel. `accept` is as for a kombu consumer."""
    if packed.startswith(checkpoints.MARK):
        text, rest = checkpoints.split(packed)
        message = unpack(rest, accept)
        message.headers |= {checkpoints.HEADER: text, "expires": None}  # It has begun in time.
        return message
    if packed.startswith(replays.MARK):
        replays.strip(message := unpack(packed[1:], accept))
        return message
    whole, start = packed, 1  # A large body is copied only once.
    if preset := _PRESETS.get(packed[:1]):
        whole, start = zlib.decompressobj(_WINDOW_BITS, zdict=preset).decompress(packed[1:]), 0
    end = whole.index(b"\n")
    envelope, body = whole[start:end].decode(), whole[end + 1 :]
    headers, properties, delivery_info, content_type, content_encoding = _decode(envelope)
    return Message(
        body,
        headers=headers,
        properties=properties,
        delivery_info=delivery_info,
        content_type=content_type,
        content_encoding=content_encoding,
        accept=accept,
    )


class Call(NamedTuple):
    """A message's contents, in either of Celery's protocols."""

    fields: Mapping[str, Any]  # id, eta, retries and so on, with the user's own headers.
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    embed: Mapping[str, Any]  # callbacks, errbacks, chain and chord


def read_call(message: Message) -> Call:
    payload = message.payload
    if isinstance(payload, Mapping):  # Protocol 1 has everything in the body.
        fields = {"group": payload.get("taskset"), **payload, **message.headers}
        call = Call(fields, payload.get("args") or (), payload.get("kwargs") or {}, {})
    else:
        args, kwargs, embed = payload
        call = Call(message.headers, args, kwargs, embed or {})
    if "id" not in call.fields or not isinstance(call.kwargs, Mapping):
        raise ValueError("a task message needs an id, and a mapping of keyword arguments")
    return call


def read_time(app: Any, value: Any) -> float | None:
    """Read an `eta` or `expires` field as Unix time."""
    if not value:
        return None
    return float(maybe_make_aware(maybe_iso8601(value), app.timezone).timestamp())


def rank_priority(priority: Any, lowest_first: bool) -> int:
    """Return a number that is lower for the job that the broker would deliver first."""
    try:
        number = int(priority)
    except (TypeError, ValueError):
        return 0
    return min(max(number, 0), 9) if lowest_first else -min(max(number, 0), 255)


def stamp_tags(app: Any, stamps: Mapping[str, Any]) -> list[str]:
    """Return a tag for each value of each stamped header."""
    return [
        digest(ascii((app.main, header, str(value))))
        for header, values in stamps.items()
        for value in (values if isinstance(values, list | tuple) else [values])
        if value is not None
    ]


def describe(job: Job) -> tuple[str, str]:
    """Return the arguments as the producer chose to show them, without decoding the body."""
    try:
        headers = unpack(job.message).headers
        shown = [headers.get(name) or "" for name in ("argsrepr", "kwargsrepr")]
    except Exception:  # A corrupt message must not hide the jobs around it.
        return "", ""
    args, kwargs = (each if isinstance(each, str) else saferepr(each) for each in shown)
    return args, kwargs
