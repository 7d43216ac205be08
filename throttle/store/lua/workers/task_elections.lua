-- Puts in force, on each queue, the newest task spec that a live worker of that queue has.
--
-- A task changes in three steps, and an election takes all tasks through one before any through the next.
-- So what successors.lua hands over is complete before a job starts under it, and two tasks never spend
-- one limit under its old name and its new. Meanwhile the set `changing` has the task, and its change has
-- the elected `specs`, and the `replaced` ones as {old, new}.
local call = require('base.call')
local codes = require('workers.codes')
local declarations = require('workers.declarations')
local homes = require('workers.homes')
local known_queues = require('workers.known_queues')
local sets = require('base.sets')
local successors = require('workers.successors')
local task_specs = require('workers.task_specs')
local task_elections = { changing_key = call.prefix .. 'changing' }

-- Return the versions whose code consumes some queue.
local function with_queues(versions)
  local found = {}
  for _, version in ipairs(versions) do
    version.queues, version.spec.queue = codes.queues(version.code)
    version.spec.app = version.code.app
    if version.spec.queue then found[#found + 1] = version end
  end
  return found
end

-- Where no worker knows the task, the newest version holds, unless the queue's app is down altogether.
local function winner(versions, queue, app, incumbent)
  local of_app
  for _, version in ipairs(versions) do
    if version.queues[queue] then return version.spec end
    of_app = of_app or version.code.app == app and version.spec
  end
  return of_app or incumbent and incumbent.app == app and incumbent or versions[1].spec
end

local function is_unanimous(versions, incumbents)
  local newest = versions[1].spec
  for _, version in ipairs(versions) do
    if version.spec.id ~= newest.id then return false end
  end
  return not incumbents[1] or not incumbents[2] and incumbents[1].app == newest.app
end

local function for_some_queues(spec)
  local own = {}
  for field, value in pairs(spec) do
    own[field] = value
  end
  own.queues = {}
  return own
end

-- Return the task specs that should be in force, and what they replace.
local function choose(versions, incumbents)
  local specs, replaced, by_id, is_noted = { versions[1].spec }, {}, {}, {}
  local function note(old, new)
    if not old or old.id == new.id or is_noted[old.id .. ' ' .. new.id] then return end
    replaced[#replaced + 1], is_noted[old.id .. ' ' .. new.id] = { old = old, new = new }, true
  end
  if is_unanimous(versions, incumbents) then
    note(incumbents[1], specs[1])
    return specs, replaced
  end
  for queue, known in pairs(known_queues.all()) do
    local incumbent = task_specs.on_queue(incumbents, queue)
    local spec = winner(versions, queue, known.app, incumbent)
    note(incumbent, spec)
    if spec.id ~= specs[1].id then
      if not by_id[spec.id] then
        by_id[spec.id] = for_some_queues(spec)
        specs[#specs + 1] = by_id[spec.id]
      end
      by_id[spec.id].queues[queue] = true
    end
  end
  return specs, replaced
end

-- A code may have come since the election looked at the rules, and a successor may have to be lowered.
local function put_in_force(task, specs, is_new)
  for name in pairs(is_new and task_specs.rule_names(specs) or {}) do
    declarations.elect(name)
  end
  task_specs.set(task, specs)
end

-- The first step: choose among the live `versions`, and hold the task's jobs if that replaces anything.
-- Return the task specs that were in force, and those that will be.
function task_elections.choose(task, versions)
  local incumbents = task_specs.get(task)
  local specs, replaced = incumbents, {}
  versions = with_queues(versions)
  if versions[1] then
    specs, replaced = choose(versions, incumbents)
    homes.keep_task(task, incumbents, specs)
  end
  if replaced[1] then
    task_specs.set(task, incumbents, { specs = specs, replaced = replaced })
    sets.add(task_elections.changing_key, task)
  else
    put_in_force(task, specs, not incumbents[1])
  end
  return incumbents, specs
end

function task_elections.hand_over(task)
  local incumbents, change = task_specs.get(task)
  for _, pair in ipairs(change and change.replaced or {}) do
    successors.hand_over(task, pair.old, pair.new, #incumbents > 1 or #change.specs > 1)
  end
end

function task_elections.release(task)
  local _, change = task_specs.get(task)
  sets.remove(task_elections.changing_key, task)
  if not change then return end
  for _, pair in ipairs(change.replaced) do
    successors.finish(task, pair.old, pair.new)
  end
  put_in_force(task, change.specs, true)
end

return task_elections
