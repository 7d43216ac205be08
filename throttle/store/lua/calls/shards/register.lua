-- Give homes to rules that have none yet, and read where all rules live.
-- In:  groups   rules that are spent together: their `rules`, the `home` that the code gives them, and perhaps
--               their `task`
--      visited  homes that must be on the map, since they may have jobs
--      servers  home to its server, or to '', as this process's settings have it
--      limits, ttl   from a caller in `acquire`
-- Out: see homes.describe
local call = require('base.call')
local declarations = require('workers.declarations')
local homes = require('workers.homes')
local rules = require('limits.rules')
local input = call.input

for _, group in ipairs(input.groups) do
  homes.settle(group, input.servers[group.home])
end
for _, home in ipairs(input.visited) do
  homes.list(home, input.servers[home])
end
for home, server in pairs(input.servers) do
  if server ~= '' then homes.readdress(home, server) end
end
for name, text in pairs(input.limits or {}) do
  declarations.offer(rules.get(name), text, input.ttl)
end
return homes.describe()
