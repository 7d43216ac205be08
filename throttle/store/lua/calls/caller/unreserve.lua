-- A job that had a place could not be sent.
-- In: place
local call = require('base.call')
local max_waiting = require('queue.max_waiting')

max_waiting.free_place(call.input.place)
