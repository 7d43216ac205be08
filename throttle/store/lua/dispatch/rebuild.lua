-- Writes every index and count again from the real contents: jobs, leases, limiters, controls and
-- producers' places. That repairs damage, and it migrates a store from an earlier format.
--
-- `meta.rebuild` has its progress, with the `cause` of a repair, and `is_migration`. Meanwhile no call
-- does its own work. Each step is one bounded call, so anyone can go on where another has died.
-- The phases are:
--   convert  only in a migration: see format1.lua
--   keys     delete all that is derived, or put it aside under `before:` if a later phase consults it
--   timers   delete those of jobs
--   jobs     hold each job again, in the turn that its line had
--   places   count producers' places
--   leases   count each owner's running jobs and permits
--   messages delete those that no job or lease has
--   rules    count as lost what did not come back
--   tidy     delete what was put aside, and have every worker join again
local backlog = require('queue.backlog')
local call = require('base.call')
local changes = require('base.changes')
local counters = require('base.counters')
local db = require('base.db')
local expiry = require('limits.expiry')
local format1 = require('dispatch.format1')
local grants = require('limits.grants')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local limiters = require('limits.limiters')
local lines = require('queue.lines')
local lists = require('base.lists')
local manifests = require('workers.manifests')
local max_waiting = require('queue.max_waiting')
local messages = require('queue.messages')
local owners = require('workers.owners')
local sets = require('base.sets')
local timers = require('base.timers')
local turns_before = require('dispatch.turns_before')
local rebuild = {}
local run, prefix, meta, integer = redis.call, call.prefix, call.meta, call.integer
local KEYS_A_STEP, JOBS_A_STEP = 300, 50

local DERIVED = {}
for family in
  string.gmatch(
    [[line heads names keys recalls shares waiting owed reserved upcoming shelf ids
  tag lanes queue schedule blocked blocked_queues outdated idle watches]],
    '%S+'
  )
do
  DERIVED[family] = true
end

-- What to do with each other family of keys. All of it can be done twice.
local reset = {}

