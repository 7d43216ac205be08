-- Each rule's counters, in `rule:<rule>`, and its recent history. Changes are summed, and written
-- when the call ends.
--
-- `history:<rule>|<minute>` has fields of a letter and a second: `a` jobs that arrived, `s` starts, `g` callers,
-- which count as both, `x` jobs that left without a start, `r` jobs that came back after
-- one, `b` batches and `j` their jobs, and those of base/gauges.lua. Most jobs cost 1, so units are
-- counted as the thousandths by which they differ from the number of jobs: `n` for those that
-- arrived, and `u` and the counter `extra_units` for those that started, after settling.
-- `settled_units` is the part of that which settling added, and `ran_ms` the time that jobs ran for.
--
-- `latest_runs` is text, with ` <mark of the task>:<milliseconds>` for each of the jobs that ended last.
local call = require('base.call')
local db = require('base.db')
local counters = { HISTORY_MINUTES = 15, WAIT_BOUNDS = { 0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400 } }
local run, integer, prefix = redis.call, call.integer, call.prefix
local LETTERS = {
  arrived = 'a',
  started = 's',
  granted = 'g',
  extra_units = 'u',
  extra_units_arrived = 'n',
  batches = 'b',
  batched = 'j',
  deferred = 'r',
  returned = 'r',
  rejected = 'r',
  merged = 'x',
  refused = 'x',
  invalid = 'x',
  exhausted = 'x',
  expired = 'x',
  revoked = 'x',
  requeued = 'x',
}
local RUNS_LENGTH, MARK_LENGTH = 400, 3
local pending, marks = {}, {}

-- Return the key and field of a second's history, by default this one's.
function counters.history(name, letter, time)
  local second = math.floor((time or call.now) / 1e6)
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
  if #fields <= 1 and not counts.latest_runs then return fields[1] and increment(key, fields[1], counts[fields[1]]) end
  local olds, changes = run('HMGET', key, unpack(fields)), {}
  for i = 1, #fields do
    local field = fields[i]
    changes[2 * i - 1] = field
    if field == 'latest_runs' then
      changes[2 * i] = string.sub((olds[i] or '') .. counts[field], -RUNS_LENGTH)
    else
      changes[2 * i] = integer((olds[i] or 0) + counts[field])
    end
  end
  db.hset_all(key, changes, olds)
end

-- Return this call's changes to a rule's counters. The usual ones are named, since a table that grows is slow.
local function changes_of(name)
  local counts = pending[name]
  if not counts then
    counts = { arrived = nil, running = nil, started = nil, succeeded = nil, ran_ms = nil, latest_runs = nil }
    pending[name] = counts
    call.at_exit(save, name)
  end
  return counts
end

function counters.add(name, field, change)
  local counts = changes_of(name)
  counts[field] = (counts[field] or 0) + change
end

-- Return a counter, with this call's changes.
function counters.read(name, field)
  return (run('HGET', prefix .. 'rule:' .. name, field) or 0) + (pending[name] and pending[name][field] or 0)
end

function counters.has_changes(name)
  return pending[name] ~= nil
end

-- Whether an earlier one of a job's demands or charges is under the same rule.
local function is_repeat(demands, i)
  for earlier = 1, i - 1 do
    if demands[earlier].rule == demands[i].rule then return true end
  end
end

-- Count one job under each rule of a list of demands or charges. With `units`, its cost goes to that counter.
function counters.count(demands, field, change, units)
  change = change or 1
  for i = 1, #demands do
    local demand, jobs = demands[i], i > 1 and is_repeat(demands, i) and 0 or 1
    local counts = pending[demand.rule] or changes_of(demand.rule)
    counts[field] = (counts[field] or 0) + jobs * change
    local cost = demand.wanted or demand.cost -- A charge that waits to be made again has a `cost` of 0.
    if units and cost ~= jobs then
      counts[units] = (counts[units] or 0) + math.floor((cost - jobs) * 1000 + 0.5) * (change < 0 and -1 or 1)
    end
  end
end

-- Count a job's start, after it waited for `waited`. A `sign` of -1 takes that back.
function counters.started(charges, waited, sign)
  local bucket, bounds = 1, counters.WAIT_BOUNDS
  while bounds[bucket] and waited > bounds[bucket] * 1e6 do
    bucket = bucket + 1
  end
  counters.count(charges, 'started', sign, 'extra_units')
  counters.count(charges, 'wait' .. integer(bucket), sign)
  if waited >= 1000 then counters.count(charges, 'waited_ms', sign * math.floor(waited / 1000)) end
end

-- Count the milliseconds that a job of this task ran for.
function counters.ran(charges, task, time)
  if time > 0 then counters.count(charges, 'ran_ms', time) end
  marks[task] = marks[task] or string.sub(redis.sha1hex(task), 1, MARK_LENGTH)
  local entry = ' ' .. marks[task] .. ':' .. integer(math.max(0, time))
  for i = 1, #charges do
    local counts = changes_of(charges[i].rule)
    if not is_repeat(charges, i) then counts.latest_runs = (counts.latest_runs or '') .. entry end
  end
end

return counters
