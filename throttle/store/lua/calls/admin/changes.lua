-- A page of the recorded changes, the newest first.
-- In:  skip, count
-- Out: changes
local call = require('base.call')
local changes = require('base.changes')
local input = call.input

local first = changes.newest_number() - input.skip
local page, found = redis.call('LRANGE', changes.key, -input.skip - input.count, -input.skip - 1), {}
for i = #page, 1, -1 do
  local change = cmsgpack.unpack(page[i])
  change.at, change.number = call.integer(change.at), first - #found
  found[#found + 1] = change
end
return { changes = found }
