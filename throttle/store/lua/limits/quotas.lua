-- What a provider has said is left of its quotas. `state.followed` lists them, each with:
--
--   name, left, ends   so many units may start until then
--   is_exact           it ends when the provider said that its window does
--   is_refilling       it has only lowered a bucket, which is full again when it `ends`
--   time, spent        the start of the job whose reply was the last to be followed, and the
--                      limiter's `spent` at that start
--   has_lowered        whether that reply set `left`, and `has_lowered_bucket` whether it took tokens
--
-- One that has ended stays until its place is needed, so that older replies are still ignored.
local calendars = require('limits.calendars')
local call = require('base.call')

local quotas = {}
local now = call.now
local MOST_KEPT = 8
local SAME_RESET = 2 * call.SECOND -- Rounding and latency move one reset by up to this much.
local LONGEST_GUESS = 3600 * call.SECOND -- A month's quota with no reset may come back at any hour.

local function all(limiter)
  return limiter.state.followed or {}
end

-- Return the quotas that limit starts now.
function quotas.in_force(limiter)
  local found = {}
  for _, quota in ipairs(all(limiter)) do
    if quota.ends > now and not quota.is_refilling then found[#found + 1] = quota end
  end
  return found
end

-- How long until the provider has room for this cost.
function quotas.wait(limiter, cost)
  local wait = 0
  for _, quota in ipairs(quotas.in_force(limiter)) do
    if cost > quota.left + 1e-9 then wait = math.max(wait, quota.ends - now) end
  end
  return wait
end

function quotas.charge(limiter, cost)
  for _, quota in ipairs(quotas.in_force(limiter)) do
    quota.left = quota.left - cost
  end
end

-- Correct a charge. Return whether the limiter's own algorithm needs that correction too.
function quotas.adjust(limiter, grant, charge, change)
  local is_needed = true
  for _, quota in ipairs(all(limiter)) do
    -- What the provider said was left already had this job's real cost taken off.
    local is_counted = grant.time <= quota.time and (charge.spent or 0) <= quota.spent
    if not (is_counted and quota.has_lowered) then quota.left = quota.left - change end
    if is_counted and quota.has_lowered_bucket and limiter.algorithm.lower_to then is_needed = false end
  end
  return is_needed
end

-- Until when the limiter's state must be kept for them.
function quotas.kept_until(limiter)
  local latest = 0
  for _, quota in ipairs(all(limiter)) do
    latest = math.max(latest, quota.ends)
  end
  return latest
end

-- Whether the limiter alone would let more start before a quota's reset than is left of it.
local function binds(limiter, quota)
  local limit, algorithm = limiter.limit, limiter.algorithm
  if quota.left < 1 then return true end
  local paced = (quota.left - algorithm.size(limit)) * limit.period / limit.count
  return now + math.max(paced, algorithm.wait(limiter, 1, quota.left)) < quota.ends
end

-- Return the quota that binds first, if any does.
function quotas.binding(limiter)
  local limit, found = limiter.limit, nil
  if limit.is_unlimited or limiter.algorithm.holds_permits then return nil end
  for _, quota in ipairs(quotas.in_force(limiter)) do
    if binds(limiter, quota) then
      local left, least = math.max(0, quota.left), found and math.max(0, found.left)
      if not found or left < least or left == least and quota.ends > found.ends then found = quota end
    end
  end
  for _, quota in ipairs(all(limiter)) do
    if not found and quota.is_refilling and quota.ends > now then found = quota end
  end
  return found
end

-- Add a quota. It may take the place of one that has ended, or else of one with more left.
local function add(limiter, name, left)
  local followed, spare, most = all(limiter), nil, left
  for place, quota in ipairs(followed) do
    local room = quota.ends <= now and math.huge or quota.left
    if room > most then
      spare, most = place, room
    end
  end
  if #followed < MOST_KEPT then spare = #followed + 1 end
  if not spare then return nil end
  followed[spare], limiter.state.followed = { name = name, left = left, ends = 0 }, followed
  return followed[spare]
end

-- Whether each of two figures allows less than the other at some time, so that both are needed.
local function is_other_window(quota, left, ends)
  if not quota.is_exact or math.abs(ends - quota.ends) <= SAME_RESET then return false end
  return (left - quota.left) * (ends - quota.ends) > 0
end

-- Return the quota that a report is about. Some providers report whichever of their windows is
-- lowest under one name, so a name may have two, which their resets tell apart.
local function find(limiter, name, left, exact_end)
  local nearest, ended, count, ends = nil, nil, 0, exact_end or now
  for _, quota in ipairs(all(limiter)) do
    if quota.name == name and quota.ends <= now then
      ended = quota
    elseif quota.name == name then
      count = count + 1
      if not nearest or math.abs(quota.ends - ends) < math.abs(nearest.ends - ends) then nearest = quota end
    end
  end
  local is_new = count == 0 or count == 1 and exact_end and is_other_window(nearest, left, ends)
  if is_new then return ended or add(limiter, name, left) end
  return nearest
end

local function has_newer_reply(limiter, name, time, spent)
  for _, quota in ipairs(all(limiter)) do
    if quota.name == name and (time < quota.time or time == quota.time and spent < quota.spent) then return true end
  end
  return false
end

-- Return when a quota resets, or nothing if it comes back as the limiter's own bucket does.
local function reset_of(limiter, report, is_bucket)
  local limit = limiter.limit.is_unlimited and limiter.rule.declared or limiter.limit
  if is_bucket and report.refills then return nil end
  if report.resets_in then return now + report.resets_in end
  if report.window and report.window ~= limit.period then return now + math.min(report.window, LONGEST_GUESS) end
  if is_bucket then return nil end
  return limit.calendar and select(2, calendars.window(limit.calendar, now)) or now + limit.period
end

-- Take in what the reply to a job says of one quota: {name, remaining, resets_in, window, refills}.
-- The job has its `started_at`, and what the limiter had `spent` by then. Return whether it set `left`.
function quotas.follow(limiter, report, job)
  local state, algorithm = limiter.state, limiter.algorithm
  local spent = state.born <= job.started_at and job.spent or 0
  local left = report.remaining - math.max(0, (state.spent or 0) - spent)
  if has_newer_reply(limiter, report.name, job.started_at, spent) then return false end
  local is_bucket = algorithm.lower_to and not limiter.limit.is_unlimited
  local has_lowered_bucket = is_bucket and algorithm.lower_to(limiter, left)
  local ends = reset_of(limiter, report, is_bucket)
  local is_exact = report.resets_in and not report.refills
  local quota = find(limiter, report.name, left, is_exact and ends)
  if not quota then return false end
  local is_over = quota.ends <= now or quota.is_refilling
  -- Where a window's end is a guess, only a later reply can tell that it has come.
  local may_rise = report.window and not report.resets_in
  local has_lowered = ends and (is_over or may_rise or left <= quota.left)
  if has_lowered then
    quota.left, quota.ends, quota.is_exact, quota.is_refilling = left, ends, is_exact or nil, nil
  elseif has_lowered_bucket and is_over then
    quota.left, quota.ends, quota.is_exact, quota.is_refilling = left, algorithm.idle_at(limiter), nil, true
  end
  quota.time, quota.spent = job.started_at, spent
  quota.has_lowered, quota.has_lowered_bucket = has_lowered or nil, has_lowered_bucket or nil
  return quota.has_lowered
end

return quotas
