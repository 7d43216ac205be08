-- Set a key's own limit, or take it away.
-- In:  rule, limits, key, and perhaps a size; `host` if the key is a machine; `by` if it is to be recorded
-- Out: from a shard, the change
local call = require('base.call')
local carry_over = require('limits.carry_over')
local changes = require('base.changes')
local declarations = require('workers.declarations')
local gates = require('limits.gates')
local limiters = require('limits.limiters')
local pools = require('limits.pools')
local rules = require('limits.rules')
local set_limits = require('limits.set_limits')
local sizes = require('limits.sizes')
local successors = require('workers.successors')
local sweeps = require('queue.sweeps')
local input = call.input

local function figures(limit)
  return { count = limit.count, period = limit.period, burst = limit.burst, unlimited = limit.is_unlimited }
end

-- Return the key's limit before and after, overrides aside.
local function set(rule, size)
  gates.require_unsealed(rule)
  local limiter = limiters.get(rule.name, input.key)
  local before = figures(limiter.standing)
  set_limits.set(rule, input.key, size)
  sizes.changed(limiter)
  if pools.take_misfits(rule) then sweeps.rule_changed(rule) end
  return before, figures(limiter.standing)
end

declarations.introduce(input.limits)
local rule = rules.get(input.rule)
local successor = carry_over.recent_successor(rule) -- The caller may still have the old code.
local before, after = set(rule, (not successor or successors.is_in_use(rule.name)) and input.size or nil)
if successor then
  before, after = set(successor, input.size)
end
if not input.by then return end
return {
  change = changes.add({ action = 'set-limit', target = rule.name, key = input.key, before = before, after = after }),
}
