-- Remembers each start. The hash `log:<limiter>` holds entries {time, cost} numbered from the
-- state's `first` to `last`, and the cost of each block of them, so that a search can skip blocks.
-- The state's `total` is the cost of all entries. Expired ones go a few at a time, on a charge.
local call = require('base.call')
local constants = require('base.constants')
local db = require('base.db')
local sliding_window = require('limits.algorithms.sliding_window')
local log = { size = sliding_window.size, can_defer = sliding_window.can_defer, inherit = sliding_window.inherit }
local BLOCK = 256
local MOST_DROPPED, MOST_READ = 8, 64

local function length(limiter)
  return limiter.limit.period + limiter.limit.margin
end

local function key_of(limiter)
  return call.prefix .. 'log:' .. limiter.id
end

local function block_of(index)
  return 'b' .. math.floor(index / BLOCK)
end

local function entry(limiter, index)
  local packed = redis.call('HGET', key_of(limiter), index)
  if not packed then return limiter.state.at, math.huge end -- Evicted: assume the worst.
  return cmsgpack.unpack(packed)
end

local function is_empty(limiter)
  return not limiter.state.at or limiter.state.at + sliding_window.memory(limiter) <= limiter.now
end

local function add(limiter, index, change)
  local key, block = key_of(limiter), block_of(index)
  local sum = redis.call('HGET', key, block)
  limiter.state.total = limiter.state.total + change
  db.hset(key, block, (sum or 0) + change, sum)
end

local function drop_expired(limiter)
  local state, oldest = limiter.state, limiter.now - sliding_window.memory(limiter)
  for _ = 1, MOST_DROPPED do
    local time, cost = entry(limiter, state.first)
    if time > oldest then return end
    state.total = state.total - cost
    db.hset(key_of(limiter), state.first, false)
    -- A search starts inside the first block, so that block's sum is no longer read.
    db.hset(key_of(limiter), block_of(state.first), false)
    state.first = state.first + 1
  end
end

function log.wait(limiter, cost, saved)
  local state, room = limiter.state, limiter.limit.count + 1e-9 - cost - saved
  if room < 0 then return length(limiter) end
  if not state.at or state.at + length(limiter) <= limiter.now then return 0 end
  local excess, index = state.total - room, state.first
  while excess > 0 and index <= state.last do
    local sum = index % BLOCK == 0 and tonumber(redis.call('HGET', key_of(limiter), block_of(index)))
    if sum and sum < excess and index + BLOCK <= state.last then
      excess, index = excess - sum, index + BLOCK
    else
      local time, spent = entry(limiter, index)
      excess, index = excess - spent, index + 1
      if excess <= 0 or index > state.last then return math.max(0, time + length(limiter) - limiter.now) end
    end
  end
  return 0
end

function log.charge(limiter, cost, _, time)
  local state = limiter.state
  -- With its entries evicted, the log has held every job back for a whole period by now.
  if is_empty(limiter) then
    db.delete(key_of(limiter))
    state.first, state.last, state.total = 1, 0, 0
  else
    drop_expired(limiter)
  end
  state.last, state.at = state.last + 1, math.max(time, state.at or 0)
  db.hset(key_of(limiter), state.last, cmsgpack.pack(state.at, cost), false)
  add(limiter, state.last, cost)
  sliding_window.note_period(limiter, time)
  return state.last
end

function log.adjust(limiter, change, time, index)
  if time + length(limiter) > limiter.now and not is_empty(limiter) then
    local logged, cost = entry(limiter, index)
    -- Behind a start that was granted ahead, an entry is logged that much later.
    if cost < math.huge and logged >= time and logged <= time + constants.LONGEST_AHEAD then
      db.hset(key_of(limiter), index, cmsgpack.pack(logged, cost + change))
      return add(limiter, index, change)
    end
  end
  if change > 0 then log.charge(limiter, change, nil, limiter.now) end
end

function log.idle_at(limiter)
  return is_empty(limiter) and limiter.now or limiter.state.at + sliding_window.memory(limiter)
end

-- Of a long log, each entry that is read stands for those before it.
function log.spends(limiter)
  local state, spends = limiter.state, {}
  local entries = state.last and state.last - state.first + 1 or 0
  local count = math.min(entries, MOST_READ)
  for i = 1, count do
    local time, cost = entry(limiter, state.first - 1 + math.ceil(i * entries / count))
    spends[i] = { time = time, cost = count == entries and cost < math.huge and cost or state.total / count }
  end
  return spends
end

-- All that is logged counts as one part.
function log.as_parts(limiter)
  local state = limiter.state
  return is_empty(limiter) and {} or { { state.at, state.at, state.total } }
end

log.side_key = key_of

return log
