-- A caller has stopped waiting, or will not use what it was granted.
-- In: caller, demands, and perhaps its pool, and its grant as a blob
local call = require('base.call')
local callers = require('limits.callers')
local choosing = require('limits.choosing')
local limiters = require('limits.limiters')
local owners = require('workers.owners')
local reservations = require('limits.reservations')
local returns = require('workers.returns')

local input = call.input
local caller = { id = input.caller or '', demands = input.demands, pool = input.pool, priority = 0, ticket = 0 }
caller.needs = caller.pool and choosing.needs(caller) or limiters.needs(caller.demands)
reservations.cancel(caller)
callers.note(caller, false)
if returns.take_back(input.caller) then owners.dismiss(input.caller) end
