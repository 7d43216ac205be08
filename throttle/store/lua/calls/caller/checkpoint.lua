-- Keep a running job's checkpoint in its lease, in case its worker is lost.
-- In: owner, token, checkpoint
local call = require('base.call')
local feedback = require('limits.feedback')
local jobs = require('queue.jobs')
local leases = require('workers.leases')

local input = call.input
local lease = leases.read(input.owner, input.token)
if not (lease and lease.job) then return {} end
local job = jobs.unpack(lease.id, lease.job, lease.lane)
job.extra.checkpoint = input.checkpoint
lease.job = jobs.pack(job)
leases.write(input.owner, input.token, lease)
if lease.grant then feedback.advanced(lease.grant) end
