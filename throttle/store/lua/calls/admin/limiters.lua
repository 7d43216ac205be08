-- Some limiters' limits, controls and state.
-- In:  items: {rule, key, tasks whose pauses matter}; `with_state` if what is spent is wanted too
-- Out: now, and for the first few items what store/admin/limiters.py reads. Times count from now, and
--      false is never.
local adapt = require('limits.adapt')
local call = require('base.call')
local callers = require('limits.callers')
local depth = require('queue.depth')
local failing = require('limits.failing')
local hashes = require('base.hashes')
local leaky_bucket = require('limits.algorithms.leaky_bucket')
local limiters = require('limits.limiters')
local overrides = require('limits.overrides')
local pause_reports = require('limits.pause_reports')
local pauses = require('limits.pauses')
local quotas = require('limits.quotas')
local run, now, ALL = redis.call, call.now, call.ALL
local STEPS_A_CALL, STEPS_A_LIMITER = 400, 8
local steps = 0

local function from_now(time)
  return time < call.FOREVER and math.max(0, time - now)
end

local function size_of(limit)
  return {
    count = limit.count,
    period = limit.period,
    burst = limit.burst,
    unlimited = limit.is_unlimited,
  }
end

local function logged(limiter)
  local spends = limiter.algorithm.spends(limiter)
  for i, spend in ipairs(spends) do
    spends[i] = { spend.time - now, spend.cost }
  end
  steps = steps + #spends
  return spends
end

local function describe_quota(quota)
  return quota and { name = quota.name, left = quota.left, resets_in = quota.ends - now }
end

local function describe_state(limiter, found)
  local state, limit = limiter.state, limiter.limit
  found.spends = {}
  if limiter.algorithm.holds_permits then
    found.level = state.used
  elseif state.level and not limit.is_unlimited then -- After a RetryAfter, `at` is still to come.
    found.level = math.max(0, state.level - (now - state.at) / leaky_bucket.interval(limit))
  elseif state.last then
    found.spends = logged(limiter)
  elseif state.parts then
    for i, part in ipairs(state.parts) do
      found.spends[i] = { part[2] - now, part[3] }
    end
  elseif state.at and state.used then
    found.spends, found.other_spends = { { state.at - now, state.used } }, {}
    for calendar, count in pairs(state.others or {}) do
      found.other_spends[string.match(calendar, '^%d+')] = count.at and { { count.at - now, count.used } }
    end
  end
  local declared = limiter.rule.declared
  found.own = limiter.own and size_of(limiter.own)
  found.adapted = declared.floor and not limit.is_unlimited and adapt.share(limiter) or nil
  found.warm_since = declared.warm_up and state.warm_from and state.warm_from - now
  found.refusals = (failing.run(limiter) or {}).rounds
  found.is_followed, found.quotas = state.followed and true, {}
  for i, quota in ipairs(quotas.in_force(limiter)) do
    found.quotas[i] = describe_quota(quota)
  end
end

local function describe(name, key, tasks)
  local found = { tasks_paused = {}, own_pauses = {}, overrides = {} }
  local function paused(scope)
    local whole, own = pauses.ends(scope, key)
    if own > now then table.insert(found.own_pauses, pause_reports.describe(scope, key, own)) end
    return { from_now(whole), from_now(own) }
  end
  found.paused = paused('rule|' .. name)
  for i, task in ipairs(tasks) do
    found.tasks_paused[i] = paused('task|' .. task)
  end
  local limiter = limiters.get(name, key)
  if not limiter then return found end
  for _, each in ipairs(limiter.rule.overridden and { key, key ~= ALL and ALL or nil } or {}) do
    local packed = run('HGET', overrides.key(name), each)
    local limit = packed and cmsgpack.unpack(packed)
    if limit and limit.ends > now then
      table.insert(found.overrides, { key = each, limit = limit.text, ends = from_now(limit.ends) })
    end
  end
  found.callers = callers.count(name, key)
  found.waiting, found.is_enforced = depth.read('waiting', { limiter = limiter }), limiter.is_enforced
  found.limit, found.source, found.changes_in =
    size_of(limiter.limit), limiter.limit.source, from_now(limiter.changes_at)
  found.set_limit = limiter.standing.source == 'set' and size_of(limiter.standing) or nil
  found.ceiling, found.ceiling_source = size_of(limiter.ceiling), limiter.ceiling.source
  found.paused_by_schedule = limiter.paused_until and from_now(limiter.paused_until) or nil
  found.would_wait = not limiter.is_enforced and limiter.state.shadow and from_now(limiter.state.shadow.at) or nil
  found.binding_quota = describe_quota(quotas.binding(limiter))
  if call.input.with_state then describe_state(limiter, found) end
  return found
end

local found, counters = {}, {}
for i, item in ipairs(call.input.items) do
  if steps > STEPS_A_CALL then break end
  found[i], steps = describe(unpack(item)), steps + STEPS_A_LIMITER + #item[3]
  if call.input.with_state and not counters[item[1]] then
    local fields = hashes.as_map(run('HGETALL', call.prefix .. 'rule:' .. item[1]))
    found[i].latest_runs = fields.latest_runs
    for field, value in pairs(fields) do
      fields[field] = tonumber(value)
    end
    counters[item[1]], found[i].counters = true, fields
  end
end
return { now = call.integer(now), items = found }
