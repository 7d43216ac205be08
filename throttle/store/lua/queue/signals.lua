-- `limit_reached` and `limit_cleared`. Each waits in the list `signals:<queue>` for one worker to send it.
-- The limiter's state says whether it `is_reached`, and when it last was (`reached_at`).
-- Under Host() or AnyOf, all keys wait for one backlog, and the set `reached:<rule>` has those to be cleared.
local call = require('base.call')
local depth = require('queue.depth')
local limiters = require('limits.limiters')
local lists = require('base.lists')
local notifier = require('queue.notifier')
local sets = require('base.sets')
local timers = require('base.timers')
local signals = {}
local QUIET = 10 * call.SECOND
local MOST_KEPT, MOST_KEYS = 10000, 64

local function send(name, limiter, queue)
  lists.push(call.prefix .. 'signals:' .. queue, cmsgpack.pack(name, limiter.rule.name, limiter.key), MOST_KEPT)
  signals.is_pending = true
  limiters.touch(limiter)
end

local function reached_key(rule)
  return call.prefix .. 'reached:' .. rule
end

-- A backlog may also end unseen, as when a deploy takes Host() or AnyOf off the rule.
local function look_again(rule, queue, time)
  timers.set('hosts', rule .. ' ' .. queue, time)
end

-- The limiter makes a job wait.
function signals.reached(limiter, queue, is_chosen)
  local state = limiter.state
  if (state.reached_at or 0) + QUIET > call.now then return end
  state.is_reached, state.reached_at = true, call.now
  state.kept_until = math.max(state.kept_until or 0, call.now + QUIET)
  if is_chosen then
    look_again(limiter.rule.name, queue, call.now + QUIET)
    -- An idle key's state may have expired since it said so.
    if not sets.add(reached_key(limiter.rule.name), limiter.key) then return limiters.touch(limiter) end
  end
  send('limit_reached', limiter, queue)
end

local function clear(limiter, queue)
  limiter.state.is_reached = nil
  send('limit_cleared', limiter, queue)
  notifier.notify(queue, call.now)
end

-- If no job waits for a rule whose keys are chosen, clear those. A timer goes on if they are many.
function signals.clear_chosen(rule, queue)
  local keys = redis.call('SRANDMEMBER', reached_key(rule), MOST_KEYS)
  if not keys[1] then return end
  if depth.of_key('waiting', rule, call.ALL) > 0 then return look_again(rule, queue, call.now + QUIET) end
  for _, key in ipairs(keys) do
    sets.remove(reached_key(rule), key)
    local limiter = limiters.get(rule, key)
    if limiter then clear(limiter, queue) end
  end
  if #keys == MOST_KEYS then return look_again(rule, queue, call.now) end
  timers.clear('hosts', rule .. ' ' .. queue)
end

-- A job has left, and was the last that is due in its line. Some limiter of its may have none left.
function signals.after_last(job)
  for _, demand in ipairs((job.lane.per_host or job.pool) and job.demands or {}) do
    if demand.chosen then signals.clear_chosen(demand.rule, job.lane.queue) end
  end
  for _, need in ipairs(job.needs) do
    local limiter = need.limiter
    if limiter.state.is_reached and depth.read('waiting', need) == 0 then
      if need.chosen then sets.remove(reached_key(limiter.rule.name), limiter.key) end
      clear(limiter, job.lane.queue)
    end
  end
end

-- Add up to `most` of a queue's signals to `found`, as {name, rule, key}. Return whether that was all.
function signals.take(queue, found, most)
  while #found < most do
    local packed = lists.pop(call.prefix .. 'signals:' .. queue)
    if not packed then return true end
    found[#found + 1] = { cmsgpack.unpack(packed) }
  end
  return false
end

return signals
