-- A caller has stopped waiting, or will not use what it was granted.
-- In: caller, demands, and perhaps its grant as a blob
local call = require('base.call')
local callers = require('dispatch.callers')
local limiters = require('limits.limiters')
local reservations = require('limits.reservations')

local input = call.input
reservations.cancel({ id = input.caller or '', needs = limiters.needs(input.demands) })
callers.take_back()
