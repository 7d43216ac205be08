-- The list `changes` has the latest controls and deployed limits, the newest last.
local call = require('base.call')
local lists = require('base.lists')
local changes = { key = call.prefix .. 'changes' }
local MOST = 1000

-- Each change has one more than the one before it. Those of format 1 have none, and go by their place.
-- So does one that cannot be read, which must not stop a control or a deploy.
function changes.newest_number()
  local _, newest = pcall(cmsgpack.unpack, redis.call('LINDEX', changes.key, '-1') or '')
  return type(newest) == 'table' and tonumber(newest.number) or redis.call('LLEN', changes.key)
end

-- A change has `action`, `target` and perhaps `key`, and `before` and `after` for what it set.
-- Only the main partition keeps the list. A shard returns the change, for its caller to record there.
function changes.add(change)
  if call.is_shard then return change end
  change.at, change.by = call.now, change.by or call.input.by
  change.number = changes.newest_number() + 1
  lists.push(changes.key, cmsgpack.pack(change), MOST)
end

return changes
