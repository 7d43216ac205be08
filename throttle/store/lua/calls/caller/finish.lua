-- A caller has left its block.
-- In: its grant (see leases.find_grant), succeeded, and perhaps pause and strained
local call = require('base.call')
local feedback = require('limits.feedback')
local leases = require('workers.leases')
local owners = require('workers.owners')

local input = call.input
local grant = leases.find_grant()
if input.pause then
  feedback.refused(grant, input.pause)
else
  feedback.ended(grant, input.succeeded, input.strained)
end
if input.owner then owners.dismiss(input.owner) end
