-- Takes in new jobs.
--
-- A placement is {lane, line, costs}, and perhaps `sizes`, `weight` and `unique`. The lanes'
-- descriptions are in `input.lanes`. An arrival is a placement with `task_id`, and perhaps `message`
-- (a blob), `eta`, `expires`, `tags`, `reservation` (a producer's place), `refusable`, `sent` (its
-- stamp), `is_retry` and `hides_arguments`.
local admission = require('limits.admission')
local backlog = require('queue.backlog')
local call = require('base.call')
local counters = require('base.counters')
local discards = require('queue.discards')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local max_waiting = require('queue.max_waiting')
local scheduler = require('dispatch.scheduler')
local sizes = require('limits.sizes')
local task_specs = require('workers.task_specs')
local unique = require('queue.unique')
local intake = {}
local now = call.now

function intake.place(job, placement)
  job.extra.sizes, job.extra.weight = placement.sizes, placement.weight
  return jobs.place(job, lanes.get(placement.lane, call.input.lanes[placement.lane]), placement.line, placement.costs)
end

function intake.new_job(arrival)
  local since, extra = math.max(now, arrival.eta or 0), { expires = arrival.expires, tags = arrival.tags }
  local message = arrival.message and ARGV[arrival.message + 2]
  local sent = math.min(arrival.sent or now, now)
  return intake.place(jobs.new(jobs.new_id(), arrival.task_id, since, extra, message, sent), arrival)
end

-- Return the discard of a job that can never fit. One that brings its own size must fit that, and if
-- it does not, its key keeps the size that it had.
local function never_fits(job)
  local before = job.extra.sizes and sizes.try(jobs.weigh(job))
  local need, is_for_now = admission.too_costly(jobs.weigh(job))
  if not need or is_for_now then return nil end
  if before then sizes.restore(before) end
  return discards.too_costly(need)
end

local function refusal(job, round)
  if not max_waiting.refusal(jobs.weigh(job)) then return nil end
  if round then scheduler.run(round) end -- Jobs that came in this same batch may not have to wait.
  local discard = max_waiting.refusal(job)
  return discard and not max_waiting.make_room(job) and discard or nil
end

local function hold(job, arrival, round)
  local options = arrival.unique
  if options then
    job.extra.unique, job.extra.first_at = options.value, now
    local held = unique.find(job)
    if held then return unique.merge(held, job, options) end
  end
  if job.lane.bounded and not arrival.refusable then
    job.extra.kept = true
  elseif job.lane.bounded and job.since > now then
    job.extra.refusable = true -- It is judged when it is due.
  elseif job.lane.bounded then
    local discard = refusal(job, round)
    if discard then return discard end
  end
  backlog.insert(job)
  if round then round.is_finished = false end
end

-- Start a new job in this `round`, if there is one, or hold it. Return false if it must wait and came
-- without its message, and then nothing is counted. Otherwise return true, and its discard if it ends at once.
function intake.take(job, arrival, round)
  local lane, discard, has_started = job.lane, nil, false
  if arrival.unique then job.since = unique.due(now, arrival.unique) end
  if lane.plan == task_specs.in_force(lane) or not round then
    discard = never_fits(job)
    if not job.has_all_rules and round then call.damaged('a rule is missing') end
    has_started = not discard and round and not round.is_behind and scheduler.pass_through(round, job)
  end
  if not (has_started or discard or job.message) then return false end
  if arrival.reservation then max_waiting.free_place(arrival.reservation) end
  counters.count(job.demands, 'arrived', 1, 'extra_units_arrived')
  if not (has_started or discard) then discard = hold(job, arrival, round) end
  if discard then counters.count(job.demands, discard.reason) end
  return true, discard
end

return intake
