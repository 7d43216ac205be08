-- Forgets the tasks and rules that no live code declares any more, and all that is kept for them.
local call = require('base.call')
local carry_over = require('limits.carry_over')
local changes = require('base.changes')
local chores = require('workers.chores')
local codes = require('workers.codes')
local counters = require('base.counters')
local db = require('base.db')
local hiding = require('limits.hiding')
local homes = require('workers.homes')
local overrides = require('limits.overrides')
local pause_transfer = require('limits.pause_transfer')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local set_limits = require('limits.set_limits')
local sets = require('base.sets')
local task_specs = require('workers.task_specs')
local leftovers = {}
local run, prefix, now = redis.call, call.prefix, call.now
local DAY = 86400 * call.SECOND

local function has_controls(name)
  return run('EXISTS', overrides.key(name), set_limits.key(name), pauses.key('rule|' .. name)) > 0
end

-- Whether a task spec that no live code has is out of date. It is if its app now consumes its queue without
-- it. If not, its workers may only be down, so it stays for a day, and for as long as its rules have controls.
local function is_outdated(spec)
  for _, code in ipairs(codes.live()) do
    if code.app == spec.app and codes.queues(code)[spec.queue] then return true end
  end
  if not codes.live()[1] then return false end
  spec.idle_since = spec.idle_since or now
  for _, name in ipairs(spec.rules) do
    if has_controls(name) or rules.get(name).enforce then return false end
  end
  return now >= spec.idle_since + DAY
end

-- No job can come any more with a key from before a deploy.
function leftovers.forget_carried(scope)
  if pause_transfer.has_carried(scope) then chores.add('forget_carried', scope) end
end

-- The task has no jobs. Return the set of its rules' names if it is forgotten.
function leftovers.forget_task(task)
  local specs, is_over = task_specs.get(task), true
  if select(2, codes.task_versions(task)) then return nil end
  for _, spec in ipairs(specs) do
    is_over = (spec.id == '' or is_outdated(spec)) and is_over
  end
  task_specs.set(task, not is_over and specs)
  if not is_over then return nil end
  leftovers.forget_carried('task|' .. task)
  homes.expect(task, false)
  return task_specs.rule_names(specs)
end

-- Old code may still set limits under this name, which are for its successor.
local function forwards_limits(rule)
  local successor = carry_over.recent_successor(rule)
  return successor and successor.has_set_limits
end

local function is_unused(rule)
  return not codes.rule_versions(rule.name)[1]
    and now - (rule.used_at or 0) > DAY
    and counters.read(rule.name, 'held') == 0
    and counters.read(rule.name, 'running') == 0
    and not counters.has_changes(rule.name)
    and not has_controls(rule.name)
    and not forwards_limits(rule)
    and run('EXISTS', task_specs.users_key(rule.name), prefix .. 'places_held:' .. rule.name) == 0
end

function leftovers.forget_rule(name)
  local rule = rules.get(name)
  if not (is_unused(rule) and homes.forget(rule)) then return end
  db.delete(rule.key)
  db.delete(prefix .. 'reached:' .. name)
  pause_transfer.delete('rule|' .. name)
  sets.remove(prefix .. 'rules', name)
  rule.text, rule.declared, rule.gate = false, false, false
end

local targets_with_keys
local function has_change_with_key(name)
  if not targets_with_keys then
    targets_with_keys = {}
    for _, packed in ipairs(run('LRANGE', changes.key, '0', '-1')) do
      local change = cmsgpack.unpack(packed)
      if change.key then targets_with_keys[change.target] = true end
    end
  end
  return targets_with_keys[name]
end

-- A scope's keys must stay hidden for as long as anything can show one, if only the list of changes.
function leftovers.forget_mark(scope)
  local name = string.match(scope, '|(.*)')
  local is_known = rules.get(name).text or task_specs.get(name)[1]
  if is_known or run('EXISTS', unpack(pauses.sets(scope))) > 0 or has_change_with_key(name) then return end
  hiding.unmark(scope)
end

return leftovers
