-- A running singleton is about to send a Celery retry, which keeps its value taken. See queue/singletons.lua.
-- In:  owner, token, and the `delay` until the retry is due
local call = require('base.call')
local leases = require('workers.leases')
local singletons = require('queue.singletons')

local input = call.input
local lease = leases.read(input.owner, input.token)
if lease and lease.singleton then
  local value, holder = unpack(lease.singleton)
  singletons.await_retry(value, string.match(holder, '%S*'), input.delay)
end
