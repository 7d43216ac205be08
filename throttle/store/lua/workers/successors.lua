-- When a deploy changes a task's rules, finds what takes each one's place, and passes on to that its
-- pauses, its overrides, its keys' set limits, its `enforce` switch and what it has spent.
--
-- A version of a task has the names of its `rules`, and for each the version of its selector in `keys`,
-- which is empty if it has none. During an election, `former_users:<rule>` has the tasks that lose the rule.
local call = require('base.call')
local carry_over = require('limits.carry_over')
local chores = require('workers.chores')
local db = require('base.db')
local declarations = require('workers.declarations')
local hiding = require('limits.hiding')
local overrides = require('limits.overrides')
local pause_transfer = require('limits.pause_transfer')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local sets = require('base.sets')
local task_specs = require('workers.task_specs')
local timers = require('base.timers')

local successors = {}
local run = redis.call
local KEPT_FOR_CALLERS = 86400 * call.SECOND

local function keys_by_rule(version)
  local found = {}
  for i, name in ipairs(version.rules) do
    found[name] = (found[name] or '') .. (version.keys and version.keys[i] or '?')
  end
  return found
end

-- Return 1 for equal periods and less the further apart they are, or 0 if only one rule has a period.
local function nearness(one, other)
  if one == other then return 1 end
  if (one or 0) == 0 or (other or 0) == 0 then return 0 end
  return 1 / (1 + math.abs(math.log(one / other)))
end

-- Return a change for each rule of the `old` version: {rule, successor, likeness, had_keys, has_keys, has_same_keys}.
-- A rule that stays is its own successor. One that goes has the new rule that is most like it, if any.
-- `period_of` gives a name's period, which is 0 for Concurrency.
function successors.find(old, new, period_of)
  local old_keys, new_keys, changes, is_taken = keys_by_rule(old), keys_by_rule(new), {}, {}
  for _, name in ipairs(old.rules) do
    local successor, best = new_keys[name] and name, 0
    for _, other in ipairs(successor and {} or new.rules) do
      local likeness = 1
        + (new_keys[other] == old_keys[name] and 4 or 0)
        + 3 * nearness(period_of(other), period_of(name))
        + (is_taken[other] and 0 or 0.01)
      if not old_keys[other] and likeness > best then
        successor, best = other, likeness
      end
    end
    if successor then is_taken[successor] = true end
    changes[#changes + 1] = {
      rule = name,
      successor = successor,
      likeness = best,
      -- A migrated spec has no `keys`. Its paused keys stay in force, and pass to new ones as well.
      has_same_keys = new_keys[successor] == old_keys[name] or not old.keys and successor == name,
      had_keys = old_keys[name] ~= '',
      has_keys = (new_keys[successor] or '') ~= '',
    }
  end
  return changes
end

local function period_of(name)
  local declared = rules.get(name).declared
  return declared and declared.period
end

function successors.former_users_key(name)
  return call.prefix .. 'former_users:' .. name
end

