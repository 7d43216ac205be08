-- What the store remembers of an `AnyOf`, so that choosing.lua need not ask all of its keys.
--
-- A pool is described by its `id`, its `keys`, the set of `rules` that have it, and whether it is `in_order`.
-- Everyone with the same rules and keys shares `pool:<id>`. Nothing in that is needed to keep a limit, so it
-- expires. A key goes by its place among the keys there.
--
-- used, uses   the number of each key's last use, and of the pool's
-- savers       by place, the job or caller for which that key's limiters may have a reservation
-- sets         the names of the blocked sets of lanes that wait for any of its keys
-- hints        for each key, how soon it can have room at best. They are lists by place, which pack faster:
--                demand     the index of the rule that had no room, or 0 for no hint
--                least      the lowest cost under that rule for which the hint holds
--                at, pace   a cost has room no sooner than `at + cost * pace`
--                ends       when the hint stops holding
-- since        when the hints were last dropped
--
-- A limiter that has room sooner than it said takes back its hints. Its state lists their `pools` for that.
local call = require('base.call')
local db = require('base.db')
local limiters = require('limits.limiters')
local rules = require('limits.rules')
local ON_RELEASE = -1 -- The `at` of a Concurrency, which cannot tell when it will have room.
local pools = { ON_RELEASE = ON_RELEASE }
local now, FOREVER = call.now, call.FOREVER
local KEPT_FOR_MS = 7 * 86400 * 1000
local TRUSTED_FOR = 60 * call.SECOND -- A limiter that is evicted cannot take back its hints.
local cache = {}

local function save(pool)
  local packed = cmsgpack.pack(pool.state)
  db.set(pool.store_key, packed, pool.is_renewed and KEPT_FOR_MS, pool.packed)
  pool.packed, pool.is_touched = packed, false
end

local function touch(pool)
  if not pool.is_touched then
    pool.is_touched = true
    call.at_exit(save, pool)
  end
end

local function load(id)
  if not cache[id] then
    local store_key = call.prefix .. 'pool:' .. id
    local packed = redis.call('GET', store_key)
    cache[id] = { id = id, store_key = store_key, packed = packed, state = packed and cmsgpack.unpack(packed) }
  end
  return cache[id]
end

local function drop_hints(pool)
  local hints = { demand = {}, least = {}, at = {}, pace = {}, ends = {} }
  for _, list in pairs(hints) do
    for place = 1, #pool.keys do
      list[place] = 0
    end
  end
  pool.state.hints, pool.state.since, pool.is_renewed = hints, now, true
end

-- Take back the hint for a limiter's key, in each pool that may have one from it.
local function forget(limiter)
  for id, link in pairs(limiter.state.pools) do
    local pool = load(id)
    if pool.state then
      pool.state.hints.demand[link.place] = 0
      touch(pool)
    end
  end
end

-- Return a described pool, with only those hints that still hold.
function pools.get(described)
  local pool = load(described.id)
  pool.keys = described.keys
  if not pool.state then
    pool.state = { used = {}, uses = #pool.keys, savers = {}, sets = {}, since = 0 }
    for place = 1, #pool.keys do
      pool.state.used[place] = place
    end
  end
  local changed_at = now - TRUSTED_FOR
  for name in pairs(described.rules) do
    changed_at = math.max(changed_at, rules.get(name).changed_at)
  end
  if changed_at >= pool.state.since then drop_hints(pool) end
  for _, limiter in ipairs(limiters.woken) do
    if limiter.state.pools then forget(limiter) end
  end
  return pool
end

-- Return how soon each key can have room for these demands at best, whether any key is too small for them, and
-- whether any awaits a permit. Without demands, no hint holds.
function pools.earliest(pool, demands)
  local hints, times, has_misfit, awaits_permit = pool.state.hints, {}, false, false
  local demand, least, at, pace, ends = hints.demand, hints.least, hints.at, hints.pace, hints.ends
  for place = 1, #pool.keys do
    local cost, time = demands and demand[place] > 0 and demands[demand[place]].cost, now
    if cost and cost >= least[place] and ends[place] > now then
      time = at[place] + cost * pace[place]
      if at[place] == ON_RELEASE then
        time, awaits_permit = now + call.SECOND, true
      elseif time >= FOREVER and least[place] > 0 then
        has_misfit = true
      end
      if time > ends[place] then time = ends[place] end
    end
    times[place] = time > now and time or now
  end
  return times, has_misfit, awaits_permit
end

function pools.hint(pool, place, hint)
  for name, list in pairs(pool.state.hints) do
    list[place] = hint[name]
  end
  touch(pool)
end

-- Have a limiter tell the pool if it is woken before `time`.
function pools.listen(pool, place, limiter, time)
  local links = limiter.state.pools or {}
  if links[pool.id] and links[pool.id].ends >= time then return end
  for id, link in pairs(links) do
    if link.ends <= now then links[id] = nil end
  end
  links[pool.id] = { place = place, ends = time + TRUSTED_FOR }
  limiter.state.pools = links
  limiters.touch(limiter)
end

-- A key is too small for a job. Its limiter may be idle and so not stored, so it is the rule that is marked.
function pools.note_misfit(rule)
  db.hset(rule.key, 'has_misfits', '1')
end

-- Return whether a key of this rule has been too small for a job since this was last asked.
function pools.take_misfits(rule)
  local mark = redis.call('HGET', rule.key, 'has_misfits')
  db.hset(rule.key, 'has_misfits', false, mark)
  return mark and true
end

-- A limiter has been woken. Return the names of the blocked sets that wait for its pools.
function pools.wake(limiter)
  local names = {}
  forget(limiter)
  for id in pairs(limiter.state.pools) do
    local state = load(id).state or { sets = {} }
    for name in pairs(state.sets) do
      names[#names + 1] = name
    end
    state.sets = {}
  end
  limiter.state.pools = nil
  limiters.touch(limiter)
  return names
end

-- Return the name of the blocked set in which a lane waits for a pool. It ends as that of a limiter without a key
-- does, since all of the lane's lines need it. With a `task`, it is for that task's lanes alone.
function pools.blocked_set(pool, task)
  local name = '(' .. pool.id .. ')' .. (task or '') .. '|' .. call.ALL
  if not pool.state.sets[name] then
    pool.state.sets[name] = true
    touch(pool)
  end
  return name
end

-- End what is saved for a job under another key than that of its `choice`, see choosing.lua. If it `reserves`, note
-- that it does so under this one.
function pools.keep_one_reservation(job, reserves)
  local choice = job.choice
  local pool, savers = choice.pool, choice.pool.state.savers
  for place, saver in pairs(savers) do
    if saver == job.id then
      if place == choice.place and reserves then return end
      savers[place] = nil
      touch(pool)
      if place ~= choice.place then limiters.stop_saving(limiters.needs(choice.demands, pool.keys[place]), job.id) end
    end
  end
  if reserves then
    savers[choice.place] = job.id
    touch(pool)
  end
end

-- A job has been charged under the key of its `choice`.
function pools.started(job)
  pools.keep_one_reservation(job)
  if job.pool.in_order then return end
  local state = job.choice.pool.state
  state.uses = state.uses + 1
  state.used[job.choice.place] = state.uses
  touch(job.choice.pool)
end

return pools
