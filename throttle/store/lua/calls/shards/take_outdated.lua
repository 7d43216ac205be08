-- Lease the oldest jobs of an outdated lane, to carry them to another partition. Only one owner at a
-- time may have any, which keeps them in order. `meta` names it as the `mover`.
-- In:  owner, ttl, most_returns, the `worker` that will place them, its queues, and lanes to be `skipped`
-- Out: jobs, each with two blobs: its `message`, and the `rest` of its record
local backlog = require('queue.backlog')
local call = require('base.call')
local db = require('base.db')
local leases = require('workers.leases')
local lines = require('queue.lines')
local messages = require('queue.messages')
local migration = require('dispatch.migration')
local owners = require('workers.owners')
local input, run = call.input, redis.call
local MOST = 64

local mover, manifest = run('HGET', KEYS[1], 'mover'), run('HGET', owners.record(input.worker), 'manifest')
if not manifest or mover and run('EXISTS', leases.key(mover)) == 1 then return { jobs = {} } end
local _, lane = migration.find(manifest, input.queues, input.skipped)
if not (lane and migration.is_leaving(lane)) then return { jobs = {} } end

local taken, oldest = {}, call.FOREVER
owners.renew(input.owner, input.ttl)
for _, line in ipairs(run('ZRANGE', lane.heads, '0', MOST - 1)) do
  for _, job in ipairs(lines.read(lane, line, MOST - #taken)) do
    backlog.remove(job)
    oldest = math.min(oldest, job.since)
    messages.take(job)
    local message = call.attach(job.message)
    local before, is_parked = migration.before(job), lane.is_parked or false
    local rest = cmsgpack.pack(job.task_id, job.since, job.sent, job.position, job.extra, before, is_parked)
    taken[#taken + 1] = {
      id = leases.open(input.owner, job.id, leases.of_job(job)),
      lane = lane.id,
      queue = lane.queue,
      task = lane.task,
      priority = lane.priority,
      message = message,
      rest = call.attach(rest),
    }
  end
  if #taken == MOST then break end
end
db.hset(KEYS[1], 'mover', input.owner, mover)
db.hset(KEYS[1], 'mover_oldest', call.integer(oldest))
return { jobs = taken }
