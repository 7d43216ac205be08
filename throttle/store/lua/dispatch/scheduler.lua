-- Which job goes next. docs/internals/scheduling.md explains it with examples.
--
-- A round belongs to one poll. It has the worker's `manifest`, its `queues` and whether they are
-- `in_order`, its free `slots`, how far `ahead` it will take a start, and a `start` function that
-- takes a job and its grant.
local admission = require('limits.admission')
local backlog = require('queue.backlog')
local batches = require('dispatch.batches')
local blocked_lanes = require('queue.blocked_lanes')
local blocked_lines = require('queue.blocked_lines')
local call = require('base.call')
local discards = require('queue.discards')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local limiters = require('limits.limiters')
local lines = require('queue.lines')
local notifier = require('queue.notifier')
local pools = require('limits.pools')
local rate_limits = require('dispatch.rate_limits')
local reservations = require('limits.reservations')
local round_robin = require('queue.round_robin')
local schedule = require('queue.schedule')
local sets = require('base.sets')
local signals = require('queue.signals')
local singletons = require('queue.singletons')
local sweeps = require('queue.sweeps')
local task_specs = require('workers.task_specs')
local wakes = require('queue.wakes')
local scheduler = {}
local now, is_rate_limited = call.now, call.input.allowances ~= nil

-- These bound the work of one call: jobs examined, and entries of the schedule read.
local STEPS, STEPS_WITHOUT_SLOT, LOOKS = 64, 8, 256
local QUEUE_LOOKS = 10000 -- Each look goes through all of the worker's queues.
local GRACE = 20000 -- How late a job may come for its reservation, or a dead worker would block all.

