-- An election puts in force what the live codes declare, and forgets what they no longer do. One is held
-- when a code comes or goes, when codes that may differ change queues, and once an hour.
--
-- It goes in bounded steps, which any call may take. The `meta` hash has its progress as `election`, and
-- when the last one began as `elected_at`. Each phase visits the members of one key, and chores.lua is
-- worked off between phases. The sets `spare_tasks` and `spare_rules` have what may have to be forgotten.
local call = require('base.call')
local chores = require('workers.chores')
local codes = require('workers.codes')
local db = require('base.db')
local declarations = require('workers.declarations')
local discards = require('queue.discards')
local hiding = require('limits.hiding')
local known_queues = require('workers.known_queues')
local lanes = require('queue.lanes')
local leftovers = require('workers.leftovers')
local pause_transfer = require('limits.pause_transfer')
local sets = require('base.sets')
local successors = require('workers.successors')
local sweeps = require('queue.sweeps')
local task_elections = require('workers.task_elections')
local task_specs = require('workers.task_specs')
local elections = {}
local run, prefix = redis.call, call.prefix
local spare_tasks, spare_rules = prefix .. 'spare_tasks', prefix .. 'spare_rules'
local EVERY = 3600 * call.SECOND
local PAGE = 50
-- A visit costs 1 if it changes nothing, which is about five commands.
local BUDGET, CHANGE, CHORE = 150, 3, 10
local spent = 0

local function charge_for_codes()
  spent = spent + #codes.live() / 3
end

local function verify_code(id)
  local looks = codes.verify(id)
  spent = spent + looks / 5
end

local function elect_rule(name, progress)
  local is_declared = declarations.elect(name)
  if not is_declared or progress.is_hourly and pause_transfer.has_carried('rule|' .. name) then
    sets.add(spare_rules, name)
  end
  charge_for_codes()
end

local function choose_task(task, progress)
  local versions, is_throttled = codes.task_versions(task)
  local before, after = task_elections.choose(task, versions)
  for _, name in ipairs(successors.note_users(task, before, after)) do
    sets.add(spare_rules, name)
  end
  if not is_throttled or progress.is_hourly and pause_transfer.has_carried('task|' .. task) then
    sets.add(spare_tasks, task)
  end
  for _, version in ipairs(versions) do
    progress.has_old_keys = progress.has_old_keys or version.spec.id ~= versions[1].spec.id
  end
  spent = spent + (before[1] and versions[2] == nil and 0 or CHANGE)
  charge_for_codes()
end

local function visit_queue(queue)
  for _, task in ipairs(discards.tasks(queue)) do
    sets.remove(spare_tasks, task)
  end
  known_queues.forget_if_idle(queue)
end

local function visit_lane(id, progress)
  local lane = lanes.get(id)
  if not lane then return end
  if lane.plan ~= task_specs.in_force(lane) then progress.has_old_keys = true end
  if run('SISMEMBER', spare_tasks, lane.task) == 1 and not select(2, codes.task_versions(lane.task)) then
    sets.remove(spare_tasks, lane.task)
  end
end

local function tidy_carried(scope, progress)
  if progress.is_hourly and not progress.has_old_keys then leftovers.forget_carried(scope) end
end

local function tidy_task(task, progress)
  sets.remove(spare_tasks, task)
  tidy_carried('task|' .. task, progress)
  for name in pairs(leftovers.forget_task(task) or {}) do
    sets.remove(task_specs.users_key(name), task)
    sets.add(spare_rules, name)
  end
end

local function tidy_rule(name, progress)
  sets.remove(spare_rules, name)
  db.delete(successors.former_users_key(name))
  tidy_carried('rule|' .. name, progress)
  leftovers.forget_rule(name)
end

local function tidy_mark(field)
  local scope = hiding.scope_of(field)
  if scope then leftovers.forget_mark(scope) end
end

local function has_spare_tasks(progress)
  return run('EXISTS', spare_tasks, progress.is_hourly and spare_rules or spare_tasks) > 0
end

-- A shard does not know which changes the main partition has.
local function may_forget_marks(progress)
  return progress.is_hourly and not call.is_shard
end

local PHASES = {
  { scan = 'HSCAN', key = codes.key, visit = verify_code },
  { scan = 'SSCAN', key = prefix .. 'rules', visit = elect_rule },
  { scan = 'HSCAN', key = task_specs.key, visit = choose_task },
  { scan = 'SSCAN', key = task_elections.changing_key, visit = task_elections.hand_over, cost = 5 },
  { scan = 'SSCAN', key = task_elections.changing_key, visit = task_elections.release, cost = 6, wakes = true },
  { scan = 'HSCAN', key = known_queues.key, visit = visit_queue },
  { scan = 'SSCAN', key = prefix .. 'lanes', visit = visit_lane, only_if = has_spare_tasks },
  { scan = 'SSCAN', key = spare_tasks, visit = tidy_task, cost = 3 },
  { scan = 'SSCAN', key = spare_rules, visit = tidy_rule, cost = 5 },
  { scan = 'HSCAN', key = KEYS[1], visit = tidy_mark, only_if = may_forget_marks },
}

local function first_progress(is_hourly)
  db.hset(KEYS[1], 'elected_at', call.integer(call.now))
  return { phase = 1, items = {}, is_hourly = is_hourly }
end

local function load()
  local packed, began = unpack(run('HMGET', KEYS[1], 'election', 'elected_at'))
  return packed and cmsgpack.unpack(packed), tonumber(began)
end

local function save(progress)
  db.hset(KEYS[1], 'election', progress and cmsgpack.pack(progress) or false)
end

-- `progress.cursor` is nil before a phase's first page, and '0' after its last.
local function read_page(progress, phase)
  if not progress.cursor and phase.only_if and not phase.only_if(progress) then
    progress.cursor = '0'
    return
  end
  local page = run(phase.scan, phase.key, progress.cursor or '0', 'COUNT', PAGE)
  for i = 1, #page[2], phase.scan == 'HSCAN' and 2 or 1 do
    table.insert(progress.items, page[2][i])
  end
  progress.cursor = page[1]
end

-- Do the next small thing. Return the progress, or nil at the end.
local function advance(progress)
  local phase = PHASES[progress.phase]
  if progress.items[1] then
    phase.visit(table.remove(progress.items), progress)
    spent = spent + (phase.cost or 1)
  elseif progress.cursor ~= '0' then
    read_page(progress, phase)
  elseif chores.step(progress) then
    spent = spent + (progress.chore and BUDGET or CHORE)
  elseif PHASES[progress.phase + 1] then
    if phase.wakes then sweeps.all() end
    progress.phase, progress.cursor = progress.phase + 1, nil
  else
    return progress.again and first_progress() or nil
  end
  return progress
end

-- Have an election begin, after the one that is under way if that has already looked at anything.
function elections.call()
  local progress = load()
  if progress and (progress.phase > 1 or progress.cursor) then
    progress.again = true
  else
    progress = first_progress()
  end
  save(progress)
end

-- After a rebuild, which has deleted the sets `users:<rule>`.
function elections.start_over()
  save(first_progress())
end

function elections.is_under_way()
  return load() and true
end

-- Go on with the election that is under way or due. Return whether there is more to do.
function elections.step()
  local progress, began = load()
  if not progress then
    if began and call.now < began + EVERY then return false end
    progress = first_progress(true)
    db.delete(prefix .. 'calendars') -- Those that are still in use are asked for again.
  end
  while progress and spent + declarations.work < BUDGET do
    progress = advance(progress)
  end
  save(progress)
  return progress ~= nil
end

return elections
