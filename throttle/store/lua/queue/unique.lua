-- `unique`: a repeat merges with the job that already waits in its line.
--
-- A job that may merge has its `unique` value, `first_at`, when the first of its repeats came, and its
-- `origin`, a list of the four fields below. `options` are the job's `value`, `machine` and `stamp`,
-- with the task's `selector`, `keep`, `quiet` and `within`.
--
-- A job with a `singleton` is also skipped while another has that value, see singletons.lua. If it has an eta,
-- it takes the value only at `singleton_from`. It has `has_run` if it is a Celery retry.
local backlog = require('queue.backlog')
local call = require('base.call')
local discards = require('queue.discards')
local jobs = require('queue.jobs')
local repeats = require('queue.repeats')
local round_robin = require('queue.round_robin')
local singletons = require('queue.singletons')
local sizes = require('limits.sizes')
local standbys = require('queue.standbys')
local weights = require('queue.weights')
local unique = {}
local now = call.now

-- The version of the selector that gave the value, when the job arrived, and if it has a stamp, that
-- with its machine. Unlike `sent`, this stamp may be later than the arrival.
local SELECTOR, ARRIVED, MACHINE, STAMP = 1, 2, 3, 4

-- Return when a job is due, if no other repeat comes.
local function quiet_at(first_at, options)
  return math.min(now + options.quiet, options.within and first_at + options.within or call.FOREVER)
end

local function origin_of(job)
  return job.extra.origin or { false, job.sent }
end

-- Let a new job merge, and have it wait for quiet.
function unique.mark(job, options)
  job.extra.unique, job.extra.first_at = options.value, now
  job.extra.origin = { options.selector, now, options.machine, options.stamp }
  job.since = quiet_at(now, options)
end

-- Give a job its value under a new decorator. One that could not merge before still cannot.
function unique.mark_again(job, options)
  local extra = job.extra
  if extra.unique and options then
    extra.unique, extra.origin = options.value, origin_of(job)
    extra.origin[SELECTOR] = options.selector
  else
    extra.unique, extra.first_at, extra.origin = nil, nil, nil
  end
end

-- Return the newer of two jobs. Return nil if they are not repeats after all, or if it cannot be told:
-- when the stamps of two machines disagree with the order of arrival, either clock may be wrong.
local function newer_of(held, job)
  local first, second = origin_of(held), origin_of(job)
  if first[SELECTOR] and first[SELECTOR] ~= second[SELECTOR] then return nil end
  if first[MACHINE] and first[MACHINE] == second[MACHINE] then return second[STAMP] >= first[STAMP] and job or held end
  local came_later = second[ARRIVED] > first[ARRIVED] or second[ARRIVED] == first[ARRIVED] and job.id > held.id
  if job.sent ~= held.sent and came_later ~= (job.sent > held.sent) then return nil end
  return came_later and job or held
end

-- Return the held job that this one merges with, or nil, and whether this one is to be kept.
function unique.find(job, options)
  local replaced
  for _, held in ipairs(repeats.of(job)) do
    local newer = held.id ~= job.id and newer_of(held, job)
    if newer and (newer == job) ~= (options.keep == 'last') then return held, false end
    replaced = replaced or newer and held
  end
  return replaced, true
end

-- Give the job that is kept what it inherits from the one that has merged into it.
local function absorb(kept, merged, options)
  local own, other = kept.extra, merged.extra
  kept.position, own.first_at = math.min(kept.position, merged.position), math.min(own.first_at, other.first_at)
  own.kept, own.accepted = own.kept or other.kept, own.accepted or other.accepted
  standbys.choose(kept, merged, options.keep == 'first')
end

-- Merge a job that is in no line with a held one.
local function merge(held, job, is_kept, options)
  local kept = is_kept and job or jobs.unpack(held.id, held.packed)
  if job.extra.sizes then sizes.apply(job) end
  if job.lane.weighted then kept.extra.weight = weights.heed(job, round_robin.group_of(job.line)) end
  absorb(kept, is_kept and held or job, options)
  local due = math.min(job.since, quiet_at(kept.extra.first_at, options))
  kept.since = due > math.max(held.since, now) and due or held.since
  kept.extra.refusable = held.extra.refusable
  backlog.replace(held, kept)
  if is_kept then discards.add(held, { reason = 'merged', into = job.task_id }) end
end

-- Merge a job with its held repeats. Return whether there were any, and its discard if it is not kept.
function unique.merge(job, options)
  local held, is_kept = unique.find(job, options)
  if not held then return false end
  merge(held, job, is_kept, options)
  if not is_kept then return true, { reason = 'merged', into = held.task_id } end
  -- Jobs that could not be told apart may all make way for this one.
  held, is_kept = unique.find(job, options)
  while held and is_kept do
    backlog.remove(job)
    merge(held, job, true, options)
    held, is_kept = unique.find(job, options)
  end
  return true
end

-- Note what kind of singleton a new job is.
function unique.mark_singleton(job, arrival)
  if arrival.is_retry then
    job.extra.has_run = true
    singletons.forget_retry(job.task_id)
  elseif arrival.eta then
    job.extra.singleton_from = job.since
  end
end

-- A singleton comes that merges with no held job. Return its discard if it is skipped.
-- One that has run before may be late, as after a move between shards. It skips those that came meanwhile.
function unique.skip(job)
  local extra = job.extra
  local into = extra.unique and singletons.taken_by(extra.singleton)
  if into then return { reason = 'merged', into = into } end
  for _, holder in ipairs((extra.has_run or extra.redelivered) and singletons.holders(extra.singleton) or {}) do
    local held = holder.job_id and jobs.need(holder.job_id)
    if held and held.extra.unique then backlog.discard(held, { reason = 'merged', into = job.task_id }) end
  end
end

return unique
