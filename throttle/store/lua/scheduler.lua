-- Which job goes next. A round belongs to one exchange: it has the worker's `lanes`, its free
-- `slots`, and a `start` function that takes a job and its receipt.
local admission, backlog, jobs = use('admission'), use('backlog'), use('jobs')
local sidings, turns = use('sidings'), use('turns')
local scheduler = {}

local STEPS = 64 -- Bounds the work of one call.
local GRACE = 20000 -- How late a job may come for its earmark, or a dead worker would block all.

function scheduler.round(lanes, slots, start)
  for _, lane in ipairs(lanes) do
    lane.in_round = true
    sidings.recall_due(lane)
  end
  return {lanes = lanes, slots = slots, start = start, steps = STEPS, skipped = {}}
end

function scheduler.include(round, lane)
  if not lane.in_round then
    lane.in_round = true
    round.lanes[#round.lanes + 1] = lane
  end
end

local function best_lane(round)
  local best, best_ticket
  for _, lane in ipairs(round.lanes) do
    local ticket = not round.skipped[lane] and turns.rank(lane.turns)
    if ticket and (not best or lane.priority < best.priority
      or (lane.priority == best.priority and ticket < best_ticket)) then
      best, best_ticket = lane, ticket
    end
  end
  return best, best_ticket
end

-- Take away a job that must not start. Return whether it was one.
local function weed(job)
  local need, overridden = admission.too_costly(job)
  if job.extra.expires and job.extra.expires <= now then
    use('endings').end_held(job, {reason = 'expired'})
  elseif need and overridden then
    backlog.shelve(job)
  elseif need then
    use('endings').end_held(job, use('endings').too_costly(need))
  else
    return false
  end
  return true
end

local function start(round, job)
  round.slots = round.slots - 1
  round.start(job, admission.charge(job))
end

-- Start jobs while there are slots, then look on until the next one that could start.
function scheduler.run(round)
  round.unfinished = true
  while not round.is_spent do
    local lane, rank = best_lane(round)
    if not lane then
      round.unfinished = false
      return
    end
    if round.steps == 0 then return end
    round.steps = round.steps - 1
    local line, ticket = turns.first(lane.turns)
    local job = jobs.weigh(backlog.read(lane, line, 1)[1])
    job.ticket = rank
    if not weed(job) then
      local blocker = admission.blocker(job)
      if not blocker then
        if round.slots == 0 then
          round.is_spent = true
          return
        end
        backlog.pop(job)
        start(round, job)
      else
        -- All of a lane's lines share its limiters without keys. In a siding, only the first line
        -- earmarks: the others are not recalled, and would waste the allowance.
        if not blocker.keyed then round.skipped[lane] = blocker.due end
        local is_first = not blocker.keyed or sidings.park(lane, job, ticket, blocker)
        if is_first and round.slots > 0 then admission.earmark(job, blocker.due, blocker.due + GRACE) end
      end
    end
  end
end

-- Start a new job without holding it, if nothing could be ahead of it. Return whether it started.
function scheduler.pass_through(round, job)
  if round.slots == 0 or round.unfinished or job.lane.held > 0 or job.since > now
    or (job.extra.expires or FOREVER) <= now or admission.too_costly(job) or admission.blocker(job) then
    return false
  end
  start(round, job)
  return true
end

-- When the next job may be able to start.
function scheduler.due(round)
  if round.unfinished then return now end
  local due = FOREVER
  for _, lane in ipairs(round.lanes) do
    due = math.min(due, round.skipped[lane] or FOREVER, sidings.next_recall(lane))
  end
  return due
end

return scheduler
