-- What an unenforced rule would have done.
--
-- The limiter's `state.shadow` is an imagined queue. For a rate, it is a second `state` that is
-- charged when each job would have started, `at` being the latest such time. For Concurrency, that
-- time is known only once the jobs ahead have ended: they wait in `queue`, and then count as `busy`.
--
-- A job whose permit is refunded comes again, and must not be measured twice. Under a rate it keeps
-- its imagined start, and `paid` is the cost of such jobs. Under Concurrency it joins the queue anew,
-- and `counted` is how many of them have been counted as held.
--
-- The sorted set `would_hold:<rule>` counts by key the jobs that would have waited.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local effective = require('limits.effective')
local gauges = require('base.gauges')
local limiters = require('limits.limiters')
local sliding_window = require('limits.algorithms.sliding_window')
local shadow = {}
local now = call.now
local MOST_KEYS, MOST_QUEUED = 1000, 200

function shadow.keys_key(name)
  return call.prefix .. 'would_hold:' .. name
end

local function count_held(limiter)
  counters.add(limiter.rule.name, 'would_hold', 1)
  if limiter.key == call.ALL then return end
  local key = shadow.keys_key(limiter.rule.name)
  local old = redis.call('ZSCORE', key, limiter.key)
  if not old and redis.call('ZCARD', key) >= MOST_KEYS then
    db.zset(key, redis.call('ZRANGE', key, '0', '0')[1], false)
  end
  db.zset(key, limiter.key, (old or 0) + 1, old)
  db.expire(key, counters.HISTORY_MINUTES * 60000)
end

-- It begins from what has really been spent, and afresh whenever enforcement is switched.
local function imagined(limiter)
  local state, switch = limiter.state, limiter.rule.enforce or nil
  if not state.shadow or state.shadow.switch ~= switch then
    state.shadow = nil
    local own = { switch = switch, at = now, queue = {}, busy = {}, state = cmsgpack.unpack(cmsgpack.pack(state)) }
    if limiter.algorithm.as_parts then own.state = { parts = limiter.algorithm.as_parts(limiter) } end
    state.shadow = own
  end
  return state.shadow
end

local function start_by_rate(limiter, own, cost)
  if own.paid and own.paid >= cost - 1e-9 then
    own.paid = own.paid > cost + 1e-9 and own.paid - cost or nil
    return
  end
  local twin = setmetatable({ state = own.state, now = math.max(now, own.at) }, { __index = limiter })
  twin.limit = effective.limit_at(limiter, twin.now)
  local wait, charge = limiter.algorithm.wait, limiter.algorithm.charge
  if limiter.algorithm.as_parts then
    wait, charge, twin.parts = sliding_window.wait, sliding_window.charge, 200
  end
  if limiter.algorithm.resize then limiter.algorithm.resize(twin) end
  local reserve = twin.limit.reserve or 0
  twin.now = twin.now + wait(twin, math.min(cost, limiter.algorithm.size(twin.limit) - reserve), reserve)
  charge(twin, cost, twin.now, twin.now)
  own.at, limiter.state.kept_until = twin.now, twin.now + limiter.limit.period
  if twin.now > now then
    count_held(limiter)
    gauges.would_wait(limiter.rule.name, twin.now - now)
  end
end

-- Return when a job would start under Concurrency, after those that are busy.
local function next_room(limiter, own, job)
  local time, used = math.max(own.at, job.arrived_at), 0
  for _, each in ipairs(own.busy) do
    used = used + each.cost
  end
  local room = limiter.limit.count - (limiter.limit.reserve or 0) - job.cost + 1e-9
  while own.busy[1] and (used > room or own.busy[1].ends <= time) do
    local ended = table.remove(own.busy, 1)
    time, used = math.max(time, ended.ends), used - ended.cost
  end
  return time
end

local function start_queued(limiter, own)
  while own.queue[1] and (own.queue[1].length or #own.queue > MOST_QUEUED) do
    local job = table.remove(own.queue, 1)
    own.at = next_room(limiter, own, job)
    local busy, place = { ends = own.at + (job.length or now - job.arrived_at), cost = job.cost }, #own.busy + 1
    while place > 1 and own.busy[place - 1].ends > busy.ends do
      place = place - 1
    end
    table.insert(own.busy, place, busy)
    limiter.state.kept_until = math.max(limiter.state.kept_until or 0, busy.ends)
    if own.at > job.arrived_at then gauges.would_wait(limiter.rule.name, own.at - job.arrived_at) end
  end
end

-- A job is starting.
function shadow.start(limiter, cost)
  if limiter.limit.is_unlimited then return end
  local own = imagined(limiter)
  if not limiter.algorithm.holds_permits then return start_by_rate(limiter, own, cost) end
  local used = cost + (limiter.limit.reserve or 0)
  for _, each in ipairs(own.queue) do
    used = used + (each.length and 0 or each.cost)
  end
  for _, each in ipairs(own.busy) do
    used = used + (each.ends > now and each.cost or 0)
  end
  local is_held = own.at > now or used > limiter.limit.count + 1e-9
  if own.counted then
    own.counted = own.counted > 1 and own.counted - 1 or nil
  elseif is_held then
    count_held(limiter)
  end
  own.queue[#own.queue + 1] = { id = limiter.state.spent, arrived_at = now, cost = cost, is_held = is_held or nil }
  start_queued(limiter, own)
end

-- A job with a Concurrency permit has ended.
function shadow.finish(limiter, charge)
  local own = limiter.state.shadow
  for _, job in ipairs(own.queue) do
    if job.id == charge.spent then job.length = now - job.arrived_at end
  end
  start_queued(limiter, own)
  limiters.touch(limiter)
end

-- A job did not start after all.
function shadow.refund(limiter, charge)
  local own = limiter.state.shadow
  if not limiter.algorithm.holds_permits then own.paid = (own.paid or 0) + charge.cost end
  for place, job in ipairs(own.queue) do
    if job.id == charge.spent then
      table.remove(own.queue, place)
      if job.is_held then own.counted = (own.counted or 0) + 1 end
      break
    end
  end
  limiters.touch(limiter)
end

-- A job's cost has been settled.
function shadow.adjust(limiter, change)
  local own = limiter.state.shadow
  if limiter.algorithm.holds_permits then return end
  local twin = setmetatable({ state = own.state, now = math.max(now, own.at) }, { __index = limiter })
  local adjust = limiter.algorithm.as_parts and sliding_window.adjust or limiter.algorithm.adjust
  adjust(twin, change, own.at)
end

return shadow
