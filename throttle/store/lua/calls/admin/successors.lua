-- What would take the place of each task's rules, if this code were deployed. It changes nothing.
-- In:  some of its `tasks` as codes.lua has them, and the limits of their `rules`
-- Out: changes: those of successors.find, each with its `task`
local call = require('base.call')
local rules = require('limits.rules')
local successors = require('workers.successors')
local task_specs = require('workers.task_specs')

local input, found = call.input, {}

local function period_of(name)
  local limit = input.rules[name] and cjson.decode(input.rules[name]) or rules.get(name).declared
  return limit and limit.period
end

for task, new in pairs(input.tasks) do
  for _, old in ipairs((task_specs.get(task))) do
    for _, change in ipairs(new.id ~= old.id and successors.find(old, new, period_of) or {}) do
      change.task = task
      found[#found + 1] = change
    end
  end
end
return { changes = found }
