-- Pause or resume rules or tasks, for one key or all. The first scope is the one that was named.
-- In:  scopes, rules (those that they affect), limits, by, and perhaps key; then perhaps a duration and
--      a reason, or `resume` and whether it `ends_keys`
-- Out: keys: how many single keys' pauses a resume ended; from a shard, the change
local call = require('base.call')
local changes = require('base.changes')
local db = require('base.db')
local declarations = require('workers.declarations')
local gates = require('limits.gates')
local limiters = require('limits.limiters')
local pause_notes = require('limits.pause_notes')
local pause_transfer = require('limits.pause_transfer')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local sweeps = require('queue.sweeps')
local warm_up = require('limits.warm_up')
local input, now = call.input, call.now
local key = input.key or call.ALL
local ends = input.resume and now or input.duration and now + input.duration or call.FOREVER

local function left(time)
  return time < call.FOREVER and math.max(0, time - now)
end

declarations.introduce(input.limits)
local before, keys = 0, 0
for _, scope in ipairs(input.scopes) do
  local _, old = pauses.ends(scope, key)
  local sets = pauses.sets(scope)
  before = math.max(before, old)
  if input.ends_keys and not input.key then
    keys = keys + redis.call('ZCOUNT', sets[1], '(' .. call.integer(now), '+inf') - (old > now and 1 or 0)
    pause_transfer.delete(scope)
  else
    keys = keys + (input.resume and input.key and old > now and 1 or 0)
    for _, set in ipairs(sets) do
      db.zset(set, key, false)
    end
  end
  if input.resume then
    pause_notes.set(scope, key, nil)
  else
    local earlier = old > now and pause_notes.get(scope, key, old)
    local since = earlier and earlier.since or now
    pauses.set(scope, key, ends)
    pause_notes.set(scope, key, { by = input.by, reason = input.reason, since = since, ends = ends })
  end
  -- Jobs that cost nothing are in no rule's lanes.
  if old > ends and not input.key and string.find(scope, '^task|') then sweeps.all() end
end

for _, name in ipairs(input.rules) do
  local rule = rules.get(name)
  gates.require_unsealed(rule)
  if rule.declared then
    if rule.declared.warm_up and input.key then
      local limiter = limiters.get(name, key)
      warm_up.note_key_pause(limiter, ends)
      limiters.touch(limiter)
    elseif rule.declared.warm_up then
      warm_up.note_rule_pause(rule, ends)
    end
    sweeps.rule_changed(rule)
  end
end
local change = changes.add({
  action = input.resume and 'resume' or 'pause',
  target = string.match(input.scopes[1], '|(.*)'),
  key = input.key,
  before = left(before),
  after = left(ends),
  reason = input.reason,
  keys = not input.key and keys or nil,
})
return { keys = keys, change = change }
