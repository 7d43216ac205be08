-- Take jobs from the front of lines: to discard them, or with an owner, to lease them uncharged.
-- In:  lane, lines ({line, how many}), and perhaps owner, ttl and most_returns
-- Out: jobs, and the `rest` of `lines`, if the call stopped for the bytes that it had read
local backlog = require('queue.backlog')
local call = require('base.call')
local discards = require('queue.discards')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local lines = require('queue.lines')
local messages = require('queue.messages')
local owners = require('workers.owners')

local input = call.input
local lane, taken, rest = lanes.get(input.lane), {}, {}
if input.owner then owners.renew(input.owner, input.ttl) end
for _, wanted in ipairs(lane and input.lines or {}) do
  local line, count = unpack(wanted)
  local found = lines.read(lane, line, count)
  for _, job in ipairs(found) do
    backlog.remove(job)
    if input.owner then
      leases.open(input.owner, job.id, leases.of_job(job))
    else
      discards.add(job, { reason = 'revoked' })
    end
    taken[#taken + 1] = {
      token = job.id,
      task = lane.task,
      task_id = job.task_id,
      queue = lane.queue,
      message = call.attach(messages.read(job)),
    }
  end
  if #found < count and call.is_full() then rest[#rest + 1] = { line, count - #found } end
end
return { jobs = taken, rest = rest[1] and rest }
