-- A job's record. It lives in one place at a time: the hash `jobs` while it is held, then a lease or
-- the list of discarded jobs.
--
-- id        a ticket, in hex of a fixed width, so that jobs of one age keep their order
-- since     when it was due
-- sent      when it was first sent, which is never later than its arrival
-- position  where it stands in its line: when it was sent, or for a countdown or a retry, when it was due
-- turn      the tickets that its line had when a repeat postponed it, see backlog.lua
-- message   see messages.lua
-- pool      its lane's, if it has an `AnyOf`. limits/choosing.lua has its `choice`, and `extra.refusals`.
-- extra     what few jobs have: `expires`, `tags`, `misses` (permits that went stale), `returns`,
--           `first_return`, `most_returns` and `give_up_after` (see workers/deliveries.lua),
--           `redelivered`, `delayed`, `oversized` (see backlog.hold_oversized), `refusable`,
--           `accepted` and `kept` (see max_waiting.lua), `twin` (see lookup.lua), `sizes`, `weight`,
--           `unique`, `first_at`, `origin`, `singleton`, `singleton_from` and `has_run` (see unique.lua),
--           `locked_out` (see locks.lua), `standby` (see standbys.lua), `asked` (see dispatch/batches.lua),
--           and `checkpoint` (see workers/checkpoints.lua)
local call = require('base.call')
local choosing = require('limits.choosing')
local db = require('base.db')
local lanes = require('queue.lanes')
local limiters = require('limits.limiters')
local messages = require('queue.messages')
local jobs = { key = call.prefix .. 'jobs' }

-- The fields that are set later are named too, since a table that has to grow is slow.
function jobs.new(id, task_id, since, extra, message, sent, position)
  return {
    id = id,
    task_id = task_id,
    since = since,
    sent = sent or math.min(since, call.now),
    position = position or since,
    extra = extra,
    message = message,
    packed = nil,
    lane = nil,
    line = nil,
    costs = nil,
    priority = nil,
    scope = nil,
    demands = nil,
    needs = nil,
    has_all_rules = nil,
    ticket = nil,
    resumed = nil,
  }
end

-- Put a job in a lane and line, and work out its demands. A line's name is its `fair_by` value and
-- then its keys, each followed by a bar.
function jobs.place(job, lane, line, costs)
  job.lane, job.line, job.costs, job.needs = lane, line, costs, nil
  job.priority, job.scope = lane.priority, lane.scope
  if lane.pool then job.pool = lane.pool end
  local demands, position = {}, lane.keyed and string.find(line, '|', 1, true)
  for i = 1, #lane.rules do
    local name, is_keyed = lane.rules[i][1], lane.rules[i][2]
    local key = call.ALL
    if is_keyed then
      local from = position + 1
      position = string.find(line, '|', from, true)
      key = string.sub(line, from, position - 1)
    end
    local chosen = lane.per_host and lane.per_host[i] and 'host' or lane.pool and lane.pool.rules[name] and 'pool'
    demands[i] = { rule = name, key = key, cost = costs[i], chosen = chosen }
  end
  job.demands = demands
  return job
end

-- Load the job's limiters, under the best key of its pool if it has one. Without a `ticket`, it ranks as a newcomer.
function jobs.weigh(job)
  job.ticket = job.ticket or call.meta.ticket + 1
  if job.needs then return job end
  if job.pool then
    job.needs, job.has_all_rules = choosing.needs(job)
  else
    job.needs, job.has_all_rules = limiters.needs(job.demands)
  end
  return job
end

-- Whether one job was first sent after another. Ids break a tie.
function jobs.is_newer(one, other)
  return one.sent > other.sent or one.sent == other.sent and one.id > other.id
end

function jobs.new_id()
  return string.format('%012x', call.new_ticket())
end

-- Return a job's record, and store apart what is too large for that. `sent` and `position` are distances
-- from `since` and `sent` there, which takes fewer bytes.
function jobs.pack(job)
  messages.store(job)
  return cmsgpack.pack(
    job.lane.id,
    job.line,
    job.costs,
    job.task_id,
    job.since,
    job.extra,
    job.message,
    job.since - job.sent,
    job.position - job.sent,
    job.turn
  )
end

-- `lane_text` is needed for a job that has left its lane, which may have gone since.
function jobs.unpack(id, packed, lane_text)
  local lane_id, line, costs, task_id, since, extra, message, to_since, to_position, turn = cmsgpack.unpack(packed)
  local lane = lanes.get(lane_id, lane_text) or call.damaged('a lane is missing')
  local sent = since - to_since
  local job = jobs.new(id, task_id, since, extra, message, sent, sent + to_position)
  job.turn = turn
  job.packed = packed
  call.bytes = call.bytes + #packed
  return jobs.place(job, lane, line, costs)
end

-- Return a held job, or nil.
function jobs.get(id)
  local packed = redis.call('HGET', jobs.key, id)
  return packed and jobs.unpack(id, packed) or nil
end

-- Return a job that an index lists.
function jobs.need(id)
  return jobs.get(id) or call.damaged('a held job is missing')
end

-- Write a job's record. `old` is as for db.lua.
function jobs.save(job, old)
  job.packed = jobs.pack(job)
  db.hset(jobs.key, job.id, job.packed, old)
end

function jobs.delete(job)
  db.hset(jobs.key, job.id, false, job.packed)
end

return jobs
