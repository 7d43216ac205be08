-- The hash `overrides:<rule>` maps keys, or ALL, to a limit with its `text` and when it `ends`.
local call = require('base.call')
local timers = require('base.timers')
local overrides = {}
local PAGE = 200

function overrides.key(name)
  return call.prefix .. 'overrides:' .. name
end

-- Return the override for one key, or nil. A key's own beats the rule's.
-- A deploy to another kind ends overrides, but cannot tell that it is one if the rule's hash was evicted.
function overrides.find(rule, key)
  local kind = rule.declared and rule.declared.kind
  for _, packed in ipairs(redis.call('HMGET', overrides.key(rule.name), key, call.ALL)) do
    local limit = packed and cmsgpack.unpack(packed)
    if limit and limit.ends > call.now and limit.kind == kind then return limit end
  end
end

-- Have a page of the overrides that a rule has taken over end on time. Return the next cursor, if any.
function overrides.set_timers(cursor, name)
  local page = redis.call('HSCAN', overrides.key(name), cursor, 'COUNT', PAGE)
  for i = 1, #page[2], 2 do
    local ends = cmsgpack.unpack(page[2][i + 1]).ends
    if ends < call.FOREVER then timers.set('override', name .. ' ' .. page[2][i], ends) end
  end
  return page[1] ~= '0' and page[1] or nil
end

return overrides
