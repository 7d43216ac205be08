-- Where a job has got to, as JSON that only Python reads.
--
-- While the job runs, a new checkpoint is the `extra.checkpoint` of the record in its lease. When the lease
-- ends, messages.take moves it into the message, so it goes wherever that does.
local call = require('base.call')
local jobs = require('queue.jobs')
local messages = require('queue.messages')
local checkpoints = {}

-- A job goes back for what it could not spend in time: `costs`, by rule. It waits in its line for that much,
-- or it would start again at once, and in vain.
local function set_costs(job, costs)
  for i, demand in ipairs(job.demands) do
    job.costs[i] = costs[demand.rule] or job.costs[i]
  end
  jobs.place(job, job.lane, job.line, job.costs)
end

-- A job comes back, perhaps with a `pause` that has its `checkpoint` and `costs`. If its checkpoint is new, let it
-- go on as one that has never come back, and return true.
function checkpoints.resume(job, pause)
  local extra = job.extra
  if pause and pause.costs then set_costs(job, pause.costs) end
  extra.checkpoint = pause and pause.checkpoint or extra.checkpoint
  if not extra.checkpoint then return false end
  messages.take(job)
  extra.returns, extra.first_return, extra.refusals, extra.misses = nil, nil, nil, nil
  extra.expires, job.since = nil, call.now -- It has begun in time, and has not waited while it ran.
  return true
end

return checkpoints
