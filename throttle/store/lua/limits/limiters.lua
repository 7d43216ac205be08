-- A limiter is one rule's state for one key. `limiter:<rule>|<key>` is read once, and written when
-- the call ends. Beside what its algorithm keeps, the state has:
--
-- shape, born     its kind and period, and since when it has had those
-- used, leases    the Concurrency permits that are out. They outlast a change of kind.
-- earmark         its reservation, see admission.lua
-- charged_at      its last start
-- spent           all units ever charged, by which feedback.lua tells what came after a job
-- size            see sizes.lua
-- and the parts of adapt.lua, warm_up.lua, shadow.lua, feedback.lua and queue/signals.lua
local adapt = require('limits.adapt')
local call = require('base.call')
local db = require('base.db')
local effective = require('limits.effective')
local quotas = require('limits.quotas')
local rules = require('limits.rules')
local limiters = { woken = {} }
local now, FOREVER = call.now, call.FOREVER
local cache = {}

-- How long a state outlives its use. Redis expires keys on its own clock, not a passed-in one.
local LINGER_MS = call.input.now and 86400000 or 5000
local WHILE_JOBS_WAIT = 366 * 86400 * 1e6

local function save(limiter)
  local state, algorithm, declared = limiter.state, limiter.algorithm, limiter.rule.declared
  local ends = math.max(
    algorithm.idle_at(limiter) + (declared.warm_up or 0),
    state.earmark and state.earmark.ends or 0,
    state.followed and quotas.kept_until(limiter) or 0,
    state.kept_until or 0
  )
  if state.adapt then ends = math.max(ends, now + adapt.KEPT_FOR) end
  if state.has_jobs or state.is_reached then ends = math.max(ends, now + WHILE_JOBS_WAIT) end
  local ttl = ends < FOREVER and not state.leases and call.integer((ends - call.clock) / 1000 + LINGER_MS) or nil
  local packed = cmsgpack.pack(state)
  db.set(limiter.store_key, packed, ttl, limiter.packed)
  if algorithm.side_key and ttl then redis.call('PEXPIRE', algorithm.side_key(limiter), ttl) end
  limiter.packed, limiter.is_touched = packed, false
end

-- Call this on changing a limiter's state.
function limiters.touch(limiter)
  if not limiter.is_touched then
    limiter.is_touched = true
    call.at_exit(save, limiter)
  end
end

-- Work out the limit in force again, after something that it depends on has changed.
function limiters.update(limiter)
  local declared = limiter.rule.declared
  if limiter.rule.overridden or declared.during or declared.sized or declared.warm_up or declared.floor then
    limiter.limit = effective.limit(limiter)
  end
  if limiter.algorithm.resize and limiter.algorithm.resize(limiter) then limiters.touch(limiter) end
end

-- Return a limiter, or nil if its rule is not declared.
function limiters.get(name, key)
  local id = name .. '|' .. key
  local limiter = cache[id]
  if limiter then return limiter end
  local rule = rules.get(name)
  local declared = rule.declared
  if not declared then return nil end
  local store_key = call.prefix .. 'limiter:' .. id
  local packed = redis.call('GET', store_key)
  local state = packed and cmsgpack.unpack(packed)
  if not state then
    state = { shape = declared.shape, born = now }
  elseif state.shape ~= declared.shape then -- Another kind or period starts fresh.
    local permits = state.leases and (state.permits or state.used)
    state = {
      shape = declared.shape,
      born = now,
      leases = state.leases,
      permits_since = permits and (state.permits_since or state.born),
    }
    state[declared.period == 0 and 'used' or 'permits'] = permits
  end
  limiter = {
    id = id,
    rule = rule,
    key = key,
    scope = 'rule|' .. name,
    store_key = store_key,
    packed = packed,
    state = state,
    now = now,
    limit = declared,
    ceiling = declared,
    standing = declared,
    changes_at = FOREVER,
    is_enforced = rules.is_enforced(rule),
    algorithm = require('limits.algorithms.' .. declared.kind),
  }
  cache[id] = limiter
  limiters.update(limiter)
  return limiter
end

-- The limiter has room sooner than its waiters were told. queue/wakes.lua passes that on.
function limiters.wake(limiter)
  if not limiter.is_woken then
    limiter.is_woken = true
    limiters.woken[#limiters.woken + 1] = limiter
  end
end

-- Turn demands ({rule, key, cost}) into needs ({limiter, cost}), one for each limiter.
-- A demand that is `per_host` takes the caller's machine as its key, and without one is left out.
-- The second result is false if a rule is not declared.
function limiters.needs(demands)
  local needs, is_complete = {}, true
  for i = 1, #demands do
    local demand, place = demands[i], 1
    local key = demand.key
    if demand.per_host then key = call.input.host end
    local limiter = key and limiters.get(demand.rule, key)
    if limiter then
      while needs[place] and needs[place].limiter ~= limiter do
        place = place + 1
      end
      local cost = demand.cost + (needs[place] and needs[place].cost or 0)
      needs[place] = { limiter = limiter, cost = cost, wait = 0, per_host = demand.per_host }
    elseif key then
      is_complete = false
    end
  end
  return needs, is_complete
end

return limiters
