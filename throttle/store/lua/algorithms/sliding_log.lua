-- Remembers each start. The hash `log:<limiter>` holds entries {time, cost} numbered from the
-- state's `first` to `last`, and the cost of each block of them, so that a search can skip blocks.
-- The state's `total` is the cost of all entries. Expired ones go a few at a time, on a charge.
local log = {}
local BLOCK = 256
local MOST_DROPPED = 8

local function length(limiter)
  return limiter.limit.period + limiter.limit.margin
end

local function key_of(limiter)
  return prefix .. 'log:' .. limiter.id
end

local function block_of(index)
  return 'b' .. math.floor(index / BLOCK)
end

local function entry(limiter, index)
  local packed = run('HGET', key_of(limiter), index)
  if not packed then return limiter.state.at, math.huge end -- Evicted: assume the worst.
  return cmsgpack.unpack(packed)
end

local function is_empty(limiter)
  return not limiter.state.at or limiter.state.at + length(limiter) <= now
end

local function add(limiter, index, change)
  limiter.state.total = limiter.state.total + change
  run('HINCRBYFLOAT', key_of(limiter), block_of(index), change)
end

local function drop_expired(limiter)
  local state = limiter.state
  for _ = 1, MOST_DROPPED do
    local time, cost = entry(limiter, state.first)
    if time + length(limiter) > now then return end
    state.total = state.total - cost
    -- A search starts inside the first block, so that block's sum is no longer read.
    run('HDEL', key_of(limiter), state.first, block_of(state.first))
    state.first = state.first + 1
  end
end

function log.size(limit)
  return limit.count
end

function log.wait(limiter, cost, saved)
  local state, room = limiter.state, limiter.limit.count + 1e-9 - cost - saved
  if room < 0 then return length(limiter) end
  if is_empty(limiter) then return 0 end
  local excess, index = state.total - room, state.first
  while excess > 0 and index <= state.last do
    local sum = index % BLOCK == 0 and tonumber(run('HGET', key_of(limiter), block_of(index)))
    if sum and sum < excess and index + BLOCK <= state.last then
      excess, index = excess - sum, index + BLOCK
    else
      local time, spent = entry(limiter, index)
      excess, index = excess - spent, index + 1
      if excess <= 0 or index > state.last then return math.max(0, time + length(limiter) - now) end
    end
  end
  return 0
end

function log.charge(limiter, cost)
  local state = limiter.state
  if is_empty(limiter) then
    run('UNLINK', key_of(limiter))
    state.first, state.last, state.total = 1, 0, 0
  else
    drop_expired(limiter)
  end
  state.last, state.at = state.last + 1, now
  run('HSET', key_of(limiter), state.last, cmsgpack.pack(now, cost))
  add(limiter, state.last, cost)
  return state.last
end

function log.adjust(limiter, change, at, index)
  if at + length(limiter) > now and not is_empty(limiter) then
    local time, cost = entry(limiter, index)
    if time == at then
      run('HSET', key_of(limiter), index, cmsgpack.pack(time, cost + change))
      return add(limiter, index, change)
    end
  end
  if change > 0 then log.charge(limiter, change) end
end

function log.idle_at(limiter)
  return is_empty(limiter) and now or limiter.state.at + length(limiter)
end

log.side_key = key_of -- It expires with the state.

return log
