-- A gate says whether a rule may be used in this partition. It keeps a rule that moves between shards
-- from being open in two places. The field `gate` of the rule's hash has a state, the generation of the
-- move that set it, and the time. Without one, a rule is open in the main partition and closed in a shard.
--
-- open     it grants permits
-- closed   it grants none, and may be about to receive or give up its state
-- sealed   its state is leaving or has left, so it takes no controls either
local call = require('base.call')
local db = require('base.db')
local gates = {}

-- Return the state, its generation, and since when it has held.
function gates.read(rule)
  local state, generation, since = string.match(rule.gate or '', '(%a+) (%d+) (%d+)')
  return state or call.is_shard and 'closed' or 'open', tonumber(generation) or 0, tonumber(since) or 0
end

function gates.set(rule, state, generation)
  local gate = string.format('%s %d %d', state, generation, call.now)
  db.hset(rule.key, 'gate', gate, rule.gate)
  rule.gate = gate
  rule.is_closed = state ~= 'open'
end

-- The caller's knowledge of where the rule lives is out of date.
function gates.refuse(rule)
  call.refuse('RELOCATED ' .. rule.name)
end

function gates.require_unsealed(rule)
  if rule.gate and gates.read(rule) == 'sealed' then gates.refuse(rule) end
end

function gates.require_sealed(rule, generation)
  local state, own = gates.read(rule)
  if state ~= 'sealed' or own ~= tonumber(generation) then gates.refuse(rule) end
end

-- A producer's jobs belong where their rule is open, or is moving to.
function gates.require_present(rule)
  gates.require_unsealed(rule)
  if call.is_shard and not rule.gate then gates.refuse(rule) end
end

return gates
