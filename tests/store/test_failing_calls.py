"""A call that fails half-way changes nothing, and says where it failed."""

import threading
from functools import partial
from math import inf

import pytest
import redis

from tests.store.shard_stories import KEYS, ShardStory
from tests.store.stories import Story
from tests.support.world import World
from throttle import AnyOf, Shard, SlidingLog, StoreUnavailable, Unique
from throttle.rules.quotas import Quota
from throttle.store.admin import hiding, integrity, tags
from throttle.store.connection import linker
from throttle.store.connection.clients import ServerClient
from throttle.store.permits import follow_job, regrant_job
from throttle.store.retries import await_retry
from throttle.store.spends import Lease, save_checkpoint, share_of
from throttle.store.wire.failures import Failure, Keeping
from throttle.store.wire.manifests import successions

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
return all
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
        before, number = set(digest()), 0
        while True:
            number += 1 + number // 40  # Past 40, a call repeats what it has done for one job.
            try:
                return evalsha(client, sha, count, *args, number)
            except redis.ResponseError as error:
                if "sabotage" not in str(error):
                    raise
            assert set(digest()) == before, f"after command {number} of {name}"

    def alone(*args):
        with lock:  # Shards are read side by side.
            return fail_each_command(*args)

    monkeypatch.setattr(ServerClient, "evalsha", alone)
    return tries


def call_from_a_running_job(world):
    """A story makes these calls only by chance."""
    world.task("send", SlidingLog("4/10s", name="rate"), unique=Unique(until="finished"))
    job = world.send("send", duration=inf)
    lease = world.store, job.worker.session.id, job.token
    regrant_job(*lease, job.task)
    follow_job(*lease, "rate", [Quota(1, 2)])
    world.settle(job, "rate", 2)
    share_of(world.store, Lease(*lease[1:]), ["rate"])
    save_checkpoint(world.store, Lease(*lease[1:]), "2")
    await_retry(*lease, job.id, 1)
    caller = world.caller(SlidingLog("1/h", key=AnyOf("us", "eu"), name="pool"))
    caller.ask(0, 0)
    caller.give_up()
    assert world.faults() == []


def give_up_and_replay(world):
    """The third job is over the cap."""
    world.worker.session.keeping = Keeping(most=2)
    world.task("send", SlidingLog("9/10s", key="user"))
    for job in world.send_each("send", [{"duration": inf}] * 3):
        world.finish(job, "failed", failure=Failure("rejected", "No"))
    newest, _ = world.throttler.failed()
    assert integrity.repair(world.store) == 0
    assert world.throttler.forget(task_ids=[newest.task_id]) == world.control("replay") == 1
    assert (len(world.run(1)), world.faults()) == (1, [])
    world.control("set_limit", "send", "5/10s", key="ann")


@pytest.mark.timeout(600)
def test_each_command_of_each_call_may_fail(fresh_redis, sabotaged):
    for seed in range(4):
        fresh_redis.client.flushall()
        story = Story(fresh_redis.url, seed, most_jobs=40)
        for _ in range(50):
            story.step()
        assert story.faults() == []
        assert integrity.repair(story.store) == 0
        assert story.throttler.migrate() == []
        hiding.hide(story.store, ["rule|r0"])
        hiding.name_limiters(story.store, ["r0"], {"r0": "ann"})
        tags.held_tags(story.throttler._connection.stores, ["t"])
        successions(story.store, story._manifest(story.worker))
        story.end()
        assert story.unfinished() == []
    fresh_redis.client.flushall()
    call_from_a_running_job(World(fresh_redis.url))
    fresh_redis.client.flushall()
    give_up_and_replay(World(fresh_redis.url))
    fresh_redis.client.flushall()
    moving = ShardStory(fresh_redis.url, 0, partial(SlidingLog, "4/10s"))
    for shard, selector in [(Shard("a", ways=2), "team"), (None, "user")]:
        for key in KEYS * 2:
            moving.send(key)
        moving.sweep(2)
        moving.throttler.override("rate", "5/10s", key="ann", duration=100)
        moving.throttler.pause("send", key="bob", duration=5)
        moving.deploy(shard, selector)
        moving.drain()
    moving.retire_old_shards()
    assert (sorted(moving.started), moving.faults()) == (list(moving.sent), [])
    assert set(linker.call_names()) - set(sabotaged) == set()


def test_an_error_in_the_lua_is_reported_as_our_bug(make_world, shared_redis, monkeypatch):
    world = make_world()
    world.task("send", "1/s")
    head = "function pauses.set(scope, key, time)"
    patch_script(monkeypatch, shared_redis, head, f"{head} time = #time")
    line = (linker.LUA / "limits/pauses.lua").read_text().splitlines().index(head) + 1
    with pytest.raises(StoreUnavailable, match="a bug in celery-throttler") as caught:
        world.control("pause", "send")
    assert f"at throttle/store/lua/limits/pauses.lua:{line}, called from" in str(caught.value)
    assert world.faults() == []
    assert world.send("send").starts
