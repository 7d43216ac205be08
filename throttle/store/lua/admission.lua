-- Whether a job may start now, and what is saved for it if not.
--
-- A job here has an `id`, `needs`, the `priority` and `ticket` that make its rank (lowest wins),
-- and perhaps the `scope` of its task's pauses. A limiter has at most one earmark: the cost of the
-- best-ranked job that waits for it. Without earmarks, costly jobs and slower queues starve.
local limiters, pauses = use('limiters'), use('pauses')
local admission = {}

-- Return the job's own earmark and the one that outranks it. At most one of them exists.
local function read_earmark(limiter, job)
  local mark = limiter.state.earmark
  if not mark or mark.ends <= now or mark.since < limiter.rule.changed_at then return end
  if mark.job == job.id then return mark end
  if mark.priority < job.priority or (mark.priority == job.priority and mark.ticket < job.ticket) then
    return nil, mark
  end
end

-- Return the first need that can never fit, and whether only an override is to blame.
function admission.too_costly(job)
  local overridden
  for _, need in ipairs(job.needs) do
    local limiter = need.limiter
    if need.cost > limiter.algorithm.size(limiter.limit) then
      if need.cost > limiter.algorithm.size(limiter.rule.declared) then return need, false end
      overridden = need
    end
  end
  return overridden, true
end

-- Return nil if the job may start. Otherwise return what holds it longest: its `limiter` (none for
-- a paused task), `why`, when it is `due`, and whether it blocks one key only. A need's `ahead` is
-- a cost that must fit first.
function admission.blocker(job)
  local due, found, why, keyed = now, nil, nil, false
  local resumed = job.scope and pauses.ends(job.scope, ALL) or 0
  if resumed > due then due, why = resumed, 'paused' end
  for _, need in ipairs(job.needs) do
    local limiter, ahead = need.limiter, need.ahead or 0
    local whole, paused = pauses.ends(limiter.scope, limiter.key)
    if whole > due then due, found, why, keyed = whole, limiter, 'paused', false end
    if job.scope then paused = math.max(paused, (select(2, pauses.ends(job.scope, limiter.key)))) end
    resumed = math.max(resumed, whole, paused)

    need.wait = limiter.algorithm.wait(limiter, need.cost, ahead)
    local ready, reason = now + need.wait, 'limit'
    local _, rival = read_earmark(limiter, job)
    if rival then -- It blocks only if both costs do not fit, or one job would idle a whole window.
      local both = now + limiter.algorithm.wait(limiter, need.cost, math.max(ahead, rival.cost))
      ready = math.max(ready, math.min(both, rival.ends))
    end
    if paused > now and paused >= ready then ready, reason = paused, 'paused' end
    if ready > due then due, found, why, keyed = ready, limiter, reason, limiter.key ~= ALL end
  end
  job.resumed = resumed
  return why and {limiter = found, why = why, due = math.min(due, FOREVER), keyed = keyed}
end

-- Save a blocked job's cost until `ends`, on each limiter where that is worthwhile.
function admission.earmark(job, due, ends)
  for _, need in ipairs(job.needs) do
    local limiter = need.limiter
    local own, rival = read_earmark(limiter, job)
    local since = own and own.since or now
    local ready = need.wait > 0 and now + need.wait or own and own.ready or now
    -- A limiter stands idle for a job no longer than the job waited for it. Without idling, a job
    -- that needs two saturated rules starves; without the bound, a long block elsewhere wastes it.
    if not rival and due - ready <= ready - since and due < FOREVER then
      limiter.state.earmark = {
        job = job.id, cost = need.cost, priority = job.priority, ticket = job.ticket,
        since = since, ready = ready, ends = ends,
      }
      limiters.touch(limiter)
    elseif own then
      limiter.state.earmark = nil
      limiters.touch(limiter)
    end
  end
end

local function clear_earmark(limiter, job)
  local mark = limiter.state.earmark
  if mark and mark.job == job.id then
    limiter.state.earmark = nil
    limiters.touch(limiter)
    return true
  end
end

-- The job will not come for what was saved.
function admission.give_up(job)
  for _, need in ipairs(job.needs) do
    if clear_earmark(need.limiter, job) then limiters.wake(need.limiter) end
  end
end

-- Charge a job that has no blocker. Return its receipt: {time, {rule name, key, cost, mark}...}.
function admission.charge(job)
  local charges = {}
  for i, need in ipairs(job.needs) do
    local limiter = need.limiter
    local since = math.max(job.since or now, job.resumed, limiter.rule.changed_at)
    charges[i] = {limiter.rule.name, limiter.key, need.cost, limiter.algorithm.charge(limiter, need.cost, since)}
    limiter.state.charged_at = now
    clear_earmark(limiter, job)
    limiters.touch(limiter)
  end
  return {now, charges}
end

return admission
