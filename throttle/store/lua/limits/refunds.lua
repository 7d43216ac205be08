-- Corrects what a grant was charged: to its real cost, or to nothing if its job did not start.
local call = require('base.call')
local counters = require('base.counters')
local grants = require('limits.grants')
local limiters = require('limits.limiters')
local quotas = require('limits.quotas')
local shadow = require('limits.shadow')
local refunds = {}

local function adjust(limiter, grant, charge, cost, is_settled)
  local change, state, algorithm = cost - charge.cost, limiter.state, limiter.algorithm
  charge.cost = cost
  if change == 0 then return end
  if grants.permit_of(grant, charge) then
    local field = algorithm.holds_permits and 'used' or 'permits'
    state[field] = state.leases and math.max(0, state[field] + change) or state[field]
  elseif algorithm.holds_permits or (change < 0 and (state.reshaped_at or state.born) > grant.time) then
    return -- The limiter has started afresh since.
  else
    if not state.followed or quotas.adjust(limiter, grant, charge, change) then
      algorithm.adjust(limiter, change, grant.time, charge.mark or 0)
      state.corrected = (state.corrected or 0) + change
    end
    if is_settled and state.shadow then shadow.adjust(limiter, change) end
    if not limiter.is_enforced and algorithm.cancel_debt then algorithm.cancel_debt(limiter, 1) end
  end
  limiters.touch(limiter)
  if change < 0 then limiters.wake(limiter) end
end

-- Replace the cost charged to one rule. `is_counted` says whether its start is in the counters yet.
function refunds.settle(grant, name, cost, is_counted)
  for _, charge in ipairs(grant.charges) do
    local limiter = charge.rule == name and limiters.get(name, charge.key)
    if limiter then
      local change = math.floor((cost - charge.cost) * 1000 + 0.5)
      counters.add(name, 'settled_units', change)
      if is_counted then counters.add(name, 'extra_units', change) end
      adjust(limiter, grant, charge, cost, true)
    end
  end
end

-- The job did not start. Give back what can be of a charge to a rate.
function refunds.refund_charge(grant, charge)
  local limiter = limiters.get(charge.rule, charge.key)
  if limiter and limiter.state.shadow then shadow.refund(limiter, charge) end
  if not limiter or grants.permit_of(grant, charge) then return end
  local refundable = (limiter.state.reshaped_at or limiter.state.born) <= grant.time and limiter.algorithm.refundable
  local most = refundable and refundable(limiter, charge.mark or call.now) or charge.cost
  adjust(limiter, grant, charge, math.max(0, charge.cost - most))
end

function refunds.refund(grant)
  for _, charge in ipairs(grant.charges) do
    refunds.refund_charge(grant, charge)
  end
end

return refunds
