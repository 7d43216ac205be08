-- Chooses a key for a job or a caller that has a `pool`, see pools.lua. From then on, it has ordinary needs.
--
-- Its `choice` has the `pool`, the `key` and its `place`, the job's `demands` on the pool, and:
--   has_misfit      some key is too small for this job
--   is_narrowed     some key may have room for others, though not for this job
--   awaits_permit   some key will have room when a running job ends, which may be at any moment
local admission = require('limits.admission')
local call = require('base.call')
local leaky_bucket = require('limits.algorithms.leaky_bucket')
local limiters = require('limits.limiters')
local pauses = require('limits.pauses')
local pools = require('limits.pools')
local quotas = require('limits.quotas')
local choosing = {}
local now, FOREVER = call.now, call.FOREVER
local TOO_SMALL_FOR_NOW, TOO_SMALL = FOREVER + 1, FOREVER + 2 -- As times, so that they lose to any wait.
local REFUSED = 2 ^ 44 -- What a refusal adds to a key's place in the order.

local function demands_on_pool(job)
  local demands = {}
  for _, demand in ipairs(job.demands) do
    demands[#demands + 1] = demand.chosen == 'pool' and demand or nil
  end
  return demands
end

-- Return the job as it would be under one key, with only the pool's rules.
local function under(job, demands, key, scope)
  return setmetatable({ needs = limiters.needs(demands, key), scope = scope or false }, { __index = job })
end

-- Return what a need's wait says of other costs, as a hint.
local function hint_of(need)
  local limiter = need.limiter
  local limit = limiter.limit
  local hint = { demand = need.demand, least = need.cost, at = now + need.wait, pace = 0, ends = limiter.changes_at }
  if limiter.algorithm.holds_permits then
    hint.at = pools.ON_RELEASE
    -- The permits of a rule that it replaces wake nothing when they come back.
    if limiter.rule.replaces and limiter.rule.replaces.ends > now then hint.demand = 0 end
  elseif string.find(limit.kind, 'bucket$') then
    if limiter.state.followed and quotas.wait(limiter, need.cost + (limit.reserve or 0)) >= need.wait then
      return hint
    end
    hint.least, hint.pace = 0, limit.burst and leaky_bucket.interval(limit) or 0
    hint.at = math.floor(hint.at - need.cost * hint.pace)
    hint.ends = math.min(hint.ends, limiter.algorithm.idle_at(limiter))
  end
  return hint
end

-- Ask one key's limiters, and note what they say. Return when to look at that key again, and if the job can
-- never fit it, the most that would.
local function ask(job, choice, place)
  local pool = choice.pool
  local trial = under(job, choice.demands, pool.keys[place])
  local costly, is_for_now = admission.too_costly(trial)
  if costly then
    local ends = costly.limiter.changes_at
    choice.has_misfit = true
    pools.note_misfit(costly.limiter.rule)
    pools.hint(pool, place, { demand = costly.demand, least = costly.cost, at = FOREVER, pace = 0, ends = ends })
    if not is_for_now then return TOO_SMALL, costly.most end
    return ends < FOREVER and ends or TOO_SMALL_FOR_NOW
  end
  local blocker = admission.blocker(trial)
  if not blocker then return now end
  local limiter = blocker.limiter
  if blocker.why == 'paused' then
    pools.hint(pool, place, { demand = 1, least = 0, at = blocker.due, pace = 0, ends = limiter.changes_at })
    return blocker.wake
  end
  for _, need in ipairs(trial.needs) do
    if need.limiter == limiter and need.wait > 0 then pools.hint(pool, place, hint_of(need)) end
  end
  pools.listen(pool, place, limiter, blocker.wake)
  choice.awaits_permit = choice.awaits_permit or limiter.algorithm.holds_permits
  return blocker.wake
end

-- Return each key's place in the order among those that have room. Those that have refused the job come last.
local function order_of(job, pool)
  local order, used, refusals = {}, pool.state.used, job.extra and job.extra.refusals
  for place = 1, #pool.keys do
    order[place] = job.pool.in_order and place or used[place]
  end
  for place, key in ipairs(refusals and pool.keys or {}) do
    order[place] = order[place] + REFUSED * ((refusals.counts[key] or 0) + (refusals.last == key and 0.5 or 0))
  end
  return order
end

local function first_of(times, order)
  local best, soonest = 1, times[1]
  for place = 2, #times do
    local time = times[place]
    if time < soonest or time == soonest and order[place] < order[best] then
      best, soonest = place, time
    end
  end
  return best
end

-- Return the place of the best key that has room, or else of the one that will have it first. No key has room
-- sooner than its hint says, so once the one that comes first has been asked, the others need not be.
local function best_place(job, choice)
  local pool, order, is_asked = choice.pool, order_of(job, choice.pool), {}
  local times
  times, choice.has_misfit, choice.awaits_permit = pools.earliest(pool, not job.is_urgent and choice.demands)
  while true do
    local place = first_of(times, order)
    if is_asked[place] then return place end
    local resumed = job.scope and select(2, pauses.holding(job.scope, pool.keys[place])) or 0
    if resumed > times[place] then
      times[place], choice.is_narrowed = resumed, true
    else
      local time, most = ask(job, choice, place)
      times[place], is_asked[place] = math.max(time, resumed), true
      if most then order[place] = -most end
    end
  end
end

local function needs_at(job, place)
  job.choice.place, job.choice.key = place, job.pool.keys[place]
  return limiters.needs(job.demands, job.choice.key)
end

-- Give a job its `choice`, and return its needs as `limiters.needs` does.
function choosing.needs(job)
  local choice = { pool = pools.get(job.pool), demands = demands_on_pool(job) }
  local place = best_place(job, choice)
  choice.is_narrowed = choice.is_narrowed or choice.has_misfit
  job.choice = choice
  return needs_at(job, place)
end

-- Return how many jobs like this one a key has room for at once, up to `most`.
local function room_for(trial, most)
  local fits, fails = 0, most + 1
  while fails - fits > 1 do
    local count = fits == 0 and 1 or math.floor((fits + fails) / 2)
    for _, need in ipairs(trial.needs) do
      need.ahead = (count - 1) * need.cost
    end
    if admission.blocker(trial) then
      fails = count
    else
      fits = count
    end
  end
  return fits
end

-- Choose again for a job that has so many like it `ahead`, which fill one key after another. Return how many of
-- them its own key must have room for first.
function choosing.choose_behind(job, ahead)
  job.needs = choosing.needs(job)
  local choice, left = job.choice, ahead
  for place, time in ipairs((pools.earliest(choice.pool, choice.demands))) do
    local key = job.pool.keys[place]
    local room = time <= now and room_for(under(job, choice.demands, key, job.scope), left + 1) or 0
    if room > left then
      job.needs = needs_at(job, place)
      return left
    end
    left = left - room
  end
  return ahead
end

local function could_try(job, key, time)
  local trial = under(job, demands_on_pool(job), key)
  if select(2, pauses.ends(job.scope, key)) > time then return false end
  for _, need in ipairs(trial.needs) do
    if select(2, pauses.ends(need.limiter.scope, key)) > time then return false end
  end
  return not admission.too_costly(trial)
end

-- A key has refused a job, which may try it again at `time`. Return whether that ends a pass over the pool: all
-- keys have now refused it, but for those that it does not fit, or that are paused for longer.
--
-- The job's `extra.refusals` has the `last` key that refused it, and by key the `counts` of those refusals
-- that are in no finished pass. One that has only slowed an adaptive rule is not `is_counted`.
function choosing.refused(job, key, time, is_counted)
  local counts = job.extra.refusals and job.extra.refusals.counts or {}
  job.extra.refusals = { last = key, counts = counts }
  if not is_counted then return false end
  counts[key] = (counts[key] or 0) + 1
  for _, other in ipairs(job.pool.keys) do
    if not counts[other] and could_try(job, other, time) then return false end
  end
  for each, count in pairs(counts) do
    counts[each] = count > 1 and count - 1 or nil
  end
  return true
end

return choosing
