-- When a deploy changes a task's rules, finds what takes each one's place, and passes on to that its
-- pauses, its keys' overrides and what it has spent.
--
-- A version of a task has the names of its `rules`, and for each the version of its selector in `keys`,
-- which is empty if it has none.
local call = require('base.call')
local carry_over = require('limits.carry_over')
local db = require('base.db')
local hiding = require('limits.hiding')
local overrides = require('limits.overrides')
local pause_transfer = require('limits.pause_transfer')
local rules = require('limits.rules')

local successors = {}
local KEPT_FOR_CALLERS = 86400 * call.SECOND

local function keys_by_rule(version)
  local found = {}
  for i, name in ipairs(version.rules) do
    found[name] = (found[name] or '') .. (version.keys and version.keys[i] or '?')
  end
  return found
end

-- Return a change for each rule of the `old` version: {rule, successor, had_keys, has_keys, has_same_keys}.
-- A rule that stays is its own successor. One that goes has the new rule that is most like it, if any.
-- `is_rate` tells of a name whether that rule has a period.
function successors.find(old, new, is_rate)
  local old_keys, new_keys, changes, is_taken = keys_by_rule(old), keys_by_rule(new), {}, {}
  for _, name in ipairs(old.rules) do
    local successor, best = new_keys[name] and name, 0
    for _, other in ipairs(successor and {} or new.rules) do
      local likeness = 1
        + (new_keys[other] == old_keys[name] and 4 or 0)
        + (is_rate(other) == is_rate(name) and 2 or 0)
        + (is_taken[other] and 0 or 1)
      if not old_keys[other] and likeness > best then
        successor, best = other, likeness
      end
    end
    if successor then is_taken[successor] = true end
    changes[#changes + 1] = {
      rule = name,
      successor = successor,
      has_same_keys = new_keys[successor] == old_keys[name],
      had_keys = old_keys[name] ~= '',
      has_keys = (new_keys[successor] or '') ~= '',
    }
  end
  return changes
end

local function is_rate(name)
  local declared = rules.get(name).declared
  return declared and declared.period > 0
end

local function move_key_overrides(old, new)
  local from, to = overrides.key(old.name), overrides.key(new.name)
  if old.declared.kind ~= new.declared.kind or redis.call('EXISTS', to) == 1 then return end
  if redis.call('COPY', from, to) == 0 then return end
  db.undo_with('DEL', to)
  db.hset(to, call.ALL, false)
  db.delete(from)
  new.overridden = redis.call('EXISTS', to) == 1 and '1'
  db.hset(new.key, 'overridden', new.overridden)
end

-- Whether the rule is on no other task than those which have, or had, the rule `but`.
local function is_only_for(users, name, but)
  for task in pairs(users.now[name] or {}) do
    if not (users.before[but] or {})[task] then return false end
  end
  return true
end

local function hand_over(change, task, users)
  local old, scope = rules.get(change.rule), 'rule|' .. change.rule
  local others = users.now[old.name] or {}
  local is_shared = next(others) and (next(others) ~= task or next(others, task))
  if change.successor == old.name then
    pause_transfer.copy_keys(scope, scope, false) -- What a selector imports may have changed unseen.
    if not (change.has_same_keys or is_shared) then pause_transfer.hide_keys(scope) end
    return
  elseif not change.successor then
    if not next(others) then pause_transfer.make_dormant(scope) end
    return
  end
  -- A successor that other tasks use must not pause those, so the task itself gets the pauses then.
  local new, is_own = rules.get(change.successor), is_only_for(users, change.successor, old.name)
  local heir = is_own and 'rule|' .. new.name or 'task|' .. task
  if hiding.is_marked(scope) then hiding.mark('rule|' .. new.name) end
  pause_transfer.copy_whole(scope, heir)
  if change.has_keys then pause_transfer.copy_keys(scope, heir, change.has_same_keys) end
  if is_shared or not (is_own and old.declared and new.declared) then return end
  if is_rate(old.name) and is_rate(new.name) then carry_over.replace(new, old.name) end
  if change.has_same_keys and not next(others) then move_key_overrides(old, new) end
end

-- `replaced` lists the task specs that have left force, as {old, new}. `users` has for each rule the set of
-- tasks that had it `before`, and that have it `now`. Return the names of the rules that are successors.
function successors.hand_over(replaced, users)
  local found, gone = {}, {}
  for _, pair in ipairs(replaced) do
    local task, has_same_keys = pair.new.task, true
    local changes = successors.find(pair.old, pair.new, is_rate)
    for _, change in ipairs(changes) do
      has_same_keys = has_same_keys and (change.has_same_keys or not change.had_keys)
    end
    pause_transfer.copy_keys('task|' .. task, 'task|' .. task, false)
    if not has_same_keys then pause_transfer.hide_keys('task|' .. task) end
    for _, change in ipairs(changes) do
      hand_over(change, task, users)
      if change.successor and change.successor ~= change.rule then
        found[change.successor], gone[change.rule] = true, not users.now[change.rule] or nil
      end
    end
  end
  for name in pairs(gone) do
    if call.now - (rules.get(name).used_at or 0) > KEPT_FOR_CALLERS then pause_transfer.delete('rule|' .. name) end
  end
  return found
end

return successors
