"""Records script calls made on a passed-in clock, and replays them in one pipeline.

Redis then works without a pause and with warm caches, and no client competes with it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from benchmarks.bench import Bench
from benchmarks.meters import redis_cpu, scripts
from harness.redis_server import RedisServer
from throttle.store.connection.address import Address

Command = tuple[Any, ...]


@dataclass
class Recording:
    scripts: list[Command] = field(default_factory=list)
    calls: list[Command] = field(default_factory=list)
    first_measured: int = 0
    reply_bytes: int = 0  # Of the measured calls. A replay that went another way has other replies.
    starts: int = 0
    due: int = 0  # The starts that the rules allowed.

    def begin(self) -> None:
        """What came before only sets the store up."""
        self.first_measured, self.reply_bytes = len(self.calls), 0


class Replayed(NamedTuple):
    micros: float  # Of Redis's CPU time.
    calls: int
    commands: int


def _size(reply: Any) -> int:
    return sum(map(_size, reply)) if isinstance(reply, list) else len(str(reply))


@contextmanager
def _recorded() -> Iterator[Recording]:
    recording, connect = Recording(), Address.connect

    def connect_and_listen(address: Address) -> Any:
        client: Any = connect(address)
        evalsha, script_load = client.evalsha, client.script_load

        def call(*arguments: Any, **options: Any) -> Any:
            reply = evalsha(*arguments, **options)
            recording.calls.append(("EVALSHA", *arguments))
            recording.reply_bytes += _size(reply)
            return reply

        def load(text: str) -> Any:
            recording.scripts.append(("SCRIPT LOAD", text))
            return script_load(text)

        client.evalsha, client.script_load = call, load
        return client

    with patch.object(Address, "connect", connect_and_listen):
        yield recording


Scene = Callable[[Bench, Recording], None]


def record(bench: Bench, scene: Scene) -> Recording:
    with Bench(bench.quick) as own, _recorded() as recording:
        scene(own, recording)
    if len(recording.calls) == recording.first_measured:
        raise RuntimeError("No script call was recorded.")
    return recording


def _send(server: RedisServer, commands: list[Command]) -> list[Any]:
    pipeline = server.client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return pipeline.execute()


def _replay(server: RedisServer, recording: Recording) -> Replayed:
    measured = recording.calls[recording.first_measured :]
    with server.client.pubsub() as listener:  # A worker that nobody listens for is passed over.
        listener.psubscribe("*")
        listener.get_message(timeout=10)
        server.client.flushall()
        _send(server, [*recording.scripts, *recording.calls[: recording.first_measured]])
        before, cpu = scripts(server), redis_cpu(server)
        replies = _send(server, measured)
        micros, made = (redis_cpu(server) - cpu) * 1e6, scripts(server).since(before)
    if abs(_size(replies) - recording.reply_bytes) > recording.reply_bytes / 100:
        raise RuntimeError("The replay did not get the replies that were recorded.")
    return Replayed(micros, made.calls, made.commands - made.calls)


def player(bench: Bench, recording: Recording) -> Callable[[], Replayed]:
    return partial(_replay, bench.redis(), recording)
