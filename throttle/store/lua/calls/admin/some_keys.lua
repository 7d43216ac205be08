-- A rule's busiest keys, and some others that have a state. In a large store it may find none of those.
-- In:  rule
-- Out: keys
local call = require('base.call')
local expiry = require('limits.expiry')
local BUSIEST, LOOKS, MOST = 20, 500, 40

local stem, keys = call.input.rule .. '|', {}
local function add(key)
  if key ~= call.ALL then keys[#keys + 1] = key end
end

for _, key in ipairs(redis.call('ZRANGE', call.prefix .. 'waiting:' .. call.input.rule, '0', BUSIEST - 1, 'REV')) do
  add(key)
end
local pattern = string.gsub(stem, '[%[%]*?\\]', '\\%0') .. '*'
local found = redis.call('ZSCAN', expiry.key, '0', 'MATCH', pattern, 'COUNT', LOOKS)[2]
for i = 1, math.min(#found, 2 * MOST), 2 do
  add(string.sub(found[i], #stem + 1))
end
return { keys = keys }
