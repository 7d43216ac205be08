-- Writes every index and count again from the real contents: jobs, failed jobs, leases, limiters,
-- controls and producers' places. That repairs damage, and it migrates a store from an earlier format.
--
-- It is for the whole partition, or for some lanes, whose jobs keep what they add to shared counts.
-- Each step is one bounded call, so anyone can go on where another has died. watch.lua keeps other
-- calls out of what is being rebuilt.
--
-- `meta.rebuild` has the progress, with the `cause` of a repair, and `is_migration`. Unless it is for the
-- whole partition, it has the closed `lanes`, and how many jobs each `held`. A closed lane is `waiting`
-- for the next round, `rebuilding`, or `stuck` until a repair. The phases are:
--   convert   only in a migration: see format1.lua
--   restore   only if an operator asked: bring back what was set aside
--   keys      delete all that is derived, or keep it under `before:` if a later phase consults it
--   leases    count each owner's running jobs and permits
--   failed    list the failed jobs again
--   timers    delete those of jobs
--   jobs      hold each job again, in the turn that its line had
--   places    count producers' places
--   messages  delete those that no job or lease has
--   rules     count as lost what did not come back
--   tidy      delete what was kept under `before:`
--   deferred  do the work that has waited for a lane
local backlog = require('queue.backlog')
local batch_leases = require('workers.batch_leases')
local call = require('base.call')
local changes = require('base.changes')
local counters = require('base.counters')
local db = require('base.db')
local depth = require('queue.depth')
local elections = require('workers.elections')
local expiry = require('limits.expiry')
local failed = require('queue.failed')
local failed_list = require('queue.failed_list')
local families = require('dispatch.families')
local format1 = require('dispatch.format1')
local grants = require('limits.grants')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local limiters = require('limits.limiters')
local lines = require('queue.lines')
local lists = require('base.lists')
local lookup = require('queue.lookup')
local manifests = require('workers.manifests')
local max_waiting = require('queue.max_waiting')
local messages = require('queue.messages')
local owners = require('workers.owners')
local schedule = require('queue.schedule')
local set_aside = require('dispatch.set_aside')
local sets = require('base.sets')
local singletons = require('queue.singletons')
local timers = require('base.timers')
local turns_before = require('dispatch.turns_before')
local upcoming = require('queue.upcoming')
local upkeep = require('dispatch.upkeep')
local wakes = require('queue.wakes')
local rebuild = {}
local run, prefix, meta, integer = redis.call, call.prefix, call.meta, call.integer
local KEYS_A_STEP, JOBS_A_STEP = 300, 50

local OF_PARTITION = { 'keys', 'leases', 'failed', 'timers', 'jobs', 'places', 'messages', 'rules', 'tidy', 'deferred' }
local OF_LANES = { 'keys', 'jobs', 'tidy', 'reopen' }

-- What to do with a family of keys, unless it is just deleted or left alone. All of it can be done twice.
local reset = {}

