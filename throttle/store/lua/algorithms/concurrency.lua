-- At most `count` at once. The state sums the leases that hold a permit: each lease records its
-- cost, and gives it back when it is released or its holder falls silent.
local concurrency = {}
local RECHECK = SECOND -- Nobody knows when a running job will end. Its release wakes the waiters.

function concurrency.size(limit)
  return limit.count
end

function concurrency.wait(limiter, cost, saved)
  return (limiter.state.used or 0) + saved + cost > limiter.limit.count + 1e-9 and RECHECK or 0
end

function concurrency.charge(limiter, cost)
  local state = limiter.state
  state.used, state.leases = (state.used or 0) + cost, (state.leases or 0) + 1
end

function concurrency.adjust(limiter, change)
  local state = limiter.state
  state.used = state.used and math.max(0, state.used + change)
end

function concurrency.finish(limiter, cost)
  local state = limiter.state
  if (state.leases or 0) > 1 then
    state.used, state.leases = state.used - cost, state.leases - 1
  else
    state.used, state.leases = nil, nil
  end
end

function concurrency.idle_at(limiter)
  return limiter.state.leases and FOREVER or now
end

return concurrency
