-- Takes in new jobs.
--
-- A placement is {lane, line, costs}, and perhaps `sizes`, `weight`, `unique`, `singleton`, `hidden` and `batch_size`.
-- The lanes' descriptions are in `input.lanes`. An arrival is a placement with `task_id` and `message` (a blob),
-- and perhaps `sent` (its stamp), `is_retry`, `eta`, `expires`, `tags`, `place` (the one that its
-- producer holds) and `refusable`.
local admission = require('limits.admission')
local backlog = require('queue.backlog')
local call = require('base.call')
local counters = require('base.counters')
local discards = require('queue.discards')
local hiding = require('limits.hiding')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local max_waiting = require('queue.max_waiting')
local scheduler = require('dispatch.scheduler')
local singletons = require('queue.singletons')
local sizes = require('limits.sizes')
local task_specs = require('workers.task_specs')
local unique = require('queue.unique')
local intake = {}
local now = call.now

function intake.place(job, placement)
  job.extra.sizes, job.extra.weight = placement.sizes, placement.weight
  job.extra.batch_size, job.extra.singleton = placement.batch_size, placement.singleton
  local lane = lanes.get(placement.lane, call.input.lanes[placement.lane])
  if placement.hidden then hiding.note_job(lane.task, placement.hidden) end
  return jobs.place(job, lane, placement.line, placement.costs)
end

function intake.new_job(arrival)
  local since, extra = math.max(now, arrival.eta or 0), { expires = arrival.expires, tags = arrival.tags }
  local message = ARGV[arrival.message + 2]
  local sent = math.min(arrival.sent or now, now)
  local position = arrival.eta and math.max(arrival.eta, sent) or arrival.is_retry and now or sent
  local job = jobs.new(jobs.new_id(), arrival.task_id, since, extra, message, sent, position)
  if arrival.unique then unique.mark(job, arrival.unique) end
  if arrival.singleton then unique.mark_singleton(job, arrival) end
  return intake.place(job, arrival)
end

-- Return the discard of a job that can never fit. One that brings its own size must fit that, and if
-- it does not, its key keeps the size that it had.
function intake.never_fits(job)
  local before = job.extra.sizes and sizes.try(jobs.weigh(job))
  local need, is_for_now = admission.too_costly(jobs.weigh(job))
  if not need or is_for_now then return nil end
  if before then sizes.restore(before) end
  return discards.too_costly(need)
end

-- Whether a new job would merge or be skipped.
function intake.repeats(job, arrival)
  if not arrival.unique then return false end
  return unique.find(job, arrival.unique) or arrival.singleton and singletons.taken_by(arrival.singleton)
end

-- Return the discard of a new singleton that is skipped. A repeat of one that waits merges with that instead.
local function skipped(job, arrival)
  if not arrival.singleton or arrival.unique and unique.find(job, arrival.unique) then return nil end
  return unique.skip(job)
end

local function hold(job, arrival, round)
  if arrival.unique then
    local has_merged, discard = unique.merge(job, arrival.unique)
    if has_merged then return discard end
  end
  local discard = max_waiting.admit(job, arrival.refusable, round and function()
    scheduler.run(round)
  end)
  if discard then return discard end
  backlog.insert(job)
end

-- Start a new job in this `round`, if there is one, or hold it. Return its discard if it ends at once.
function intake.take(job, arrival, round)
  local lane, discard, has_started = job.lane, skipped(job, arrival), false
  if lane.plan == task_specs.in_force(lane) or not round then
    discard = intake.never_fits(job) or discard
    if not job.has_all_rules and round then call.damaged('a rule is missing') end
    has_started = not discard and round and not round.is_behind and scheduler.pass_through(round, job)
  else
    job.is_outdated = true
  end
  if arrival.place then max_waiting.take_place(job, arrival.place) end
  counters.count(job.demands, 'arrived', 1, 'extra_units_arrived')
  if not (has_started or discard) then
    discard = hold(job, arrival, round)
    if round and not (discard and discard.reason == 'refused') then round.is_finished = false end
  end
  if discard then counters.count(job.demands, discard.reason) end
  return discard
end

-- Hold a job that has a new placement, unless it is a singleton whose value another has there.
function intake.hold_again(job)
  local discard = job.extra.singleton and unique.skip(job)
  if discard then return discards.add(job, discard) end
  backlog.insert(job)
end

-- Hold a job that has been taken out of its lane in a new placement, where it may have repeats.
function intake.file_again(job, placement)
  intake.place(job, placement)
  unique.mark_again(job, placement.unique)
  local has_merged, discard = false, nil
  if job.extra.unique then
    has_merged, discard = unique.merge(job, placement.unique)
  end
  if discard then discards.add(job, discard) end
  if not has_merged then intake.hold_again(job) end
end

-- Count a job that its worker has ended, because it could not be placed or was revoked.
function intake.count_dropped(dropped)
  if dropped.place then max_waiting.free_place(dropped.place) end
  for _, name in ipairs(dropped.rules) do
    counters.add(name, 'arrived', 1)
    counters.add(name, dropped.reason, 1)
  end
end

return intake
