-- Some held jobs, with their messages.
-- In:  ids
-- Out: jobs, for as many of the ids as fit into one call. One that is no longer held is false.
local call = require('base.call')
local jobs = require('queue.jobs')
local messages = require('queue.messages')

local found = {}
for i, id in ipairs(call.input.ids) do
  if call.is_full() then break end
  local job = jobs.get(id)
  found[i] = job
      and {
        task = job.lane.task,
        task_id = job.task_id,
        queue = job.lane.queue,
        age = call.now - job.since,
        demands = job.demands,
        message = call.attach(messages.read(job)),
      }
    or false
end
return { jobs = found }