local function before_key(key)
  return prefix .. 'before:' .. string.sub(key, #prefix + 1)
end

-- If a rebuild has begun again, what its first attempt kept is the more complete.
local function keep_old(key)
  if run('EXISTS', before_key(key)) == 1 then return db.delete(key) end
  db.rename(key, before_key(key))
end
reset.turns, reset.blocked_lines, reset.blocks, reset.producer_places = keep_old, keep_old, keep_old, keep_old

function reset.lane(key, id, progress)
  local text, held = unpack(run('HMGET', key, 'text', 'held'))
  progress.in_lanes = (progress.in_lanes or 0) + (tonumber(held) or 0)
  if text and families.is_readable(key, text, 'text') then db.hset(lanes.texts_key, id, text) end
  keep_old(key)
end

function reset.rule(key, name)
  local limit, held, was_held = unpack(run('HMGET', key, 'limit', 'held', 'was_held'))
  db.hset(key, 'was_held', was_held or held or '0', was_held)
  db.hset(key, 'held', '0', held)
  db.hset(key, 'running', '0')
  db.hset(key, 'overridden', run('EXISTS', prefix .. 'overrides:' .. name) == 1 and '1')
  db.hset(key, 'has_set_limits', run('EXISTS', prefix .. 'set_limits:' .. name) == 1 and 'yes')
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
  if owner ~= set_aside.OWNER and not run('ZSCORE', owners.key, owner) then db.zset(owners.key, owner, '0') end
end
reset.owner = reset.leases

function reset.discarded(_, subject)
  local queue, task = string.match(subject, '(.*)|(.*)')
  if task then sets.add(prefix .. 'discarded:' .. queue, task) end
end

-- Each phase returns true when it is done.
local phases = {}

local function is_included(progress, lane_id)
  return not progress.lanes or progress.lanes[lane_id or ''] == 'rebuilding'
end

-- Visit a page of the keys that are being rebuilt. A visit that returns a cursor is repeated with it
-- in the next step.
local function scan(progress, visit)
  local unfinished = progress.unfinished or {}
  local function visit_key(key, cursor)
    local family, subject = families.of(key)
    if not is_included(progress, families.lane_of(family == 'before' and prefix .. subject or key)) then return end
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

function phases.restore(progress)
  local names = run('HRANDFIELD', set_aside.key, JOBS_A_STEP)
  for _, name in ipairs(names) do
    if call.is_full() then break end
    if set_aside.bring_back(name) then progress.unreadable = (progress.unreadable or 0) + 1 end
  end
  db.delete(prefix .. 'strikes')
  return not names[1]
end

function phases.keys(progress)
  progress.with_ids = progress.with_ids or run('HLEN', prefix .. 'ids')
  return scan(progress, function(key, family, subject)
    if reset[family] then
      reset[family](key, subject, progress)
    elseif families.is_derived(family) then
      db.delete(key)
    end
  end)
end

-- Timers of jobs are set again with them. Those of lost jobs must go.
function phases.timers(progress)
  local page = run('ZSCAN', prefix .. 'timers', progress.cursor, 'COUNT', KEYS_A_STEP)
  for i = 1, #page[2], 2 do
    local member = page[2][i]
    local is_known = upkeep.knows(member)
    if not is_known then set_aside.keep_for_a_while(set_aside.keep(member)) end
    if not is_known or string.find(member, '^delay ') or string.find(member, '^expiry ') then
      db.zset(prefix .. 'timers', member, false, page[2][i + 1])
    end
  end
  progress.cursor = page[1]
  return page[1] == '0'
end

-- Take a job off the counts and indexes that its lane shares with others, and which still have it.
local function uncount(job)
  counters.count(job.demands, 'held', -1)
  lookup.remove(job)
  if job.extra.oversized then db.zset(backlog.oversized_key, job.id, false) end
  if job.extra.singleton then singletons.index(job, -1) end
  if job.extra.delayed then
    timers.clear('delay', job.id)
    upcoming.index(job, -1)
  else
    depth.count('waiting:', job.demands, job.lane.bounded, -1)
  end
end

function rebuild.hold_again(id, packed, progress)
  local _, lane_id = cmsgpack.unpack_one(packed)
  if not is_included(progress, lane_id) then return end
  local text = run('HGET', lanes.texts_key, lane_id)
  meta.ticket = math.max(meta.ticket, tonumber(id, 16))
  if not text then
    progress.unreadable = (progress.unreadable or 0) + 1
    return set_aside.job(id, 'its lane has no description')
  end
  local job = jobs.unpack(id, packed, text)
  if lines.rank(job.lane, job.line, id) then return end -- A scan may give a job twice.
  progress.found = (progress.found or 0) + 1
  if progress.lanes then uncount(job) end
  if not messages.survive(job) then
    progress.without_message = (progress.without_message or 0) + 1
    if progress.lanes then counters.count(job.demands, 'lost') end
    return db.hset(jobs.key, id, false, packed)
  end
  job.is_stored, job.extra.oversized, job.extra.locked_out = true, nil, nil
  turns_before.restore_share(job)
  backlog.insert(job)
  turns_before.restore_turn(job)
  if progress.lanes then schedule.set(job.lane.queue, lane_id, false) end
end

-- A job of another lane is quick to pass over.
function phases.jobs(progress)
  local seen, found_before = 0, progress.found or 0
  repeat
    local page = run('HSCAN', jobs.key, progress.cursor, 'COUNT', 4)
    for i = 1, #page[2], 2 do
      rebuild.hold_again(page[2][i], page[2][i + 1], progress)
    end
    progress.cursor, seen = page[1], seen + 4
    progress.jobs_done = (progress.jobs_done or 0) + #page[2] / 2
    local is_enough = seen >= (progress.lanes and 10 or 1) * JOBS_A_STEP
  until page[1] == '0' or is_enough or (progress.found or 0) - found_before >= JOBS_A_STEP or call.is_full()
  progress.still_held = run('HLEN', jobs.key)
  return progress.cursor == '0'
end

function phases.places(progress)
  local page = run('HSCAN', before_key(max_waiting.places_key), progress.cursor, 'COUNT', JOBS_A_STEP)
  for i = 1, #page[2], 2 do
    local id, demands = page[2][i], cmsgpack.unpack(page[2][i + 1])
    local ends = tonumber(run('ZSCORE', timers.key, 'place ' .. id))
    for j, each in ipairs(demands) do
      demands[j] = { rule = each[1], key = each[2], cost = each[3] }
    end
    if not max_waiting.has_place(id) then max_waiting.hold_place(id, demands) end
    if ends then timers.set('place', id, ends) end
  end
  progress.cursor = page[1]
  return page[1] == '0'
end

local function count_permits(grant, running)
  counters.count(grant.charges, 'running', running)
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
  local is_last = not owner
  owner = owner or set_aside.OWNER
  for _, token in ipairs(leases.tokens(owner)) do
    local lease = leases.read(owner, token)
    if lease.grant then count_permits(lease.grant, batch_leases.size(lease)) end
    for _, singleton in ipairs(batch_leases.singletons(lease)) do
      singletons.index_lease(singleton, 1)
    end
    for _, part in ipairs(lease.others and batch_leases.parts(lease, 1) or { lease }) do
      if part.has_messages then sets.remove(with_messages, part.id) end
      if part.id then meta.ticket = math.max(meta.ticket, tonumber(part.id, 16)) end
    end
  end
  return is_last
end

function phases.failed(progress)
  local page = run('HSCAN', failed_list.key, progress.cursor, 'COUNT', JOBS_A_STEP)
  for i = 1, #page[2], 2 do
    failed_list.index(failed_list.unpack(page[2][i], page[2][i + 1]))
    failed.trim_at(call.now)
  end
  progress.cursor = page[1]
  return page[1] == '0'
end

function phases.messages()
  local ids = run('SRANDMEMBER', with_messages, JOBS_A_STEP)
  for _, id in ipairs(ids) do
    local has_record = run('HEXISTS', jobs.key, id) + run('HEXISTS', failed_list.key, id) > 0
    if not (has_record or set_aside.has_job(id)) then messages.delete(id) end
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

-- Do some of the work that has waited for a lane. Return how many more pieces this step may do, or
-- nil if it must end.
local function resume(lane_id, most)
  while most > 0 and not call.is_full() do
    local packed = lists.pop(set_aside.deferred_key(lane_id))
    if not packed then return most end
    set_aside.resume(packed)
    most, call.bytes = most - 1, call.bytes + #packed
  end
end

function phases.deferred(progress)
  local most = JOBS_A_STEP
  return scan(progress, function(_, family, lane_id)
    if family ~= 'deferred' then return nil end
    most = most and resume(lane_id, most)
    return not most
  end)
end

-- More may come until the lanes are open, so the step that finds none left opens them.
function phases.reopen(progress)
  local most = 2 * JOBS_A_STEP
  for id, state in pairs(progress.lanes) do
    if state == 'rebuilding' then most = most and resume(id, most) end
  end
  return most ~= nil
end

-- Nobody could renew a lease during a repair. The owners from before a migration are all dead.
local function renew_owners(progress)
  for _, owner in ipairs(run('ZRANGE', owners.key, '0', '-1')) do
    local ttl, graced = unpack(run('HMGET', owners.record(owner), 'ttl', 'graced'))
    db.zset(owners.key, owner, progress.is_migration and '0' or integer(call.now + (ttl or 0)))
    if ttl and (not graced or progress.is_migration) then db.hset(owners.record(owner), 'graced', '1') end
  end
end

function rebuild.have_workers_join()
  for _, owner in ipairs(run('ZRANGE', owners.key, '0', '-1')) do
    if run('HEXISTS', owners.record(owner), 'manifest') == 1 then db.hset(owners.record(owner), 'must_join', '1') end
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

local function report(cause, lost)
  if not cause and lost == 0 then return end
  local result = { cause = cause or 'it was in an earlier format', lost = lost }
  changes.add({ action = 'repair', by = 'repair', target = '', after = result })
  db.hset(KEYS[1], 'repaired', cjson.encode(result))
  lists.push(prefix .. 'notices', cjson.encode({ repaired = result }), 10)
end

local function finish(progress)
  renew_owners(progress)
  rebuild.have_workers_join()
  retire_manifests()
  elections.start_over()
  -- Each of these counts may itself have been evicted.
  local missing = math.max(progress.in_lanes or 0, progress.with_ids) - progress.still_held
  local unreadable = (progress.unreadable or 0) + (progress.without_message or 0)
  report(progress.cause, math.max(missing, progress.lost or 0, unreadable))
  meta.heard, meta.timers_at, meta.epoch, meta.sweep = call.now, 0, integer(call.new_ticket()), '+'
end

local function save(progress)
  meta.rebuild = progress and cmsgpack.pack(progress) or false
  db.hset(KEYS[1], 'rebuild', meta.rebuild)
end

-- Return the progress of the rebuild that is under way, or an empty table.
function rebuild.progress()
  if not meta.rebuild then return {} end
  local has_read, progress = pcall(cmsgpack.unpack, meta.rebuild)
  return has_read and type(progress) == 'table' and progress or { cause = 'its meta key was unreadable' }
end

function rebuild.is_migration()
  return rebuild.progress().is_migration
end

-- Whether a lane is closed. Without a lane, whether the whole partition is.
function rebuild.covers(lane_id)
  local closed = rebuild.progress().lanes
  return meta.rebuild and (not closed or closed[lane_id or '']) and true or false
end

-- Whether there is a step to do.
function rebuild.is_under_way()
  for _, state in pairs(rebuild.progress().lanes or {}) do
    if state ~= 'stuck' then return true end
  end
  return rebuild.covers()
end

-- Begin to rebuild the whole partition, or begin again.
function rebuild.begin(cause, is_asked_for)
  local before = rebuild.progress()
  local phase = before.is_migration and 'convert' or (is_asked_for or before.phase == 'restore') and 'restore' or nil
  save({ cause = cause, is_migration = before.is_migration, phase = phase, unreadable = phase and before.unreadable })
end

-- This call also writes the new mark, so that older code refuses the store from here on.
function rebuild.begin_migration()
  save({ is_migration = true, phase = 'convert', cause = format1.end_repair() })
end

-- Return the progress with which the next round of lanes begins.
local function between_rounds(progress)
  for id, state in pairs(progress.lanes) do
    if state == 'rebuilding' then progress.lanes[id] = 'waiting' end
  end
  return { cause = progress.cause, lanes = progress.lanes, held = progress.held }
end

local function close_lane(id, state, cause)
  local progress = rebuild.progress()
  progress.lanes, progress.held = progress.lanes or {}, progress.held or {}
  if progress.lanes[id] == 'rebuilding' then progress = between_rounds(progress) end
  local key = prefix .. 'lane:' .. id
  local text, held = unpack(run('TYPE', key).ok == 'hash' and run('HMGET', key, 'text', 'held') or {})
  if text and families.is_readable(key, text, 'text') then db.hset(lanes.texts_key, id, text) end
  progress.lanes[id], progress.held[id] = state, progress.held[id] or tonumber(held)
  progress.cause = cause or progress.cause
  save(progress)
end

-- Close a lane, and rebuild it in the next round.
function rebuild.begin_lane(id, cause)
  if rebuild.covers() then return rebuild.begin(cause) end
  close_lane(id, 'waiting', cause)
end

-- Close a lane until a repair. Return whether that was possible.
function rebuild.give_up_lane(id)
  if rebuild.covers() then return false end
  close_lane(id, 'stuck')
  return true
end

-- A call that stumbles on a closed lane takes it off the sets that list it. Reports should still find it.
local function list_lane(id, change)
  local text = run('HGET', lanes.texts_key, id)
  if not text then return end
  local lane = cjson.decode(text)
  change(prefix .. 'lanes', id)
  change(prefix .. 'queue:' .. lane.queue, id)
  for _, rule in ipairs(lane.rules) do
    change(prefix .. 'lanes:' .. rule[1], id)
  end
end

local function open_lane(id)
  local lane = lanes.get(id)
  if lane and lane.held > 0 then return wakes.lane(lane, true) end
  list_lane(id, sets.remove)
  db.hset(lanes.texts_key, id, false)
end

-- Open the lanes of this round. Jobs that are gone are still in the shared counts, and only a rebuild
-- of the whole partition can tell in which. One that has been set aside may stay in them until a repair.
local function finish_lanes(progress)
  for id, state in pairs(progress.lanes) do
    if state == 'rebuilding' then
      open_lane(id)
      progress.lanes[id], progress.held[id] = nil, nil
    end
  end
  db.hset(KEYS[1], 'reopened_at', integer(call.now))
  if progress.unreadable or (progress.in_lanes or 0) > (progress.found or 0) + run('HLEN', set_aside.key) then
    return { cause = progress.cause }
  end
  report('in one of its lanes, ' .. progress.cause, progress.without_message or 0)
  return next(progress.lanes) and between_rounds(progress)
end

local function next_phase(progress)
  local order = progress.lanes and OF_LANES or OF_PARTITION
  for i, phase in ipairs(order) do
    if phase == progress.phase then return order[i + 1] end
  end
  return order[1]
end

-- Whether the permits that are out can be trusted, in a rebuild of the whole partition.
function rebuild.has_counted_permits()
  local phase = rebuild.progress().phase
  return phase ~= 'restore' and phase ~= 'keys' and phase ~= 'leases'
end

local function begin_round(progress)
  for id, state in pairs(progress.lanes) do
    if state == 'waiting' then
      progress.lanes[id], progress.phase = 'rebuilding', OF_LANES[1]
    end
  end
  save(progress)
end

function rebuild.step()
  local progress = rebuild.progress()
  for id in pairs(progress.lanes or {}) do
    list_lane(id, sets.add)
  end
  if progress.lanes and not progress.phase then return begin_round(progress) end
  progress.phase, progress.cursor = progress.phase or next_phase(progress), progress.cursor or '0'
  if phases[progress.phase](progress) then
    progress.phase, progress.cursor = next_phase(progress), '0'
  end
  if progress.phase then return save(progress) end
  if progress.lanes then return save(finish_lanes(progress)) end
  finish(progress)
  save(nil)
end

return rebuild