function scheduler.round(round)
  round.had_slot, round.steps = round.slots > 0, round.slots > 0 and STEPS or STEPS_WITHOUT_SLOT
  round.looks = math.min(LOOKS, math.ceil(QUEUE_LOOKS / #round.queues))
  round.horizon, round.skipped_until = now, call.FOREVER
  if round.in_order then
    round.queue_order = {}
    for place, queue in ipairs(round.queues) do
      round.queue_order[queue] = place
    end
  end
  return round
end

-- A lane has no ready line: it waits for the first of its blocked lines. If other lanes compete for
-- that line's limiter, it waits in the limiter's blocked set, so that they are not all woken at once.
local function rest(lane, contested, ticket, time)
  if contested then
    blocked_lanes.block(lane, contested, schedule.rank(lane, ticket), time)
  elseif lane.waits_on then
    blocked_lanes.leave(lane)
  end
  local due = lane.held > 0 and lane.keyed and blocked_lines.next_wake(lane, contested)
  if not (due or contested) and lane.held > 0 then -- No line is ready or blocked, so none may be due.
    local head = tonumber(redis.call('ZRANGE', lane.heads, '0', '0', 'WITHSCORES')[2])
    if not head then call.damaged('a lane has lost its lines') end
    local may_be_filling = lane.batch and lane.batch.within
    if head <= now and call.meta.timers_at > now and not may_be_filling then
      call.damaged('a due line is neither ready nor blocked')
    end
  end
  schedule.set(lane.queue, lane.id, due and math.max(due, 1) or false)
end

-- A lane is not for this worker. If it is for none, it leaves the schedule until the next deploy.
local function pass_over(lane, entry)
  if lane.waits_on then return wakes.lane(lane, true) end
  if lane.plan ~= task_specs.in_force(lane) then
    if sets.add(task_specs.outdated_key(lane.queue), lane.id) then notifier.notify(lane.queue, now) end
    schedule.set(lane.queue, lane.id, false)
  elseif task_specs.any_worker_knows(lane.queue, lane.task) then
    entry.is_skipped = true
  else
    schedule.set(lane.queue, lane.id, false)
  end
end

-- Return the lane that a ready entry stands for, or nil if the entry has been dealt with.
local function lane_of(round, entry)
  local is_set = string.find(entry.member, '|', 1, true)
  local lane
  if is_set then
    lane = blocked_lanes.first(entry.queue, entry.member)
    if lane == false then sweeps.all() end -- The set's lanes still believe that they wait there.
  else
    lane = lanes.get(entry.member)
    if not lane then
      if redis.call('EXISTS', call.prefix .. 'heads:' .. entry.member) == 1 then call.damaged('a lane is missing') end
      schedule.set(entry.queue, entry.member, false)
    end
  end
  if not lane then return nil end
  if not task_specs.serves(round.manifest, lane) then return pass_over(lane, entry) end
  -- It rested in one key's set, and its turn there has come. With that line ready, it ranks on its own.
  if lane.waits_on and not blocked_lanes.has_no_key(lane.waits_on) then
    if lane.keyed then blocked_lines.wake(lane, lane.waits_on) end
    return wakes.lane(lane)
  end
  if lane.waits_on and not is_set then
    schedule.set(lane.queue, lane.id, false)
    return nil
  end
  if is_rate_limited and not rate_limits.allows(lane.task) then return rate_limits.pass_over(lane, entry) end
  if lane.keyed and lane.woken_until ~= round.horizon then
    lane.woken_until = round.horizon
    blocked_lines.wake_due(lane, round.horizon)
  end
  return lane
end

-- Return the best-ranked ready lane, its ticket and its entry. A stored rank may be too good, so
-- each is checked, and corrected if so.
local function next_lane(round)
  while round.looks > 0 do
    if limiters.woken[1] then wakes.flush() end
    local entry = schedule.first(round.queues, round.in_order)
    if not entry then
      round.is_finished = true
      return nil
    end
    round.looks = round.looks - 1
    local lane = lane_of(round, entry)
    local ticket = lane and round_robin.first_ticket(lane.turns)
    if ticket then
      local rank = schedule.rank(lane, ticket)
      if not lane.waits_on or blocked_lanes.stays_first(lane, rank) then
        local was_right = rank <= entry.score
        if rank ~= entry.score then schedule.set(lane.queue, entry.member, rank) end
        if was_right or schedule.first(round.queues, round.in_order) == entry then return lane, ticket, entry end
      end
    elseif lane then
      rest(lane)
    end
  end
end

-- Leave a lane ready for other workers, or for a later poll, and look at it no more in this one.
local function skip(round, entry, blocker)
  entry.is_skipped, round.skipped_until = true, math.min(round.skipped_until, blocker.wake)
end

-- One machine has no room, and others may. Such lanes share a blocked set that stays ready, so that
-- this machine's workers skip them all in one step.
local function block_on_host(round, entry, job, blocker)
  local lane, limiter = job.lane, blocker.limiter
  if round.slots > 0 then reservations.make(job, blocker.due, blocker.wake + GRACE, limiter) end
  if blocker.why == 'limit' then
    local rank = schedule.rank(lane, job.ticket)
    entry = blocked_lanes.block(lane, blocked_lanes.of_any_host(limiter), rank, rank)
  elseif lane.waits_on then -- The pause may be for this task alone.
    return wakes.lane(lane, true)
  end
  if entry then skip(round, entry, blocker) end
end

-- One key has no room. Return whether the line is the first in its blocked set.
local function block_line(job, line_ticket, blocker)
  local lane, limiter = job.lane, blocker.limiter
  local is_first, kept_ticket, was_just_beaten = blocked_lines.block(lane, job, line_ticket, blocker)
  if was_just_beaten and not blocker.is_plain then -- It may now outrank the reservation that blocked it.
    blocked_lines.wake(lane, limiter.id)
    return false
  end
  if not round_robin.first_ticket(lane.turns) then
    rest(lane, kept_ticket and blocker.why == 'limit' and limiter.id or nil, kept_ticket, blocker.wake)
  end
  return is_first
end

-- Put a job that cannot start out of sight. What holds it decides where:
--   one machine's limiter    its lane waits in the set for all machines
--   all the keys of a pool   its lane waits in the pool's set, as for a limiter without a key
--   one key's limiter        its line waits in its lane's set for that limiter
--   a pause of its task      its lane waits in the schedule
--   a limiter without a key  its lane waits in that limiter's set, unless it is left for a worker with a slot
local function block(round, entry, job, line_ticket, blocker)
  local lane, limiter = job.lane, blocker.limiter
  -- A reservation is wasted if the job's queue has no slot when it is due. Nobody knows when a permit
  -- will be free, but a worker that has just filled its slots will probably be back for a timed start.
  local may_reserve = round.slots > 0 or round.had_slot and limiter and not limiter.algorithm.holds_permits
  if blocker.why == 'limit' and not limiter.state.is_reached then
    signals.reached(limiter, lane.queue, blocker.chosen)
  end
  if blocker.chosen == 'host' then
    return block_on_host(round, entry, job, blocker)
  elseif blocker.chosen and blocker.why == 'paused' and job.choice.has_misfit then
    -- Smaller jobs may have a key that is not paused. Of a batch, only the `first` is held so.
    return backlog.hold_oversized(job.first or job, blocker.wake)
  elseif blocker.keyed and not blocker.chosen then
    -- In a blocked set, only the first line reserves: the others are not woken, and would waste it.
    may_reserve = block_line(job, line_ticket, blocker) and may_reserve
  elseif not limiter then
    if lane.waits_on then blocked_lanes.leave(lane) end
    schedule.set(lane.queue, lane.id, blocker.wake)
  elseif may_reserve or blocker.why == 'paused' then
    local set = blocker.chosen and pools.blocked_set(job.choice.pool, job.choice.is_narrowed and lane.task)
    blocked_lanes.block(lane, set or limiter.id, schedule.rank(lane, job.ticket), blocker.wake)
  else
    skip(round, entry, blocker)
  end
  if may_reserve then reservations.make(job, blocker.due, blocker.wake + GRACE) end
end

local function start(round, job, time)
  round.slots = round.slots - 1
  if is_rate_limited then rate_limits.take(job.lane.task) end
  round.start(job, admission.charge(job, time))
end

-- Start a lane's first job or batch, or block it. Return false if it could start but for a slot, or for the
-- bytes that this call has already handled.
local function examine(round, lane, ticket, entry)
  local line, line_ticket = round_robin.first(lane.turns)
  local was_full = call.is_full()
  local job = lines.first(lane, line)
  job.ticket = ticket
  if lane.per_host then job.queue_on_host = 'queue ' .. lane.queue end
  if round.in_order then job.queue_order = round.queue_order end
  if not jobs.weigh(job).has_all_rules then call.damaged('a rule is missing') end
  local has_expired = job.extra.expires and job.extra.expires <= now
  local costly, is_for_now = admission.too_costly(job)
  local is_locked_out = job.extra.singleton and singletons.must_wait(job)
  if has_expired or costly or is_locked_out then
    if was_full then return false end
    if has_expired then
      backlog.discard(job, { reason = 'expired' })
    elseif not costly then
      backlog.lock_out(job)
    elseif is_for_now then
      backlog.hold_oversized(job, costly.limiter.changes_at)
    else
      backlog.discard(job, discards.too_costly(costly))
    end
    return true
  end
  local has_room = round.slots > 0 and not (was_full and (round.has_started or round.has_gathered))
  if lane.batch then
    job = batches.gather(job, has_room and (task_specs.batch_size(round.manifest, lane) or 1) or 0, round.horizon)
    round.has_gathered = true
    if job.room then
      backlog.begin_filling(job, job.room, job.ends)
      if not round_robin.first_ticket(lane.turns) then rest(lane) end
      return true
    end
  end
  local blocker = admission.blocker(job)
  if blocker and not (blocker.due <= round.horizon and round.slots > 0 and admission.can_grant_ahead(job, blocker)) then
    block(round, entry, job, line_ticket, blocker)
    return true
  end
  if not has_room then return false end
  if lane.batch then
    job = batches.pop(job)
  else
    backlog.pop(job)
  end
  start(round, job, blocker and blocker.due or now)
  round.has_started = true
  if not round_robin.first_ticket(lane.turns) then rest(lane) end
  return true
end

-- With nothing ready and a slot to spare, make ready what is due next, if that is soon enough.
local function look_ahead(round)
  if round.slots == 0 or round.ahead == 0 then return false end
  local entry = schedule.next_due(round.queues, round.horizon - 1)
  if entry and entry.tried_at == entry.score then entry = schedule.next_due(round.queues, entry.score) end
  if not entry or entry.score > now + round.ahead then return false end
  round.horizon, entry.tried_at = entry.score, entry.score
  schedule.set(entry.queue, entry.member, schedule.UNRANKED)
  return true
end

-- Start jobs while there are slots, then look on until the next one that could start.
-- Afterwards, `round.is_finished` says that nothing is ready.
function scheduler.run(round)
  round.is_finished = false
  while round.steps > 0 do
    local lane, ticket, entry = next_lane(round)
    if lane then
      round.steps = round.steps - 1
      if not examine(round, lane, ticket, entry) then return end
    elseif round.is_finished and look_ahead(round) then
      round.is_finished = false
    else
      return
    end
  end
end

-- Start a new job without holding it, if nothing could be ahead of it. Return whether it started.
function scheduler.pass_through(round, job)
  if
    round.slots == 0
    or not round.is_finished
    or job.lane.held > 0
    or job.lane.batch -- Others may come in this poll.
    or is_rate_limited and not rate_limits.allows(job.lane.task)
    or job.since > now
    or (job.extra.expires or call.FOREVER) <= now
    or admission.too_costly(job)
    or job.extra.singleton and singletons.must_wait(job)
  then
    return false
  end
  local blocker = admission.blocker(job)
  if blocker and not (blocker.due <= now + round.ahead and admission.can_grant_ahead(job, blocker)) then
    return false
  end
  start(round, job, blocker and blocker.due or now)
  if job.lane.per_host or job.pool then signals.after_last(job) end
  return true
end

-- When the next job may be able to start.
function scheduler.due(round)
  if not round.is_finished then return now end
  return math.min(round.skipped_until, (select(2, schedule.next_due(round.queues, 0))))
end

return scheduler
