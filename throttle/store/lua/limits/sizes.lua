-- `sized_by`: the limit that a key's newest job gave it.
--
-- The limiter's `state.size` has that `limit` (none for the declared one), when that job was `sent`, and its
-- id as `job`. Each job also keeps the sizes that it came with.
--
-- An old job must not bring an old size back, so the key's is kept while such a job may come: while any waits
-- or is `running` (a count), and until `kept_until`, which is a day after a retry or a change of size.
local call = require('base.call')
local limiters = require('limits.limiters')
local rules = require('limits.rules')
local timers = require('base.timers')

local sizes = {}
local now = call.now
local KEPT_FOR = 86400 * call.SECOND

local function is_same(one, other)
  if not (one and other) then return not one and not other end
  return one.kind == other.kind
    and one.count == other.count
    and one.period == other.period
    and one.burst == other.burst
    and one.unlimited == other.unlimited
end

local function largest_cost(limiter)
  return limiter.standing.is_unlimited and math.huge or limiter.algorithm.size(limiter.standing)
end

-- A key has a new limit of its own. Put that in force, also for the jobs that wait.
function sizes.changed(limiter)
  local largest = largest_cost(limiter)
  if limiter.state.reservation then
    limiter.state.reservation = nil
    limiters.touch(limiter)
  end
  limiters.update(limiter)
  limiters.wake(limiter)
  if largest_cost(limiter) > largest and redis.call('EXISTS', call.prefix .. 'oversized') == 1 then
    timers.set('oversized', call.integer(now), now) -- Oversized jobs may fit now.
  end
end

local function resize(limiter, limit)
  local size = limiter.state.size
  limiters.touch(limiter)
  if is_same(size.limit, limit) then return end
  size.limit = limit
  sizes.changed(limiter)
end

local function keep_until(size, time)
  size.kept_until = math.max(size.kept_until, time)
end

-- Return the limiter of a job's i-th demand and the size that the job gives it, if it gives one.
local function given(job, i)
  local limiter, limit = limiters.get(job.demands[i].rule, job.demands[i].key), job.extra.sizes[i] or nil
  if limiter and (limit or limiter.rule.declared.sized) then return limiter, limit end
end

-- Give the job's limiters its sizes, unless a newer job has given its own. A caller counts as sent now.
-- One that `is_outdated` has the sizes of old code, and gives its own once it is filed again.
function sizes.apply(job)
  if job.is_outdated then return end
  local sent = job.sent or now
  for i = 1, #job.demands do
    local limiter, limit = given(job, i)
    if limiter then
      local size = limiter.state.size or { sent = -1, kept_until = 0 }
      limiter.state.size = size
      local has_changed = size.sent >= 0 and not is_same(size.limit, limit)
      keep_until(size, math.max(job.since or now, now) + (has_changed and KEPT_FOR or 0))
      if size.sent < sent or size.sent == sent and size.job <= job.id then
        size.sent, size.job = sent, job.id
      else
        limit = size.limit
      end
      resize(limiter, limit)
    end
  end
end

-- Count a job that has begun (1) or ended (-1) with this grant. Celery sends one that `is_retried` again.
function sizes.count_running(grant, change, is_retried)
  for _, charge in ipairs(grant.charges) do
    local declared = rules.get(charge.rule).declared
    local limiter = declared and declared.sized and limiters.get(charge.rule, charge.key)
    local size = limiter and limiter.state.size
    if size then
      local running = (size.running or 0) + change
      size.running = running > 0 and running or nil
      if is_retried then keep_until(size, now + KEPT_FOR) end
      limiters.touch(limiter)
    end
  end
end

-- A deploy has filed a job again, which had other `demands` and `sizes` before. If one of those was its key's,
-- then what the new code gives in its place is also what it would give for the newest job, which may be gone.
function sizes.revise(job, before)
  for i, demand in ipairs(job.demands) do
    local limiter, limit = given(job, i)
    local size, old = limiter and limiter.state.size, before.sizes[i]
    for j, each in ipairs(before.demands) do
      if each.rule == demand.rule and each.key == demand.key then old = before.sizes[j] end
    end
    if size and size.revised_for ~= job.lane.plan and old ~= nil and is_same(size.limit, old) then
      size.revised_for = job.lane.plan
      resize(limiter, limit)
    end
  end
end

-- Apply a new job's sizes, and return what `restore` needs to take that back.
function sizes.try(job)
  local before = {}
  for _, need in ipairs(job.needs) do
    before[need.limiter] = cmsgpack.pack(need.limiter.state.size)
  end
  sizes.apply(job)
  return before
end

function sizes.restore(before)
  for limiter, packed in pairs(before) do
    limiter.state.size = cmsgpack.unpack(packed)
    limiters.update(limiter)
  end
end

return sizes
