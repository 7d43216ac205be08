-- Gathers a line's first jobs into a batch, which is admitted and charged as if it were one job.
--
-- A lane's `batch` has its `size`, perhaps `within`, and for each rule whether its costs are `summed`.
-- Any other rule is charged 1 for a batch, and a job's own cost there is its share of a full one.
--
-- A batch is a copy of its `first` job with the costs of all, and has the `others`. One that is to wait for
-- more has its `room`, see queue/filling.lua, and when that wait `ends`.
--
-- The jobs of a batch that `spend` has sent back have `extra.asked`: how many `jobs` it had, and the `costs` that
-- it asked for, by rule. A batch that begins with such a job is no larger, and waits for at least that much.
local admission = require('limits.admission')
local backlog = require('queue.backlog')
local batch_leases = require('workers.batch_leases')
local call = require('base.call')
local filling = require('queue.filling')
local jobs = require('queue.jobs')
local lines = require('queue.lines')
local locks = require('queue.locks')
local singletons = require('queue.singletons')
local batches = {}
local now = call.now
local MOST_BYTES, PAGE = 2 ^ 21, 100

local function new_batch(first, others, asked)
  local batch, costs = { first = first, others = others }, {}
  for field, value in pairs(first) do
    batch[field] = value
  end
  for i, is_summed in ipairs(first.lane.batch.summed) do
    costs[i] = is_summed and first.costs[i] or 1
    for j = 1, is_summed and #others or 0 do
      costs[i] = costs[i] + others[j].costs[i]
    end
    -- Or 30 costs of 0.1 would outgrow a burst of 3.
    if others[1] and costs[i] % 1 > 0 then costs[i] = tonumber(string.format('%.12g', costs[i])) end
    if asked then costs[i] = math.max(costs[i], asked.costs[first.demands[i].rule] or 0) end
  end
  return jobs.weigh(jobs.place(batch, first.lane, first.line, costs))
end

-- Return the bound that a need's limiter sets on the summed costs, or nil.
local function bound_of(batch, need)
  local limiter, own = need.limiter, batch.demands[need.demand]
  local left = math.min(admission.size(limiter, limiter.limit, batch), admission.size(limiter, limiter.ceiling, batch))
  if not limiter.is_enforced or left == math.huge then return nil end
  local demands = {}
  for i, demand in ipairs(batch.demands) do -- A rule may stand twice, and both may have one key.
    if demand.rule == own.rule and demand.key == own.key then
      if batch.lane.batch.summed[i] then
        demands[#demands + 1] = i
      else
        left = left - 1
      end
    end
  end
  return demands[1] and { left = left, demands = demands }
end

local function empty_room(batch, size)
  local room = { jobs = size, taken = 0, bytes = MOST_BYTES, bounds = {}, backlogs = {} }
  for _, need in ipairs(batch.needs) do
    room.bounds[#room.bounds + 1] = bound_of(batch, need)
    local most = need.limiter.is_enforced and need.limiter.rule.declared.max_waiting
    local key = need.chosen and call.ALL or need.limiter.key
    if most then table.insert(room.backlogs, { rule = need.limiter.rule.name, key = key, most = most }) end
  end
  return room
end

-- Add a singleton's lock to those that its batch has `taken`. Return false if the job must wait.
local function take_lock(taken, job)
  local name = locks.name_of(job.extra.singleton)
  local was_taken = taken[name]
  taken[name] = true
  return not (was_taken or singletons.must_wait(job))
end

-- Return the due jobs behind the first that fit into the room. Any that have expired are left to their timers.
-- Singletons that must wait are passed over too, so a page more may be read for them.
local function read_others(first, room, size)
  local others, taken = {}, {}
  if first.extra.singleton then
    taken[locks.name_of(first.extra.singleton)], size = true, size + PAGE
  end
  for from = 1, size - 1, PAGE do
    local entries = lines.entries(first.lane, first.line, from, math.min(PAGE, size - from))
    for i = 1, #entries, 2 do
      if tonumber(entries[i + 1]) > now or room.jobs <= 0 then return others end
      local job = jobs.need(entries[i])
      if (job.extra.expires or call.FOREVER) > now and (not job.extra.singleton or take_lock(taken, job)) then
        if not filling.take(room, job) then return others end
        job.score, others[#others + 1] = entries[i + 1], job
      end
    end
    if #entries < 2 * PAGE then break end
  end
  return others
end

-- Return the batch of up to `size` jobs that begins with a line's first. Nothing is changed.
-- If even that job cannot start by `horizon`, or `size` is 0, no other is read.
function batches.gather(first, size, horizon)
  local asked = first.extra.asked
  local alone = new_batch(first, {}, asked)
  if asked and admission.too_costly(alone) then -- Fewer jobs may ask for less.
    size, alone, asked = math.min(size, math.ceil(asked.jobs / 2)), new_batch(first, {}), nil
  elseif asked then
    size = math.min(size, asked.jobs)
  end
  local blocker = admission.blocker(alone)
  if size == 0 or blocker and blocker.due > horizon then return alone end
  local room, within = empty_room(alone, size), first.lane.batch.within
  local batch = filling.take(room, first) and new_batch(first, read_others(first, room, size), asked) or alone
  batch_leases.count_work(batch.others)
  if within and not filling.is_full(room) then
    local since = first.since
    for _, job in ipairs(batch.others) do
      since = math.min(since, job.since)
    end
    if since + within > now then
      batch.room, batch.ends = room, since + within
    end
  end
  return batch
end

-- Take a batch's jobs out of their line to start them. Return the first, admitted as the batch was.
function batches.pop(batch)
  local first = batch.first
  backlog.take_behind(batch.others)
  backlog.pop(first)
  first.needs, first.choice, first.resumed = batch.needs, batch.choice, batch.resumed
  first.others = batch.others
  return first
end

return batches
