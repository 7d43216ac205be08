-- The rarer parts of calls/caller/acquire.lua, and what the other calls of a caller share.
-- A caller with a Concurrency permit is an owner with one lease.
local admission = require('limits.admission')
local call = require('base.call')
local counters = require('base.counters')
local discards = require('queue.discards')
local grants = require('limits.grants')
local hiding = require('limits.hiding')
local jobs = require('queue.jobs')
local leases = require('workers.leases')
local owners = require('workers.owners')
local refunds = require('limits.refunds')
local reservations = require('limits.reservations')
local returns = require('workers.returns')
local sizes = require('limits.sizes')
local callers = { TOKEN = '0', URGENT = -1000 }
local input, now = call.input, call.now
local POLL = 100000 -- Nothing wakes a caller, so it asks at least this often.
local ASKING_AGAIN = -500

function callers.reap()
  owners.reap(true)
end

function callers.lease(grant)
  owners.renew(input.caller, input.ttl)
  leases.open(input.caller, callers.TOKEN, { grant = grant })
end

-- Return the grant that a call is about, and its lease if it has one: by `owner` and `token`, or as a blob.
function callers.find_grant()
  local lease = input.owner and leases.read(input.owner, input.token)
  return lease and lease.grant or input.grant and grants.from_stored(cmsgpack.unpack(ARGV[input.grant + 2])), lease
end

-- The caller will not use what it was granted, if anything.
function callers.take_back()
  if input.caller and returns.release(input.caller, callers.TOKEN, 'unused') then
    owners.dismiss(input.caller)
  elseif input.grant then
    refunds.refund((callers.find_grant()))
  end
end

-- A grant reached its caller late. As with a job's stale permit, it now ranks above all that waits.
function callers.ask_again()
  callers.take_back()
  counters.count(input.demands, 'started', -1, 'extra_units')
  input.rank = { input.urgent and callers.URGENT or ASKING_AGAIN, 0 }
end

function callers.try_sizes(caller)
  local given = {}
  for i, demand in ipairs(input.demands) do
    given[i] = demand.size or false
  end
  return sizes.try({ id = jobs.new_id(), demands = input.demands, needs = caller.needs, extra = { sizes = given } })
end

local function is_hopeless(caller, blocker)
  if not input.patience then return false end
  local deadline = now + input.patience
  if input.patience <= 0 or blocker.why ~= 'limit' and blocker.wake > deadline then return true end
  for _, need in ipairs(caller.needs) do
    local limiter = need.limiter
    if not limiter.algorithm.holds_permits and math.min(now + need.wait, limiter.changes_at) > deadline then
      return true
    end
  end
  return false
end

-- Answer a caller that cannot have its permits now.
function callers.turn_away(caller, blocker, costly, is_for_now, sizes_before)
  if not input.rank then counters.count(input.demands, 'arrived', 1, 'extra_units_arrived') end
  if costly and not is_for_now then
    if sizes_before then sizes.restore(sizes_before) end
    counters.count(input.demands, 'invalid')
    return { invalid = discards.too_costly(costly) }
  end
  blocker = blocker or { limiter = costly.limiter, due = call.FOREVER, wake = costly.limiter.changes_at }
  local limiter = blocker.limiter
  local is_unknown = blocker.why == 'limit' and limiter.algorithm.holds_permits
  local answer = {
    rule = limiter and limiter.rule.name or input.task,
    key = limiter and hiding.shown(limiter.rule.name, limiter.key) or call.ALL,
    retry_after = not is_unknown and call.delay(blocker.due) or nil,
  }
  if is_hopeless(caller, blocker) then
    reservations.cancel(caller)
    counters.count(input.demands, 'refused')
    return answer
  end
  local back = math.min(blocker.wake, now + POLL)
  if not input.rank then call.new_ticket() end
  if blocker.due < call.FOREVER then
    reservations.make(caller, blocker.due, back + input.grace)
  else
    reservations.cancel(caller)
  end
  answer.wait, answer.rank = call.delay(back), { caller.priority, caller.ticket }
  for _, need in ipairs(caller.needs) do
    if need.limiter == limiter and admission.reservation(limiter, caller) then answer.is_next = true end
  end
  return answer
end

return callers
