-- A page of what the store knows of.
-- In:  after the first page, the `next` of the one before
-- Out: some rules (name to limit), tasks (name to rules), `keys`, lanes, and `marks` of limits/hiding.lua. The
--      `successors` of rules that a deploy has replaced and that nothing uses now. From a shard, those of the
--      rules that have been `used` there. Then `next`, or on the last page the `salt`, how far the store's clock is
--      `behind`, and from the main partition the `map` of shards.
local call = require('base.call')
local hiding = require('limits.hiding')
local homes = require('workers.homes')
local lanes = require('queue.lanes')
local owners = require('workers.owners')
local pages = require('base.pages')
local successors = require('workers.successors')
local task_specs = require('workers.task_specs')
local upkeep = require('dispatch.upkeep')
local run, prefix = redis.call, call.prefix
local MOST = 200
local KEY_SOURCES = { [''] = 'none', host = 'host', pool = 'pool' } -- By the version of a rule's key.

local found = { rules = {}, tasks = {}, lanes = {}, used = {}, marks = {}, keys = {}, successors = {} }

-- Say where a rule's keys come from for a task or for callers: `selector`, `host`, `pool` or `none`. One that has
-- lost its key may still have limits `set` for some.
local function add_keys(name, source)
  found.keys[name] = found.keys[name] or {}
  found.keys[name][source] = true
end

local function add_rule(name)
  local fields = { 'limit', 'arrived', 'granted', 'held', 'callers_keys', 'has_set_limits', 'replaced_by' }
  local limit, arrived, granted, held, callers_keys, has_set_limits, successor =
    unpack(run('HMGET', prefix .. 'rule:' .. name, unpack(fields)))
  if has_set_limits then add_keys(name, 'set') end
  if callers_keys then add_keys(name, callers_keys) end
  found.rules[name] = limit or nil
  if limit and successor and not successors.is_in_use(name) then found.successors[name] = successor end
  if call.is_shard and (arrived or granted or held) then table.insert(found.used, name) end
end

local function add_task(task)
  for _, spec in ipairs((task_specs.get(task))) do
    found.tasks[task] = found.tasks[task] or {}
    for i, name in ipairs(spec.rules) do
      table.insert(found.tasks[task], name)
      if spec.keys then add_keys(name, KEY_SOURCES[spec.keys[i]] or 'selector') end
    end
  end
end

local function add_lane(id)
  local lane, per_host = lanes.get(id) or call.damaged('a lane is missing'), {}
  if lane.held == 0 then return end
  for i, rule in ipairs(lane.rules) do
    per_host[#per_host + 1] = lane.per_host and lane.per_host[i] and rule[1] or nil
  end
  table.insert(found.lanes, {
    id = lane.id,
    queue = lane.queue,
    task = lane.task,
    rules = lane.rules,
    held = lane.held,
    priority = lane.priority,
    fair = lane.fair,
    per_host = per_host,
    pool = lane.pool,
  })
end

local function add_mark(field)
  found.marks[#found.marks + 1] = hiding.scope_of(field)
end

if not call.input.next then
  owners.reap()
  upkeep.run_timers()
end
found.next = pages.visit(call.input.next, MOST, {
  { 'SSCAN', prefix .. 'rules', add_rule },
  { 'HSCAN', task_specs.key, add_task },
  { 'SSCAN', prefix .. 'lanes', add_lane },
  { 'HSCAN', KEYS[1], add_mark },
})
if not found.next then
  found.salt, found.behind = hiding.salt() or nil, call.now - call.clock
  found.map = not call.is_shard and homes.describe() or nil
end
return found
