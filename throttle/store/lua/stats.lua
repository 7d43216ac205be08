-- Each rule's counters and recent history. Changes are summed, and written when the call ends.
local stats = {}
local pending = {}

stats.HISTORY_MINUTES = 15
stats.WAIT_BOUNDS = {0.01, 0.1, 1, 10, 60, 600, 3600, 21600, 86400} -- Seconds.

function stats.history_key(name, minute)
  return prefix .. 'history:' .. name .. '|' .. minute
end

local function save(name, counts)
  local key, second = prefix .. 'rule:' .. name, math.floor(now / SECOND)
  for field, change in pairs(counts) do
    if change ~= 0 then run('HINCRBY', key, field, change) end
    if field == 'arrived' or field == 'started' then
      local history = stats.history_key(name, math.floor(second / 60))
      if run('HINCRBY', history, string.sub(field, 1, 1) .. second % 60, change) == change then
        run('EXPIRE', history, (stats.HISTORY_MINUTES + 2) * 60)
      end
    end
  end
end

function stats.add(name, field, change)
  local counts = pending[name]
  if not counts then
    counts = {}
    pending[name] = counts
    at_exit(function() save(name, counts) end)
  end
  counts[field] = (counts[field] or 0) + change
end

-- Return a counter, with this call's changes.
function stats.read(name, field)
  local stored = tonumber(run('HGET', prefix .. 'rule:' .. name, field)) or 0
  return stored + (pending[name] and pending[name][field] or 0)
end

-- Count one job under each rule of a list of demands or charges. A rule may stand there twice.
function stats.count(demands, field, change)
  for i, demand in ipairs(demands) do
    local first = 1
    while demands[first][1] ~= demand[1] do first = first + 1 end
    if first == i then stats.add(demand[1], field, change or 1) end
  end
end

-- Count a job's start, after it waited for `waited`.
function stats.started(charges, waited)
  local bucket = 1
  while stats.WAIT_BOUNDS[bucket] and waited > stats.WAIT_BOUNDS[bucket] * SECOND do
    bucket = bucket + 1
  end
  stats.count(charges, 'started')
  stats.count(charges, 'wait' .. bucket)
  stats.count(charges, 'waited_ms', math.floor(waited / 1000))
end

return stats
