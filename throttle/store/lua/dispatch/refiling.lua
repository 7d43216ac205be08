-- Files held jobs again: after a deploy has changed their task's decorator, or when they are in another
-- partition than their rules. Only a worker can run the selectors, so it reads the oldest jobs with
-- calls/worker/outdated.lua, and gives their placements to calls/worker/refile.lua.
local call = require('base.call')
local intake = require('dispatch.intake')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local pause_transfer = require('limits.pause_transfer')
local sets = require('base.sets')
local sizes = require('limits.sizes')
local task_specs = require('workers.task_specs')
local refiling = {}
local MOST_LANES, MOST_JOBS = 20, 32

-- Return whether any lane of these queues is outdated for a task that this worker knows, and one whose
-- jobs it can place. With `is_wanted`, that must be true of the lane too.
function refiling.find(manifest, queues, is_wanted)
  local is_behind = false
  for _, queue in ipairs(queues) do
    local key = task_specs.outdated_key(queue)
    for _, id in ipairs(redis.call('SRANDMEMBER', key, is_wanted and 10 * MOST_LANES or MOST_LANES)) do
      local lane = lanes.get(id)
      local own = lane and task_specs.own(manifest, lane.task)
      if not lane or lane.held == 0 or lane.plan == task_specs.in_force(lane) then
        sets.remove(key, id)
      elseif own == task_specs.in_force(lane) and (not is_wanted or is_wanted(lane)) then
        return true, lane
      else
        is_behind = is_behind or own and true
      end
    end
  end
  return is_behind
end

-- Return a lane's oldest jobs.
function refiling.oldest(lane)
  local found = {}
  for _, line in ipairs(redis.call('ZRANGE', lane.heads, '0', MOST_JOBS - 1)) do
    for _, job in ipairs(lines.read(lane, line, MOST_JOBS - #found)) do
      found[#found + 1] = job
    end
    if #found == MOST_JOBS then break end
  end
  if lane.held > 0 and not (found[1] or call.is_full()) then call.damaged('a lane has lost its lines') end
  return found
end

-- Return what must be known of a job's old placement when it gets a new one.
function refiling.before(job)
  task_specs.in_force(job.lane)
  return { demands = job.demands, sizes = job.extra.sizes, pauses = pause_transfer.of_job(job, job.lane.spec_rules) }
end

-- Hold a job under a new placement, uncharged and at its original age.
function refiling.file(job, placement, before)
  intake.place(job, placement)
  pause_transfer.to_job(job, before.pauses, before.demands)
  if job.extra.sizes and before.sizes then sizes.revise(job, before) end
  intake.file_again(job, placement)
end

return refiling
