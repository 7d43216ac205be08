-- The jobs at the front of a lane: each line's first, then each line's second, and so on.
-- In:  lane, limit, and perhaps a rule and key
-- Out: jobs: {id, priority, place, age}
local call = require('base.call')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local input = call.input

local lane, found = lanes.get(input.lane), {}
if not lane then return { jobs = found } end
local names = input.key and lines.of_key(lane, input.rule, input.key, input.limit)
  or redis.call('ZRANGE', lane.heads, '0', input.limit - 1)
local place = 0
while names[1] and #found < input.limit do
  local longer = {}
  for _, name in ipairs(names) do
    local entry = #found < input.limit and lines.entries(lane, name, place, 1) or {}
    if entry[1] then
      table.insert(longer, name)
      local due = tonumber(entry[2])
      table.insert(
        found,
        { id = entry[1], priority = lane.priority, place = place + 1, age = due < call.FOREVER and call.now - due or 0 }
      )
    end
  end
  names, place = longer, place + 1
end
return { jobs = found }
