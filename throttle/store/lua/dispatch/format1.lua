-- All that is known of format 1: who still uses such a store, and how it differs from today's.
--
-- Its mark is `1` or `1.0`. While it repairs itself, the mark is `2` and `meta` has a field `repair`.
-- Only real contents need converting, since rebuild.lua then makes every index and count anew.
local call = require('base.call')
local db = require('base.db')
local format1 = {}
local run, prefix, now = redis.call, call.prefix, call.now
local MOST_OWNERS = 1000

-- A key's family is its name up to the first colon. Every table below goes by the old name. A key is
-- converted, then its fields are renamed, and then it is.

-- Old family to new, or to false for one that is deleted. No new name may be an old one.
local RENAMED_KEYS = {}

-- For families of hashes: old field to new, or to false for one that is deleted.
local RENAMED_FIELDS = {}

-- Each gets the key, the rest of its name, and a cursor. For a large key, it does one page and returns
-- the cursor of the next. A scan may come to a key twice, so each must be safe to repeat.
local conversions = {}

local function rename_fields(key, names)
  for old, new in pairs(names) do
    local value = run('HGET', key, old)
    if value and new then db.hset(key, new, value) end
    db.hset(key, old, false, value)
  end
end

-- Bring one key to today's format. Return a cursor if there is more to do.
function format1.convert(key, family, subject, cursor)
  cursor = conversions[family] and conversions[family](key, subject, cursor or '0')
  if cursor and cursor ~= '0' then return cursor end
  rename_fields(key, RENAMED_FIELDS[family] or {})
  local renamed = RENAMED_KEYS[family]
  if renamed == false then
    db.delete(key)
  elseif renamed and run('EXISTS', key) == 1 then
    db.rename(key, prefix .. renamed .. string.sub(key, #prefix + #family + 1))
  end
end

-- Old code ignores the mark while `meta` has this field. Return the cause of the repair, if there was one.
function format1.end_repair()
  local packed = run('HGET', KEYS[1], 'repair')
  db.hset(KEYS[1], 'repair', false, packed)
  return packed and cmsgpack.unpack(packed).cause or nil
end

-- Return when Redis started, or 0 if that is unknown or says nothing about a passed-in clock.
local function started_at()
  local info = not call.input.now and redis.pcall('INFO', 'server')
  local uptime = type(info) == 'string' and string.match(info, 'uptime_in_seconds:(%d+)')
  return uptime and now - uptime * call.SECOND or 0
end

-- Return how many `workers` and `callers` are live, and how long it is until the last of them would be
-- presumed dead. Nobody could renew a lease while Redis was down or the store was being repaired.
function format1.live_owners()
  local repair, last_call = unpack(run('HMGET', KEYS[1], 'repair', 'clock'))
  local silent_until = math.max(started_at(), repair and tonumber(last_call) or 0)
  local live = { workers = 0, callers = 0, wait = 0 }
  local owners = run('ZRANGE', prefix .. 'holders', '0', MOST_OWNERS - 1, 'REV', 'WITHSCORES')
  for i = 1, #owners, 2 do
    local ttl, graced, manifest = unpack(run('HMGET', prefix .. 'holder:' .. owners[i], 'term', 'graced', 'manifest'))
    local ends = math.max(tonumber(owners[i + 1]), ttl and graced == '' and silent_until + ttl or 0)
    if ends > now then
      local kind = manifest and 'workers' or 'callers'
      live[kind], live.wait = live[kind] + 1, math.max(live.wait, ends - now)
    end
  end
  return live
end

function format1.count_jobs()
  return run('HLEN', prefix .. 'jobs')
end

return format1
