-- Where rules live. Only the main partition has this. A home is a shard as `<name>/<ways>`, or empty
-- for the main partition. shards/moves.py says how a rule gets from one to another.
--
-- The hash `homes` has JSON for each rule that has had to do with a shard. Any other is in the main partition.
--
-- home         where it is
-- generation   a number that grows with each move
-- to           where it is going, while it moves. A move that format 1 began has `target` instead.
--
-- The hash `shards` has each shard in use: its `server` if it has its own, and when a rule was last `seen`
-- to come or go.
--
-- The hash `expected` has the names of a task's rules, if it was paused in a shard before any worker had it.
-- An entry goes when the task is forgotten, or all of those rules are.
local call = require('base.call')
local db = require('base.db')
local gates = require('limits.gates')
local hashes = require('base.hashes')
local overrides = require('limits.overrides')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local task_specs = require('workers.task_specs')
local homes = { key = call.prefix .. 'homes', shards_key = call.prefix .. 'shards' }
local run, expected_key = redis.call, call.prefix .. 'expected'
local FORGOTTEN_AFTER = 60 * call.SECOND

function homes.get(name)
  local text = run('HGET', homes.key, name)
  return text and cjson.decode(text)
end

function homes.set(name, entry)
  db.hset(homes.key, name, entry and cjson.encode(entry) or false)
end

function homes.next_generation(entry)
  return call.integer(math.max(call.now, entry and entry.generation + 1 or 0))
end

-- An operator takes a shard off the list when its server is gone for good.
function homes.is_listed(home)
  return home == '' or run('HEXISTS', homes.shards_key, home) == 1
end

-- Return where a rule is moving to, if it can get there.
function homes.target_of(entry)
  local target = entry.to or entry.target
  return target and homes.is_listed(target) and target or nil
end

local function shard_of(home)
  local packed = run('HGET', homes.shards_key, home)
  return packed and cmsgpack.unpack(packed)
end

-- A shard stays on or off the main store, where its jobs are.
function homes.list(home, server)
  if home == '' then return end
  local shard = shard_of(home) or { server = server }
  shard.seen = call.now
  db.hset(homes.shards_key, home, cmsgpack.pack(shard))
end

-- A shard's own server may get a new address.
function homes.readdress(home, server)
  local shard = shard_of(home)
  if not shard or shard.server == '' or shard.server == server then return end
  shard.server = server
  db.hset(homes.shards_key, home, cmsgpack.pack(shard))
end

-- Whether the main partition has no more of a rule than its first declaration, and with `may_have_jobs`, held jobs.
local function is_new(rule, may_have_jobs)
  local previous, jobs = unpack(run('HMGET', rule.key, 'previous', may_have_jobs and 'started' or 'arrived'))
  if (previous or '') ~= '' or jobs or rule.used_at or rule.enforce or rule.has_set_limits then return false end
  return run('EXISTS', pauses.key('rule|' .. rule.name), overrides.key(rule.name)) == 0
end

-- Return the home of the first of these rules that has one.
local function home_among(names)
  local is_in_main = false
  for _, name in ipairs(names) do
    local entry, rule = homes.get(name), rules.get(name)
    if entry then return homes.target_of(entry) or entry.home end
    is_in_main = is_in_main or not is_new(rule) or rule.declared and not rule.declared.shard
  end
  return is_in_main and '' or nil
end

local function home_of_task(task)
  if task and run('EXISTS', pauses.key('task|' .. task)) == 1 then return '' end
  for _, spec in ipairs(task and task_specs.get(task) or {}) do
    local home = home_among(spec.rules)
    if home then return home end
  end
  local expected = task and run('HGET', expected_key, task)
  return expected and home_among(cmsgpack.unpack(expected)) or nil
end

function homes.expected()
  return hashes.unpack_all(expected_key)
end

-- With false for `names`, the task is forgotten.
function homes.expect(task, names)
  db.hset(expected_key, task, names and cmsgpack.pack(names))
end

local function give_home(rule, home)
  local entry = { home = home, generation = homes.next_generation() }
  homes.set(rule.name, entry)
  gates.set(rule, home == '' and 'open' or 'sealed', tonumber(entry.generation))
end

-- A new rule joins the others of its group, or else those that its task has had until now. With neither, it
-- starts where the code says.
function homes.settle(group, server)
  local home = home_among(group.rules) or home_of_task(group.task)
  if not home then homes.list(group.home, server) end
  home = home or group.home
  if home == '' and group.home == '' then return end
  for _, name in ipairs(group.rules) do
    local rule = rules.get(name)
    if not homes.get(name) then give_home(rule, is_new(rule) and home or '') end
  end
end

local function can_all_live_in(home, names)
  for name in pairs(names) do
    local entry = homes.get(name)
    if entry then
      if (homes.target_of(entry) or entry.home) ~= home then return false end
    elseif not is_new(rules.get(name), true) or run('EXISTS', task_specs.users_key(name)) == 1 then
      return false
    end
  end
  return true
end

local has_shards
local function may_leave_shard(before, after)
  for name in pairs(after) do
    if not before[name] then
      has_shards = has_shards or run('EXISTS', homes.shards_key)
      return has_shards == 1
    end
  end
  return false
end

-- A task's specs are about to change. Its new rules join it in its shard, which has its pauses. Nobody may have
-- asked for their homes yet: a worker that started while the main partition was down declares them first.
function homes.keep_task(task, before, after)
  local names = task_specs.rule_names(after)
  if call.is_shard or not may_leave_shard(task_specs.rule_names(before), names) then return end
  local home = home_of_task(task) or ''
  if home == '' or not can_all_live_in(home, names) then return end
  for name in pairs(names) do
    if not homes.get(name) then give_home(rules.get(name), home) end
  end
end

local function forget_expected()
  for task, names in pairs(homes.expected()) do
    local has_home = false
    for _, name in ipairs(names) do
      has_home = has_home or homes.get(name)
    end
    if not has_home then homes.expect(task, false) end
  end
end

-- Nothing uses a rule any more. Return whether its hash may be deleted: one in a shard must move back first.
function homes.forget(rule)
  if call.is_shard then return not rule.gate end
  local entry = homes.get(rule.name)
  if entry and (entry.home ~= '' or entry.to or entry.target) then return false end
  homes.set(rule.name, nil)
  if entry then forget_expected() end
  return true
end

-- Return both hashes. A shard `is_unused` once no rule has lived there for a while.
function homes.describe()
  local entries, shards, named = hashes.as_map(run('HGETALL', homes.key)), {}, {}
  for name, text in pairs(entries) do
    local entry = cjson.decode(text)
    entries[name], named[entry.home], named[entry.to or entry.target or ''] = entry, true, true
  end
  for home, shard in pairs(hashes.unpack_all(homes.shards_key)) do
    shards[home] = { server = shard.server, is_unused = not named[home] and shard.seen + FORGOTTEN_AFTER < call.now }
  end
  return { homes = entries, shards = shards }
end

return homes
