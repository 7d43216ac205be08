-- Charge a caller outside a job. It is a job without a line, which keeps its first ticket.
--
-- In:  demands   each with its rule's declared `limit`, and perhaps the `size` that it gives its key
--      ttl, and perhaps caller (an id, if it may wait or hold a permit), urgent and host
--      patience  how much longer it will wait, unless for ever. If that cannot be enough, it reserves nothing.
--      grace     how long a reservation outlasts the caller's next visit
--      rank      {priority, ticket}, from its last visit
--      task      whose pauses hold it too, if this is a call of that task's function
--      grant     a blob: what its last visit was granted, if that reached it too late
-- Out: `G`, or `L` if it has a lease to renew, and then its grant; or as JSON `invalid`, a rule that is `closed`,
--      or the `rule`, `key` and `retry_after` that block it, with `wait` and `rank` if it should return,
--      and `is_next` if the limiter that blocks it saves for it
local admission = require('limits.admission')
local call = require('base.call')
local callers = require('dispatch.callers')
local counters = require('base.counters')
local declarations = require('workers.declarations')
local grants = require('limits.grants')
local hiding = require('limits.hiding')
local limiters = require('limits.limiters')
local rules = require('limits.rules')

local input, now = call.input, call.now
local demands, is_sized, is_leased = input.demands, false, false
local USED_EVERY = 500000

for i = 1, #demands do
  local rule = rules.get(demands[i].rule)
  if rule.text ~= demands[i].limit or now - (rule.used_at or 0) >= USED_EVERY then
    declarations.offer(rule, demands[i].limit, input.ttl)
  end
  if rule.is_closed then return { closed = rule.name } end
  if demands[i].hides then hiding.mark('rule|' .. rule.name) end
  is_sized, is_leased = is_sized or rule.declared.sized, is_leased or rule.declared.period == 0
end
if is_leased then callers.reap() end
if input.grant then callers.ask_again() end

local rank = input.rank or { input.urgent and callers.URGENT, call.meta.ticket + 1 }
local caller = {
  id = input.caller,
  needs = limiters.needs(demands),
  priority = rank[1],
  ticket = rank[2],
  scope = input.task and 'task|' .. input.task,
  is_caller = true,
  is_urgent = input.urgent,
}
-- It takes turns with the jobs that it meets, whatever their priority, so that neither starves the other.
for i = 1, #caller.needs do
  local state = caller.needs[i].limiter.state
  local held = state.earmark
  local met = held and held.ends > now and not held.is_caller and held.priority or state.job_priority
  if met then caller.priority = math.min(caller.priority or met, met) end
end
caller.priority = caller.priority or 0

local sizes_before = is_sized and not input.rank and callers.try_sizes(caller)
local costly, is_for_now = admission.too_costly(caller)
local blocker = not costly and admission.blocker(caller)
if costly or blocker then return callers.turn_away(caller, blocker, costly, is_for_now, sizes_before) end

local grant = admission.charge(caller, now)
counters.count(demands, input.rank and 'started' or 'granted', 1, 'extra_units')
if not input.rank then counters.count(demands, 'arrived', 0, 'extra_units_arrived') end
if is_leased then callers.lease(grant) end
return (is_leased and 'L' or 'G') .. cmsgpack.pack(grants.to_stored(grant))
