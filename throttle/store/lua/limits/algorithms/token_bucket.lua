-- A leaky bucket with room for `burst`: its level is the tokens that have been spent.
-- The state also has when it was last `full_at`, the `interval` and `burst` that it last had, and whether
-- those were `automatic`: set by a job, a schedule, `warm_up` or `adapt`.
local leaky_bucket = require('limits.algorithms.leaky_bucket')
local bucket = {
  idle_at = leaky_bucket.idle_at,
  refundable = leaky_bucket.refundable,
  spends = leaky_bucket.spends,
  inherit = leaky_bucket.inherit,
}
local max = math.max

function bucket.size(limit)
  return limit.burst
end

function bucket.wait(limiter, cost, saved)
  local room = limiter.limit.burst - cost - saved
  local beyond = max(0, -room - 1e-9) * leaky_bucket.interval(limiter.limit)
  return max(0, leaky_bucket.until_level(limiter, max(0, room), limiter.now)) + math.ceil(beyond)
end

-- Only an empty bucket may: with tokens to spare, others would take what refills meanwhile twice.
function bucket.can_defer(limiter, _, wait, delay)
  return wait == delay and not limiter.limit.reserve
end

function bucket.charge(limiter, cost, since, time)
  if leaky_bucket.fill(limiter, cost, since, time, limiter.limit.burst - cost) == 0 then
    limiter.state.full_at = time
  end
  return bucket.idle_at(limiter)
end

function bucket.adjust(limiter, change, time)
  -- Tokens that have since been refilled are not given back a second time.
  if change > 0 or time >= (limiter.state.full_at or 0) then leaky_bucket.adjust(limiter, change) end
end

-- Until the limit changed, it refilled at the old rate. What was spent stays spent. If the burst has changed
-- by itself, that leaves no debt and brings no more tokens, or a limit that went to and fro would make new
-- ones each time.
function bucket.resize(limiter)
  local state, limit = limiter.state, limiter.limit
  local interval, old_interval, old_burst = leaky_bucket.interval(limit), state.interval, state.burst
  local was_automatic, is_automatic = state.automatic, limit.source and limit.source ~= 'override' or nil
  state.interval, state.burst, state.automatic = interval, limit.burst, is_automatic
  if not (state.level and old_interval) or (interval == old_interval and limit.burst == old_burst) then return false end
  local changed_at = limiter.rule.changed_at > state.at and math.min(limiter.rule.changed_at, limiter.now)
    or max(limiter.now, state.at)
  local full_for = max(0, changed_at - state.at - state.level * old_interval)
  state.level, state.at = max(0, state.level - (changed_at - state.at) / old_interval), changed_at
  if is_automatic or was_automatic and limit.source ~= 'override' then
    local left = old_burst - state.level + full_for / interval
    state.level = max(math.min(state.level, limit.burst), limit.burst - left)
  end
  return true
end

function bucket.drain(limiter, cost, time)
  local level = limiter.limit.burst - cost
  if leaky_bucket.level_at(limiter, time) < level then
    limiter.state.level, limiter.state.at = level, max(time, limiter.state.at or 0)
  end
end

function bucket.lower_to(limiter, left)
  local state, level = limiter.state, limiter.limit.burst - left
  if leaky_bucket.level_at(limiter, limiter.now) >= level then return false end
  state.level, state.at = level, max(limiter.now, state.at or 0)
  return true
end

function bucket.cancel_debt(limiter)
  limiter.state.level = math.min(limiter.state.level or 0, limiter.limit.burst)
end

return bucket
