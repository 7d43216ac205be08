-- Read the first parcels for a partition, see queue/transit.lua.
-- In:  target, and perhaps the number up to which it has `received` them. Those are dropped.
-- Out: two blobs for each parcel
local call = require('base.call')
local lists = require('base.lists')
local sets = require('base.sets')
local transit = require('queue.transit')
local input, MOST = call.input, 32

local key, received = transit.key(input.target), tonumber(input.received) or 0
for _ = 1, MOST do
  local first = redis.call('LINDEX', key, '0')
  if not first or cmsgpack.unpack(first) > received then break end
  lists.pop(key)
  lists.pop(key)
end
local length = redis.call('LLEN', key)
if length == 0 then sets.remove(transit.targets_key, input.target) end
for index = 0, math.min(length, 2 * MOST) - 1, 2 do
  if call.is_full() then break end
  for _, item in ipairs(redis.call('LRANGE', key, index, index + 1)) do
    call.attach(item)
    call.bytes = call.bytes + #item
  end
end
