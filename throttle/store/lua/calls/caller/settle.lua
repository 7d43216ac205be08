-- Replace the cost charged to one rule, for a job or a caller.
-- In:  rule, cost, and a grant (see leases.find_grant)
-- Out: the new grant as a blob, unless the lease has been lost
local call = require('base.call')
local grants = require('limits.grants')
local leases = require('workers.leases')
local refunds = require('limits.refunds')

local input = call.input
local grant, lease = leases.find_grant()
if not grant then return {} end
refunds.settle(grant, input.rule, input.cost, not (lease and lease.waited) or lease.mark)
if lease then leases.write(input.owner, input.token, lease) end
call.attach(cmsgpack.pack(grants.to_stored(grant)))