-- Note which rules a task has, when its task specs go from `before` to `after`. Return those that it loses.
function successors.note_users(task, before, after)
  local names, lost = task_specs.rule_names(after), {}
  for name in pairs(names) do
    sets.add(task_specs.users_key(name), task)
  end
  for name in pairs(task_specs.rule_names(before)) do
    if not names[name] then
      sets.remove(task_specs.users_key(name), task)
      sets.add(successors.former_users_key(name), task)
      lost[#lost + 1] = name
    end
  end
  return lost
end

local function has_users(name)
  return run('EXISTS', task_specs.users_key(name)) == 1
end

local function has_callers(name)
  return call.now - (rules.get(name).used_at or 0) <= KEPT_FOR_CALLERS
end

function successors.is_in_use(name)
  return has_users(name) or has_callers(name)
end

local function is_shared(name, task)
  return run('SCARD', task_specs.users_key(name)) > run('SISMEMBER', task_specs.users_key(name), task)
end

-- Whether the rule is on no other task than those which have, or had, the rule `but`.
local known = {}
local function is_only_for(name, but)
  local users, pair = task_specs.users_key(name), name .. ' ' .. but
  if known[pair] == nil then
    local in_common = run('SINTERCARD', 2, users, task_specs.users_key(but))
      + run('SINTERCARD', 2, users, successors.former_users_key(but))
    known[pair] = in_common >= run('SCARD', users)
  end
  return known[pair]
end

-- A successor that other tasks use must not pause those, so the task itself gets the pauses then.
local function heir_of(change, task)
  return is_only_for(change.successor, change.rule) and 'rule|' .. change.successor or 'task|' .. task
end

local function has_pauses(scope)
  return run('EXISTS', pauses.key(scope), pauses.dormant_key(scope), pauses.carried_key(scope)) > 0
end

-- A scope's paused keys become dormant even if it `has_same_keys`: what a selector imports may have changed.
local function keep_paused_keys(scope, has_same_keys)
  if not has_pauses(scope) then return end
  chores.add('forget_carried', scope)
  chores.add(has_same_keys and 'copy_to_dormant' or 'hide_keys', scope)
end

local function pass_paused_keys(from, to, has_same_keys)
  if pause_transfer.has_carried(to) then chores.add('forget_carried', to) end
  if not has_pauses(from) then return end
  chores.add('forget_carried', from)
  chores.add('copy_keys', from, to, 'paused', has_same_keys and 'paused' or 'dormant')
  chores.add('copy_keys', from, to, 'dormant', 'dormant')
  if pauses.back_offs_key(to) then chores.add('copy_keys', from, to, 'back_offs', 'back_offs') end
end

local function move_key_overrides(old, new)
  local from, to = overrides.key(old.name), overrides.key(new.name)
  if old.declared.kind ~= new.declared.kind or run('EXISTS', to) == 1 or run('EXISTS', from) == 0 then return end
  db.rename(from, to)
  db.hset(to, call.ALL, false)
  new.overridden = run('EXISTS', to) == 1 and '1'
  db.hset(new.key, 'overridden', new.overridden)
  chores.add('time_overrides', new.name)
end

local function pass_override(old, new, override)
  if not override or old.declared.kind ~= new.declared.kind then return end
  if not has_users(old.name) then db.hset(overrides.key(old.name), call.ALL, false) end
  if overrides.find(new, call.ALL) then return end
  db.hset(overrides.key(new.name), call.ALL, cmsgpack.pack(override))
  if override.ends < call.FOREVER then timers.set('override', new.name .. ' ' .. call.ALL, override.ends) end
  new.overridden = '1'
  db.hset(new.key, 'overridden', new.overridden)
end

local function pass_switch(old, new)
  if old.enforce and not new.enforce and old.declared.unenforced == new.declared.unenforced then
    new.enforce = old.enforce
    db.hset(new.key, 'enforce', new.enforce)
  end
  if not has_users(old.name) then
    old.enforce = false
    db.hset(old.key, 'enforce', false)
  end
end

-- A successor of several rules goes on from the one most like it. `best` has each successor's likeness so far.
local function pass_spending(old, new, likeness, best)
  if (old.declared.period > 0) ~= (new.declared.period > 0) then return end
  carry_over.set_successor(old, new.name)
  if likeness <= (best[new.name] or 0) then return end
  best[new.name] = likeness
  carry_over.replace(new, old.name)
end

local function pass_on(change, task, best)
  local old, new, scope = rules.get(change.rule), rules.get(change.successor), 'rule|' .. change.rule
  local heir = heir_of(change, task)
  if hiding.is_marked(scope) then hiding.mark('rule|' .. new.name) end
  if change.has_keys then pass_paused_keys(scope, heir, change.has_same_keys) end
  if old.has_set_limits and change.has_keys and is_only_for(new.name, old.name) then
    chores.add('pass_set_limits', old.name, new.name, successors.is_in_use(old.name))
  end
  local is_renamed = is_only_for(new.name, old.name) and not is_shared(old.name, task)
  if not (is_renamed and old.declared and new.declared) then return end
  pass_spending(old, new, change.likeness, best)
  local override = declarations.override_to_pass_on(old)
  if change.has_same_keys and not has_users(old.name) then move_key_overrides(old, new) end
  pass_override(old, new, override)
  pass_switch(old, new)
end

-- A task's `new` task spec is about to replace the `old`. Some of the work is left to chores.lua.
-- If the change `is_by_queue`, jobs with old keys and with new ones are held side by side, so no
-- paused key is hidden.
function successors.hand_over(task, old, new, is_by_queue)
  local has_same_keys, best = true, {}
  for _, change in ipairs(successors.find(old, new, period_of)) do
    has_same_keys = has_same_keys and (change.has_same_keys or not change.had_keys)
    if change.successor == change.rule then
      keep_paused_keys('rule|' .. change.rule, change.has_same_keys or is_by_queue or is_shared(change.rule, task))
    elseif change.successor then
      pass_on(change, task, best)
    end
  end
  keep_paused_keys('task|' .. task, has_same_keys or is_by_queue)
end

-- The chores are done, and the task's jobs may start from now on. A pause of a whole rule passes on only
-- now, so that one which was set or ended meanwhile counts.
function successors.finish(task, old, new)
  for _, change in ipairs(successors.find(old, new, period_of)) do
    local scope = 'rule|' .. change.rule
    if change.successor ~= change.rule and has_pauses(scope) then
      if change.successor then pause_transfer.copy_whole(scope, heir_of(change, task)) end
      if not (has_users(change.rule) or change.successor and has_callers(change.rule)) then
        chores.add('forget_carried', scope)
        chores.add(change.successor and 'delete' or 'make_dormant', scope)
      end
    end
  end
end

return successors
