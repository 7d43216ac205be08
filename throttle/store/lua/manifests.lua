-- A manifest is all that a worker declares: its `app`, `queues`, `rules` (name to {limit}) and
-- `tasks` (name to {plan, rules}). A plan names one version of a task's decorator, and is empty for
-- a task without. Each rule and task also has `since`: from when some live worker has held that
-- version. When a manifest comes or goes, the newest version of each is put in force.
local rules = use('rules')
local manifests = {}
local key, plans_key = prefix .. 'manifests', prefix .. 'plans'
local KEPT_FOR_CALLERS = 86400 * SECOND

local function read_all(hash)
  local found = as_map(run('HGETALL', hash))
  for field, packed in pairs(found) do found[field] = cmsgpack.unpack(packed) end
  return found
end

function manifests.plans()
  return read_all(plans_key)
end

function manifests.members_key(id)
  return prefix .. 'members:' .. id
end

-- Return how many live workers consume a queue, and how many of those have a free slot.
function manifests.count_workers(queue)
  local live, idle = 0, 0
  for _, id in ipairs(run('SMEMBERS', prefix .. 'consumers:' .. queue)) do
    for _, worker in ipairs(run('SMEMBERS', manifests.members_key(id))) do
      if use('holders').is_live(worker) then
        live = live + 1
        if run('ZSCORE', use('alarms').idle_key(id), worker) then idle = idle + 1 end
      end
    end
  end
  return live, idle
end

local function keep_newer(best, subject, version)
  if not best[subject] or version.since > best[subject].since then best[subject] = version end
end

local function has_jobs(queue, task)
  for _, lane in ipairs(use('lanes').of_queue(queue)) do
    if lane.task == task then return true end
  end
  return run('EXISTS', prefix .. 'ended:' .. queue .. '|' .. task) == 1
end

-- Whether a live worker of the same app shows that a plan which no one holds is out of date.
local function is_replaced(plan, live)
  for _, manifest in pairs(live) do
    if manifest.app == plan.app then
      if manifest.tasks[plan.task] then return true end
      for _, queue in ipairs(manifest.queues) do
        if queue == plan.queue then return true end
      end
    end
  end
end

local function elect_plans(live)
  local plans, throttled, tasks, best = manifests.plans(), {}, {}, {}
  for _, plan in pairs(plans) do tasks[plan.task] = true end
  for _, manifest in pairs(live) do
    for task, version in pairs(manifest.tasks) do
      if version.plan ~= '' then tasks[task], throttled[task] = true, true end
    end
  end
  for _, manifest in pairs(live) do
    for task in pairs(tasks) do
      local version = manifest.tasks[task]
      for _, queue in ipairs(version and manifest.queues or {}) do
        keep_newer(best, queue .. '|' .. task, {
          id = version.plan, rules = version.rules, since = version.since,
          app = manifest.app, queue = queue, task = task,
        })
      end
    end
  end
  for subject, plan in pairs(best) do
    if not plans[subject] or plans[subject].id ~= plan.id then
      run('HSET', plans_key, subject, cmsgpack.pack(plan))
      use('alarms').set(plan.queue, now)
    end
    plans[subject] = plan
  end
  for subject, plan in pairs(plans) do
    local is_over = best[subject] and not throttled[plan.task] or not best[subject] and is_replaced(plan, live)
    if is_over and not has_jobs(plan.queue, plan.task) then
      run('HDEL', plans_key, subject)
      plans[subject] = nil
    end
  end
  return plans
end

local function is_unused(rule)
  local stats = use('stats')
  return now - rule.used_at > KEPT_FOR_CALLERS
    and stats.read(rule.name, 'held') == 0 and stats.read(rule.name, 'running') == 0
    and run('EXISTS', rules.overrides_key(rule.name), use('pauses').key('rule|' .. rule.name),
      prefix .. 'reserved:' .. rule.name) == 0
end

local function elect()
  local live, best, planned = read_all(key), {}, {}
  for _, manifest in pairs(live) do
    for name, version in pairs(manifest.rules) do keep_newer(best, name, version) end
  end
  for name, version in pairs(best) do
    rules.declare(name, version.limit)
    run('HSET', rules.get(name).key, 'on_workers', '1')
  end
  for _, plan in pairs(elect_plans(live)) do
    for _, name in ipairs(plan.rules) do planned[name] = true end
  end
  for _, name in ipairs(run('SMEMBERS', prefix .. 'rules')) do
    if not best[name] then
      local rule = rules.get(name)
      run('HDEL', rule.key, 'on_workers')
      if not planned[name] and is_unused(rule) then
        run('DEL', rule.key)
        run('SREM', prefix .. 'rules', name)
      end
    end
  end
end

-- A version is as old as the oldest live manifest that has it, so that restarting one of the old
-- workers in mid-deploy does not bring the old version back.
local function date(manifest, since)
  local live = read_all(key)
  for part, field in pairs({rules = 'limit', tasks = 'plan'}) do
    for name, version in pairs(manifest[part]) do
      version.since = since
      for _, other in pairs(live) do
        local twin = other[part][name]
        if twin and twin[field] == version[field] then version.since = math.min(version.since, twin.since) end
      end
    end
  end
end

function manifests.join(id, manifest, worker, since)
  run('SADD', manifests.members_key(id), worker)
  if run('HEXISTS', key, id) == 1 then return end
  date(manifest, since)
  run('HSET', key, id, cmsgpack.pack(manifest))
  for task, version in pairs(manifest.tasks) do run('HSET', prefix .. 'tasks:' .. id, task, version.plan) end
  for _, queue in ipairs(manifest.queues) do run('SADD', prefix .. 'consumers:' .. queue, id) end
  elect()
end

function manifests.leave(id, worker)
  use('alarms').leave(id, worker)
  local members = manifests.members_key(id)
  if run('SREM', members, worker) == 0 or run('EXISTS', members) == 1 then return end
  for _, queue in ipairs(cmsgpack.unpack(run('HGET', key, id)).queues) do
    run('SREM', prefix .. 'consumers:' .. queue, id)
  end
  run('HDEL', key, id)
  run('UNLINK', prefix .. 'tasks:' .. id)
  elect()
end

return manifests
