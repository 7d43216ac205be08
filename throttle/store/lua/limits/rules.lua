-- Rules as they are declared. The hash `rule:<rule>` has a rule's counters and:
--
-- limit        its declared limit, as the JSON that placement.py writes
-- changed_at   when a control or a deploy last changed it, which voids reservations
-- overridden   set while `overrides:<rule>` exists
-- has_set_limits   set while `set_limits:<rule>` exists
-- callers_keys     where the keys of callers come from, if the latest had one: `selector`, `host` or `pool`
-- enforce      `on` or `off`, a space and the time, while an operator has switched it
-- gate         see gates.lua. While a rule `is_closed`, it grants nothing in this partition.
-- replaces     see carry_over.lua
-- has_misfits  see pools.lua
-- used_at, previous, on_workers, agreed, sides   see workers/declarations.lua
-- phase, last_pause               see phases.lua and warm_up.lua
--
-- `status` puts the whole hash into JSON, so every field must be text.
local call = require('base.call')
local db = require('base.db')
local rules = {}
local cache = {}
local FIELDS =
  { 'limit', 'changed_at', 'overridden', 'used_at', 'enforce', 'gate', 'replaces', 'has_set_limits', 'callers_keys' }

local function read_replaces(text)
  local at, ends, rest = string.match(text, '(%d+) (%d+) (.*)')
  local names = {}
  for name in string.gmatch(rest, '%S+') do
    names[#names + 1] = name
  end
  return { names = names, at = tonumber(at), ends = tonumber(ends) }
end

-- Return a rule. Its `declared` limit is false if the store does not know it.
function rules.get(name)
  local rule = cache[name]
  if rule then return rule end
  local key = call.prefix .. 'rule:' .. name
  local fields = redis.call('HMGET', key, unpack(FIELDS))
  rule = {
    name = name,
    key = key,
    text = fields[1],
    declared = fields[1] and cjson.decode(fields[1]),
    changed_at = tonumber(fields[2]) or 0,
    overridden = fields[3],
    used_at = fields[4],
    enforce = fields[5],
    gate = fields[6],
    is_closed = fields[6] and string.sub(fields[6], 1, 4) ~= 'open' or not fields[6] and call.is_shard,
    replaces = fields[7] and read_replaces(fields[7]),
    has_set_limits = fields[8],
    callers_keys = fields[9],
  }
  cache[name] = rule
  return rule
end

-- No task spec says whether a rule that only callers use has keys, so their demands do.
function rules.note_demand(rule, demand)
  local source = demand.chosen or demand.key ~= call.ALL and 'selector'
  db.hset(rule.key, 'callers_keys', source, rule.callers_keys)
  rule.callers_keys = source
end

function rules.is_enforced(rule)
  if rule.enforce then return string.sub(rule.enforce, 1, 2) == 'on' end
  return not rule.declared.unenforced
end

return rules
