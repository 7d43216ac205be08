-- How many due jobs wait for each limiter, and whether `max_waiting` lets another join them.
--
-- `waiting:<rule>` counts jobs by key. For jobs with a `max_waiting` on any rule, `owed:<rule>`
-- sums by key what the waiting and reserved ones will cost, and `reserved:<rule>` counts the
-- places that producers hold.
local depth = {}
local pending = {waiting = {}, owed = {}, reserved = {}}
local reservations = prefix .. 'reservations'
local LONGEST_RESERVATION = 3600 * SECOND

at_exit(function()
  for kind, by_rule in pairs(pending) do
    for name, changes in pairs(by_rule) do
      local key = prefix .. kind .. ':' .. name
      for member, change in pairs(changes) do
        if change ~= 0 and tonumber(run('ZINCRBY', key, change, member)) < 1e-6 then
          run('ZREM', key, member)
        end
      end
    end
  end
end)

local function add(kind, demand, change)
  local changes = pending[kind][demand[1]]
  if not changes then
    changes = {}
    pending[kind][demand[1]] = changes
  end
  changes[demand[2]] = (changes[demand[2]] or 0) + change
end

function depth.read(kind, limiter)
  local name = limiter.rule.name
  local changes = pending[kind][name]
  local stored = tonumber(run('ZSCORE', prefix .. kind .. ':' .. name, limiter.key)) or 0
  return math.max(0, stored + (changes and changes[limiter.key] or 0))
end

local function count(kind, demands, bounded, sign)
  for _, demand in ipairs(demands) do
    add(kind, demand, sign)
    if bounded then add('owed', demand, sign * demand[3]) end
  end
end

function depth.count(job, sign)
  count('waiting', job.demands, job.lane.bounded, sign)
end

-- Return nil if a new job may wait. Otherwise return the {rule, key, max_waiting} that refuses it,
-- and when a place may be free.
function depth.refusal(job)
  local full
  for _, need in ipairs(job.needs) do
    local most = need.limiter.rule.declared.max_waiting
    if most and depth.read('waiting', need.limiter) + depth.read('reserved', need.limiter) >= most then
      full = full or need.limiter
    end
  end
  if not full then return end

  -- It does not count as waiting if its rules have room now, for it and for all that are ahead.
  local admission, most = use('admission'), full.rule.declared.max_waiting
  for _, need in ipairs(job.needs) do need.ahead = depth.read('owed', need.limiter) end
  local blocker = admission.blocker(job)
  for _, need in ipairs(job.needs) do need.ahead = nil end
  if not blocker then return end
  blocker = most > 0 and admission.blocker(job) or blocker
  local unknown = blocker.why == 'limit' and blocker.limiter.algorithm.finish
  return {
    reason = 'refused', rule = full.rule.name, key = full.key, most = most,
    retry_after = not unknown and delay(blocker.due) or nil,
  }
end

function depth.is_reserved(id)
  return run('HEXISTS', reservations, id) == 1
end

function depth.reserve(id, demands)
  run('HSET', reservations, id, cmsgpack.pack(demands))
  count('reserved', demands, true, 1)
  use('timers').set('reservation', id, now + LONGEST_RESERVATION)
end

function depth.unreserve(id)
  local packed = run('HGET', reservations, id)
  if packed then
    run('HDEL', reservations, id)
    count('reserved', cmsgpack.unpack(packed), true, -1)
    use('timers').clear('reservation', id)
  end
end

return depth
