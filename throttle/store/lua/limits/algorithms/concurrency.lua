-- At most `count` at once. The state has the cost that is `used`, and by how many `leases`.
-- grants.lua gives each one's cost back when it is released or its owner falls silent.
local carry_over = require('limits.carry_over')
local concurrency = { holds_permits = true }
local RECHECK = 1e6 -- Nobody knows when a running job will end. Its release wakes the waiters.
local PERMIT = -1

function concurrency.size(limit)
  return limit.count
end

function concurrency.wait(limiter, cost, saved)
  local used = (limiter.state.used or 0) + carry_over.permits_out(limiter)
  return used + saved + cost > limiter.limit.count + 1e-9 and RECHECK or 0
end

function concurrency.can_defer(_, _, wait)
  return wait == 0
end

function concurrency.charge(limiter, cost)
  local state = limiter.state
  state.used, state.leases = (state.used or 0) + cost, (state.leases or 0) + 1
  return PERMIT
end

function concurrency.idle_at(limiter)
  return limiter.state.leases and 9e15 or limiter.now
end

return concurrency
