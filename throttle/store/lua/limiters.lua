-- A limiter is one rule's state for one key. It is read once, and written when the call ends.
local rules = use('rules')
local limiters = {}
local cache = {}

-- How long a state outlives its use. Redis expires keys on its own clock, not a passed-in one.
local LINGER_MS = input.now and 86400000 or 5000

local function save(limiter)
  local state, algorithm = limiter.state, limiter.algorithm
  local ends = math.max(algorithm.idle_at(limiter), state.earmark and state.earmark.ends or 0)
  if ends >= FOREVER then
    run('SET', limiter.store_key, cmsgpack.pack(state))
    return
  end
  local lifetime = integer((ends - clock) / 1000 + LINGER_MS)
  run('SET', limiter.store_key, cmsgpack.pack(state), 'PX', lifetime)
  if algorithm.side_key then run('PEXPIRE', algorithm.side_key(limiter), lifetime) end
end

function limiters.get(name, key)
  local id = name .. '|' .. key
  local limiter = cache[id]
  if limiter then return limiter end
  local rule = rules.get(name)
  local store_key = prefix .. 'limiter:' .. id
  local packed = run('GET', store_key)
  local state = packed and cmsgpack.unpack(packed)
  if not state or state.shape ~= rule.declared.shape then -- Another kind or period starts fresh.
    state = {shape = rule.declared.shape, born = now}
  end
  limiter = {
    id = id,
    rule = rule,
    key = key,
    scope = 'rule|' .. name,
    store_key = store_key,
    state = state,
    limit = rules.limit(rule, key),
    algorithm = use('algorithms/' .. rule.declared.kind),
  }
  cache[id] = limiter
  return limiter
end

-- Call this on changing a limiter's state.
function limiters.touch(limiter)
  if not limiter.touched then
    limiter.touched = true
    at_exit(function() save(limiter) end)
  end
end

-- The limiter has room sooner than its waiters were told.
function limiters.wake(limiter)
  for _, lane in ipairs(use('lanes').of_rule(limiter.rule.name)) do
    if limiter.key ~= ALL then use('sidings').recall(lane, limiter.id) end
    use('alarms').set(lane.queue, now)
  end
end

-- Turn a list of {rule name, key, cost} into needs: {limiter, cost}, one for each limiter.
function limiters.needs(demands)
  local needs = {}
  for i = 1, #demands do
    local limiter, place = limiters.get(demands[i][1], demands[i][2]), 1
    while needs[place] and needs[place].limiter ~= limiter do place = place + 1 end
    needs[place] = {limiter = limiter, cost = demands[i][3] + (needs[place] and needs[place].cost or 0), wait = 0}
  end
  return needs
end

return limiters
