-- A caller has stopped waiting, or will not use what it was granted.
-- In: caller, demands, and perhaps its grant as a blob
local call = require('base.call')
local callers = require('limits.callers')
local limiters = require('limits.limiters')
local owners = require('workers.owners')
local reservations = require('limits.reservations')
local returns = require('workers.returns')

local input = call.input
local caller = { id = input.caller or '', needs = limiters.needs(input.demands) }
reservations.cancel(caller)
callers.note(caller, false)
if returns.take_back(input.caller) then owners.dismiss(input.caller) end
