-- Tell the main partition of what is steered in a shard before any worker has declared it. Tools that lack the
-- code then know the rules, and a task's first deploy goes where its pause is, whatever rules it has by then.
-- In:  limits, and for a task's pause the `task` and its `rules`
local call = require('base.call')
local declarations = require('workers.declarations')
local homes = require('workers.homes')
local input = call.input

declarations.introduce(input.limits)
if input.task then homes.expect(input.task, input.rules) end
return {}
