-- The start of every call. Other files are modules, loaded on demand by `use`, and see these locals.
--
-- KEYS[1]  `<prefix>meta`. All other keys share its prefix, and so its hash tag.
-- ARGV     the name of a file in calls/, its input as JSON, then any blobs.
-- Returns  the call's result as JSON, then any blobs.
--
-- Times are microseconds. `..`, `tostring` and `cjson.encode` keep only 14 digits, so a point in
-- time leaves Lua only through `integer`, `redis.call` or `cmsgpack`. A script that fails is not rolled back:
-- whatever can refuse does so here, before the first write.
local FORMAT = 1
local SECOND = 1e6
local FOREVER = 9e15
local ALL = '*' -- Stands for every key of a rule, and for the one limiter of a rule without keys.

local run = redis.call
local input = cjson.decode(ARGV[2])
local prefix = string.sub(KEYS[1], 1, -5)
local stored = run('HMGET', KEYS[1], 'format', 'clock', 'ticket', 'heard', 'calendars_until')
if (tonumber(stored[1]) or FORMAT) > FORMAT then
  return redis.error_reply('FORMAT ' .. stored[1])
end

local clock = input.now
if not clock then
  local time = run('TIME')
  clock = time[1] * SECOND + time[2]
end
-- A clock that steps back grants nothing: time stands still until it has caught up.
local now = math.max(clock, tonumber(stored[2]) or 0)
local meta = {
  ticket = tonumber(stored[3]) or 0,
  heard = tonumber(stored[4]) or now,
  calendars_until = tonumber(stored[5]) or FOREVER,
}

-- Redis would format a number as a float, which takes it several times as long.
local function integer(number)
  return string.format('%d', number)
end

local function new_ticket()
  meta.ticket = meta.ticket + 1
  return meta.ticket
end

-- How long from now until `time`, for a reply. Nil stands for never.
local function delay(time)
  return time < FOREVER and (time > now and time - clock or 0) or nil
end

-- Modules keep changes in memory, and write each key once when the call ends.
local exits = {}
local function at_exit(action)
  exits[#exits + 1] = action
end

local reply = {false}
local function attach(blob)
  reply[#reply + 1] = blob
  return #reply - 1
end

local function blob(index)
  return ARGV[index + 2]
end

local function as_map(flat)
  local map = {}
  for i = 1, #flat, 2 do map[flat[i]] = flat[i + 1] end
  return map
end

local loaded, load = {}, nil
local function use(name)
  local module = loaded[name]
  if not module then
    module = load(name)
    loaded[name] = module
  end
  return module
end

function load(name)
  -- MODULES
end

if input.windows or input.calendars or meta.calendars_until <= now then
  local missing = use('calendars').refresh()
  if missing then return redis.error_reply(string.format('CALENDAR %.0f %s', now, missing)) end
end

reply[1] = cjson.encode(load('calls/' .. ARGV[1]) or {})
local index = 1
while exits[index] do
  exits[index]()
  index = index + 1
end
run('HSET', KEYS[1], 'format', '1', 'clock', integer(now), 'ticket', integer(meta.ticket), 'heard', integer(meta.heard))
return #reply == 1 and reply[1] or reply
