-- Puts rules' declared limits in force.
--
-- A rule's hash also has the `previous` limit, `on_workers` while a live worker declares it, and
-- when a caller last `used_at` it. While live workers disagree, it has the limit that was last `agreed`,
-- and as JSON the `sides`: each live `limit`, and the `code` that has it.
local call = require('base.call')
local changes = require('base.changes')
local codes = require('workers.codes')
local db = require('base.db')
local disagreements = require('workers.disagreements')
local expiry = require('limits.expiry')
local overrides = require('limits.overrides')
local past_limits = require('limits.past_limits')
local rules = require('limits.rules')
local set_limits = require('limits.set_limits')
local sets = require('base.sets')
local sweeps = require('queue.sweeps')
-- `work` is what this call has spent on changing limits, in the units of elections.lua.
local declarations = { ended_overrides = {}, work = 0 }
local MOST_LANES_WOKEN = 50

local function has_same_figures(old, new)
  if old.period == new.period then return old.count == new.count and old.burst == new.burst end
  return old.count * new.period == new.count * old.period and old.burst == new.burst
end

-- Return whether a rule's overrides ended.
local function end_overrides(rule, old, new)
  local key = overrides.key(rule.name)
  if old.kind ~= new.kind then return db.delete(key) end
  local packed = not has_same_figures(old, new) and redis.call('HGET', key, call.ALL)
  if not packed then return false end
  past_limits.override_changes(rule.name)
  db.hset(key, call.ALL, false, packed)
  return true
end

local function record_deploy(rule, before, after)
  local old, new = cjson.decode(before), cjson.decode(after)
  local ended_override = end_overrides(rule, old, new)
  if ended_override then table.insert(declarations.ended_overrides, rule.name) end
  if old.unenforced ~= new.unenforced then -- The code has caught up with the switch, or overrules it.
    db.hset(rule.key, 'enforce', false, rule.enforce)
    rule.enforce = false
  end
  changes.add({
    action = 'deploy',
    by = 'deploy',
    target = rule.name,
    before = before,
    after = after,
    ended_override = ended_override,
  })
end

local function put_in_force(rule, text)
  local old = rule.declared
  if rule.text == text then return end
  db.hset(rule.key, 'limit', text, rule.text)
  sets.add(call.prefix .. 'rules', rule.name)
  local new = cjson.decode(text)
  if old then past_limits.declaration_changes(rule, new) end
  rule.text, rule.declared, rule.phase = text, new, nil
  if not old then return set_limits.flag(rule) end -- They outlast a hash that was evicted.
  local lanes = redis.call('SCARD', call.prefix .. 'lanes:' .. rule.name)
  declarations.work = declarations.work + 4 + 2 * math.min(lanes, MOST_LANES_WOKEN)
  sweeps.rule_changed(rule)
end

local function agreed_text(rule)
  return rule.declared and rule.declared.largest_disputed and redis.call('HGET', rule.key, 'agreed') or rule.text
end

-- Return the override for all keys that a rule's successor gets. It notes the limit that it was
-- `set_under`, so that it ends as it would have if the rule had kept its name.
function declarations.override_to_pass_on(rule)
  local override = overrides.find(rule, call.ALL)
  if not override then return end
  override.set_under = override.set_under or agreed_text(rule)
  return override
end

local function end_inherited_override(rule, text)
  local override = rule.overridden and overrides.find(rule, call.ALL)
  if override and override.set_under and not has_same_figures(cjson.decode(override.set_under), cjson.decode(text)) then
    record_deploy(rule, override.set_under, text)
    sweeps.rule_changed(rule)
  end
end

-- Declare a rule's limit. With `sides`, the versions of workers that disagree, it is lowered to theirs.
function declarations.declare(name, text, sides)
  local rule = rules.get(name)
  if not sides then end_inherited_override(rule, text) end
  if rule.text == text and not sides then return end
  local before = agreed_text(rule)
  if before ~= text then
    db.hset(rule.key, 'previous', before or '')
    if before then record_deploy(rule, before, text) end
  end
  db.hset(rule.key, 'agreed', sides and text or false)
  db.hset(rule.key, 'sides', sides and cjson.encode(sides) or false)
  put_in_force(rule, sides and disagreements.lowest(text, sides) or text)
end

-- Declare what live workers have for a rule: `versions` of {limit, code}, the newest first. Those
-- that are `replaced` are of the rule whose place it has taken, and can only lower it.
local function declare_versions(name, versions, replaced)
  if not (versions[2] or replaced[1]) then return declarations.declare(name, versions[1].limit) end
  declarations.work = declarations.work + 2
  local before = agreed_text(rules.get(name))
  local incumbent = before and disagreements.figures(cjson.decode(before))
  local chosen, first, is_agreed = nil, nil, not replaced[1]
  for _, version in ipairs(versions) do
    local figures = disagreements.figures(cjson.decode(version.limit))
    first = first or figures
    is_agreed = is_agreed and figures == first
    chosen = chosen or figures == incumbent and version
  end
  if is_agreed then return declarations.declare(name, versions[1].limit) end
  local sides = {}
  for _, some in ipairs({ versions, replaced }) do
    for _, version in ipairs(some) do
      sides[#sides + 1] = version
    end
  end
  declarations.declare(name, (chosen or versions[#versions]).limit, sides)
end

-- A rule without a name of its own gets a new one with a new period, and its workers still disagree.
local function replaced_versions(rule)
  local found = {}
  for _, earlier in ipairs(rule.replaces and rule.replaces.ends > call.now and rule.replaces.names or {}) do
    local successor = rules.get(earlier).replaces
    local was_rolled_back = successor and successor.at > rule.replaces.at
    for _, version in ipairs(was_rolled_back and {} or codes.rule_versions(earlier)) do
      found[#found + 1] = version
    end
  end
  return found
end

-- Put in force what the live codes have for a rule. Return whether any has it.
function declarations.elect(name)
  local rule, versions = rules.get(name), codes.rule_versions(name)
  db.hset(rule.key, 'on_workers', versions[1] and '1' or false)
  if not versions[1] then return false end
  declare_versions(name, versions, replaced_versions(rule))
  return true
end

-- Declare the rules that the store has not heard of. `limits` maps names to limits, and may be nil.
function declarations.introduce(limits)
  for name, text in pairs(limits or {}) do
    if not rules.get(name).text then declarations.declare(name, text) end
  end
end

-- Take a declaration from a caller in `acquire`. It yields to a live worker's, and to the one that
-- replaced it for as long as other callers use that, or a deploy would flip between the two.
function declarations.offer(rule, text, ttl)
  if rule.text ~= text then
    local on_workers, previous = unpack(redis.call('HMGET', rule.key, 'on_workers', 'previous'))
    if rule.text and (on_workers or (previous == text and call.now - (rule.used_at or 0) < ttl)) then return end
    declarations.declare(rule.name, text)
  end
  local used_at = call.integer(call.now)
  db.hset(rule.key, 'used_at', used_at, rule.used_at)
  rule.used_at = used_at
  expiry.sweep() -- There may be no worker to do that.
end

return declarations
