-- Hold a place under `max_waiting` for a job that is about to be sent.
-- In:  reservation (the place's id), task, priority, demands (as for acquire.lua), and `last_try` if a
--      refusal is final
-- Out: discard, if there is no place
local admission = require('limits.admission')
local call = require('base.call')
local callers = require('dispatch.callers')
local counters = require('base.counters')
local declarations = require('workers.declarations')
local discards = require('queue.discards')
local limiters = require('limits.limiters')
local max_waiting = require('queue.max_waiting')
local sizes = require('limits.sizes')
local upkeep = require('dispatch.upkeep')

local input = call.input
if max_waiting.has_place(input.reservation) then return {} end
for _, demand in ipairs(input.demands) do
  declarations.introduce({ [demand.rule] = demand.limit })
end
upkeep.run_timers()

local job = {
  needs = limiters.needs(input.demands),
  scope = 'task|' .. input.task,
  priority = input.priority,
  since = call.now,
  ticket = call.meta.ticket + 1,
}
local sizes_before = callers.try_sizes(job)
local need, is_for_now = admission.too_costly(job)
local discard = need and not is_for_now and discards.too_costly(need) or max_waiting.refusal(job)
if discard and discard.reason == 'refused' and max_waiting.make_room(job) then discard = nil end
if not discard then
  max_waiting.hold_place(input.reservation, input.demands)
  return {}
end
sizes.restore(sizes_before)
if input.last_try or discard.reason == 'invalid' then
  counters.count(input.demands, 'arrived', 1, 'extra_units_arrived')
  counters.count(input.demands, discard.reason)
end
return { discard = discard }
