-- Who waits in `acquire` or `spend`. This is only for showing: no limit depends on it.
--
-- `callers:<rule>` has `<key>|<caller>`, and `callers:<rule>|<key>` has the caller. The score is until when it
-- counts, so that one which has died drops out. Both expire.
local call = require('base.call')
local db = require('base.db')
local callers = {}
local run, now, ALL = redis.call, call.now, call.ALL
local AHEAD = call.SECOND -- Most visits then have nothing to write.
local TTL = 300000 -- In milliseconds. It outlasts the longest absence, which is that of a map.
local MOST_SWEPT, MOST_READ = 4, 1000

function callers.key(name, key)
  return call.prefix .. 'callers:' .. name .. (key == ALL and '' or '|' .. key)
end

local function add(key, member, ends)
  for _, gone in ipairs(run('ZRANGE', key, '-inf', call.integer(now), 'BYSCORE', 'LIMIT', '0', MOST_SWEPT)) do
    db.zremove_expiring(key, gone)
  end
  db.zset(key, member, call.integer(ends + AHEAD))
  db.expire(key, TTL)
end

-- A caller waits until `ends` at least. With false, it waits no longer.
function callers.note(caller, ends)
  local is_seen = {}
  local function set(key, member)
    if not ends then
      db.zremove_expiring(key, member)
    elseif (tonumber(run('ZSCORE', key, member)) or 0) < ends then
      add(key, member, ends)
    end
  end
  for _, need in ipairs(caller.needs) do
    local name, key = need.limiter.rule.name, need.chosen == 'pool' and ALL or need.limiter.key
    if not is_seen[name] then set(callers.key(name, ALL), key .. '|' .. caller.id) end
    if key ~= ALL then set(callers.key(name, key), caller.id) end
    is_seen[name] = true
  end
end

-- How many wait under a key, or with ALL under the whole rule.
function callers.count(name, key)
  return run('ZCOUNT', callers.key(name, key), '(' .. call.integer(now), '+inf')
end

-- Return up to `most` of the keys that callers wait for.
function callers.keys(name, most)
  local found, is_seen = {}, { [ALL] = true }
  local from = '(' .. call.integer(now)
  for _, member in ipairs(run('ZRANGE', callers.key(name, ALL), from, '+inf', 'BYSCORE', 'LIMIT', '0', MOST_READ)) do
    local key = string.match(member, '[^|]*')
    if not is_seen[key] and #found < most then found[#found + 1] = key end
    is_seen[key] = true
  end
  return found
end

return callers
