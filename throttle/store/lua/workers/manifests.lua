-- A manifest is all that a worker declares: its `app`, `queues`, `rules` (name to {limit}) and `tasks`
-- (name to {plan, rules, keys}, where `plan` is a task spec's id, and `home` if it has a shard). Each rule and
-- task also has `since`: from when some live worker has held that version. When a manifest comes or goes,
-- the newest version of each is put in force, unless disagreements.lua says otherwise. Shards take these
-- dates from the main partition, so that all agree on which is the newest.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local declarations = require('workers.declarations')
local discards = require('queue.discards')
local hashes = require('base.hashes')
local homes = require('workers.homes')
local lanes = require('queue.lanes')
local notifier = require('queue.notifier')
local overrides = require('limits.overrides')
local pause_transfer = require('limits.pause_transfer')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local sets = require('base.sets')
local successors = require('workers.successors')
local sweeps = require('queue.sweeps')
local task_specs = require('workers.task_specs')
local manifests = { key = call.prefix .. 'manifests' }
local run, prefix = redis.call, call.prefix
local KEPT_FOR_CALLERS = 86400 * call.SECOND

function manifests.members_key(id)
  return prefix .. 'members:' .. id
end

local function keep_newer(best, subject, version)
  if not best[subject] or version.since > best[subject].since then best[subject] = version end
end

local function has_jobs(spec, tasks_by_queue)
  if not tasks_by_queue[spec.queue] then
    tasks_by_queue[spec.queue] = {}
    for _, lane in ipairs(lanes.members('queue:' .. spec.queue)) do
      tasks_by_queue[spec.queue][lane.task] = true
    end
  end
  return tasks_by_queue[spec.queue][spec.task] or run('EXISTS', discards.key(spec.queue, spec.task)) == 1
end

-- Whether a live worker of the same app shows that a task spec which no one holds is out of date.
local function is_replaced(spec, live)
  for _, manifest in pairs(live) do
    if manifest.app == spec.app then
      if manifest.tasks[spec.task] then return true end
      for _, queue in ipairs(manifest.queues) do
        if queue == spec.queue then return true end
      end
    end
  end
end

-- Return for each rule the set of tasks that have it.
local function users_of(specs)
  local users = {}
  for _, spec in pairs(specs) do
    for _, name in ipairs(spec.rules) do
      users[name] = users[name] or {}
      users[name][spec.task] = true
    end
  end
  return users
end

-- Return the task specs in force, and the names of the rules that have just taken another's place.
local function elect_specs(live)
  local specs, throttled, tasks, best = hashes.unpack_all(task_specs.key), {}, {}, {}
  local latest = {}
  for _, spec in pairs(specs) do
    tasks[spec.task] = true
    keep_newer(latest, spec.task, spec)
  end
  for _, manifest in pairs(live) do
    for task, version in pairs(manifest.tasks) do
      if version.plan ~= '' then
        tasks[task], throttled[task] = true, true
      end
    end
  end
  for _, manifest in pairs(live) do
    for task in pairs(tasks) do
      local version = manifest.tasks[task]
      for _, queue in ipairs(version and manifest.queues or {}) do
        keep_newer(best, queue .. '|' .. task, {
          id = version.plan,
          rules = version.rules,
          keys = version.keys,
          home = version.home,
          since = version.since,
          app = manifest.app,
          queue = queue,
          task = task,
        })
      end
    end
  end
  local replaced, users = {}, { before = users_of(specs) }
  for subject, spec in pairs(best) do
    local old = specs[subject] or latest[spec.task] -- The deploy may have given the task another queue too.
    if old and old.id ~= spec.id and (specs[subject] or old.since < spec.since) then
      replaced[#replaced + 1] = { old = old, new = spec }
    end
    if not specs[subject] or old.id ~= spec.id or not old.keys then
      db.hset(task_specs.key, subject, cmsgpack.pack(spec))
    end
    specs[subject] = spec
  end
  users.now = users_of(specs)
  local heirs = replaced[1] and successors.hand_over(replaced, users) or {}
  local tasks_by_queue = {}
  for subject, spec in pairs(specs) do
    local is_over = best[subject] and not throttled[spec.task] or not best[subject] and is_replaced(spec, live)
    if is_over and not has_jobs(spec, tasks_by_queue) then
      db.hset(task_specs.key, subject, false)
      specs[subject] = nil
    end
  end
  return specs, heirs
end

local function is_unused(rule)
  return call.now - (rule.used_at or 0) > KEPT_FOR_CALLERS
    and counters.read(rule.name, 'held') == 0
    and counters.read(rule.name, 'running') == 0
    and not counters.has_changes(rule.name)
    and run('EXISTS', overrides.key(rule.name), pauses.key('rule|' .. rule.name), prefix .. 'reserved:' .. rule.name)
      == 0
end

-- Return each rule's live versions, the newest first.
local function versions_of(live)
  local found = {}
  for id, manifest in pairs(live) do
    for name, version in pairs(manifest.rules) do
      found[name], version.manifest = found[name] or {}, id
      table.insert(found[name], version)
    end
  end
  for _, versions in pairs(found) do
    table.sort(versions, function(one, other)
      return one.since > other.since or one.since == other.since and one.manifest < other.manifest
    end)
  end
  return found
end

-- A rule without a name of its own gets a new one with a new period, and its workers still disagree.
local function elect_rule(name, versions)
  local rule, replaced = rules.get(name), {}
  for _, earlier in ipairs(rule.replaces and rule.replaces.ends > call.now and rule.replaces.names or {}) do
    local successor = rules.get(earlier).replaces
    for _, version in ipairs(not (successor and successor.at > rule.replaces.at) and versions[earlier] or {}) do
      replaced[#replaced + 1] = version
    end
  end
  declarations.elect(name, versions[name], replaced)
  sets.add(prefix .. 'rules', name)
  db.hset(rule.key, 'on_workers', '1')
  if rule.declared.shard or rule.gate then homes.aim(rule, rule.declared.shard or '') end
end

local function elect()
  local live = hashes.unpack_all(manifests.key)
  local versions = versions_of(live)
  for name in pairs(versions) do
    elect_rule(name, versions)
  end
  local specs, heirs = elect_specs(live)
  for name in pairs(heirs) do
    if versions[name] then elect_rule(name, versions) end
  end
  local needed = users_of(specs)
  for _, name in ipairs(run('SMEMBERS', prefix .. 'rules')) do
    if not versions[name] then
      local rule = rules.get(name)
      db.hset(rule.key, 'on_workers', false)
      if not needed[name] and is_unused(rule) and homes.forget(rule) then
        db.delete(rule.key)
        pause_transfer.delete('rule|' .. name)
        sets.remove(prefix .. 'rules', name)
        rule.text, rule.declared, rule.gate = false, false, false
      end
    end
  end
  call.meta.epoch = call.integer(call.new_ticket())
  sweeps.all()
end

-- A version is as old as the oldest live manifest that has it, so that restarting one of the old
-- workers in mid-deploy does not bring the old version back.
local function date(manifest, since, given)
  local live = hashes.unpack_all(manifests.key)
  for part, field in pairs({ rules = 'limit', tasks = 'plan' }) do
    for name, version in pairs(manifest[part]) do
      version.since = since
      for _, other in pairs(live) do
        local twin = other[part][name]
        if twin and twin[field] == version[field] then version.since = math.min(version.since, twin.since) end
      end
      version.since = given and tonumber(given[part][name]) or version.since
    end
  end
end

-- Return the dates of a manifest's rules and tasks.
function manifests.dates(id)
  local manifest, dates = cmsgpack.unpack(run('HGET', manifests.key, id)), { rules = {}, tasks = {} }
  for part, found in pairs(dates) do
    for name, version in pairs(manifest[part]) do
      found[name] = call.integer(version.since)
    end
  end
  return dates
end

-- With `anew`, write what may have been lost even if the manifest is known. `dates` is JSON, and may be nil.
function manifests.join(id, manifest, worker, since, anew, dates)
  sets.add(manifests.members_key(id), worker)
  manifest.dated = dates and redis.sha1hex(dates)
  local known = not anew and run('HGET', manifests.key, id)
  if known and (not dates or cmsgpack.unpack(known).dated == manifest.dated) then return end
  date(manifest, since, dates and cjson.decode(dates))
  db.hset(manifests.key, id, cmsgpack.pack(manifest))
  for task, version in pairs(manifest.tasks) do
    db.hset(prefix .. 'tasks:' .. id, task, version.plan)
  end
  for _, queue in ipairs(manifest.queues) do
    sets.add(prefix .. 'consumers:' .. queue, id)
  end
  elect()
end

-- Forget a manifest if it has no members left.
function manifests.retire(id)
  if run('EXISTS', manifests.members_key(id)) == 1 then return end
  local packed = run('HGET', manifests.key, id)
  for _, queue in ipairs(packed and cmsgpack.unpack(packed).queues or {}) do
    sets.remove(prefix .. 'consumers:' .. queue, id)
  end
  db.hset(manifests.key, id, false, packed)
  db.delete(prefix .. 'tasks:' .. id)
  elect()
end

function manifests.leave(id, worker)
  notifier.leave(id, worker)
  if sets.remove(manifests.members_key(id), worker) then manifests.retire(id) end
end

return manifests
