-- Where a job has got to, as JSON that only Python reads.
--
-- While the job runs, a new checkpoint is the `extra.checkpoint` of the record in its lease. When the lease
-- ends, messages.take moves it into the message, so it goes wherever that does.
local call = require('base.call')
local messages = require('queue.messages')
local checkpoints = {}

-- A job comes back, perhaps with a `pause` that has its `checkpoint`. If its checkpoint is new, let it go on as
-- one that has never come back, and return true.
function checkpoints.resume(job, pause)
  local extra = job.extra
  extra.checkpoint = pause and pause.checkpoint or extra.checkpoint
  if not extra.checkpoint then return false end
  messages.take(job)
  extra.returns, extra.first_return, extra.refusals, extra.misses = nil, nil, nil, nil
  extra.expires, job.since = nil, call.now -- It has begun in time, and has not waited while it ran.
  return true
end

return checkpoints
