-- The one place that knows where a limit comes from.
--
-- The ceiling is, from the strongest down: an override, the limit that was set for the key, the size that its
-- newest job gave, its entry in `limits`, the schedule, and the declared limit. `warm_up` and `adapt` can
-- only lower that.
local adapt = require('limits.adapt')
local call = require('base.call')
local constants = require('base.constants')
local overrides = require('limits.overrides')
local phases = require('limits.phases')
local set_limits = require('limits.set_limits')
local warm_up = require('limits.warm_up')
local effective = {}

-- Another limit sets only the rate and size. The margin follows the declaration in force.
local function resized(declared, size, source)
  local margin = math.min(size.period * constants.MARGIN_SHARE, constants.WIDEST_DEFAULT_MARGIN)
  if declared.chosen_margin then
    margin = size.calendar and math.min(declared.margin, size.period / 2) or declared.margin
  end
  return {
    source = source,
    kind = declared.kind,
    count = size.count,
    period = size.period,
    burst = size.burst,
    calendar = size.calendar,
    ends = size.ends,
    is_unlimited = size.unlimited,
    margin = margin,
    reserve = declared.reserve,
  }
end

-- Return a key's size as the declared kind takes it, if it can. The size may be from before a deploy.
local function for_kind(size, declared)
  if size.unlimited then
    local count, period = declared.count, declared.period
    return { count = count, period = period, burst = declared.burst, calendar = declared.calendar, unlimited = true }
  end
  if size.kind == declared.kind then return size end
  if size.period == 0 or declared.period == 0 then return nil end
  if declared.calendar then -- Not every period fits the clock.
    local count = math.max(1, math.floor(size.count * declared.period / size.period))
    return { count = count, period = declared.period, calendar = declared.calendar }
  end
  local count = string.find(declared.kind, 'bucket$') and size.count or math.max(1, math.floor(size.count))
  local burst = declared.burst and math.min(declared.burst, math.max(1, count))
  return { count = count, period = math.floor(size.period * count / size.count), burst = burst }
end

local function lowered(limiter, share, source)
  local ceiling = limiter.ceiling
  local limit = resized(limiter.rule.declared, ceiling, source)
  limit.count, limit.reserve = ceiling.count * share, ceiling.reserve and ceiling.reserve * share
  limit.burst = ceiling.burst and math.max(ceiling.burst * share, math.min(ceiling.burst, 1))
  if limiter.algorithm.holds_permits then
    limit.count, limit.reserve =
      math.max(1, math.floor(limit.count + 1e-9)), limit.reserve and math.floor(limit.reserve)
  end
  return limit
end

-- Return the limit that a key has of its own, if any.
local function own_limit(limiter)
  local declared, size = limiter.rule.declared, limiter.state.size
  local set = set_limits.find(limiter.rule, limiter.key)
  set = set and for_kind(set, declared)
  if set then return resized(declared, set, 'set') end
  local given = declared.sized and size and size.limit and for_kind(size.limit, declared)
  if given then return resized(declared, given, 'job') end
  local entry = declared.limits and declared.limits[limiter.key]
  return entry and resized(declared, entry)
end

-- Whether all of a rule's limiters have its declaration as their limit, so that there is nothing to work out.
function effective.is_as_declared(rule)
  local declared = rule.declared
  local varies_by_key = rule.has_set_limits or declared.sized or declared.limits
  local varies_in_time = declared.during or declared.warm_up or declared.floor
  return not (rule.overridden or declared.unlimited or varies_by_key or varies_in_time)
end

-- Return the limit in force. Its `source` is nil if it is a declared one. Note on the limiter:
--   ceiling        the limit before it is lowered
--   standing       the ceiling, were there no override
--   own            that too, if it is the key's own
--   changes_at     when it may change by itself
--   paused_until   the end of a scheduled pause
function effective.limit(limiter)
  local rule, declared = limiter.rule, limiter.rule.declared
  local standing, changes_at = declared.unlimited and resized(declared, declared) or declared, call.FOREVER
  if declared.during then
    local phase = phases.current(rule)
    standing, changes_at = phase.limit and resized(declared, phase.limit, 'schedule') or standing, phase.ends
    limiter.paused_until = phase.is_paused and phase.ends
  end
  limiter.own = own_limit(limiter)
  standing = limiter.own or standing
  local override = rule.overridden and overrides.find(rule, limiter.key)
  local ceiling = override and resized(declared, override, 'override') or standing
  limiter.ceiling, limiter.standing, limiter.changes_at =
    ceiling, standing, math.min(changes_at, ceiling.ends or changes_at)
  if ceiling.is_unlimited then return ceiling end

  local share, source = 1, nil
  if declared.warm_up then
    share, changes_at = warm_up.share(limiter)
    source, limiter.changes_at = 'warm-up', math.min(limiter.changes_at, changes_at)
  end
  if declared.floor and adapt.share(limiter) <= share then
    share, source = adapt.share(limiter), 'adapted'
  end
  return share < 1 and lowered(limiter, share, source) or ceiling
end

-- Return the limit that would be in force at a later `time`, if jobs kept it busy until then. An
-- adaptive limit that has met no overload would soon have reached its ceiling.
function effective.limit_at(limiter, time)
  local declared, learnt = limiter.rule.declared, limiter.state.adapt
  local share = declared.warm_up and warm_up.share_at(limiter, time) or 1
  if declared.floor and learnt and (learnt.knee or learnt.cuts > 0) then
    share = math.min(share, adapt.share(limiter))
  end
  return share < 1 and lowered(limiter, share, limiter.limit.source) or limiter.ceiling
end

return effective
