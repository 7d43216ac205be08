-- A running singleton is about to send a Celery retry, which keeps its value taken. See queue/singletons.lua.
-- In:  owner, token, task_id, and the `delay` until the retry is due
local batch_leases = require('workers.batch_leases')
local call = require('base.call')
local leases = require('workers.leases')
local singletons = require('queue.singletons')

local input = call.input
local lease = leases.read(input.owner, input.token)
for _, singleton in ipairs(lease and batch_leases.singletons(lease) or {}) do
  local value, holder = unpack(singleton)
  if string.match(holder, '%S*') == input.task_id then singletons.await_retry(value, input.task_id, input.delay) end
end
