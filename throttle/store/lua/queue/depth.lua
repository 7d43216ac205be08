-- How many due jobs wait for each limiter. Changes are summed, and written when the call ends.
--
-- `waiting:<rule>` counts jobs by key. For jobs with a `max_waiting` on any rule, `owed:<rule>` sums
-- by key what the waiting and reserved ones will cost, and `places_held:<rule>` counts the places that
-- producers hold.
local call = require('base.call')
local db = require('base.db')
local depth = {}
local pending = {}

local function save(key)
  for member, change in pairs(pending[key]) do
    if change ~= 0 then
      local total = tonumber(redis.call('ZINCRBY', key, change % 1 == 0 and call.integer(change) or change, member))
      if total == change then
        db.undo_with('ZREM', key, member)
      else
        db.undo_with('ZADD', key, total - change, member)
      end
      if total < 1e-6 then redis.call('ZREM', key, member) end
    end
  end
  pending[key] = nil
end

local function add(kind, demand, change)
  local key = call.prefix .. kind .. demand.rule
  local changes = pending[key]
  if changes then
    changes[demand.key] = (changes[demand.key] or 0) + change
  else
    pending[key] = { [demand.key] = change }
    call.at_exit(save, key)
  end
end

-- `kind` is waiting, owed or places_held.
function depth.of_key(kind, rule, member)
  local key = call.prefix .. kind .. ':' .. rule
  return math.max(0, (redis.call('ZSCORE', key, member) or 0) + (pending[key] and pending[key][member] or 0))
end

-- A job whose key is chosen as it starts waits for none in particular.
function depth.read(kind, need)
  return depth.of_key(kind, need.limiter.rule.name, need.chosen and call.ALL or need.limiter.key)
end

-- `kind` is `waiting:` or `places_held:`.
function depth.count(kind, demands, is_bounded, sign)
  for i = 1, #demands do
    add(kind, demands[i], sign)
    if is_bounded then add('owed:', demands[i], sign * demands[i].cost) end
  end
end

return depth
