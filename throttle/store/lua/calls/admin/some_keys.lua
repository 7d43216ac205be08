-- Some of a rule's keys that have a state: all of them in a small store, and perhaps none in a large one.
-- In:  rule
-- Out: keys
local call = require('base.call')
local expiry = require('limits.expiry')
local LOOKS, MOST = 500, 100

local stem, keys = call.input.rule .. '|', {}
local pattern = string.gsub(stem, '[%[%]*?\\]', '\\%0') .. '*'
local found = redis.call('ZSCAN', expiry.key, '0', 'MATCH', pattern, 'COUNT', LOOKS)[2]
for i = 1, math.min(#found, 2 * MOST), 2 do
  local key = string.sub(found[i], #stem + 1)
  if key ~= call.ALL then keys[#keys + 1] = key end
end
return { keys = keys }
