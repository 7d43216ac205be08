-- Values in a rule's history that are set rather than summed. All are whole numbers.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local gauges = {}
local UNLIMITED, NONE = -1, 0

local function set(key, field, value, old)
  db.hset(key, field, call.integer(math.min(value, call.FOREVER)), old)
  if not old then db.expire(key, (counters.HISTORY_MINUTES + 2) * 60000) end
end

local function set_once(key, field, value)
  if redis.call('HEXISTS', key, field) == 0 then set(key, field, value, false) end
end

-- A limit is written in millionths: of units a second after the margin, or of a count.
local function level(limit)
  if not limit then return NONE end
  if limit.is_unlimited or limit.unlimited then return UNLIMITED end
  local seconds = limit.period > 0 and (limit.period + (limit.calendar and 0 or limit.margin)) / 1e6 or 1
  return math.max(1, limit.count / seconds * 1e6)
end

-- `l` is the limit in force of a rule that adapts or warms up.
function gauges.limit(name, limit, time)
  local key, field = counters.history(name, 'l', time)
  set(key, field, level(limit), redis.call('HGET', key, field))
end

-- `o` is the override for all keys that held until this second, or none.
function gauges.override_until(name, limit, time)
  local key, field = counters.history(name, 'o', time)
  set_once(key, field, level(limit))
end

-- `d` is the declared limit that held until this second, or none if it had another unit or schedule.
function gauges.declared_until(name, limit)
  local key, field = counters.history(name, 'd')
  set_once(key, field, level(limit))
end

-- `w` is the longest wait, in microseconds, that an unenforced rule would have caused.
function gauges.would_wait(name, wait)
  local key, field = counters.history(name, 'w')
  local old = redis.call('HGET', key, field)
  if not old or tonumber(old) < wait then set(key, field, wait, old) end
end

return gauges
