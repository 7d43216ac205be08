-- An even pace. A job starts when the bucket is empty, whatever its cost, and the next one waits
-- for that cost to drain. The state is the `level` as it was at the time `at`.
--
-- Every algorithm has these functions, of a limiter's `state` and the `limit` in force:
--   size(limit)                         the largest cost that can ever pass
--   wait(limiter, cost, saved)          how long until `cost` fits, were `saved` charged first
--   charge(limiter, cost, since)        spend it, for a job that was free to go from `since`;
--                                       may return a mark for `adjust`
--   adjust(limiter, change, at, mark)   correct the charge that was made at `at`
--   idle_at(limiter)                    when the state is as good as new
-- It may also have:
--   finish(limiter, cost)               the job has ended
--   drain(limiter, cost, time)          let no burst follow a pause which ends at `time`
--   refundable(limiter, mark)           the most that an unused permit gives back
local bucket = {}

local MOST_CATCH_UP = 10000
local LATEST_TIMER = 100000 -- Later than this was an outage or a full pool, not a late timer.

local function interval(limit)
  return (limit.period + limit.margin) / limit.count
end

function bucket.level(limiter, time)
  local state = limiter.state
  if not state.level then return 0 end
  return math.max(0, state.level - math.max(0, time - state.at) / interval(limiter.limit))
end

-- How long until the level is down to `room`. It is negative if that was in the past.
function bucket.until_level(limiter, room)
  local state = limiter.state
  local excess = (state.level or 0) - room
  if excess <= 1e-9 then return -FOREVER end
  return math.ceil((state.at or now) - now + excess * interval(limiter.limit) - 0.3)
end

-- Timers fire late. Charging as of the moment that the job was due keeps the pace.
function bucket.fill(limiter, cost, since, room)
  local late = math.min(-bucket.until_level(limiter, room), now - since, now - (limiter.state.at or 0))
  local time = now
  if late > 0 and late <= LATEST_TIMER then
    time = now - math.min(late, limiter.limit.margin / 2, MOST_CATCH_UP)
  end
  local level = bucket.level(limiter, time)
  limiter.state.level, limiter.state.at = level + cost, time
  return level
end

function bucket.size()
  return math.huge
end

function bucket.wait(limiter, _, saved)
  return math.max(0, bucket.until_level(limiter, 0)) + math.ceil(saved * interval(limiter.limit))
end

function bucket.charge(limiter, cost, since)
  bucket.fill(limiter, cost, since, 0)
  return bucket.idle_at(limiter)
end

-- What would have drained by now is gone. Refunding it would crowd a job in behind a later one.
function bucket.refundable(limiter, idle_at)
  return math.max(0, idle_at - now) / interval(limiter.limit)
end

function bucket.adjust(limiter, change)
  local state = limiter.state
  state.level, state.at = math.max(0, bucket.level(limiter, now) + change), math.max(now, state.at or 0)
end

function bucket.idle_at(limiter)
  return now + math.max(0, bucket.until_level(limiter, 0))
end

return bucket
