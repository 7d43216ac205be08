-- `sized_by`: the limit that a key's newest job gave it.
--
-- The limiter's `state.size` has that `limit` (none for the declared one), when that job was `sent`, and its
-- id as `job`. It lasts while jobs wait, and is `kept_until` long after the last was due, so that an old
-- job's retry does not bring an old size back. Each job also keeps the sizes that it came with.
local call = require('base.call')
local limiters = require('limits.limiters')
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

local function resize(limiter, limit)
  local size, largest = limiter.state.size, largest_cost(limiter)
  limiters.touch(limiter)
  if is_same(size.limit, limit) then return end
  size.limit, limiter.state.reservation = limit, nil
  limiters.update(limiter)
  limiters.wake(limiter)
  if largest_cost(limiter) > largest and redis.call('EXISTS', call.prefix .. 'oversized') == 1 then
    timers.set('oversized', call.integer(now), now) -- Oversized jobs may fit now.
  end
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
      size.kept_until = math.max(size.kept_until, math.max(job.since or now, now) + KEPT_FOR)
      if size.sent < sent or size.sent == sent and size.job <= job.id then
        size.sent, size.job = sent, job.id
      else
        limit = size.limit
      end
      resize(limiter, limit)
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
