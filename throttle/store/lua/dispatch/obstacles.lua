-- What the scheduler does with a lane or job that it cannot use. All of this is rare.
local admission = require('limits.admission')
local backlog = require('queue.backlog')
local blocked_lanes = require('queue.blocked_lanes')
local call = require('base.call')
local discards = require('queue.discards')
local notifier = require('queue.notifier')
local schedule = require('queue.schedule')
local sets = require('base.sets')
local sweeps = require('queue.sweeps')
local task_specs = require('workers.task_specs')
local wakes = require('queue.wakes')
local obstacles = {}

-- An entry stands for no lane. `found` is what `blocked_lanes.first` gave, if it `is_set`.
function obstacles.drop_missing(entry, is_set, found)
  if not is_set then
    if redis.call('EXISTS', call.prefix .. 'heads:' .. entry.member) == 1 then call.damaged('a lane is missing') end
    schedule.set(entry.queue, entry.member, false)
  elseif found == false then
    sets.remove(blocked_lanes.queues_key(entry.member), entry.queue)
    sweeps.all() -- Its lanes still believe that they wait there.
  end
end

-- A lane is not for this worker. If it is for none, it leaves the schedule until the next deploy.
function obstacles.pass_over(lane, entry)
  if lane.waits_on then return wakes.lane(lane, true) end
  if lane.plan ~= task_specs.in_force(lane) then
    if sets.add(task_specs.outdated_key(lane.queue), lane.id) then notifier.notify(lane.queue, call.now) end
    schedule.set(lane.queue, lane.id, false)
  elseif task_specs.any_worker_knows(lane.queue, lane.task) then
    entry.is_skipped = true
  else
    schedule.set(lane.queue, lane.id, false)
  end
end

-- A lane has jobs, but no ready or blocked line. Then none of them may be due.
function obstacles.check_resting(lane)
  local head = tonumber(redis.call('ZRANGE', lane.heads, '0', '0', 'WITHSCORES')[2])
  if not head then call.damaged('a lane has lost its lines') end
  if head <= call.now and call.meta.timers_at > call.now then
    call.damaged('a due line is neither ready nor blocked')
  end
end

-- Take away a job that has expired, or is too costly.
function obstacles.remove_unfit(job)
  local need, is_for_now = admission.too_costly(job)
  if (job.extra.expires or call.FOREVER) <= call.now then
    backlog.discard(job, { reason = 'expired' })
  elseif is_for_now then
    backlog.set_aside(job, need.limiter.changes_at)
  else
    backlog.discard(job, discards.too_costly(need))
  end
end

return obstacles