local function aside_key(key)
  return prefix .. 'before:' .. string.sub(key, #prefix + 1)
end

-- If a rebuild has begun again, what its first attempt put aside is the more complete.
local function put_aside(key)
  if run('EXISTS', aside_key(key)) == 1 then return db.delete(key) end
  db.rename(key, aside_key(key))
end
reset.turns, reset.siding, reset.places, reset.reservations = put_aside, put_aside, put_aside, put_aside

function reset.lane(key, id, progress)
  local text, held = unpack(run('HMGET', key, 'text', 'held'))
  progress.in_lanes = (progress.in_lanes or 0) + (held or 0)
  if text then db.hset(lanes.texts_key, id, text) end
  put_aside(key)
end

function reset.rule(key, name)
  local limit, held, was_held = unpack(run('HMGET', key, 'limit', 'held', 'was_held'))
  db.hset(key, 'was_held', was_held or held or '0', was_held)
  db.hset(key, 'held', '0', held)
  db.hset(key, 'running', '0')
  db.hset(key, 'overridden', run('EXISTS', prefix .. 'overrides:' .. name) == 1 and '1')
  if limit then sets.add(prefix .. 'rules', name) end
end

function reset.overrides(_, name)
  db.hset(prefix .. 'rule:' .. name, 'overridden', '1')
end

function reset.limiter(key, id)
  local packed = run('GET', key)
  local state = cmsgpack.unpack(packed)
  local has_no_end = state.expires_at >= call.FOREVER and not state.leases
  if state.leases then
    state.leases, state.used, state.permits = nil, nil, nil
  end
  expiry.list_idle(id, state)
  db.set(key, cmsgpack.pack(state), nil, packed)
  local limiter = has_no_end and limiters.get(string.match(id, '([^|]*)|(.*)'))
  if limiter then limiters.touch(limiter) end -- Saving it works out how long it is needed.
end

-- The ids of jobs that have a message stored apart, until they are found to be leased or held.
local with_messages = prefix .. 'before:messages'

function reset.message(_, subject)
  sets.add(with_messages, string.match(subject, '%x+'))
end

function reset.leases(_, owner)
  if not run('ZSCORE', owners.key, owner) then db.zset(owners.key, owner, '0') end
end
reset.holder = reset.leases

function reset.ended(_, subject)
  local queue, task = string.match(subject, '(.*)|(.*)')
  if task then sets.add(prefix .. 'ended:' .. queue, task) end
end

-- Each phase returns true when it is done.
local phases = {}

-- Visit a page of the store's keys. A visit that returns a cursor is repeated with it in the next step.
local function scan(progress, visit)
  local unfinished = progress.unfinished or {}
  local function visit_key(key, cursor)
    local family, subject = string.match(key, '^([^:]*):?(.*)', #prefix + 1)
    cursor = run('EXISTS', key) == 1 and visit(key, family, subject, cursor)
    if cursor then unfinished[#unfinished + 1] = { key, cursor } end
  end
  if unfinished[1] then
    visit_key(unpack(table.remove(unfinished)))
  else
    local page = run('SCAN', progress.cursor, 'MATCH', call.pattern(), 'COUNT', KEYS_A_STEP)
    for _, key in ipairs(page[2]) do
      visit_key(key)
    end
    progress.cursor = page[1]
  end
  progress.unfinished = unfinished
  return progress.cursor == '0' and not unfinished[1]
end

function phases.convert(progress)
  return scan(progress, format1.convert)
end

function phases.keys(progress)
  progress.with_ids = progress.with_ids or run('HLEN', prefix .. 'ids')
  return scan(progress, function(key, family, subject)
    if DERIVED[family] then
      db.delete(key)
    elseif reset[family] then
      reset[family](key, subject, progress)
    end
  end)
end

-- Timers of jobs are set again with them. Those of lost jobs must go.
function phases.timers(progress)
  local page = run('ZSCAN', prefix .. 'timers', progress.cursor, 'COUNT', KEYS_A_STEP)
  for i = 1, #page[2], 2 do
    local member = page[2][i]
    if string.find(member, '^delay ') or string.find(member, '^expiry ') then
      db.zset(prefix .. 'timers', member, false, page[2][i + 1])
    end
  end
  progress.cursor = page[1]
  return page[1] == '0'
end

local function hold_again(id, packed, progress)
  local _, lane_id = cmsgpack.unpack_one(packed)
  local text = run('HGET', lanes.texts_key, lane_id)
  meta.ticket = math.max(meta.ticket, tonumber(id, 16))
  local job = text and jobs.unpack(id, packed, text)
  if not (job and messages.survive(job)) then
    progress.unreadable = (progress.unreadable or 0) + 1
    return db.hset(jobs.key, id, false, packed)
  end
  if not lines.rank(job.lane, job.line, id) then
    job.is_stored, job.extra.shelved = true, nil
    turns_before.restore_share(job)
    backlog.insert(job)
    turns_before.restore_turn(job)
  end
end

function phases.jobs(progress)
  local done = 0
  repeat
    local page = run('HSCAN', jobs.key, progress.cursor, 'COUNT', 4)
    for i = 1, #page[2], 2 do
      hold_again(page[2][i], page[2][i + 1], progress)
    end
    progress.cursor, done = page[1], done + 4
    progress.jobs_done = (progress.jobs_done or 0) + #page[2] / 2
  until page[1] == '0' or done >= JOBS_A_STEP or call.is_full()
  return progress.cursor == '0'
end

function phases.places(progress)
  local page = run('HSCAN', aside_key(max_waiting.places_key), progress.cursor, 'COUNT', JOBS_A_STEP)
  for i = 1, #page[2], 2 do
    local id, demands = page[2][i], cmsgpack.unpack(page[2][i + 1])
    local ends = tonumber(run('ZSCORE', timers.key, 'reservation ' .. id))
    for j, each in ipairs(demands) do
      demands[j] = { rule = each[1], key = each[2], cost = each[3] }
    end
    if not max_waiting.has_place(id) then max_waiting.hold_place(id, demands) end
    if ends then timers.set('reservation', id, ends) end
  end
  progress.cursor = page[1]
  return page[1] == '0'
end

local function count_permits(grant)
  counters.count(grant.charges, 'running')
  for _, charge in ipairs(grant.charges) do
    local limiter = grants.is_permit(charge) and limiters.get(charge.rule, charge.key)
    if limiter then
      local state, field = limiter.state, limiter.algorithm.holds_permits and 'used' or 'permits'
      state[field], state.leases = (state[field] or 0) + charge.cost, (state.leases or 0) + 1
      state.permits_since = math.min(state.permits_since or state.born, grant.time)
      limiters.touch(limiter)
    end
  end
end

function phases.leases(progress)
  local owner = run('ZRANGE', owners.key, progress.cursor, progress.cursor)[1]
  progress.cursor = integer(progress.cursor + 1)
  for _, token in ipairs(owner and leases.tokens(owner) or {}) do
    local lease = leases.read(owner, token)
    if lease.grant then count_permits(lease.grant) end
    if lease.has_messages then sets.remove(with_messages, lease.id) end
    if lease.id then meta.ticket = math.max(meta.ticket, tonumber(lease.id, 16)) end
  end
  return not owner
end

function phases.messages()
  local ids = run('SRANDMEMBER', with_messages, JOBS_A_STEP)
  for _, id in ipairs(ids) do
    if run('HEXISTS', jobs.key, id) == 0 then messages.delete(id) end
    sets.remove(with_messages, id)
  end
  return #ids < JOBS_A_STEP
end

function phases.rules(progress)
  local page = run('SSCAN', prefix .. 'rules', progress.cursor, 'COUNT', JOBS_A_STEP)
  for _, name in ipairs(page[2]) do
    local key = prefix .. 'rule:' .. name
    local was_held = run('HGET', key, 'was_held')
    local lost = (was_held or 0) - counters.read(name, 'held')
    if lost > 0 then
      counters.add(name, 'lost', lost)
      progress.lost = math.max(progress.lost or 0, lost)
    end
    db.hset(key, 'was_held', false, was_held)
    if run('HEXISTS', key, 'limit') == 0 then sets.remove(prefix .. 'rules', name) end
  end
  progress.cursor = page[1]
  return page[1] == '0'
end

function phases.tidy(progress)
  return scan(progress, function(key, family)
    if family == 'before' then db.delete(key) end
  end)
end

-- Nobody could renew a lease during a repair. The owners from before a migration are all dead.
local function renew_owners(progress)
  for _, owner in ipairs(run('ZRANGE', owners.key, '0', '-1')) do
    local ttl, graced, manifest = unpack(run('HMGET', owners.record(owner), 'term', 'graced', 'manifest'))
    db.zset(owners.key, owner, progress.is_migration and '0' or integer(call.now + (ttl or 0)))
    if manifest then db.hset(owners.record(owner), 'must_join', '1') end
    if ttl and (not graced or progress.is_migration) then db.hset(owners.record(owner), 'graced', '1') end
  end
end

local function retire_manifests()
  for _, id in ipairs(run('HKEYS', manifests.key)) do
    for _, worker in ipairs(run('SMEMBERS', manifests.members_key(id))) do
      if run('HGET', owners.record(worker), 'manifest') ~= id then sets.remove(manifests.members_key(id), worker) end
    end
    if run('EXISTS', manifests.members_key(id)) == 0 then manifests.retire(id) end
  end
end

local function report(progress)
  -- Each of these counts may itself have been evicted.
  local missing = math.max(progress.in_lanes or 0, progress.with_ids) - run('HLEN', jobs.key)
  local result = { cause = progress.cause, lost = math.max(missing, progress.lost or 0, progress.unreadable or 0) }
  if not progress.cause and result.lost == 0 then return end
  result.cause = result.cause or 'it was in an earlier format'
  changes.add({ action = 'repair', by = 'repair', target = '', after = result })
  db.hset(KEYS[1], 'repaired', cjson.encode(result))
  lists.push(prefix .. 'notices', cjson.encode({ repaired = result }), 10)
end

local function finish(progress)
  renew_owners(progress)
  retire_manifests()
  report(progress)
  meta.heard, meta.timers_at, meta.epoch, meta.sweep = call.now, 0, integer(call.new_ticket()), '+'
end

local NEXT = {
  convert = 'keys',
  keys = 'timers',
  timers = 'jobs',
  jobs = 'places',
  places = 'leases',
  leases = 'messages',
  messages = 'rules',
  rules = 'tidy',
}

local function save(progress)
  meta.rebuild = progress and cmsgpack.pack(progress) or false
  db.hset(KEYS[1], 'rebuild', meta.rebuild)
end

-- Return the progress of the rebuild that is under way, or an empty table.
function rebuild.progress()
  return meta.rebuild and cmsgpack.unpack(meta.rebuild) or {}
end

function rebuild.is_migration()
  return rebuild.progress().is_migration
end

function rebuild.step()
  local progress = rebuild.progress()
  progress.phase, progress.cursor = progress.phase or 'keys', progress.cursor or '0'
  if phases[progress.phase](progress) then
    progress.phase, progress.cursor = NEXT[progress.phase], '0'
  end
  if not progress.phase then finish(progress) end
  save(progress.phase and progress)
end

-- This call also writes the new mark, so that older code refuses the store from here on.
function rebuild.begin_migration()
  save({ is_migration = true, phase = 'convert', cause = format1.end_repair() })
end

-- Begin a repair, or begin the rebuild again. This follows a call that has been rolled back, so nothing undoes it.
function rebuild.after_damage(cause)
  local packed = run('HGET', KEYS[1], 'rebuild')
  local is_migration = packed and cmsgpack.unpack(packed).is_migration or nil
  local progress = { cause = cause, is_migration = is_migration, phase = is_migration and 'convert' }
  run('HSET', KEYS[1], 'rebuild', cmsgpack.pack(progress), 'format', call.MARK)
end

return rebuild
