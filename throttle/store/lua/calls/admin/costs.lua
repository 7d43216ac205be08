-- What some held jobs cost.
-- In:  items: {lane, line, position}
-- Out: now, and for the first few items the job's costs, or false if it is gone
local call = require('base.call')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local lines = require('queue.lines')

local found = {}
for i, item in ipairs(call.input.items) do
  if call.is_full() then break end
  local lane = lanes.get(item[1])
  local id = lane and lines.entries(lane, item[2], item[3], 1)[1]
  found[i] = id and jobs.need(id).costs or false
end
return { now = call.integer(call.now), items = found }
