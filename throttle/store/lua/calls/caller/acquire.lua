-- Charge a caller outside a job. It is a job without a line, which keeps its first ticket.
--
-- In:  demands   each with its rule's declared `limit`, and perhaps the `size` that it gives its key
--      ttl, and perhaps caller (an id, if it may wait or hold a permit), urgent, host and pool
--      patience  how much longer it will wait, unless for ever. If that cannot be enough, it reserves nothing.
--      grace     how long a reservation outlasts the caller's next visit
--      rank      {priority, ticket}, from its last visit
--      task      whose pauses hold it too, if this is a call of that task's function
--      grant     a blob: permits that it has and cannot use, as when they reached it too late
--      keeps_sizes   if its sizes are those that its job or block gave, which newer ones may have replaced
-- Out: a letter, under a pool a byte for its key's place, and then its grant. The letter is `L` if it has a lease
--      to renew, else `F` if its success would end a run of refusals (see limits/failing.lua), else `G`.
--      Or as JSON `invalid`, a rule that is `closed`,
--      or the `rule`, `key` and `retry_after` that block it, with `wait` and `rank` if it should return,
--      and `is_next` if the limiter that blocks it saves for it
local admission = require('limits.admission')
local call = require('base.call')
local callers = require('limits.callers')
local choosing = require('limits.choosing')
local counters = require('base.counters')
local declarations = require('workers.declarations')
local discards = require('queue.discards')
local grants = require('limits.grants')
local hiding = require('limits.hiding')
local jobs = require('queue.jobs')
local leases = require('workers.leases')
local limiters = require('limits.limiters')
local owners = require('workers.owners')
local reservations = require('limits.reservations')
local returns = require('workers.returns')
local rules = require('limits.rules')
local sizes = require('limits.sizes')

local input, now = call.input, call.now
local demands, is_sized, is_leased = input.demands, false, false
local USED_EVERY = 500000
local POLL = 100000 -- Nothing wakes a caller, so it asks at least this often.
local URGENT, ASKING_AGAIN = -1000, -500

for i = 1, #demands do
  local rule = rules.get(demands[i].rule)
  if rule.text ~= demands[i].limit or now - (rule.used_at or 0) >= USED_EVERY then
    declarations.offer(rule, demands[i].limit, input.ttl)
    rules.note_demand(rule, demands[i])
  end
  if rule.is_closed then return { closed = rule.name } end
  if demands[i].hides then hiding.mark('rule|' .. rule.name) end
  is_sized, is_leased = is_sized or rule.declared.sized, is_leased or rule.declared.period == 0
end
if is_leased then owners.reap(true) end

-- A grant reached its caller late. As with a job's stale permit, it now ranks above all that waits.
if input.grant then
  counters.count(leases.find_grant().charges, 'started', -1, 'extra_units')
  if returns.take_back(input.caller) then owners.dismiss(input.caller) end
  input.rank = { input.urgent and URGENT or ASKING_AGAIN, 0 }
end

local rank = input.rank or { input.urgent and URGENT, call.meta.ticket + 1 }
local caller = {
  id = input.caller,
  demands = demands,
  pool = input.pool,
  priority = rank[1] or 0,
  ticket = rank[2],
  scope = input.task and 'task|' .. input.task,
  since = input.rank and not input.grant and 0 or nil, -- It has waited, so its timer may have fired late.
  is_caller = true,
  is_urgent = input.urgent,
}
caller.needs = caller.pool and choosing.needs(caller) or limiters.needs(demands)
-- It takes turns with the jobs that it meets, whatever their priority, so that neither starves the other.
local priority = rank[1]
for i = 1, #caller.needs do
  local state = caller.needs[i].limiter.state
  local held = state.reservation
  local met = held and held.ends > now and not held.is_caller and held.priority or state.job_priority
  if met then priority = math.min(priority or met, met) end
end
if priority and priority ~= caller.priority then
  caller.priority = priority
  if caller.pool then caller.needs = choosing.needs(caller) end
end

local sizes_before
if is_sized and not (input.rank or input.keeps_sizes) then
  local given = {}
  for i, demand in ipairs(demands) do
    given[i] = demand.size or false
  end
  sizes_before = sizes.try({ id = jobs.new_id(), demands = demands, needs = caller.needs, extra = { sizes = given } })
end

local costly, is_for_now = admission.too_costly(caller)
local blocker = not costly and admission.blocker(caller)
if not (costly or blocker) then
  if input.rank then callers.note(caller, false) end
  local grant = admission.charge(caller, now)
  counters.count(demands, input.rank and 'started' or 'granted', 1, 'extra_units')
  if not input.rank then counters.count(demands, 'arrived', 0, 'extra_units_arrived') end
  if is_leased then
    owners.renew(input.caller, input.ttl)
    leases.open(input.caller, leases.CALLERS_TOKEN, { grant = grant })
  end
  local place = caller.choice and string.char(caller.choice.place) or ''
  local letter = 'G'
  for i = 1, #grant.charges do
    if grant.charges[i].is_failing then letter = 'F' end
  end
  return (is_leased and 'L' or letter) .. place .. cmsgpack.pack(grants.to_stored(grant))
end

-- It cannot have its permits now. `arrived` counts jobs alone, and `granted` stands for
-- a caller's arrival and its start, which is yet to come.
if not input.rank then
  counters.count(demands, 'granted', 1, 'extra_units_arrived')
  counters.count(demands, 'started', -1)
end
if costly and not is_for_now then
  if sizes_before then sizes.restore(sizes_before) end
  counters.count(demands, 'invalid')
  return { invalid = discards.too_costly(costly) }
end
blocker = blocker or { limiter = costly.limiter, due = call.FOREVER, wake = costly.limiter.changes_at }

local function is_hopeless()
  if not input.patience then return false end
  local deadline = now + input.patience
  if input.patience <= 0 then return true end
  if blocker.chosen == 'pool' and caller.choice.awaits_permit then return false end
  if blocker.why ~= 'limit' and blocker.wake > deadline then return true end
  for _, need in ipairs(caller.needs) do
    local limiter = need.limiter
    if not limiter.algorithm.holds_permits and math.min(now + need.wait, limiter.changes_at) > deadline then
      return true
    end
  end
  return false
end

local limiter = blocker.limiter
local is_unknown = blocker.why == 'limit' and limiter.algorithm.holds_permits
local answer = {
  rule = limiter and limiter.rule.name or input.task,
  key = limiter and hiding.shown(limiter.rule.name, limiter.key) or call.ALL,
  retry_after = not is_unknown and call.delay(blocker.due) or nil,
}
if is_hopeless() then
  if input.rank then callers.note(caller, false) end
  reservations.cancel(caller)
  counters.count(demands, 'refused')
  return answer
end
local back = math.min(blocker.wake, now + POLL)
if not input.rank then call.new_ticket() end
callers.note(caller, back + input.grace)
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
