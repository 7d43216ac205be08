-- Has blocked work looked at again, when what blocked it may have gone.
local blocked_lanes = require('queue.blocked_lanes')
local blocked_lines = require('queue.blocked_lines')
local call = require('base.call')
local lanes = require('queue.lanes')
local limiters = require('limits.limiters')
local notifier = require('queue.notifier')
local pools = require('limits.pools')
local schedule = require('queue.schedule')
local wakes = {}

-- A lane has a new ready line. That changes nothing while all of its lines wait for one limiter,
-- unless the lane `has_new_front`: another first job, which may fit or rank better.
function wakes.lane(lane, has_new_front)
  if lane.waits_on and not has_new_front and blocked_lanes.has_no_key(lane.waits_on) then return end
  if lane.waits_on then blocked_lanes.leave(lane) end
  schedule.set(lane.queue, lane.id, lane.held > 0 and schedule.UNRANKED)
  notifier.notify(lane.queue, call.now)
end

-- Lanes in the limiter's blocked sets of these `queues` wake their lines when their turn comes.
local function wake_lines(limiter, queues)
  local keys = { call.prefix .. 'lanes:' .. limiter.rule.name }
  for i, queue in ipairs(queues) do
    keys[i + 1] = blocked_lanes.key(queue, limiter.id)
  end
  for _, id in ipairs(redis.call('ZDIFF', #keys, unpack(keys))) do
    if blocked_lines.waits_for(id, limiter.id) then
      local lane = lanes.get(id) or call.damaged('a lane is missing')
      blocked_lines.wake(lane, limiter.id)
      wakes.lane(lane)
    end
  end
end

-- Lanes that are blocked on one machine stay ready for the others, so only its workers need telling.
-- Return whether there are any.
local function wake_host(limiter)
  local queues = redis.call('SMEMBERS', blocked_lanes.queues_key(blocked_lanes.of_any_host(limiter)))
  for _, queue in ipairs(queues) do
    notifier.notify(queue, call.now)
  end
  return queues[1] ~= nil
end

-- Have the first lane of a blocked set looked at, on each queue that has such a set. Return those queues.
local function wake_set(name)
  local queues = redis.call('SMEMBERS', blocked_lanes.queues_key(name))
  for _, queue in ipairs(queues) do
    schedule.set(queue, name, schedule.UNRANKED)
    notifier.notify(queue, call.now)
  end
  return queues
end

-- Wake what waits for the limiters that `limiters.wake` was called for.
function wakes.flush()
  while limiters.woken[1] do
    local limiter = table.remove(limiters.woken)
    local queues = wake_set(limiter.id)
    limiter.is_woken = false
    if limiter.state.pools then
      for _, name in ipairs(pools.wake(limiter)) do
        wake_set(name)
      end
    end
    if limiter.key ~= call.ALL and not (limiter.key == call.input.host and wake_host(limiter)) then
      wake_lines(limiter, queues)
    end
  end
end

return wakes
