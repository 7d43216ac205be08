-- What would take the place of each task's rules, if this code were deployed. It changes nothing.
-- In:  declared, a manifest
-- Out: changes: those of successors.find, each with its `task` and whether that `changes_home`
local call = require('base.call')
local hashes = require('base.hashes')
local rules = require('limits.rules')
local successors = require('workers.successors')
local task_specs = require('workers.task_specs')

local declared, found = call.input.declared, {}

local function is_rate(name)
  local limit = declared.rules[name] and cjson.decode(declared.rules[name].limit) or rules.get(name).declared
  return limit and limit.period > 0
end

for _, old in pairs(hashes.unpack_all(task_specs.key)) do
  local new = declared.tasks[old.task]
  for _, change in ipairs(new and new.plan ~= old.id and successors.find(old, new, is_rate) or {}) do
    change.task, change.changes_home = old.task, old.home ~= new.home
    found[#found + 1] = change
  end
end
return { changes = found }
