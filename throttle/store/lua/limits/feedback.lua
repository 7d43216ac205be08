-- The one way in which what the downstream said reaches a rule: `observe`.
--
-- An outcome has a `kind`, and the `started_at` and `cost` of its job:
--   good, strained   the job succeeded; or it was slow, or met an error that its rule lists
--   refused          a RetryAfter, with its `cause` and its `pause`, which `is_guess` if no delay was
--                    given, and which `stops_limiter` unless only the job is to wait
--   quota            the provider says what is left of its `quotas`, see quotas.lua
--
-- The sorted set `backoffs:<rule>` has the ends of those pauses that RetryAfter set.
local adapt = require('limits.adapt')
local call = require('base.call')
local carry_over = require('limits.carry_over')
local db = require('base.db')
local failing = require('limits.failing')
local limiters = require('limits.limiters')
local pauses = require('limits.pauses')
local quotas = require('limits.quotas')
local rules = require('limits.rules')
local warm_up = require('limits.warm_up')
local feedback = {}
local now = call.now

local function is_adaptive(limiter)
  return limiter.rule.declared.floor and not limiter.limit.is_unlimited
end

local function pause(limiter, outcome)
  local ends = now + outcome.pause
  if ends > select(2, pauses.ends(limiter.scope, limiter.key)) then
    pauses.set(limiter.scope, limiter.key, ends)
    db.zset(call.prefix .. 'backoffs:' .. limiter.rule.name, limiter.key, call.integer(ends))
  end
  if limiter.algorithm.drain then limiter.algorithm.drain(limiter, outcome.cost, ends) end
  if limiter.rule.declared.warm_up and ends > now then warm_up.note_key_pause(limiter, ends) end
  local name = carry_over.successor(limiter.rule) -- A deploy may have come while the job ran.
  local successor = name and limiters.get(name, limiter.key)
  if successor and successor.rule.replaces and successor.rule.replaces.at >= outcome.started_at then
    pause(successor, outcome)
    failing.refused(successor, outcome)
    limiters.touch(successor)
  end
end

local function follow(limiter, outcome)
  if limiter.algorithm.holds_permits then return end
  for _, report in ipairs(outcome.quotas) do
    -- It may reset sooner than the last reply said.
    if quotas.follow(limiter, report, outcome) then limiters.wake(limiter) end
  end
end

-- Return true if the limiter answered a refusal by slowing down, and can slow further. A stray does
-- not slow it, so a job that alone is always refused still runs out of deliveries.
function feedback.observe(limiter, outcome)
  local can_slow, is_stray = false, false
  if outcome.kind == 'quota' then
    follow(limiter, outcome)
  elseif is_adaptive(limiter) then
    local before, heard = limiter.limit.count, outcome
    if outcome.is_guess or outcome.pause and not outcome.stops_limiter then
      heard = { kind = outcome.kind, started_at = outcome.started_at, cost = outcome.cost }
    end
    can_slow, is_stray = adapt.observe(limiter, heard)
    can_slow = can_slow and limiter.is_enforced
    limiters.update(limiter)
    if limiter.limit.count > before then limiters.wake(limiter) end
  end
  if outcome.kind == 'refused' then failing.refused(limiter, outcome) end
  if outcome.stops_limiter and not (can_slow and outcome.is_guess) then pause(limiter, outcome) end
  limiters.touch(limiter)
  return can_slow and not is_stray
end

local function as_set(names)
  local set = {}
  for _, name in ipairs(names or {}) do
    set[name] = true
  end
  return set
end

-- A job has succeeded or got further, so the downstream does not refuse everything.
function feedback.advanced(grant)
  for _, charge in ipairs(grant.charges) do
    local limiter = charge.is_failing and limiters.get(charge.rule, charge.key)
    if limiter then
      limiter.state.failing = nil
      limiters.touch(limiter)
    end
  end
end

-- A job or caller has ended. `strained` names the rules for which that was a sign of overload.
function feedback.ended(grant, has_succeeded, strained)
  if has_succeeded then feedback.advanced(grant) end
  strained = as_set(strained)
  for _, charge in ipairs(grant.charges) do
    local declared = rules.get(charge.rule).declared
    local kind = strained[charge.rule] and 'strained' or has_succeeded and 'good'
    if kind and declared and declared.floor then
      feedback.observe(
        limiters.get(charge.rule, charge.key),
        { kind = kind, started_at = grant.time, cost = charge.cost }
      )
    end
  end
end

-- Without names, a RetryAfter is for the limiters of the job's pool if it has one. Of those or else of all, it is
-- for the adaptive ones if there are any, and among those for the keyed ones, so that one dead host never stops
-- a shared rule.
local function choose(grant, names)
  local wanted, chosen, best = names and as_set(names), {}, 0
  for _, charge in ipairs(grant.charges) do
    local limiter = (not wanted or wanted[charge.rule]) and limiters.get(charge.rule, charge.key)
    if limiter then
      local grade = not wanted and is_adaptive(limiter) and (limiter.key ~= call.ALL and 2 or 1) or 0
      if not wanted and grant.pooled and grant.pooled[charge.rule] then grade = grade + 3 end
      if grade > best then
        chosen, best = {}, grade
      end
      if grade == best then chosen[#chosen + 1] = { limiter = limiter, cost = charge.cost } end
    end
  end
  return chosen
end

-- Pass on a RetryAfter: {duration, rules, is_guess, loses_place, cause}. Return whether the job itself
-- must wait, whether its return counts as a delivery, and if only one key of its pool has been stopped, that key.
function feedback.refused(grant, request)
  local chosen = choose(grant, request.rules)
  local must_wait = request.loses_place or #chosen == 0
  local is_counted, may_go_on = must_wait, grant.pooled and not must_wait
  for _, each in ipairs(chosen) do
    may_go_on = may_go_on and grant.pooled[each.limiter.rule.name]
    local is_slowing = feedback.observe(each.limiter, {
      kind = 'refused',
      started_at = grant.time,
      cost = each.cost,
      pause = request.duration,
      cause = request.cause,
      is_guess = request.is_guess,
      stops_limiter = not request.loses_place,
    })
    is_counted = is_counted or not is_slowing
  end
  return must_wait, is_counted, may_go_on and chosen[1].limiter.key
end

function feedback.follow(grant, name, reports)
  for _, charge in ipairs(grant.charges) do
    local limiter = charge.rule == name and limiters.get(name, charge.key)
    if limiter then
      feedback.observe(limiter, { kind = 'quota', started_at = grant.time, spent = charge.spent, quotas = reports })
    end
  end
end

return feedback
