-- Which version of each task's decorator is in force, and which lanes a worker may claim from.
--
-- A task spec's id names one version, and is empty for a task without the decorator. The hash `task_specs`
-- lists those in force for each task. The first holds on all queues but the `queues` of the others. Each is as
-- codes.lua has it, with its `app` and one `queue` that it was declared for. While a deploy changes a task, a
-- second value follows the list (see task_elections.lua), and none of the task's jobs starts.
-- The set `users:<rule>` has the tasks whose task specs have that rule.
--
-- A lane of another version is outdated. It leaves the schedule for the set `outdated:<queue>`, until
-- a worker with the version in force has moved its jobs.
local call = require('base.call')
local codes = require('workers.codes')
local db = require('base.db')
local lanes = require('queue.lanes')
local rules = require('limits.rules')
local sweeps = require('queue.sweeps')
local task_specs = { key = call.prefix .. 'task_specs', CHANGING = '?' }
local run = redis.call

function task_specs.outdated_key(queue)
  return call.prefix .. 'outdated:' .. queue
end

function task_specs.users_key(rule)
  return call.prefix .. 'users:' .. rule
end

-- Return the task specs in force, and the change that is under way, if any.
function task_specs.get(task)
  local packed = run('HGET', task_specs.key, task)
  if not packed then return {} end
  return cmsgpack.unpack(packed)
end

-- With false for `specs`, the task is forgotten.
function task_specs.set(task, specs, change)
  local packed, old = specs and cmsgpack.pack(specs, change), run('HGET', task_specs.key, task)
  if packed == old then return end
  db.hset(task_specs.key, task, packed, old)
  call.meta.epoch = call.integer(call.new_ticket())
end

-- See that the next election comes to this task.
function task_specs.introduce(task)
  if run('HEXISTS', task_specs.key, task) == 0 then task_specs.set(task, {}) end
end

-- Return a task's task specs for another partition, or false if it has none.
function task_specs.export(task)
  local specs = task_specs.get(task)
  return specs[1] and cmsgpack.pack(specs) or false
end

-- Take what `export` gave, unless this partition has its own. The next deploy then knows what it replaces.
function task_specs.import(task, packed)
  if not task_specs.get(task)[1] then task_specs.set(task, cmsgpack.unpack(packed)) end
end

-- Have every lane looked at again. Call this when a gate has closed, or is no longer closed.
function task_specs.reconsider()
  call.meta.epoch = call.integer(call.new_ticket())
  sweeps.all()
end

-- Return the one of `specs` that holds on a queue, or nil if there are none.
function task_specs.on_queue(specs, queue)
  for i = 2, #specs do
    if specs[i].queues[queue] then return specs[i] end
  end
  return specs[1]
end

-- Return the set of the names of all rules that `specs` have.
function task_specs.rule_names(specs)
  local names = {}
  for _, spec in ipairs(specs) do
    for _, name in ipairs(spec.rules) do
      names[name] = true
    end
  end
  return names
end

-- Return the id of a manifest's own version, or false if it does not know the task.
function task_specs.own(manifest, task)
  local spec = codes.task_spec(codes.of_manifest(manifest), task)
  return spec and spec.id
end

-- Return the most jobs of a lane that a manifest's own version takes as one call, or nil if it has no Batch.
function task_specs.batch_size(manifest, lane)
  local size = codes.task_spec(codes.of_manifest(manifest), lane.task).batch
  return size and math.min(size, lane.batch.size)
end

-- No gate holds a job that costs nothing, yet its task's pauses may still be on their way here.
local function is_in_mid_move(lane, spec)
  for _, name in ipairs(lane.rules[1] and {} or spec.rules) do
    if string.find(rules.get(name).gate or '', '^closed') then return true end
  end
  return false
end

-- Return the id of the task spec in force for a lane, or CHANGING.
function task_specs.in_force(lane)
  if lane.spec_epoch ~= call.meta.epoch then
    local specs, change = task_specs.get(lane.task)
    local spec = task_specs.on_queue(specs, lane.queue) or { id = '', rules = {} }
    lane.spec_epoch, lane.spec_rules = call.meta.epoch, spec.rules
    lane.spec_in_force = (change or is_in_mid_move(lane, spec)) and task_specs.CHANGING or spec.id
  end
  return lane.spec_in_force
end

-- Whether a worker with this manifest may claim the lane's jobs. Another version of the task may not know what to
-- do with the key that a pool gives it.
function task_specs.serves(manifest, lane)
  local stamp = call.meta.epoch .. manifest
  if lane.checked == stamp or lane.is_served then return true end
  lane.is_served = lane.plan == task_specs.in_force(lane)
    and run('HEXISTS', codes.part_key(codes.of_manifest(manifest), 'tasks'), lane.task) == 1
    and (not lane.pool or task_specs.own(manifest, lane.task) == lane.plan)
  if lane.is_served then lanes.set(lane, 'checked', stamp) end
  return lane.is_served
end

function task_specs.any_worker_knows(queue, task)
  for _, code in ipairs(codes.live()) do
    local is_consumed = run('SISMEMBER', codes.part_key(code.id, 'queues'), queue) == 1
    if is_consumed and run('HEXISTS', codes.part_key(code.id, 'tasks'), task) == 1 then return true end
  end
  return false
end

return task_specs
