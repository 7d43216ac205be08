-- The main partition's record of a move. Without a `step`, it changes nothing.
-- In:  step, rules, and the `home` that they leave
--      begin    with their `target`, and its `server` if that is a shard. Rules that are elsewhere, or on their
--               way somewhere, are left alone.
--      finish   `rules` maps each name to the move's generation
-- Out: the `map`, and without a step all `rules`: each one's `limit`, the rules that it `replaces`, and whether
--      it `is_used` by a live worker or lately by a caller. With those come the `expected` tasks of homes.lua.
local call = require('base.call')
local homes = require('workers.homes')
local rules = require('limits.rules')
local input, found = call.input, {}
local KEPT_FOR_CALLERS = 86400 * call.SECOND

if input.step == 'begin' then
  for _, name in ipairs(input.rules) do
    local entry = homes.get(name) or { home = '', generation = '0' }
    if entry.home == input.home and not homes.target_of(entry) then
      homes.set(name, { home = entry.home, to = input.target, generation = homes.next_generation(entry) })
    end
  end
  homes.list(input.target, input.server)
elseif input.step == 'finish' then
  for name, generation in pairs(input.rules) do
    local entry = homes.get(name)
    if entry and entry.generation == generation then
      homes.set(name, { home = entry.to or entry.target or entry.home, generation = generation })
    end
  end
  if homes.is_listed(input.home) then homes.list(input.home, '') end
else
  for _, name in ipairs(redis.call('SMEMBERS', call.prefix .. 'rules')) do
    local rule = rules.get(name)
    local is_used = redis.call('HEXISTS', rule.key, 'on_workers') == 1
      or call.now - (rule.used_at or 0) < KEPT_FOR_CALLERS
    local replaces = rule.replaces and rule.replaces.ends > call.now and rule.replaces.names or {}
    found[name] = rule.text and { limit = rule.text, replaces = replaces, is_used = is_used } or nil
  end
end
local map = homes.describe()
return { map = map, rules = found, expected = not input.step and next(map.homes) and homes.expected() or {} }
