-- What the store knows of.
-- Out: rules (name to limit), specs, lanes, and how far the store's clock is `behind`. From the main
--      partition also the `map` of shards, and from a shard the rules that have been `used` there.
--      The `marks` and `salt` of limits/hiding.lua.
local call = require('base.call')
local hashes = require('base.hashes')
local hiding = require('limits.hiding')
local homes = require('workers.homes')
local lanes = require('queue.lanes')
local owners = require('workers.owners')
local rules = require('limits.rules')
local task_specs = require('workers.task_specs')
local upkeep = require('dispatch.upkeep')

local found = { rules = {}, specs = {}, lanes = {}, used = {}, behind = call.now - call.clock }
owners.reap()
upkeep.run_timers()
for _, name in ipairs(redis.call('SMEMBERS', call.prefix .. 'rules')) do
  found.rules[name] = rules.get(name).text or nil
  if call.is_shard then
    local arrived, granted, held = unpack(redis.call('HMGET', rules.get(name).key, 'arrived', 'granted', 'held'))
    found.used[#found.used + 1] = (arrived or granted or held) and name or nil
  end
end
found.marks, found.salt = hiding.marks(), hiding.salt() or nil
found.map = not call.is_shard and homes.describe() or nil
for _, spec in pairs(hashes.unpack_all(task_specs.key)) do
  table.insert(found.specs, { queue = spec.queue, task = spec.task, rules = spec.rules })
end
for _, lane in ipairs(lanes.members('lanes')) do
  if lane.held > 0 then
    local per_host = {}
    for i, rule in ipairs(lane.rules) do
      per_host[#per_host + 1] = lane.per_host and lane.per_host[i] and rule[1] or nil
    end
    table.insert(found.lanes, {
      id = lane.id,
      queue = lane.queue,
      task = lane.task,
      rules = lane.rules,
      held = lane.held,
      priority = lane.priority,
      fair = lane.fair,
      per_host = per_host,
    })
  end
end
return found
