-- Moves held jobs to new lanes after a deploy has changed their task's decorator. Only a worker can
-- run the new selectors, so it is sent the oldest jobs, and answers with their placements.
-- If they may belong in another partition, it takes them with calls/shards/take_outdated.lua instead.
local backlog = require('queue.backlog')
local call = require('base.call')
local intake = require('dispatch.intake')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local messages = require('queue.messages')
local pause_transfer = require('limits.pause_transfer')
local sets = require('base.sets')
local sizes = require('limits.sizes')
local task_specs = require('workers.task_specs')
local migration = {}
local MOST_LANES, MOST_JOBS = 20, 32

-- Return whether any lane of these queues is outdated for a task that this worker knows, and one
-- whose jobs it can place and whose id is not in the set `skipped`.
function migration.find(manifest, queues, skipped)
  local is_behind = false
  for _, queue in ipairs(queues) do
    local key = task_specs.outdated_key(queue)
    for _, id in ipairs(redis.call('SRANDMEMBER', key, skipped and 10 * MOST_LANES or MOST_LANES)) do
      local lane = lanes.get(id)
      local own = lane and task_specs.own(manifest, lane.task)
      if not lane or lane.held == 0 or lane.plan == task_specs.in_force(lane) then
        sets.remove(key, id)
      elseif own == task_specs.in_force(lane) and not (skipped and skipped[id]) then
        return true, lane
      else
        is_behind = is_behind or own and true
      end
    end
  end
  return is_behind
end

-- Whether the jobs of a lane that `find` gave may belong in another partition.
function migration.is_leaving(lane)
  return call.is_shard or lane.spec_home ~= nil
end

-- Return a lane's oldest jobs. They stay where they are until `move`, so a crash loses nothing and
-- two workers cannot change their order.
function migration.oldest(lane)
  local found = {}
  for _, line in ipairs(redis.call('ZRANGE', lane.heads, '0', MOST_JOBS - 1)) do
    for _, job in ipairs(lines.read(lane, line, MOST_JOBS - #found)) do
      found[#found + 1] = {
        id = job.id,
        lane = lane.id,
        queue = lane.queue,
        task = lane.task,
        priority = lane.priority,
        message = call.attach(messages.read(job)),
      }
    end
    if #found == MOST_JOBS then break end
  end
  return found
end

-- Return what must be known of a job's old placement when it gets a new one.
function migration.before(job)
  task_specs.in_force(job.lane)
  return { demands = job.demands, sizes = job.extra.sizes, pauses = pause_transfer.of_job(job, job.lane.spec_rules) }
end

-- Hold a job under a new placement.
function migration.file(job, placement, before)
  intake.place(job, placement)
  pause_transfer.to_job(job, before.pauses, before.demands)
  if job.extra.sizes and before.sizes then sizes.revise(job, before) end
  intake.file_again(job, placement)
end

-- Move a job, uncharged and at its original age, or discard it if it has an `error`.
function migration.move(change)
  local job = jobs.get(change.id)
  if not job or job.lane.id ~= change.from then return end
  local old = job.lane
  if change.error then
    backlog.discard(job, { reason = 'invalid', error = change.error })
  else
    backlog.remove(job)
    migration.file(job, change, migration.before(job))
  end
  if old.held == 0 then sets.remove(task_specs.outdated_key(old.queue), old.id) end
end

return migration
