-- Which version of each task's decorator is in force, and which lanes a worker may claim from.
--
-- A task spec's id names one version, and is empty for a task without the decorator. The hash `plans`
-- has the one in force for each `<queue>|<task>`, and `tasks:<manifest>` has a worker's own.
-- A lane of another version is outdated. It leaves the schedule for the set `outdated:<queue>`, until
-- a worker with the version in force has moved its jobs.
local call = require('base.call')
local lanes = require('queue.lanes')
local task_specs = { key = call.prefix .. 'plans' }

function task_specs.outdated_key(queue)
  return call.prefix .. 'outdated:' .. queue
end

-- Return the id of a manifest's own version, or false if it does not know the task.
function task_specs.own(manifest, task)
  return redis.call('HGET', call.prefix .. 'tasks:' .. manifest, task)
end

function task_specs.in_force(lane)
  if lane.spec_epoch ~= call.meta.epoch then
    local packed = redis.call('HGET', task_specs.key, lane.queue .. '|' .. lane.task)
    local spec = packed and cmsgpack.unpack(packed) or { id = '' }
    lane.spec_epoch, lane.spec_in_force, lane.spec_home = call.meta.epoch, spec.id, spec.home
    lane.spec_rules = spec.rules or {}
  end
  return lane.spec_in_force
end

-- Whether a worker with this manifest may claim the lane's jobs.
function task_specs.serves(manifest, lane)
  local stamp = call.meta.epoch .. manifest
  if lane.checked == stamp or lane.is_served then return true end
  lane.is_served = lane.plan == task_specs.in_force(lane) and task_specs.own(manifest, lane.task) and true
  if lane.is_served then lanes.set(lane, 'checked', stamp) end
  return lane.is_served
end

function task_specs.any_worker_knows(queue, task)
  for _, manifest in ipairs(redis.call('SMEMBERS', call.prefix .. 'consumers:' .. queue)) do
    if task_specs.own(manifest, task) then return true end
  end
  return false
end

return task_specs
