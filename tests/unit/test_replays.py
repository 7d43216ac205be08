"""What a replayed job's message loses."""

import pytest
from kombu import Message, serialization

from throttle.jobs.messages import pack, read_call, unpack
from throttle.jobs.replays import MARK

JSON = "application/json"
PAST = "2001-01-01T00:00:00+00:00"
LOST = {"eta": PAST, "expires": PAST, "group": "g", "group_index": 1}


def replayed(payload, headers):
    body = serialization.dumps(payload, "json")[2]
    message = Message(body, headers=headers, content_type=JSON, content_encoding="utf-8")
    first = unpack(MARK + pack(message), {JSON})
    return read_call(unpack(pack(first), {JSON}))  # The pool reads the body's bytes.


def test_it_loses_its_times_and_its_chord_and_keeps_the_rest():
    last = {"task": "b", "options": {"chord": {"task": "c"}, "group_id": "g", "task_id": "j"}}
    embed = {"chord": {"task": "c"}, "chain": [last], "callbacks": [{"task": "d"}]}
    call = replayed([[1], {}, embed], {"id": "i", "mine": 5, **LOST})
    assert call.fields == {"id": "i", "mine": 5, **dict.fromkeys(LOST)}
    assert (call.args, call.embed["chord"], call.embed["callbacks"]) == ([1], None, [{"task": "d"}])
    assert call.embed["chain"][0]["options"] == {"chord": None, "group_id": None, "task_id": "j"}


@pytest.mark.parametrize("name", [*LOST, "chord"])
def test_so_does_one_in_protocol_1(name):
    assert replayed({"id": "i", "chord": {"task": "c"}, **LOST}, {}).fields[name] is None
