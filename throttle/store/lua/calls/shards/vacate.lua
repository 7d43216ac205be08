-- See whether a shard's partition has nothing left to do.
-- In:  clear, to delete what it has if no worker is in it either
-- Out: if so, its `counters` by rule
local call = require('base.call')
local db = require('base.db')
local discards = require('queue.discards')
local gates = require('limits.gates')
local hashes = require('base.hashes')
local jobs = require('queue.jobs')
local known_queues = require('workers.known_queues')
local leases = require('workers.leases')
local owners = require('workers.owners')
local rules = require('limits.rules')
local task_specs = require('workers.task_specs')
local transit = require('queue.transit')
local run, prefix = redis.call, call.prefix
local NOT_TOTALS = { held = 1, running = 1, changed_at = 1, used_at = 1, on_workers = 1, overridden = 1 }

owners.reap()
if run('EXISTS', jobs.key, transit.targets_key) > 0 then return end
for _, owner in ipairs(run('ZRANGE', owners.key, '0', '-1')) do
  if call.input.clear or run('EXISTS', leases.key(owner)) == 1 then return end
end
for queue in pairs(known_queues.all()) do
  if run('EXISTS', discards.key(queue)) == 1 then return end
end

local found, names = {}, run('SMEMBERS', prefix .. 'rules')
for _, name in ipairs(names) do
  local rule, totals = rules.get(name), {}
  -- A rule may have begun to move back here since the caller looked.
  local state, _, since = gates.read(rule)
  if state ~= 'sealed' and call.now - since < 60 * call.SECOND then return end
  for field, value in pairs(hashes.as_map(run('HGETALL', rule.key))) do
    totals[field] = not NOT_TOTALS[field] and string.match(value, '^%-?%d+$') or nil
  end
  found[name] = next(totals) and totals
end
if call.input.clear then
  for _, name in ipairs(names) do
    db.delete(rules.get(name).key)
    db.delete(task_specs.users_key(name))
  end
  for _, key in ipairs({ 'rules', 'task_specs', 'queues', 'timers', 'told', 'notices' }) do
    db.delete(prefix .. key)
  end
end
return { counters = found }
