-- Forget what some of a rule's limiters have spent and learnt.
-- In: rule, keys
local call = require('base.call')
local db = require('base.db')
local gates = require('limits.gates')
local limiters = require('limits.limiters')
local rules = require('limits.rules')
local shadow = require('limits.shadow')
local sweeps = require('queue.sweeps')

local rule = rules.get(call.input.rule)
if not rule.declared then return end
gates.require_unsealed(rule)
for _, key in ipairs(call.input.keys) do
  local limiter = limiters.get(rule.name, key)
  local old = limiter.state
  -- Running jobs keep their permits, held jobs their size, a back-off its cause, and a signal its pair.
  local state = { shape = old.shape, born = call.now, size = old.size, replaced_at = old.replaced_at }
  state.is_reached, state.reached_at, state.failing = old.is_reached, old.reached_at, old.failing
  if old.leases then
    state.leases, state.permits, state.permits_since = old.leases, old.permits, old.permits_since or old.born
    state.used = limiter.algorithm.holds_permits and old.used or nil
  end
  if limiter.algorithm.side_key then db.delete(limiter.algorithm.side_key(limiter)) end
  db.zremove_expiring(shadow.keys_key(rule.name), key)
  limiter.state = state
  limiters.update(limiter)
  limiters.touch(limiter)
end
sweeps.rule_changed(rule)
