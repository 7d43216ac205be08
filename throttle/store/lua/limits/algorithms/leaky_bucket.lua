-- An even pace. A job starts when the bucket is empty, whatever its cost, and the next one waits
-- for that cost to drain. The state is the `level` as it was at the time `at`.
--
-- Every algorithm has these functions, of a limiter's `state`, its `limit` in force and its `now`:
--   size(limit)                          the largest cost that can ever pass
--   wait(limiter, cost, saved)           how long until `cost` fits, were `saved` charged first
--   can_defer(limiter, cost, wait, delay)  whether a start after `delay` may be charged already
--   charge(limiter, cost, since, time)   spend it, for a start at `time` that was free to go from
--                                        `since`. Return a mark for `adjust`: a number from 0.
--   adjust(limiter, change, time, mark)  correct the charge that was made for `time`
--   idle_at(limiter)                     when the state is as good as new
-- Unless it `holds_permits`, it has two more, for carry_over.lua:
--   spends(limiter)                      what its state remembers: {time, cost}, the oldest first. The limit
--                                        may have changed, so it has only the limiter's `id` and `state`.
--   inherit(limiter, spends)             make a new state as if those had been charged
-- It may also have:
--   holds_permits                        a charge lasts until its job ends, see grants.lua
--   resize(limiter)                      fit the state to the limit in force. Return true if it changed.
--   drain(limiter, cost, time)           let no burst follow a pause which ends at `time`
--   lower_to(limiter, left)              the provider has only so much left
--   refundable(limiter, mark)            the most that an unused permit gives back
--   cancel_debt(limiter, cost)           forget what was spent beyond the limit
--   side_key(limiter)                    another key, which goes with the state
--   as_parts(limiter)                    its state as a SlidingWindow's, for shadow.lua
local constants = require('base.constants')
local bucket = {}
local max = math.max

local LATEST_TIMER = 100000 -- Later than this was an outage or a full pool, not a late timer.
local NEVER = 9e15
local ROUNDING = 50

local function interval(limit)
  return (limit.period + limit.margin) / limit.count
end

local function level_at(limiter, time)
  local state = limiter.state
  return state.level and max(0, state.level - max(0, time - state.at) / interval(limiter.limit)) or 0
end

-- How long from `time` until the level is down to `room`. It is negative if that is in the past.
local function until_level(limiter, room, time)
  local state = limiter.state
  local excess = (state.level or 0) - room
  if excess <= 1e-9 then return -NEVER end
  return math.ceil((state.at or time) - time + excess * interval(limiter.limit) - 0.3)
end

bucket.interval, bucket.level_at, bucket.until_level = interval, level_at, until_level

-- Return the level before the charge.
function bucket.fill(limiter, cost, since, time, room)
  local state, now = limiter.state, limiter.now
  if time > now then -- A start that is granted ahead is a debt, which has drained by its time.
    state.level = max(level_at(limiter, now), room + (time - now) / interval(limiter.limit)) + cost
    state.at, state.ahead = now, time
    return state.level - cost
  end
  -- Timers fire late. Charging as of the moment that the job was due keeps the pace.
  local late = math.min(-until_level(limiter, room, time), time - since, time - (state.at or 0))
  if late > 0 and late <= LATEST_TIMER then
    time = time - math.min(late, limiter.limit.margin / 2, constants.CATCH_UP)
  end
  local level = level_at(limiter, time)
  state.level, state.at, state.ahead = level + cost, time, nil
  return level
end

function bucket.size()
  return math.huge
end

function bucket.wait(limiter, _, saved)
  return max(0, until_level(limiter, 0, limiter.now)) + math.ceil(saved * interval(limiter.limit))
end

-- While another rule holds the job, this one stands idle. A tenth of the job's interval may go so.
function bucket.can_defer(limiter, cost, wait, delay)
  return delay - wait <= cost * interval(limiter.limit) / 10
end

function bucket.idle_at(limiter)
  return limiter.now + max(0, until_level(limiter, 0, limiter.now))
end

function bucket.charge(limiter, cost, since, time)
  bucket.fill(limiter, cost, since, time, 0)
  return bucket.idle_at(limiter)
end

-- Refunding what has drained, or what a later start was granted behind, would crowd a job in.
function bucket.refundable(limiter, idle_at)
  if (limiter.state.ahead or 0) > limiter.now and bucket.idle_at(limiter) > idle_at + ROUNDING then return 0 end
  return max(0, idle_at - limiter.now) / interval(limiter.limit)
end

function bucket.adjust(limiter, change)
  local state = limiter.state
  state.level, state.at = max(0, level_at(limiter, limiter.now) + change), max(limiter.now, state.at or 0)
end

function bucket.spends(limiter)
  return { limiter.state.level and { time = limiter.state.at, cost = limiter.state.level } or nil }
end

-- Like a window that is full, it holds jobs for no longer than a period or a refill.
function bucket.inherit(limiter, spends)
  local state, most = limiter.state, max(limiter.limit.count, limiter.limit.burst or 0)
  for _, spend in ipairs(spends) do
    state.level, state.at = math.min(level_at(limiter, spend.time) + spend.cost, most), spend.time
  end
end

function bucket.cancel_debt(limiter, cost)
  limiter.state.level = math.min(limiter.state.level or 0, cost)
end

return bucket
