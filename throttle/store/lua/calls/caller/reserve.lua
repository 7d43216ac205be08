-- Judge a job whose message will come later, and hold a place for it under `max_waiting`.
-- In:  place (its id), and as for hold.lua, with one arrival whose message is empty
-- Out: discard, if there is no place
local call = require('base.call')
local counters = require('base.counters')
local declarations = require('workers.declarations')
local gates = require('limits.gates')
local intake = require('dispatch.intake')
local jobs = require('queue.jobs')
local max_waiting = require('queue.max_waiting')
local rules = require('limits.rules')
local upkeep = require('dispatch.upkeep')

local input = call.input
if max_waiting.has_place(input.place) then return {} end
for _, name in ipairs(input.present) do
  gates.require_present(rules.get(name))
end
declarations.introduce(input.limits)
if call.meta.timers_at <= call.now then upkeep.run_timers() end

local arrival = input.arrivals[1]
local job = intake.new_job(arrival)
local discard = intake.never_fits(job)
if not discard and (not job.lane.bounded or intake.repeats(job, arrival)) then return {} end
discard = discard or max_waiting.refusal_ahead(jobs.weigh(job))
if not discard then
  max_waiting.hold_place(input.place, job.demands)
elseif input.last_try or discard.reason == 'invalid' then
  counters.count(job.demands, 'arrived', 1, 'extra_units_arrived')
  counters.count(job.demands, discard.reason)
end
return { discard = discard }
