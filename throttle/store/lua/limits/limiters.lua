-- A limiter is one rule's state for one key. `limiter:<rule>|<key>` is read once, and written when
-- the call ends. Beside what its algorithm keeps, the state has:
--
-- born                since when it has existed
-- shape, reshaped_at  its kind and period, and when they last changed, see carry_over.lua
-- used, leases        the Concurrency permits that are out. They outlast a change of kind.
-- reservation         its reservation, see admission.lua
-- charged_at          its last start
-- spent               all units ever charged, by which quotas.lua tells what came after a job
-- corrected           what settling and refunds have added to that, or taken from it
-- and the parts of expiry.lua, sizes.lua, adapt.lua, warm_up.lua, shadow.lua, quotas.lua, pools.lua,
-- failing.lua and queue/signals.lua
local adapt = require('limits.adapt')
local call = require('base.call')
local carry_over = require('limits.carry_over')
local constants = require('base.constants')
local db = require('base.db')
local effective = require('limits.effective')
local expiry = require('limits.expiry')
local pauses = require('limits.pauses')
local quotas = require('limits.quotas')
local rules = require('limits.rules')

local limiters = { woken = {} }
local now, FOREVER = call.now, call.FOREVER
local cache = {}

local function save(limiter)
  local state, algorithm, declared = limiter.state, limiter.algorithm, limiter.rule.declared
  local needed_until = math.max(
    state.leases and FOREVER or algorithm.idle_at(limiter) + (declared.warm_up or 0),
    state.reservation and state.reservation.ends or 0,
    state.followed and quotas.kept_until(limiter) or 0,
    state.adapt and now + adapt.KEPT_FOR or 0,
    state.size and state.size.kept_until or 0,
    state.failing and state.failing.ends or 0,
    state.kept_until or 0
  )
  local before, expires_at = state.expires_at, math.min(needed_until + constants.LINGER, FOREVER)
  state.expires_at = expires_at
  if not limiter.packed then
    expiry.list_new(limiter.id, expires_at)
  elseif not before or before <= now or expires_at < before - constants.LINGER then
    expiry.list(limiter.id, expires_at)
  end
  local packed = cmsgpack.pack(state)
  db.set(limiter.store_key, packed, nil, limiter.packed)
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
  local was_worked_out = limiter.limit ~= limiter.rule.declared
  if was_worked_out or not effective.is_as_declared(limiter.rule) then limiter.limit = effective.limit(limiter) end
  if limiter.algorithm.resize and limiter.algorithm.resize(limiter) then limiters.touch(limiter) end
end

-- A bucket that RetryAfter has drained refills from the end of that pause, which a resume may have brought forward.
local function follow_resume(limiter)
  local refills_at = math.max(limiter.rule.changed_at, pauses.ends(limiter.scope, limiter.key))
  if refills_at < limiter.state.at then
    limiter.state.at = refills_at
    limiters.touch(limiter)
  end
end

local function algorithm_of(kind)
  return require('limits.algorithms.' .. kind)
end

-- Go on from a state that was stored under another kind or period, or under another rule's name.
local function take_over(limiter, id, before)
  local old = { id = id, state = before, algorithm = algorithm_of(string.match(before.shape, '[^/]*')) }
  local state, spends = carry_over.convert(limiter, old)
  db.delete(call.prefix .. 'log:' .. limiter.id)
  limiter.state = state
  if spends[1] then limiter.algorithm.inherit(limiter, spends) end
  limiters.touch(limiter)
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
  limiter = {
    id = id,
    rule = rule,
    key = key,
    scope = 'rule|' .. name,
    store_key = store_key,
    packed = packed,
    state = state or { shape = declared.shape, born = now },
    now = now,
    limit = declared,
    ceiling = declared,
    standing = declared,
    changes_at = FOREVER,
    is_enforced = rules.is_enforced(rule),
    algorithm = algorithm_of(declared.kind),
  }
  cache[id] = limiter
  local earlier_id, earlier
  if rule.replaces then
    earlier_id, earlier = carry_over.predecessor(limiter, state)
  end
  if earlier then
    take_over(limiter, earlier_id, earlier)
  elseif state and state.shape ~= declared.shape then
    take_over(limiter, id, state)
  end
  if rule.replaces then limiter.state.replaced_at = rule.replaces.at end
  if limiter.algorithm.drain and (limiter.state.at or 0) > now then follow_resume(limiter) end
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

-- End the reservations that a job has on these needs' limiters.
function limiters.stop_saving(needs, id)
  for _, need in ipairs(needs) do
    local limiter = need.limiter
    if limiter.state.reservation and limiter.state.reservation.job == id then
      limiter.state.reservation = nil
      limiters.touch(limiter)
      limiters.wake(limiter)
    end
  end
end

-- Turn demands ({rule, key, cost}) into needs ({limiter, cost, the `demand`'s index}), one for each limiter.
-- A key may be `chosen` as the job starts: by `host` it is the caller's machine, and by `pool` it is `pool_key`,
-- see choosing.lua. While there is none, that demand is left out.
-- The second result is false if a rule is not declared.
function limiters.needs(demands, pool_key)
  local needs, is_complete = {}, true
  for i = 1, #demands do
    local demand, place = demands[i], 1
    local key = demand.key
    if demand.chosen then key = demand.chosen == 'pool' and pool_key or demand.chosen == 'host' and call.input.host end
    local limiter = key and limiters.get(demand.rule, key)
    if limiter then
      while needs[place] and needs[place].limiter ~= limiter do
        place = place + 1
      end
      local cost = demand.cost + (needs[place] and needs[place].cost or 0)
      needs[place] = { limiter = limiter, cost = cost, wait = 0, chosen = demand.chosen, demand = i }
    elseif key then
      is_complete = false
    end
  end
  return needs, is_complete
end

return limiters
