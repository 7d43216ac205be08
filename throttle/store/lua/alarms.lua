-- Wakes workers, one at a time.
--
-- Workers with the same manifest can stand in for each other. Those with a free slot queue up in
-- `idle:<manifest>`, and only the first is on watch: it alone is told when the next job is due.
-- `watches` has, for each manifest, that worker and the time that it was given.
local alarms = {}
local watches = prefix .. 'watches'
local pending, settled = {}, nil
local OVERDUE = 100000

function alarms.idle_key(manifest)
  return prefix .. 'idle:' .. manifest
end

local function read_watch(manifest)
  local packed = run('HGET', watches, manifest)
  if packed then return cmsgpack.unpack(packed) end
end

-- Tell the first idle worker that hears us to come at `time`. The `caller` needs no message.
local function post(manifest, time, caller, watcher, planned)
  local idle = alarms.idle_key(manifest)
  while true do
    local first = run('ZRANGE', idle, '0', '0')[1]
    if not first then
      if watcher then run('HDEL', watches, manifest) end
      return
    end
    if first ~= caller and first == watcher and planned <= time then return end
    if first == caller or time >= FOREVER
      or redis.pcall('PUBLISH', prefix .. 'alarm:' .. first, delay(time)) ~= 0 then
      if first ~= watcher or time ~= planned then run('HSET', watches, manifest, cmsgpack.pack(first, time)) end
      return
    end
    run('ZREM', idle, first)
  end
end

at_exit(function()
  local soonest = {}
  for queue, time in pairs(pending) do
    for _, manifest in ipairs(run('SMEMBERS', prefix .. 'consumers:' .. queue)) do
      soonest[manifest] = math.min(time, soonest[manifest] or FOREVER)
    end
  end
  for manifest, time in pairs(soonest) do
    if manifest ~= settled then
      local watcher, planned = read_watch(manifest)
      post(manifest, math.min(time, planned or FOREVER), nil, watcher, planned)
    end
  end
end)

-- A job on this queue may be able to start at `time`.
function alarms.set(queue, time)
  if time < (pending[queue] or FOREVER) then pending[queue] = time end
end

-- A worker has just seen all of its lanes, and knows that the next thing is due at `time`.
-- Return its place among the idle workers (0 is on watch), or nil if it has no free slot.
function alarms.take_watch(manifest, worker, time, has_slot, had_turn)
  local idle = alarms.idle_key(manifest)
  local watcher, planned = read_watch(manifest)
  if watcher and watcher ~= worker and planned < now - OVERDUE then run('ZREM', idle, watcher) end
  if not has_slot then
    run('ZREM', idle, worker)
  else
    run('ZADD', idle, had_turn and 'GT' or 'NX', new_ticket(), worker)
  end
  post(manifest, time, worker, watcher, planned)
  settled = manifest
  return has_slot and run('ZRANK', idle, worker) or nil
end

-- A worker has gone. Whoever is next takes its watch.
function alarms.leave(manifest, worker)
  run('ZREM', alarms.idle_key(manifest), worker)
  local watcher, planned = read_watch(manifest)
  if watcher == worker then post(manifest, planned, nil, watcher, planned) end
end

return alarms
