-- Set rules' gates. A gate goes on from `closed`, and back to it only for a later generation.
-- In:  rules (name to generation), state, and perhaps the main partition's `limits`
-- Out: for each rule that has jobs or callers `running`, for how long its gate has been as it is
local call = require('base.call')
local counters = require('base.counters')
local declarations = require('workers.declarations')
local gates = require('limits.gates')
local owners = require('workers.owners')
local rules = require('limits.rules')
local sweeps = require('queue.sweeps')
local task_specs = require('workers.task_specs')
local input, running, has_changed = call.input, {}, false

owners.reap(true)
for name, wanted in pairs(input.rules) do
  local rule, limit = rules.get(name), input.limits and input.limits[name]
  local state, generation, since = gates.read(rule)
  local is_later = tonumber(wanted) > generation
  if tonumber(wanted) < generation then gates.refuse(rule) end
  if is_later or state == 'closed' and input.state ~= 'closed' then
    if is_later and limit and call.is_shard then declarations.declare(name, limit) end
    gates.set(rule, input.state, tonumber(wanted))
    since, has_changed = call.now, true
    if input.state == 'open' then sweeps.rule_changed(rule) end
  end
  if counters.read(name, 'running') > 0 then running[name] = call.now - since end
end
if has_changed then task_specs.reconsider() end
return { running = running }
