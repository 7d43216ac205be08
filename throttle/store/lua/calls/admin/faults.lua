-- Say what has been set aside until a repair, see dispatch/set_aside.lua.
-- Out: its `count`, and for some of it `records`: what it is, and the cause
local call = require('base.call')
local set_aside = require('dispatch.set_aside')

local MOST = 100
local records = {}
call.is_read_only = true
for i, name in ipairs(redis.call('HRANDFIELD', set_aside.key, MOST)) do
  if call.is_full() then break end
  local record = set_aside.read(name)
  records[i] = { record.what, record.cause }
end
return { count = redis.call('HLEN', set_aside.key), records = records }
