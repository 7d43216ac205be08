-- Notes in a rule's history the limits that have given way, so that a chart can show each moment's own.
-- Each note says what held until its second. store/admin/history.py reads them backwards from now.
local call = require('base.call')
local effective = require('limits.effective')
local gauges = require('base.gauges')
local overrides = require('limits.overrides')
local past_limits = {}
local now = call.now

-- Call this before the override for all keys is set, replaced or deleted, also if it has run out.
function past_limits.override_changes(name)
  local packed = redis.call('HGET', overrides.key(name), call.ALL)
  local override = packed and cmsgpack.unpack(packed)
  if override then gauges.override_until(name, override, math.min(now, override.ends)) end
  gauges.override_until(name, nil, now)
end

local function schedule_of(limit)
  return limit.during and cjson.encode({ limit.schedule, limit.during })
end

-- Call this before a deploy replaces a rule's declared limit.
function past_limits.declaration_changes(rule, new)
  local old = rule.declared
  local is_comparable = (old.period > 0) == (new.period > 0) and schedule_of(old) == schedule_of(new)
  gauges.declared_until(rule.name, is_comparable and old or nil)
end

-- Only starts note a limit that `adapt` or `warm_up` lowers, and an idle rule has none. So call this
-- on both sides of a change of its ceiling, with a `time` on that side.
function past_limits.note_lowered(limiter, time)
  local declared = limiter.rule.declared
  if limiter.key == call.ALL and (declared.floor or declared.warm_up) then
    gauges.limit(limiter.rule.name, effective.limit(limiter), time)
  end
end

return past_limits
