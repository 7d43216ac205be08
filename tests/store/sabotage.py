"""Ways to make the script fail."""

import threading

import pytest
import redis

from throttle.store.connection import linker
from throttle.store.connection.clients import ServerClient

# The last argument says which of the call's commands is to fail.
SABOTAGE = (
    "local real, left = redis, tonumber(ARGV[#ARGV]) "
    "local redis = setmetatable({call = function(...) left = left - 1 "
    "if left == 0 then error('sabotage') end return real.call(...) end}, {__index = real}) "
)
# The keys of lua/queue/notifier.lua are only hints.
DIGEST = """
local read = {string = {'GET'}, hash = {'HGETALL'}, set = {'SMEMBERS'}, list = {'LRANGE', 0, -1},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}}
local all = {}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local kind = redis.call('TYPE', key).ok
  local found = redis.call(read[kind][1], key, unpack(read[kind], 2))
  if kind == 'hash' then
    local entries = {}
    for i = 1, #found, 2 do
      local is_zero_counter = (key:find(':rule:') or key:find(':history:')) and found[i + 1] == '0'
      if not is_zero_counter then entries[#entries + 1] = found[i] .. '=' .. found[i + 1] end
    end
    found = entries
  end
  if kind == 'hash' or kind == 'set' then table.sort(found) end
  if not (key:find(':idle:') or key:find(':told$')) then
    local packed = cmsgpack.pack(found, redis.call('PEXPIRETIME', key))
    all[#all + 1] = key .. ' ' .. redis.sha1hex(packed)
  end
end
return table.concat(all, '\\n')
"""


def patch_script(monkeypatch, server, right, wrong):
    script = linker.assemble(False)
    assert right in script.text
    text = script.text.replace(right, wrong, 1)
    patched = script._replace(text=text, sha=server.client.script_load(text))
    monkeypatch.setattr(linker, "assemble", lambda _: patched)


@pytest.fixture
def sabotaged(monkeypatch, fresh_redis):
    """Each call is tried with its first command failing, then its second, until it succeeds.

    That is done for the first few calls of each name, and then for every tenth.
    """
    patch_script(monkeypatch, fresh_redis, "local modules,", f"{SABOTAGE}local modules,")
    patch_script(monkeypatch, fresh_redis, "if succeeded then", "left = -1 if succeeded then")
    evalsha, digest = ServerClient.evalsha, fresh_redis.client.register_script(DIGEST)
    tries, lock = {}, threading.Lock()

    def fail_each_command(client, sha, count, *args):
        name = args[2].rpartition(".")[2]
        tries[name] = tries.get(name, 0) + 1
        if tries[name] > 8 and tries[name] % 10:
            return evalsha(client, sha, count, *args, -1)
        before, number = set(digest().splitlines()), 0
        while True:
            number += 1 + number // 40  # Past 40, a call repeats what it has done for one job.
            try:
                return evalsha(client, sha, count, *args, number)
            except redis.ResponseError as error:
                if "sabotage" not in str(error):
                    raise
            assert set(digest().splitlines()) == before, f"after command {number} of {name}"

    def alone(*args):
        with lock:  # Shards are read side by side.
            return fail_each_command(*args)

    monkeypatch.setattr(ServerClient, "evalsha", alone)
    return tries
