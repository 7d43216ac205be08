-- A grant is the permits of one start: its `time`, a charge for each limiter, and perhaps the set of those rules
-- that are `pooled`, under an `AnyOf`. A charge has:
--
-- rule, key, cost
-- mark     what its algorithm needs to find it again. PERMIT is for one that must be given back.
-- spent    the limiter's count of all units, just after it
-- wanted   its cost, while it has been refunded and is to be made again
-- is_failing   set if the limiter was in a run of RetryAfters, which its job's success ends
local call = require('base.call')
local limiters = require('limits.limiters')
local shadow = require('limits.shadow')
local grants = {}
local PERMIT = -1

function grants.to_stored(grant)
  local charges = {}
  for i = 1, #grant.charges do
    local charge = grant.charges[i]
    charges[i] = { charge.rule, charge.key, charge.cost, charge.mark, charge.mark and charge.spent, charge.wanted }
    charges[i][7] = charge.is_failing
  end
  return { grant.time, charges, grant.pooled }
end

function grants.from_stored(stored)
  local charges = stored[2]
  for i = 1, #charges do
    local each = charges[i]
    charges[i] = { rule = each[1], key = each[2], cost = each[3], mark = each[4], spent = each[5], wanted = each[6] }
    charges[i].is_failing = each[7]
  end
  return { time = stored[1], charges = charges, pooled = stored[3] }
end

-- Whether a charge must be given back.
function grants.is_permit(charge)
  return charge.mark == PERMIT
end

-- Return the limiter whose permit a charge holds, or nil.
function grants.permit_of(grant, charge)
  local limiter = grants.is_permit(charge) and limiters.get(charge.rule, charge.key)
  -- A state that was lost has begun again without this permit.
  return limiter and (limiter.state.permits_since or limiter.state.born) <= grant.time and limiter or nil
end

-- The job has ended: give back its Concurrency permits, whatever kind their rule has now.
function grants.finish(grant)
  for i = 1, #grant.charges do
    local charge = grant.charges[i]
    local limiter = grants.permit_of(grant, charge)
    if limiter and limiter.state.leases then
      local state, field = limiter.state, limiter.algorithm.holds_permits and 'used' or 'permits'
      if state.leases > 1 then
        state[field], state.leases = state[field] - charge.cost, state.leases - 1
      else
        state[field], state.leases, state.permits_since = nil, nil, nil
        state.active_until = state.active_until and call.now
      end
      if state.shadow then shadow.finish(limiter, charge) end
      limiters.touch(limiter)
      limiters.wake(limiter)
    end
  end
end

return grants
