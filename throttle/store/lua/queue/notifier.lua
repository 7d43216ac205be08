-- Tells workers when to come, one at a time.
--
-- Workers with the same manifest can stand in for each other. Those with a free slot queue up in
-- `idle:<manifest>`, and only the first is told when the next job is due. `told` has, for each
-- manifest, that worker and the time that it was told. These keys are only hints, since every worker
-- also polls now and then, so a call that fails does not undo them.
local call = require('base.call')
local notifier = {}
local run, prefix = redis.call, call.prefix
local told_key = prefix .. 'told'
local OVERDUE = 100000
local PUBLISH = call.is_shard and 'SPUBLISH' or 'PUBLISH' -- A Cluster sends the latter to every node.
local pending, settled

function notifier.idle_key(manifest)
  return prefix .. 'idle:' .. manifest
end

local function last_told(manifest)
  local packed = run('HGET', told_key, manifest)
  if packed then return cmsgpack.unpack(packed) end
end

-- Return whether the worker is listening.
local function publish(worker, time)
  return redis.pcall(PUBLISH, prefix .. 'notify:' .. worker, call.delay(time) or 'inf') ~= 0
end

-- Call a worker out of turn. Return whether it is listening.
function notifier.call_now(worker)
  return publish(worker, call.now)
end

-- Tell the first idle worker that hears us to come at `time`. The `caller` needs no message.
local function tell(manifest, time, caller, told, told_time)
  local idle = notifier.idle_key(manifest)
  while true do
    local first = run('ZRANGE', idle, '0', '0')[1]
    if not first then
      if told then run('HDEL', told_key, manifest) end
      return
    end
    if first == told and time == told_time then return first end
    if first == caller or (time >= call.FOREVER and first ~= told) or publish(first, time) then
      run('HSET', told_key, manifest, cmsgpack.pack(first, time))
      return first
    end
    run('ZREM', idle, first)
  end
end

local function send()
  local soonest = {}
  for queue, time in pairs(pending) do
    for _, manifest in ipairs(run('SMEMBERS', prefix .. 'consumers:' .. queue)) do
      soonest[manifest] = math.min(time, soonest[manifest] or time)
    end
  end
  pending = nil
  for manifest, time in pairs(soonest) do
    if manifest ~= settled then
      local told, told_time = last_told(manifest)
      tell(manifest, math.min(time, told_time or time), nil, told, told_time)
    end
  end
end

-- A job on this queue may be able to start at `time`.
function notifier.notify(queue, time)
  if not pending then
    pending = {}
    call.at_exit(send)
  end
  pending[queue] = math.min(time, pending[queue] or time)
end

-- A worker has just polled, and knows that the next thing is due at `time`.
-- Return its place among the idle workers (0 is first), or nil if it has no free slot.
function notifier.after_poll(manifest, worker, time, has_slot, had_turn)
  local idle = notifier.idle_key(manifest)
  settled = manifest
  if not has_slot and run('EXISTS', idle, told_key) == 0 then return nil end -- All workers are busy.
  local told, told_time = last_told(manifest)
  if told and told ~= worker and told_time < call.now - OVERDUE then run('ZREM', idle, told) end
  if has_slot then
    run('ZADD', idle, had_turn and 'GT' or 'NX', call.integer(call.new_ticket()), worker)
  else
    run('ZREM', idle, worker)
  end
  local first = tell(manifest, time, worker, told, told_time)
  return has_slot and (first == worker and 0 or run('ZRANK', idle, worker)) or nil
end

-- A worker has gone. Whoever is next is told what it knew.
function notifier.leave(manifest, worker)
  run('ZREM', notifier.idle_key(manifest), worker)
  local told, told_time = last_told(manifest)
  if told == worker then tell(manifest, told_time, nil, told, told_time) end
end

return notifier
