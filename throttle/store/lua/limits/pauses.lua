-- Pauses. A scope is `rule|<name>` or `task|<name>`. Its sorted set maps keys, or ALL, to an end.
-- pause_transfer.lua explains the `dormant` and `carried` ones.
local call = require('base.call')
local db = require('base.db')
local pause_notes = require('limits.pause_notes')
local timers = require('base.timers')
local pauses = {}
local MOST_EXPIRED = 20
local has_any = {}

function pauses.key(scope)
  return call.prefix .. 'paused:' .. scope
end

function pauses.dormant_key(scope)
  return call.prefix .. 'dormant:' .. scope
end

function pauses.carried_key(scope)
  return call.prefix .. 'carried:' .. scope
end

-- Return when the pause of the whole scope ends, and when that of one key does.
function pauses.ends(scope, key)
  if has_any[scope] == nil then
    has_any[scope] = redis.call('EXISTS', pauses.key(scope), pauses.dormant_key(scope)) > 0
  end
  if not has_any[scope] then return 0, 0 end
  local ends = redis.call('ZMSCORE', pauses.key(scope), call.ALL, key)
  return tonumber(ends[1]) or 0, tonumber(ends[2]) or 0
end

function pauses.set(scope, key, time)
  has_any[scope] = true
  db.zset(pauses.key(scope), key, call.integer(time))
  if time < call.FOREVER then timers.set('pause', scope .. ' ' .. key, time + call.SECOND) end
end

-- Return the set that says which of a scope's pauses RetryAfter has set. A task has none.
function pauses.back_offs_key(scope)
  local name = string.match(scope, '^rule|(.*)')
  return name and call.prefix .. 'backoffs:' .. name
end

-- Return every set that a scope's pauses are in.
function pauses.sets(scope)
  return { pauses.key(scope), pauses.dormant_key(scope), pauses.carried_key(scope), pauses.back_offs_key(scope) }
end

function pauses.expire_at(scope, time)
  timers.set('pause', scope .. ' ' .. call.integer(time), time)
end

-- A key has left one of a scope's sets. Its note goes when its pause is not even dormant.
function pauses.tidy(scope, key)
  local ends = redis.call('ZSCORE', pauses.key(scope), key) or redis.call('ZSCORE', pauses.dormant_key(scope), key)
  if not ends then pause_notes.set(scope, key, nil) end
end

-- Forget some of a scope's pauses that have ended.
function pauses.expire(scope)
  for _, set in ipairs(pauses.sets(scope)) do
    local ended = redis.call('ZRANGE', set, '-inf', call.integer(call.now), 'BYSCORE', 'LIMIT', '0', MOST_EXPIRED)
    for _, key in ipairs(ended) do
      db.zset(set, key, false)
      pauses.tidy(scope, key)
    end
    if #ended == MOST_EXPIRED then pauses.expire_at(scope, call.now) end
  end
end

-- Call this after writing to a scope's sets in any other way.
function pauses.changed(scope)
  has_any[scope] = nil
end

local function wake_up(scope, key, ends, dormant_until)
  dormant_until = tonumber(dormant_until) or 0
  if dormant_until <= math.max(ends, call.now) then return ends end
  pauses.set(scope, key, dormant_until)
  return dormant_until
end

-- As `ends`, for a job that is about to start. A dormant pause that would hold it is in force again.
function pauses.holding(scope, key)
  local whole, own = pauses.ends(scope, key)
  if not has_any[scope] then return 0, 0 end
  local dormant = redis.call('ZMSCORE', pauses.dormant_key(scope), call.ALL, key)
  whole = wake_up(scope, call.ALL, whole, dormant[1])
  if key == call.ALL then return whole, whole end
  local is_dormant = dormant[2] and not redis.call('ZSCORE', pauses.carried_key(scope), key)
  return whole, wake_up(scope, key, own, is_dormant and dormant[2])
end

return pauses
