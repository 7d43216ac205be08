-- Values in a rule's history that are set rather than summed. All are whole numbers.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local gauges = {}

local function record(name, letter, value, keeps_highest)
  local key, field = counters.history(name, letter)
  local old = redis.call('HGET', key, field)
  if keeps_highest and old and tonumber(old) >= value then return end
  db.hset(key, field, call.integer(math.min(value, call.FOREVER)), old)
  if not old then db.expire(key, (counters.HISTORY_MINUTES + 2) * 60000) end
end

-- `l` is a limit that moves: millionths of units a second after the margin, or of a count.
function gauges.limit(name, limit)
  local seconds = limit.period > 0 and (limit.period + (limit.calendar and 0 or limit.margin)) / 1e6 or 1
  record(name, 'l', limit.count / seconds * 1e6)
end

-- `w` is the longest wait, in microseconds, that an unenforced rule would have caused.
function gauges.would_wait(name, wait)
  record(name, 'w', wait, true)
end

return gauges
