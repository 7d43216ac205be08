-- Lease discarded jobs that no worker will come for.
-- In:  owner, ttl, queue, task
-- Out: jobs
local call = require('base.call')
local discards = require('queue.discards')
local jobs = require('queue.jobs')
local leases = require('workers.leases')
local owners = require('workers.owners')

local input, taken = call.input, {}
owners.renew(input.owner, input.ttl)
for _, job in ipairs(discards.pop(input.queue, input.task, 50)) do
  local token = jobs.new_id()
  leases.open(input.owner, token, { discarded = job })
  taken[#taken + 1] = {
    token = token,
    task = job.task,
    task_id = job.task_id,
    queue = job.queue,
    discard = job.discard,
    message = call.attach(job.message),
  }
end
return { jobs = taken }
