-- `weight`: the `fair_by` values of a lane get turns in proportion, by start-time fair queuing.
--
-- Each start moves a value's virtual time on by one over its weight, and the value with the lowest
-- goes next. A value that was idle begins one `step` after the lane's own `virtual` time. So it has saved
-- nothing, and a stream of new values cannot keep that time standing still.
-- The lane's hash has `weight|<value>`: its weight, the `newest` job and when that was `sent`, its virtual
-- time and its number of jobs. Each round robin has a sorted set of virtual times beside its tickets.
local call = require('base.call')
local db = require('base.db')
local jobs = require('queue.jobs')
local weights = {}

local function shares_key(turns)
  return call.prefix .. 'shares:' .. string.sub(turns.key, #call.prefix + 1)
end

local function lane_time(lane)
  return tonumber(redis.call('HGET', lane.key, 'virtual')) or 0
end

local function read(lane, group)
  local packed = redis.call('HGET', lane.key, 'weight|' .. group)
  local share = packed and cmsgpack.unpack(packed) or { weight = 1, virtual = 0, jobs = 0 }
  return share, packed
end

local function write(lane, group, share, packed)
  db.hset(lane.key, 'weight|' .. group, share.jobs > 0 and cmsgpack.pack(share), packed)
end

local function take_weight(share, job)
  if share.sent and not jobs.is_newer(job, { sent = share.sent, id = share.newest }) then return false end
  share.weight, share.sent, share.newest = job.extra.weight or 1, job.sent, job.id
  return true
end

-- Count a job that comes or goes. The newest one's weight holds.
function weights.count(job, group, change)
  local share, packed = read(job.lane, group)
  if change > 0 then take_weight(share, job) end
  if not packed then
    local step = tonumber(redis.call('HGET', job.lane.key, 'step')) or 0
    share.virtual = lane_time(job.lane) + math.min(step, 1 / share.weight)
  end
  share.jobs = share.jobs + change
  write(job.lane, group, share, packed)
end

-- Heed the weight of a repeat, which is not counted. Return the weight that holds now.
function weights.heed(job, group)
  local share, packed = read(job.lane, group)
  if take_weight(share, job) then write(job.lane, group, share, packed) end
  return share.weight
end

-- One of this value's jobs is starting.
function weights.charge(lane, group)
  local share, packed = read(lane, group)
  local start = math.max(share.virtual, lane_time(lane))
  share.virtual = start + 1 / share.weight
  write(lane, group, share, packed)
  db.hset(lane.key, 'virtual', start)
  db.hset(lane.key, 'step', 1 / share.weight)
end

-- Put a value where its virtual time says. With `if_absent`, one that has a place keeps it.
function weights.place(turns, group, if_absent)
  local old = redis.call('ZSCORE', shares_key(turns), group)
  if not (old and if_absent) then
    db.zset(shares_key(turns), group, math.max(read(turns.lane, group).virtual, lane_time(turns.lane)), old)
  end
end

function weights.remove(turns, group)
  db.zset(shares_key(turns), group, false)
end

-- Return the value that goes next, and its ticket. `oldest` has the lowest ticket, and wins a tie.
function weights.first(turns, oldest)
  local first = redis.call('ZRANGE', shares_key(turns), '0', '0', 'WITHSCORES')
  local own = redis.call('ZSCORE', shares_key(turns), oldest) or call.damaged('a share is missing')
  local group = own == first[2] and oldest or first[1]
  return group, redis.call('ZSCORE', turns.key, group) or call.damaged('a share has no turn')
end

return weights
