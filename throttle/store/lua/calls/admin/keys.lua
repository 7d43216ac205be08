-- A rule's keys that have jobs in one lane, or without a lane a set limit, in the order of the key and a bar.
-- In:  rule, start (of the key), limit, and perhaps lane and after (a key)
-- Out: keys
local call = require('base.call')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local set_limits = require('limits.set_limits')
local input = call.input

if not input.lane then return { keys = set_limits.keys(input.rule, input.start, input.after, input.limit) } end
local lane, keys = lanes.get(input.lane), {}
while lane and #keys < input.limit do
  local key = lines.next_key(lane, input.rule, input.start, keys[#keys] or input.after)
  if not key then break end
  keys[#keys + 1] = key
end
return { keys = keys }
