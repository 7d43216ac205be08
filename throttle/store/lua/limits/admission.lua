-- Whether a job may start now, and charging it if so.
--
-- A job here has an `id`, `needs`, the `priority` and `ticket` that make its rank (lowest wins), and
-- perhaps the `scope` of its task's pauses. A caller in `acquire` is such a job too. For a worker that
-- empties its queues in order, a job's `queue_order` has their places, which count before tickets.
--
-- A limiter has at most one reservation: the cost of the best-ranked job that waits for it. Without
-- reservations, costly jobs and slower queues starve. reservations.lua makes them.
local adapt = require('limits.adapt')
local call = require('base.call')
local gauges = require('base.gauges')
local limiters = require('limits.limiters')
local pauses = require('limits.pauses')
local pools = require('limits.pools')
local quotas = require('limits.quotas')
local shadow = require('limits.shadow')
local admission = {}
local now, ALL, max = call.now, call.ALL, math.max

local function is_open(limiter)
  return not limiter.is_enforced or limiter.limit.is_unlimited
end

-- Return in whose name a limiter saves for this job. Another machine may take the job, so one machine's
-- limiter saves for whichever job of its queue comes first.
function admission.saver(limiter, job)
  return job.queue_on_host and limiter.key == call.input.host and job.queue_on_host or job.id
end

-- Return the job's own reservation and the one that outranks it. At most one of them exists.
function admission.reservation(limiter, job)
  local held = limiter.state.reservation
  if not held or held.ends <= now or held.since < limiter.rule.changed_at then return end
  if held.job == admission.saver(limiter, job) then return held end
  local order = held.priority == job.priority and job.queue_order
  if order and order[held.queue] and held.queue ~= job.lane.queue then
    return nil, order[held.queue] < order[job.lane.queue] and held or nil
  end
  if held.priority < job.priority or (held.priority == job.priority and held.ticket <= job.ticket) then
    return nil, held
  end
end

-- The largest cost that a limit lets this job have.
function admission.size(limiter, limit, job)
  if limit.is_unlimited then return math.huge end
  return limiter.algorithm.size(limit) - (not job.is_urgent and limit.reserve or 0)
end

-- Return the largest cost that a need could have under any limit that may come back into force: the one
-- that the job itself gave its key, a declared one, or that of a live worker which disagrees.
local function largest_ever(job, need)
  local limiter, declared = need.limiter, need.limiter.rule.declared
  local reserve = not job.is_urgent and declared.reserve or 0
  local most = math.max(admission.size(limiter, limiter.standing, job), (declared.largest_disputed or 0) - reserve)
  local sizes = declared.sized and job.extra and job.extra.sizes
  if limiter.standing.source == 'job' and not sizes then return most end -- A caller has just given its own.
  local own = sizes and sizes[need.demand]
  if not (own and own.kind == declared.kind) then own = declared.limits and declared.limits[limiter.key] end
  if own and own.unlimited then return math.huge end
  return math.max(most, (not own and declared.largest or limiter.algorithm.size(own or declared)) - reserve)
end

-- Return the first need that does not fit its ceiling, and whether that is only for now, as under
-- an override. A need that never fits gets the `most` that would.
function admission.too_costly(job)
  local for_now
  for i = 1, #job.needs do
    local need = job.needs[i]
    local limiter = need.limiter
    if limiter.is_enforced and need.cost > admission.size(limiter, limiter.ceiling, job) then
      need.most = largest_ever(job, need)
      if need.cost > need.most then return need, false end
      for_now = need
    end
  end
  return for_now, true
end

-- How long until a cost fits, were `saved` charged first.
local function wait_for(limiter, job, cost, saved)
  if is_open(limiter) then return 0 end
  local limit = limiter.limit
  local reserve = not job.is_urgent and limit.reserve or 0
  local followed = limiter.state.followed and quotas.wait(limiter, cost + saved + reserve) or 0
  -- A job that is larger than a lowered limit starts when the limiter is idle, and leaves a debt.
  if limit ~= limiter.ceiling then cost = math.min(cost, limiter.algorithm.size(limit) - reserve) end
  return max(limiter.algorithm.wait(limiter, cost, saved + reserve), followed)
end

-- Return when a job may pass the reservation that outranks it. That blocks it only if both costs do
-- not fit, or one job would idle a whole window.
local function after_rival(limiter, job, need, rival)
  local ready = math.min(now + wait_for(limiter, job, need.cost, max(need.ahead or 0, rival.cost)), rival.ends)
  local lowers_callers = rival.is_caller and not job.is_caller and limiter.state.job_priority ~= job.priority
  if ready > now and (lowers_callers or not rival.is_contested) then
    rival.is_contested = true
    if lowers_callers then limiter.state.job_priority = job.priority end
    limiters.touch(limiter)
  end
  return ready
end

