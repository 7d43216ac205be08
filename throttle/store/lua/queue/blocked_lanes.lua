-- A lane that is blocked on a limiter waits in that limiter's blocked set, as a line does. The
-- schedule has one entry for the whole set, and only its first lane is looked at when that is due.
--
-- `blocked:<queue>|<limiter>` has the lanes by rank, and `blocked_queues:<limiter>` names the queues
-- that have such a set. A lane stays in the set of a limiter without a key while it has ready lines,
-- since all of them need that limiter.
local call = require('base.call')
local db = require('base.db')
local lanes = require('queue.lanes')
local schedule = require('queue.schedule')
local sets = require('base.sets')
local blocked_lanes = {}
local fronts = {}

function blocked_lanes.key(queue, name)
  return call.prefix .. 'blocked:' .. queue .. '|' .. name
end

function blocked_lanes.queues_key(name)
  return call.prefix .. 'blocked_queues:' .. name
end

function blocked_lanes.has_no_key(name)
  return string.sub(name, -2) == '|*'
end

-- Return the name of the set for a `Host()` rule, given one machine's limiter.
function blocked_lanes.of_any_host(limiter)
  return limiter.rule.name .. '|' .. call.ALL
end

-- Return a set's `first` lane id and its `score`, and the score of the `second`.
local function front(key)
  if not fronts[key] then
    local found = redis.call('ZRANGE', key, '0', '1', 'WITHSCORES')
    fronts[key] = { first = found[1], score = found[2], second = tonumber(found[4]) }
  end
  return fronts[key]
end

-- Take out a member, and have the next one looked at.
local function remove(queue, name, id)
  local key = blocked_lanes.key(queue, name)
  db.zset(key, id, false)
  fronts[key] = nil
  local score = tonumber(front(key).score)
  schedule.set(queue, name, score or false)
  if not score then sets.remove(blocked_lanes.queues_key(name), queue) end
end

function blocked_lanes.leave(lane)
  remove(lane.queue, lane.waits_on, lane.id)
  lanes.set(lane, 'waits_on', false)
end

-- Give a lane its rank in the set that it is in. Return whether it is the first there.
local function set_rank(lane, rank)
  local key = blocked_lanes.key(lane.queue, lane.waits_on)
  local known = front(key)
  if known.first == lane.id and rank < (known.second or 0) then
    local score = call.integer(rank)
    db.zset(key, lane.id, score, known.score)
    known.score = score
    return true
  end
  db.zset(key, lane.id, call.integer(rank))
  fronts[key] = nil
  return front(key).first == lane.id
end

-- Return whether a set's first lane is still the first with this rank. If it may not be, store the rank.
function blocked_lanes.stays_first(lane, rank)
  return rank < (front(blocked_lanes.key(lane.queue, lane.waits_on)).second or 0) or set_rank(lane, rank)
end

-- Block a lane on a limiter until `time`. If it is the first in that set, so is the whole set, and
-- its entry in the schedule is returned.
function blocked_lanes.block(lane, name, rank, time)
  if lane.waits_on ~= name then
    if lane.waits_on then blocked_lanes.leave(lane) end
    lanes.set(lane, 'waits_on', name)
    sets.add(blocked_lanes.queues_key(name), lane.queue)
    schedule.set(lane.queue, lane.id, false)
  end
  if set_rank(lane, rank) then return schedule.set(lane.queue, name, time) end
end

-- Return a set's first lane, or nil if that member was out of date. Return false if the set itself has gone.
function blocked_lanes.first(queue, name)
  local id = front(blocked_lanes.key(queue, name)).first
  if not id then
    schedule.set(queue, name, false)
    sets.remove(blocked_lanes.queues_key(name), queue)
    return false
  end
  local lane = lanes.get(id)
  if lane and lane.waits_on == name then return lane end
  remove(queue, name, id)
end

return blocked_lanes
