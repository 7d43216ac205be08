-- A rule's keys that have jobs in one lane, in the order of the key and a bar.
-- In:  lane, rule, start (of the key), limit, and perhaps after (a key)
-- Out: keys
local call = require('base.call')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local input = call.input

local lane, keys = lanes.get(input.lane), {}
while lane and #keys < input.limit do
  local key = lines.next_key(lane, input.rule, input.start, keys[#keys] or input.after)
  if not key then break end
  keys[#keys + 1] = key
end
return { keys = keys }
