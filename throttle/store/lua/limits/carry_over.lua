-- What a limiter has spent carries over a deploy that changes its rule's kind or period, or its name.
--
-- A rule that has taken another's place has `replaces`: the `names` of those before it, the latest first,
-- since `at`, and until when their limiters may matter (`ends`). Each limiter takes over when it is next read.
-- The old rule's hash has the name that it was `replaced_by`.
local call = require('base.call')
local db = require('base.db')
local rules = require('limits.rules')

local carry_over = {}
local now = call.now
local PARTS = 20
local MOST_NAMES, SHORTEST_MEMORY = 4, 86400 * call.SECOND
-- The fields of a state that mean the same under any kind and period.
local KEPT = {
  'born',
  'spent',
  'corrected',
  'charged_at',
  'size',
  'failing',
  'is_reached',
  'reached_at',
  'expires_at',
  'replaced_at',
}
local KEPT_BY_RATES = { 'adapt', 'warm_from', 'active_until', 'last_pause', 'followed', 'quota' }
local KEPT_BY_BUCKETS = { 'level', 'at', 'interval', 'burst', 'automatic' }

local function copy(fields, from, to)
  for _, field in ipairs(fields) do
    to[field] = from[field]
  end
end

-- An algorithm remembers only what its own limit needs. Take the rest of what the limiter has ever
-- spent to have come at an even pace, and return the part of that which falls after `since`.
local function forgotten(state, remembered, since)
  local rest = (state.spent or 0) + (state.corrected or 0)
  local last = remembered[1] and remembered[1].time or state.charged_at or now
  for _, spend in ipairs(remembered) do
    rest = rest - spend.cost
  end
  local first, spends = math.max(state.born, since), {}
  if rest < 1e-6 or last <= since then return spends end
  if last <= first then return { { time = last, cost = rest } } end
  for part = 1, PARTS do
    local time = first + math.floor((last - first) * part / PARTS)
    spends[part] = { time = time, cost = rest * (last - first) / (last - state.born) / PARTS }
  end
  return spends
end

-- Return what an `old` limiter ({id, state, algorithm}) has spent since a time: {time, cost}, the oldest first.
local function spends_of(old, since)
  local remembered = old.algorithm.spends(old)
  local spends = forgotten(old.state, remembered, since)
  for _, spend in ipairs(remembered) do
    if spend.time > since and spend.cost > 0 then spends[#spends + 1] = spend end
  end
  return spends
end

-- Return the state with which a limiter goes on from an `old` one, and the spends that it must then inherit.
function carry_over.convert(limiter, old)
  local declared, before = limiter.rule.declared, old.state
  local state = { shape = declared.shape, reshaped_at = now }
  local permits = before.leases and (before.permits or before.used)
  copy(KEPT, before, state)
  if permits then
    state.leases, state.permits_since = before.leases, before.permits_since
    state[limiter.algorithm.holds_permits and 'used' or 'permits'] = permits
  end
  if limiter.algorithm.holds_permits or old.algorithm.holds_permits then return state, {} end
  copy(KEPT_BY_RATES, before, state)
  if old.algorithm == limiter.algorithm and before.level then -- A bucket's level has no period.
    copy(KEPT_BY_BUCKETS, before, state)
    return state, {}
  end
  return state, spends_of(old, now - declared.period - declared.margin)
end

local function stored(name, key)
  local packed = redis.call('GET', call.prefix .. 'limiter:' .. name .. '|' .. key)
  return packed and cmsgpack.unpack(packed)
end

-- Return the Concurrency permits that running jobs have under the rule's earlier names, where they stay.
function carry_over.permits_out(limiter)
  local replaces, used = limiter.rule.replaces, 0
  for _, name in ipairs(replaces and replaces.ends > now and replaces.names or {}) do
    local state = stored(name, limiter.key)
    used = used + (state and state.leases and state.used or 0)
  end
  return used
end

-- Return the id and state of the limiter that this one replaces, if that was used later than it.
function carry_over.predecessor(limiter, own)
  local replaces = limiter.rule.replaces
  local id, latest = nil, own
  if replaces.ends <= now or own and (own.replaced_at == replaces.at or own.leases) then return nil end
  for _, name in ipairs(replaces.names) do
    local state = stored(name, limiter.key)
    if state and (not latest or (state.charged_at or 0) > (latest.charged_at or 0)) then
      id, latest = name .. '|' .. limiter.key, state
    end
  end
  if not id then return nil end
  latest.leases, latest.permits, latest.expires_at, latest.is_reached = nil, nil, nil, nil
  return id, latest
end

-- Note that a rule has taken the place of the one with this name.
function carry_over.replace(rule, name)
  local old = rules.get(name)
  local limit, earlier = old.declared, old.replaces and old.replaces.ends > now and old.replaces or { names = {} }
  local memory = math.max(SHORTEST_MEMORY, limit.period * math.max(1, (limit.burst or 0) / limit.count) + limit.margin)
  local names = { name }
  for _, each in ipairs(earlier.names) do
    if each ~= rule.name and #names < MOST_NAMES then names[#names + 1] = each end
  end
  rule.replaces = { names = names, at = now, ends = math.max(now + memory, earlier.ends or 0) }
  db.hset(rule.key, 'replaces', string.format('%d %d %s', now, rule.replaces.ends, table.concat(names, ' ')))
  db.hset(rule.key, 'replaced_by', false)
end

function carry_over.set_successor(rule, name)
  db.hset(rule.key, 'replaced_by', name)
end

-- Return the name of the rule that has taken this one's place, if any has.
function carry_over.successor(rule)
  return redis.call('HGET', rule.key, 'replaced_by')
end

-- Return that rule if it did so lately, so that old code may still be running.
function carry_over.recent_successor(rule)
  local name = carry_over.successor(rule)
  local successor = name and rules.get(name)
  return successor and successor.replaces and successor.replaces.ends > now and successor
end

return carry_over
