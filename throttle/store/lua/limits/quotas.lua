-- What a provider has said is left of a limiter's quota. `state.quota` is what is `left` until it `ends`.
local call = require('base.call')

local quotas = {}
local now = call.now

-- How long until the provider has room for this cost.
function quotas.wait(limiter, cost)
  local quota = limiter.state.quota
  return quota and quota.ends > now and cost > quota.left + 1e-9 and quota.ends - now or 0
end

function quotas.charge(limiter, cost)
  local state = limiter.state
  if state.quota and state.quota.ends <= now then state.quota = nil end
  if state.quota then state.quota.left = state.quota.left - cost end
end

-- Correct a charge. Return whether the limiter's own algorithm needs that correction too.
function quotas.adjust(limiter, grant, charge, change)
  local state = limiter.state
  -- What the provider said was left already had this job's real cost taken off.
  local followed = state.followed
  local is_counted = followed
    and followed.has_lowered
    and grant.time <= followed.time
    and (charge.spent or 0) <= followed.spent
  if state.quota and not is_counted then state.quota.left = state.quota.left - change end
  return not (is_counted and limiter.algorithm.lower_to)
end

-- Until when the limiter's state must be kept for them.
function quotas.kept_until(limiter)
  return limiter.state.quota and limiter.state.quota.ends or 0
end

return quotas
