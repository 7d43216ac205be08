-- The limits that an application has set for single keys. They last until it takes them away.
--
-- Each is a member `<key>|<when it was set>|<its size, as JSON>` of the sorted set `set_limits:<rule>`. All
-- scores are 0, so one command finds a key's, and keys can be listed in order. A size has a `burst` only if
-- one was given.
local call = require('base.call')
local db = require('base.db')
local rules = require('limits.rules')
local set_limits = {}
local run = redis.call
local PAGE = 100

function set_limits.key(name)
  return call.prefix .. 'set_limits:' .. name
end

function set_limits.key_of(entry)
  return string.match(entry, '^[^|]*')
end

local function set_at(entry)
  return tonumber(string.match(entry, '|(%d+)|'))
end

-- Return a key's member of the set, or nil. `}` is the character after the bar.
function set_limits.entry(rule, key)
  return run('ZRANGE', set_limits.key(rule.name), '[' .. key .. '|', '(' .. key .. '}', 'BYLEX', 'LIMIT', '0', '1')[1]
end

-- Return a key's size, or nil. A deploy may have changed the rule's kind since it was set.
function set_limits.find(rule, key)
  local entry = rule.has_set_limits and set_limits.entry(rule, key)
  if not entry then return nil end
  local size, declared = cjson.decode(string.match(entry, '[^|]*$')), rule.declared
  size.burst = size.burst or declared.burst
  size.calendar = declared.tz and string.format('%d@%s', size.period, declared.tz)
  return size
end

-- Note on the rule whether it has any, so that other rules need not look.
function set_limits.flag(rule)
  local flag = run('EXISTS', set_limits.key(rule.name)) == 1 and 'yes'
  db.hset(rule.key, 'has_set_limits', flag, rule.has_set_limits)
  rule.has_set_limits = flag
end

local function replace(rule, old, new)
  if old then db.zset(set_limits.key(rule.name), old, false, '0') end
  if new then db.zset(set_limits.key(rule.name), new, '0', false) end
  set_limits.flag(rule)
end

-- Give a key a size, or with nil take that away.
function set_limits.set(rule, key, size)
  replace(rule, set_limits.entry(rule, key), size and string.format('%s|%d|%s', key, call.now, size))
end

-- Take a key's entry away, and return it.
function set_limits.take(rule, key)
  local entry = set_limits.entry(rule, key)
  if entry then replace(rule, entry, nil) end
  return entry
end

-- Add an entry from another rule or partition, unless its key has a later one.
function set_limits.merge(rule, entry)
  local own = set_limits.entry(rule, set_limits.key_of(entry))
  if not own or set_at(own) < set_at(entry) then replace(rule, own, entry) end
end

-- Return up to `count` keys that begin with `start`, in order, and perhaps only those `after` one.
function set_limits.keys(name, start, after, count)
  local first = after and after .. '}' or start
  local keys = run('ZRANGE', set_limits.key(name), '[' .. first, '(' .. start .. '\255', 'BYLEX', 'LIMIT', '0', count)
  for i, entry in ipairs(keys) do
    keys[i] = set_limits.key_of(entry)
  end
  return keys
end

-- Give a page of a rule's limits to its successor, and return the next cursor if there are more.
-- The rule `keeps` them too if it is still in use.
function set_limits.pass_on(cursor, from, to, keeps)
  local old, new, source = rules.get(from), rules.get(to), set_limits.key(from)
  local entries = run('ZRANGE', source, cursor == '0' and '-' or cursor, '+', 'BYLEX', 'LIMIT', '0', PAGE)
  if entries[1] and not keeps and run('EXISTS', set_limits.key(to)) == 0 then
    db.rename(source, set_limits.key(to))
    set_limits.flag(old)
    set_limits.flag(new)
    return nil
  end
  for _, entry in ipairs(entries) do
    set_limits.merge(new, entry)
    if not keeps then replace(old, entry, nil) end
  end
  return entries[PAGE] and '(' .. entries[PAGE]
end

return set_limits