-- A closed gate is a short pause. The worker hears of it, in case the gate should be open.
local function closed_until(rule)
  call.closed = call.closed or {}
  call.closed[rule.name] = true
  return now + call.SECOND
end

-- Return nil if the job may start. Otherwise return what holds it longest:
--   limiter    none for a paused task
--   why        `limit` or `paused`
--   due        when the job may start, as things stand
--   wake       when to look again: sooner than `due` if the limit may change by itself
--   keyed      whether it blocks one key only, and if so, how that was `chosen`, see `limiters.needs`
--   is_plain   whether no pause or reservation is in the way at all
-- Each need gets its `wait`. Its `ahead` is a cost that must fit first.
function admission.blocker(job)
  local due, found, why, keyed, is_plain = now, nil, nil, false, true
  local resumed = job.scope and pauses.holding(job.scope, ALL) or 0
  if resumed > due then
    due, why = resumed, 'paused'
  end
  for i = 1, #job.needs do
    local need = job.needs[i]
    local limiter = need.limiter
    local whole, paused = pauses.holding(limiter.scope, limiter.key)
    whole = max(whole, limiter.paused_until or 0)
    if limiter.rule.is_closed then whole = max(whole, closed_until(limiter.rule)) end
    if whole > due then
      due, found, why, keyed = whole, need, 'paused', false
    end
    if job.scope then paused = max(paused, (select(2, pauses.holding(job.scope, limiter.key)))) end
    resumed = max(resumed, whole, paused)

    need.wait = wait_for(limiter, job, need.cost, need.ahead or 0)
    local ready, reason = now + need.wait, 'limit'
    local _, rival = admission.reservation(limiter, job)
    local passes_at = rival and after_rival(limiter, job, need, rival) or now
    if passes_at > now then
      ready, is_plain = max(ready, passes_at), false
    end
    if paused > now and paused >= ready then
      ready, reason = paused, 'paused'
    end
    if ready > due then
      due, found, why, keyed = ready, need, reason, limiter.key ~= ALL
    end
  end
  job.resumed = resumed
  if not why then return nil end
  due = math.min(due, call.FOREVER)
  return {
    limiter = found and found.limiter,
    why = why,
    due = due,
    wake = found and math.min(due, found.limiter.changes_at) or due,
    keyed = keyed,
    chosen = keyed and found.chosen,
    is_plain = is_plain and resumed <= now,
  }
end

-- Whether a blocked job can be granted now the start that it is due at `blocker.due`.
function admission.can_grant_ahead(job, blocker)
  if not blocker.is_plain then return false end
  for _, need in ipairs(job.needs) do
    local limiter = need.limiter
    if
      limiter.changes_at <= blocker.due and limiter.limit.source ~= 'warm-up'
      or limiter.state.followed and quotas.wait(limiter, need.cost + (limiter.limit.reserve or 0)) > 0
      or not (is_open(limiter) or limiter.algorithm.can_defer(limiter, need.cost, need.wait, blocker.due - now))
    then
      return false
    end
  end
  return true
end

-- Charge one need, for a start at `time`. Return the charge, see grants.lua.
function admission.charge_need(job, need, time)
  local limiter, cost = need.limiter, need.cost
  local state, rule, algorithm = limiter.state, limiter.rule, limiter.algorithm
  state.spent = (state.spent or 0) + cost
  if limiter.is_enforced then
    state.shadow = nil
  else
    shadow.start(limiter, cost)
  end
  local mark = algorithm.charge(limiter, cost, max(job.since or now, job.resumed, rule.changed_at), time)
  if is_open(limiter) and algorithm.cancel_debt then algorithm.cancel_debt(limiter, cost) end
  if state.followed then quotas.charge(limiter, cost) end
  if rule.declared.warm_up then state.active_until = algorithm.idle_at(limiter) end
  if rule.declared.floor and not limiter.limit.is_unlimited then adapt.note_start(limiter, cost) end
  if limiter.key == ALL and (rule.declared.floor or rule.declared.warm_up) then
    gauges.limit(rule.name, limiter.limit)
  end
  state.charged_at = now
  if state.reservation and state.reservation.job == admission.saver(limiter, job) then
    if state.reservation.is_contested then limiters.wake(limiter) end -- The job that it kept waiting reserves next.
    state.reservation = nil
  end
  limiters.touch(limiter)
  local is_failing = state.failing and true
  return { rule = rule.name, key = limiter.key, cost = cost, mark = mark, spent = state.spent, is_failing = is_failing }
end

-- Charge a job that has no blocker, or that can be granted ahead. Return its grant.
function admission.charge(job, time)
  local charges = {}
  for i = 1, #job.needs do
    charges[i] = admission.charge_need(job, job.needs[i], time)
  end
  if job.choice then pools.started(job) end
  return { time = time, charges = charges, pooled = job.choice and job.pool.rules }
end

return admission
