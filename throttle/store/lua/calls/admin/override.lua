-- Set or clear a rule's override, for one key or all.
-- In:  rule, limits, by, and perhaps key; then a limit and perhaps a duration, or to clear,
--      whether it `ends_keys`
-- Out: keys: how many single keys' overrides it cleared; from a shard, the change
local call = require('base.call')
local changes = require('base.changes')
local db = require('base.db')
local declarations = require('workers.declarations')
local gates = require('limits.gates')
local limiters = require('limits.limiters')
local overrides = require('limits.overrides')
local past_limits = require('limits.past_limits')
local rules = require('limits.rules')
local sweeps = require('queue.sweeps')
local timers = require('base.timers')
local input, run = call.input, redis.call

declarations.introduce(input.limits)
local rule, hash, key = rules.get(input.rule), overrides.key(input.rule), input.key or call.ALL
local limiter = limiters.get(rule.name, key)
gates.require_unsealed(rule)

local function ceiling()
  local limit = overrides.find(rule, key) or limiter.standing
  local unlimited = limit.unlimited or limit.is_unlimited
  return { count = limit.count, period = limit.period, burst = limit.burst, unlimited = unlimited }
end

local before, keys = ceiling(), 0
if not input.key then past_limits.override_changes(rule.name) end
past_limits.note_lowered(limiter, call.now - call.SECOND)
timers.clear('override', rule.name .. ' ' .. key)
if input.limit then
  local limit = cjson.decode(input.limit)
  limit.text, limit.ends = input.limit, input.duration and call.now + input.duration or call.FOREVER
  db.hset(hash, key, cmsgpack.pack(limit))
  if input.duration then timers.set('override', rule.name .. ' ' .. key, limit.ends) end
elseif input.ends_keys and not input.key then
  keys = run('HLEN', hash) - run('HEXISTS', hash, key)
  db.delete(hash)
else
  keys = input.key and run('HEXISTS', hash, key) or 0
  db.hset(hash, key, false)
end
rule.overridden = run('EXISTS', hash) == 1 and '1'
db.hset(rule.key, 'overridden', rule.overridden)
past_limits.note_lowered(limiter, call.now)
sweeps.rule_changed(rule)
local change = changes.add({
  action = input.limit and 'override' or 'clear-override',
  target = rule.name,
  key = input.key,
  before = before,
  after = ceiling(),
  duration = input.duration,
  keys = not input.key and keys or nil,
})
return { keys = keys, change = change }
