-- File the jobs from outdated.lua again. Those that have left their lane meanwhile are passed over.
-- In: the lane that they are `from`, `lanes` (see dispatch/intake.lua), and jobs. Each has its id and task_id,
--     and an `error` or a `placement`, with its `target` if that is in another partition. For a parked job the
--     placement is a whole arrival, and there is always a target.
local backlog = require('queue.backlog')
local call = require('base.call')
local jobs = require('queue.jobs')
local refiling = require('dispatch.refiling')
local transit = require('queue.transit')

local function refile(job, change)
  if change.error then return backlog.discard(job, { reason = 'invalid', error = change.error }) end
  backlog.remove(job)
  local before = refiling.before(job)
  if not change.target then return refiling.file(job, change.placement, before) end
  local kind = job.lane.is_parked and 'parked' or 'refiled'
  transit.send_job(change.target, job, { kind = kind, placement = change.placement, before = before })
end

for _, change in ipairs(call.input.jobs) do
  local job = jobs.get(change.id)
  if job and job.lane.id == call.input.from and job.task_id == change.task_id then refile(job, change) end
end
