-- A leaky bucket with room for `burst`: its level is the tokens that have been spent.
local leaky = use('algorithms/leaky_bucket')
local bucket = {idle_at = leaky.idle_at, refundable = leaky.refundable}

function bucket.size(limit)
  return limit.burst
end

function bucket.wait(limiter, cost, saved)
  local limit = limiter.limit
  local room = limit.burst - cost - saved
  local beyond = math.max(0, -room - 1e-9) * (limit.period + limit.margin) / limit.count
  return math.max(0, leaky.until_level(limiter, math.max(0, room))) + math.ceil(beyond)
end

function bucket.charge(limiter, cost, since)
  if leaky.fill(limiter, cost, since, limiter.limit.burst - cost) == 0 then
    limiter.state.full_at = now
  end
  return bucket.idle_at(limiter)
end

function bucket.adjust(limiter, change, at)
  -- Tokens that have since been refilled are not given back a second time.
  if change > 0 or at >= (limiter.state.full_at or 0) then leaky.adjust(limiter, change) end
end

function bucket.drain(limiter, cost, time)
  local level = limiter.limit.burst - cost
  if leaky.level(limiter, time) < level then
    limiter.state.level, limiter.state.at = level, math.max(time, limiter.state.at or 0)
  end
end

return bucket
