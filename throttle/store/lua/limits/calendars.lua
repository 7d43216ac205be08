-- Lua knows no time zones. A call that needs a FixedWindow's boundaries, and finds them missing or
-- used up, is refused with the calendar's name. The caller repeats it with `input.windows`.
--
-- The hash `calendars` has, for each name, a run of equal windows: {start, end, length}.
local call = require('base.call')
local db = require('base.db')
local calendars = {}
local key, now = call.prefix .. 'calendars', call.now
local cache = {}

local function read(name)
  local given = call.input.windows and call.input.windows[name]
  local packed = not given and redis.call('HGET', key, name)
  local windows = given or packed and cmsgpack.unpack(packed)
  if not windows or windows[2] <= now then call.refuse(string.format('CALENDAR %d %s', now, name)) end
  if given then db.hset(key, name, cmsgpack.pack(given)) end
  return { start = windows[1], length = windows[3] }
end

-- Return the start and end of the window that holds `time`. Past the present run, that is an estimate.
function calendars.window(name, time)
  cache[name] = cache[name] or read(name)
  local start = time - math.fmod(time - cache[name].start, cache[name].length)
  return start, start + cache[name].length
end

return calendars
