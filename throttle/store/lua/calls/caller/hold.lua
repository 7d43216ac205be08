-- Hold a producer's jobs in order, up to the first that is refused or can never fit.
-- Each is judged now, even if it is due later.
-- In:  arrivals, lanes, limits (see dispatch/intake.lua), the rules that must be `present` in this
--      partition, and `last_try` if a refusal is final
-- Out: how many were `taken`, the `discard` of the next, and those taken that `merged` at once
local call = require('base.call')
local counters = require('base.counters')
local declarations = require('workers.declarations')
local gates = require('limits.gates')
local intake = require('dispatch.intake')
local max_waiting = require('queue.max_waiting')
local rules = require('limits.rules')
local upkeep = require('dispatch.upkeep')

local input, merged = call.input, {}
for _, name in ipairs(input.present) do
  gates.require_present(rules.get(name))
end
declarations.introduce(input.limits)
if call.meta.timers_at <= call.now then upkeep.run_timers() end
for index, arrival in ipairs(input.arrivals) do
  local job = intake.new_job(arrival)
  max_waiting.mark_accepted(job)
  local discard = intake.take(job, arrival)
  if discard and discard.reason == 'merged' then
    merged[#merged + 1] = { index - 1, discard }
  elseif discard then
    if discard.reason == 'refused' and not input.last_try then
      counters.count(job.demands, 'arrived', -1, 'extra_units_arrived')
      counters.count(job.demands, 'refused', -1)
    end
    return { taken = index - 1, discard = discard, merged = merged }
  end
end
return { taken = #input.arrivals, merged = merged }
