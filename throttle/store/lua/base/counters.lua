-- Each rule's counters, in `rule:<rule>`, and its recent history. Changes are summed, and written
-- when the call ends.
--
-- `history:<rule>|<minute>` has fields of a letter and a second: `a` arrivals, `s` starts, `g` callers
-- that arrived and started in one call, and those of base/gauges.lua. Most jobs cost 1, so units are
-- counted as the thousandths by which they differ from the number of jobs: `n` for those that
-- arrived, and `u` and the counter `extra_units` for those that started, after settling.
-- `settled_units` is the part of that which settling added, and `ran_ms` the time that jobs ran for.
local call = require('base.call')
local db = require('base.db')
local counters = { HISTORY_MINUTES = 15, WAIT_BOUNDS = { 0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400 } }
local run, integer, prefix = redis.call, call.integer, call.prefix
local LETTERS = { arrived = 'a', started = 's', granted = 'g', extra_units = 'u', extra_units_arrived = 'n' }
local pending = {}

-- Return the key and field of this second's history.
function counters.history(name, letter)
  local second = math.floor(call.now / 1e6)
  return string.format('%shistory:%s|%d', prefix, name, second / 60), string.format('%s%d', letter, second % 60)
end

local function increment(key, field, change)
  local total = run('HINCRBY', key, field, integer(change))
  if total == change then
    db.undo_with('HDEL', key, field)
  else
    db.undo_with('HSET', key, field, total - change)
  end
  return total
end

local function save(name)
  local key, counts, fields = prefix .. 'rule:' .. name, pending[name], {}
  pending[name] = nil
  for field, change in pairs(counts) do
    if change ~= 0 then
      fields[#fields + 1] = field
      if LETTERS[field] then
        local history, second = counters.history(name, LETTERS[field])
        if increment(history, second, change) == change then
          db.expire(history, (counters.HISTORY_MINUTES + 2) * 60000)
        end
      end
    end
  end
  if #fields <= 1 then return fields[1] and increment(key, fields[1], counts[fields[1]]) end
  local olds, changes = run('HMGET', key, unpack(fields)), {}
  for i = 1, #fields do
    changes[2 * i - 1], changes[2 * i] = fields[i], integer((olds[i] or 0) + counts[fields[i]])
  end
  db.hset_all(key, changes, olds)
end

local function add(name, field, change)
  local counts = pending[name]
  if counts then
    counts[field] = (counts[field] or 0) + change
  else
    pending[name] = { held = nil, running = nil, started = nil, succeeded = nil, ran_ms = nil }
    pending[name][field] = change
    call.at_exit(save, name)
  end
end
counters.add = add

-- Return a counter, with this call's changes.
function counters.read(name, field)
  return (run('HGET', prefix .. 'rule:' .. name, field) or 0) + (pending[name] and pending[name][field] or 0)
end

function counters.has_changes(name)
  return pending[name] ~= nil
end

-- Count one job under each rule of a list of demands or charges. A rule may stand there twice.
-- With `units`, its cost goes to that counter.
function counters.count(demands, field, change, units)
  for i = 1, #demands do
    local name, first = demands[i].rule, 1
    while demands[first].rule ~= name do
      first = first + 1
    end
    if first == i and change ~= 0 then add(name, field, change or 1) end
    local extra = units and demands[i].cost - (first == i and 1 or 0)
    if extra and extra ~= 0 then add(name, units, math.floor(extra * 1000 + 0.5) * (change < 0 and -1 or 1)) end
  end
end

-- Count a job's start, after it waited for `waited`. A `sign` of -1 takes that back.
function counters.started(charges, waited, sign)
  local bucket, bounds = 1, counters.WAIT_BOUNDS
  while bounds[bucket] and waited > bounds[bucket] * 1e6 do
    bucket = bucket + 1
  end
  counters.count(charges, 'started', sign, 'extra_units')
  counters.count(charges, string.format('wait%d', bucket), sign)
  if waited >= 1000 then counters.count(charges, 'waited_ms', sign * math.floor(waited / 1000)) end
end

return counters
