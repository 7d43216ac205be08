-- A job's permit went stale on the way to its body. Refund its rates, and charge them again.
-- It keeps its lease and its Concurrency permits, and ranks above every job that is still held.
--
-- In:  owner, token, task, ahead
-- Out: `delay` if it may start after that; else `wait`, if it is known when to ask again
local admission = require('limits.admission')
local call = require('base.call')
local counters = require('base.counters')
local grants = require('limits.grants')
local leases = require('workers.leases')
local limiters = require('limits.limiters')
local refunds = require('limits.refunds')
local reservations = require('limits.reservations')

local input, now = call.input, call.now
local PRIORITY, GRACE = -500, 50000
local lease = leases.read(input.owner, input.token)
if not (lease and lease.grant) then return {} end

local grant, demands, places = lease.grant, {}, {}
for place, charge in ipairs(grant.charges) do
  if not grants.is_permit(charge) and limiters.get(charge.rule, charge.key) then
    if not charge.wanted then
      local cost = charge.cost
      refunds.refund_charge(grant, charge)
      charge.cost, charge.wanted = 0, cost
    end
    demands[#demands + 1], places[#places + 1] = { rule = charge.rule, key = charge.key, cost = charge.wanted }, place
  end
end

local job = {
  id = lease.id,
  needs = limiters.needs(demands),
  priority = PRIORITY,
  ticket = tonumber(lease.id, 16),
  scope = 'task|' .. input.task,
}
local blocker, answer = admission.blocker(job), {}
if admission.too_costly(job) or blocker and blocker.why == 'paused' then
  reservations.cancel(job)
elseif blocker and not (blocker.due <= now + input.ahead and admission.can_grant_ahead(job, blocker)) then
  reservations.make(job, blocker.due, math.min(blocker.wake, now + call.SECOND) + GRACE)
  answer.wait = call.delay(blocker.wake)
else
  local time = blocker and blocker.due or now
  for i, need in ipairs(job.needs) do
    grant.charges[places[i]] = admission.charge_need(job, need, time)
  end
  local waited = lease.waited + time - grant.time
  if lease.mark then
    counters.started(grant.charges, lease.waited, -1)
    counters.started(grant.charges, waited, 1)
  end
  lease.waited = waited
  grant.time, answer.delay = time, time - now
end
leases.write(input.owner, input.token, lease)
return answer
