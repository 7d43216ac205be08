-- A line whose batch is not full, and may wait for more jobs, is filling. It is out of its lane's turns
-- until its timer, or until a job fills it.
--
-- The lane's hash has `room|<line>`, so that a new job need not read the others. A room is what a batch can
-- still take: `jobs`, `bytes`, and for each limiter that bounds its cost, what is `left` for which `demands`.
-- It is also full while one of its `backlogs` has the `most` jobs that may wait, since the next would be refused.
local call = require('base.call')
local db = require('base.db')
local depth = require('queue.depth')
local messages = require('queue.messages')
local timers = require('base.timers')
local filling = {}
local ROUNDING = 1e-9

local function cost_of(job, bound)
  local cost = 0
  for i = 1, #bound.demands do
    cost = cost + job.costs[bound.demands[i]]
  end
  return cost
end

-- Take a job's part from a room. Return whether it fits.
function filling.take(room, job)
  local may_join = (job.extra.batch_size or math.huge) - room.taken
  room.jobs, room.taken = math.min(room.jobs, may_join) - 1, room.taken + 1
  room.bytes = room.bytes - messages.size(job)
  local fits = room.jobs >= 0 and room.bytes >= 0
  for _, bound in ipairs(room.bounds) do
    bound.left = bound.left - cost_of(job, bound)
    fits = fits and bound.left > -ROUNDING
  end
  return fits
end

function filling.is_full(room)
  for _, bound in ipairs(room.bounds) do
    if bound.left < ROUNDING then return true end
  end
  for _, backlog in ipairs(room.backlogs) do
    if depth.of_key('waiting', backlog.rule, backlog.key) >= backlog.most then return true end
  end
  return room.jobs <= 0 or room.bytes <= 0
end

local function read(lane, line)
  return lane.batch.within and redis.call('HGET', lane.key, 'room|' .. line)
end

function filling.begin(lane, line, room, ends)
  db.hset(lane.key, 'room|' .. line, cmsgpack.pack(room))
  timers.set('batch', lane.id .. ' ' .. line, ends)
end

-- Return whether the line was filling.
function filling.stop(lane, line)
  local packed = read(lane, line)
  if not packed then return false end
  db.hset(lane.key, 'room|' .. line, false, packed)
  timers.clear('batch', lane.id .. ' ' .. line)
  return true
end

-- Return when a line that is filling will stop, or nil.
function filling.ends(lane, line)
  local ends = read(lane, line) and redis.call('ZSCORE', timers.key, 'batch ' .. lane.id .. ' ' .. line)
  return tonumber(ends or '')
end

-- Count a job that has joined its line. Return whether the line was filling, and need wait no longer.
function filling.add(job)
  local lane = job.lane
  local packed = read(lane, job.line)
  if not packed then return false end
  local room = cmsgpack.unpack(packed)
  filling.take(room, job)
  db.hset(lane.key, 'room|' .. job.line, cmsgpack.pack(room), packed)
  return filling.is_full(room) or job.since < call.now -- It may have waited longer than the others.
end

return filling
