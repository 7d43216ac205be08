"""Takes jobs from a Redis broker in bulk.

For each message, kombu makes a `BRPOP`, and then a transaction that marks it unacked. A script
stands in for that transaction, and costs the worker less. After a job, it also pops and marks the
jobs that the next `BRPOP`s would have brought, as far as the prefetch window has room. It stops at
any other message, so ordinary tasks come one by one, as they would without it.
"""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from kombu.transport import redis, virtual
from kombu.utils.json import dumps, loads
from kombu.utils.scheduling import priority_cycle, round_robin_cycle, sorted_cycle

logger = logging.getLogger("throttle")

MOST = 64  # Celery's loop does nothing else while it reads them.
LARGEST = 64 * 2**10  # A larger message goes kombu's way.
TAKES_TURNS = {round_robin_cycle: True, priority_cycle: False, sorted_cycle: False}

MARK = """
local unacked, index, now = KEYS[1], KEYS[2], ARGV[3]
local function mark(tag, record)
  redis.call('ZADD', index, now, tag)
  redis.call('HSET', unacked, tag, record)
end
mark(ARGV[1], ARGV[2])
"""
TAKE_MORE = """
-- The further KEYS are each queue's list for each priority, as for BRPOP.
-- Returns a queue's number and a message, for each that it has taken.
local wanted = cjson.decode(ARGV[4])
local turns, is_empty, taken = {}, {}, {}
for queue = 1, wanted.queues do turns[queue] = queue end

local function peek()
  for before = 2, #KEYS - 1, #turns do
    for turn, queue in ipairs(turns) do
      local list = KEYS[before + queue]
      local text = not is_empty[list] and redis.call('LINDEX', list, -1)
      if text then return text, list, turn end
      is_empty[list] = true
    end
  end
end

local function next_job()
  local text, list, turn = peek()
  local message = text and #text <= wanted.largest and cjson.decode(text)
  if not (message and wanted.tasks[message.headers.task]) then return end
  local tag, route = message.properties.delivery_tag, message.properties.delivery_info
  if type(tag) ~= 'string' then return end
  local ending = cjson.encode({ route.exchange, route.routing_key }):sub(2)
  return text, list, turn, tag, '[' .. text .. ',' .. ending
end

for _ = 1, wanted.most do
  -- What it cannot read is left to kombu. An error would strand the messages before it.
  local ok, text, list, turn, tag, record = pcall(next_job)
  if not (ok and text) then break end
  mark(tag, record)
  redis.call('RPOP', list)
  taken[#taken + 1] = { turns[turn], text }
  if wanted.takes_turns then table.insert(turns, (table.remove(turns, turn))) end
end
return taken
"""


def take_in_bulk(consumer: Any, is_throttled: Callable[[str], bool]) -> None:
    """Call it for each new connection. It does nothing unless the broker is Redis."""
    channel = consumer.task_consumer.channel
    if type(getattr(channel, "qos", None)) is redis.QoS:
        _Bulk(channel, is_throttled)


class _Bulk:
    def __init__(self, channel: Any, is_throttled: Callable[[str], bool]) -> None:
        self._is_throttled = is_throttled
        self._tasks: deque[str] = deque(maxlen=MOST)  # The throttled ones that came lately.
        self._channel = channel
        self._client = channel._create_client()  # kombu makes one for each call, which is slow.
        self._takes_turns = TAKES_TURNS.get(type(channel._queue_cycle))
        self._is_possible = self._takes_turns is not None  # Not in an order of the user's own.
        self._taken: deque[tuple[str, bytes]] = deque()  # Each one's queue and text.
        self._may_take = self._is_marked = False
        self._their_read, channel.handlers["BRPOP"] = channel.handlers["BRPOP"], self._read
        self._their_append, channel.qos.append = channel.qos.append, self._append

    def _read(self, **options: Any) -> Any:
        """Deliver the message that `BRPOP` has brought, and then those that were taken with it."""
        channel, self._may_take = self._channel, self._is_possible
        try:
            result = self._their_read(**options)
            self._is_marked = True
            while self._taken:
                queue, text = self._taken.popleft()
                channel._queue_cycle.rotate(queue)
                channel.connection._deliver(loads(text), queue)
            return result
        finally:
            self._may_take = self._is_marked = False
            while self._taken:  # The worker is stopping, and kombu must know what to restore.
                message = channel.Message(loads(self._taken.popleft()[1]), channel=channel)
                virtual.QoS.append(channel.qos, message, message.delivery_tag)

    def _append(self, message: Any, tag: str) -> None:
        """kombu calls this to mark a message unacked, before it hands that to Celery."""
        if self._is_marked or self._mark(message, tag):
            virtual.QoS.append(self._channel.qos, message, tag)
        else:
            self._their_append(message, tag)

    def _mark(self, message: Any, tag: str) -> bool:
        """Return whether the script has run."""
        may_take, self._may_take = self._may_take, False
        if not may_take or len(message.body or "") > LARGEST:
            return False
        channel, route = self._channel, message.delivery_info
        record = dumps([message._raw, route["exchange"], route["routing_key"]])
        script, names = MARK, [channel.unacked_key, channel.unacked_index_key]
        arguments = [tag, record, time.time()]
        most = self._room_after(message.headers.get("task"))
        queues = channel._queue_cycle.consume(len(channel.active_queues)) if most > 0 else []
        if queues:
            script += TAKE_MORE
            names += [channel._q_for_pri(x, n) for n in channel.priority_steps for x in queues]
            wanted = {"tasks": dict.fromkeys(self._tasks, True), "most": most, "largest": LARGEST}
            wanted |= {"queues": len(queues), "takes_turns": self._takes_turns}
            arguments.append(dumps(wanted))
        keys = [channel.global_keyprefix + name for name in names]  # kombu leaves EVAL's alone.
        try:
            taken = self._client.eval(script, len(keys), *keys, *arguments) or ()
        except channel.ResponseError as error:
            logger.info("Jobs come from the broker one by one, as it refuses a script: %s", error)
            self._is_possible = False
            return False
        self._taken.extend((queues[number - 1], text) for number, text in taken)
        return True

    def _room_after(self, task: object) -> int:
        """Return how many jobs to take with a message of this task."""
        if not (isinstance(task, str) and self._is_throttled(task)):
            return 0
        if task not in self._tasks:
            self._tasks.append(task)
        room = self._channel.qos.can_consume_max_estimate()
        return MOST if room is None else min(MOST, room - 1)
