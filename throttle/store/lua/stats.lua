-- Each rule's counters and recent history. Changes are summed, and written when the call ends.
local stats = {}
local pending = {}

-- `granted` is a caller that arrived and started in one call.
local LETTERS = {arrived = 'a', started = 's', granted = 'g'}

stats.HISTORY_MINUTES = 15
stats.WAIT_BOUNDS = {0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400} -- Seconds.

function stats.history_key(name, minute)
  return prefix .. 'history:' .. name .. '|' .. minute
end

local function record(name, letter, change)
  local second = math.floor(now / SECOND)
  local key = stats.history_key(name, string.format('%d', second / 60))
  if run('HINCRBY', key, string.format('%s%d', letter, second % 60), integer(change)) == change then
    run('EXPIRE', key, (stats.HISTORY_MINUTES + 2) * 60)
  end
end

at_exit(function()
  for name, counts in pairs(pending) do
    local key = prefix .. 'rule:' .. name
    for field, change in pairs(counts) do
      if change ~= 0 then run('HINCRBY', key, field, integer(change)) end
      if LETTERS[field] then record(name, LETTERS[field], change) end
    end
  end
end)

-- Return a counter, with this call's changes.
function stats.read(name, field)
  local stored = tonumber(run('HGET', prefix .. 'rule:' .. name, field)) or 0
  return stored + (pending[name] and pending[name][field] or 0)
end

-- Count one job under each rule of a list of demands or charges. A rule may stand there twice.
function stats.count(demands, field, change)
  for i = 1, #demands do
    local name, first = demands[i][1], 1
    while demands[first][1] ~= name do first = first + 1 end
    if first == i then
      local counts = pending[name]
      if counts then counts[field] = (counts[field] or 0) + (change or 1) else pending[name] = {[field] = change or 1} end
    end
  end
end

-- Count a job's start, after it waited for `waited`.
function stats.started(charges, waited)
  local bucket, bounds = 1, stats.WAIT_BOUNDS
  while bounds[bucket] and waited > bounds[bucket] * SECOND do bucket = bucket + 1 end
  stats.count(charges, 'started')
  stats.count(charges, string.format('wait%d', bucket))
  if waited >= 1000 then stats.count(charges, 'waited_ms', math.floor(waited / 1000)) end
end

return stats
