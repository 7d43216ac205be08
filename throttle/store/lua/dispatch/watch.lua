-- A watched call does what the ordinary one does, and can tell what it was working on when it failed.
-- script.py repeats a call in this way after it has failed, and while anything is being rebuilt. So
-- none of this costs an ordinary call anything.
--
-- * Its commands are noted in base/trace.lua, and it may not touch what is being rebuilt.
-- * The functions that each do one piece of work are wrapped. `watch.piece` has the `name` of the one
--   that is under way, and `what` it is. `input.watched` maps the names of those that failed in earlier
--   tries to their `cause`, or to the `lane` that they must wait for. They are set aside, or deferred.
local audit = require('dispatch.audit')
local call = require('base.call')
local db = require('base.db')
local elections = require('workers.elections')
local expiry = require('limits.expiry')
local failed = require('queue.failed')
local families = require('dispatch.families')
local intake = require('dispatch.intake')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local owners = require('workers.owners')
local rebuild = require('dispatch.rebuild')
local returns = require('workers.returns')
local scheduler = require('dispatch.scheduler')
local set_aside = require('dispatch.set_aside')
local trace = require('base.trace')
local upkeep = require('dispatch.upkeep')
local watch = {}
local input = call.input
local closed = {} -- The lanes that this call must keep out of.

-- These need no job, so they may go on while the whole partition is rebuilt.
local WITHOUT_JOBS =
  { 'acquire', 'renew', 'finish', 'settle', 'follow', 'give_up', 'pause', 'override', 'set_limit', 'enforce' }
-- These go through all lanes, and must not miss one that is being rebuilt.
local OVER_ALL_LANES = { 'check' }
-- These only report. To them, such a lane has its description and its count of jobs, and no lines.
local REPORTS = { 'catalogue', 'costs', 'jobs', 'keys', 'limiters', 'queues', 'scan', 'status', 'survey' }

local function is_call(names)
  for _, name in ipairs(names) do
    if name == string.match(ARGV[1], '[^.]*$') then return true end
  end
end

local function within(piece, action, ...)
  local outer = watch.piece
  watch.piece = piece
  local result = action(...)
  watch.piece = outer
  return result
end

-- Wrap an action. `describe` takes its arguments, and returns the piece's `name`, `what` it is, perhaps
-- its `lane`, the `result` to give in its place, and `take`, which returns what must be kept to do it later.
local function wrap(action, describe)
  return function(...)
    local piece = describe(...)
    piece.name = redis.sha1hex(piece.name)
    local fault = input.watched[piece.name] or {}
    local lane = fault.lane or piece.lane
    if not (fault.cause or closed[lane or '']) then return within(piece, action, ...) end
    local kept = piece.take(fault.cause)
    if kept and fault.cause then
      set_aside.add({ what = piece.what, cause = fault.cause, piece = kept.kind and kept })
    elseif kept and kept.kind then
      set_aside.defer(kept, lane)
    end
    return piece.result
  end
end

local function timer(member)
  local kind, subject = string.match(member, '(%S*) ?(.*)')
  local packed = next(closed) and (kind == 'delay' or kind == 'expiry') and redis.call('HGET', jobs.key, subject)
  return {
    name = 'timer ' .. member,
    what = 'a timer of the kind ' .. kind,
    lane = packed and select(2, cmsgpack.unpack_one(packed)) or kind == 'batch' and string.match(subject, '%S+'),
    take = function()
      return { kind = 'timer', member = member }
    end,
  }
end

local function arrival(new)
  return {
    name = 'arrival ' .. new.message,
    what = 'the new job ' .. tostring(new.task_id),
    lane = new.lane,
    result = {},
    take = function()
      return { kind = 'arrival', arrival = new, message = ARGV[new.message + 2], lane_text = input.lanes[new.lane] }
    end,
  }
end

local function end_of_lease(kind)
  return function(owner, token, ...)
    local report = { ... }
    return {
      name = kind .. ' ' .. owner .. ' ' .. token,
      what = 'the end of a lease',
      result = true,
      take = function()
        return { kind = kind, token = set_aside.lease(owner, token), report = report }
      end,
    }
  end
end

-- Its jobs' own ends will find no leases, so after a repair they count as lost with their worker.
local function split_of_batch(owner, token)
  local piece = end_of_lease('lose')(owner, token)
  piece.name = 'split ' .. owner .. ' ' .. token
  return piece
end

-- The job is running, so its lease stays with its worker. Only the counting is left out.
local function start_of_job(owner, token, mark)
  return {
    name = 'start ' .. token,
    what = 'the report that a job has started',
    result = true,
    take = function()
      db.hset(leases.key(owner), '!' .. token, mark)
      return {}
    end,
  }
end

-- A repair gives it a deadline again.
local function dead_owner(id)
  return {
    name = 'owner ' .. id,
    what = 'a worker or caller that has gone, with its leases',
    result = true,
    take = function()
      db.zset(owners.key, id, call.integer(call.FOREVER))
      return {}
    end,
  }
end

local function held_job(id)
  return {
    name = 'job ' .. id,
    what = 'a held job',
    take = function(cause)
      set_aside.job(id, cause)
    end,
  }
end

local function deferred(packed)
  return {
    name = packed,
    what = 'work that had waited for a repair',
    take = function()
      local is_readable, piece = pcall(cmsgpack.unpack, packed)
      return is_readable and type(piece) == 'table' and piece or {}
    end,
  }
end

-- Wrap an action that is done again and again. Once it has failed, it is left out until a repair.
local function wrap_routine(action, what)
  local piece = { name = redis.sha1hex(what), what = what }
  return function(...)
    if redis.call('HEXISTS', set_aside.key, piece.name) == 1 then return false end
    local cause = (input.watched[piece.name] or {}).cause
    if not cause then return within(piece, action, ...) end
    set_aside.add({ what = what, cause = cause }, piece.name)
    return false
  end
end

-- An election needs only a lane's description, and must not miss a closed one.
local function describe_closed_lanes(action)
  local get = lanes.get
  local function get_or_describe(id, text)
    if not closed[id] then return get(id, text) end
    local description = redis.call('HGET', lanes.texts_key, id)
    local lane = description and cjson.decode(description) or nil
    if lane then
      lane.id, lane.key, lane.held = id, call.prefix .. 'lane:' .. id, 0
    end
    return lane
  end
  return function(...)
    lanes.get = get_or_describe
    local result = action(...)
    lanes.get = get
    return result
  end
end

local function watch_poll()
  local take, run, run_timers = intake.take, scheduler.run, upkeep.run_timers
  intake.new_job = wrap(intake.new_job, arrival)
  intake.take = function(job, new, ...)
    if not job.id then return nil end -- It has been set aside.
    local piece = arrival(new)
    piece.name = redis.sha1hex(piece.name)
    return within(piece, take, job, new, ...)
  end
  scheduler.run = function(...)
    return within(nil, run, ...)
  end
  audit.run = wrap_routine(audit.run, 'the search for damage')
  elections.step = wrap_routine(elections.step, 'the work that follows a deploy')
  returns.keep_failed = wrap_routine(returns.keep_failed, 'the keeping of jobs that workers give up')
  failed.trim = wrap_routine(failed.trim, 'the deleting of old failed jobs')
  intake.count_dropped = wrap_routine(intake.count_dropped, 'the counting of jobs that workers drop')
  leases.start = wrap(leases.start, start_of_job)
  leases.split = wrap(leases.split, split_of_batch)
  leases.finish = wrap(leases.finish, end_of_lease('finish'))
  returns.release = wrap(returns.release, end_of_lease('release'))
  if not rebuild.is_under_way() then return end
  call.meta.timers_at = 0
  upkeep.run_timers = function()
    run_timers()
    call.meta.timers_at = math.min(call.meta.timers_at, call.now) -- The worker comes back, for the next step.
  end
end

local function guard_lanes(key)
  local id = families.lane_of(key)
  if id and closed[id] then error({ refusal = 'REPAIRING ', closed_lane = id }) end
end

local function show_closed_lanes(counts)
  local get = lanes.get
  trace.guard = function(key)
    return closed[families.lane_of(key) or ''] and KEYS[2]
  end
  lanes.get = function(id, text)
    if not closed[id] then return get(id, text) end
    local lane = get(id, redis.call('HGET', lanes.texts_key, id))
    if not lane then error({ refusal = 'REPAIRING ', closed_lane = id }) end
    lane.held = counts[id] or 0
    return lane
  end
end

-- Until permits have been counted again, no lease and no index can be trusted. After that, only jobs are
-- still to come. Workers cannot renew their leases meanwhile, so none may be presumed dead.
local function guard_partition()
  local has_permits = rebuild.has_counted_permits()
  owners.reap = function() end
  trace.guard = function(key)
    local family = families.of(key)
    local is_unsound = families.is_derived(family) or family == 'leases' or family == 'owners'
    if family == 'jobs' or is_unsound and not has_permits then call.refuse('REPAIRING ') end
  end
end

-- Call this before the call's own work.
function watch.begin()
  local progress, is_step = rebuild.progress(), is_call({ 'repair', 'migrate' })
  for id, state in pairs(progress.lanes or {}) do
    closed[id] = not (is_step and (state == 'rebuilding' or input.action ~= 'step')) or nil
  end
  if next(closed) then trace.guard = guard_lanes end
  if is_step then
    rebuild.hold_again = wrap(rebuild.hold_again, held_job)
    set_aside.resume = wrap(set_aside.resume, deferred)
    return
  end
  if rebuild.covers() and not is_call({ 'faults' }) then
    if not (progress.phase and is_call(WITHOUT_JOBS)) then call.refuse('REPAIRING ') end
    return guard_partition()
  end
  local sees_all = is_call(OVER_ALL_LANES) or string.find(ARGV[1], '^calls%.shards%.')
  if sees_all and rebuild.is_under_way() then call.refuse('REPAIRING ') end
  if next(closed) and is_call(REPORTS) then return show_closed_lanes(progress.held) end
  upkeep.carry_out = wrap(upkeep.carry_out, timer)
  returns.lose = wrap(returns.lose, end_of_lease('lose'))
  owners.dismiss = wrap(owners.dismiss, dead_owner)
  expiry.sweep = wrap_routine(expiry.sweep, 'the deleting of idle limiters')
  if next(closed) then elections.step = describe_closed_lanes(elections.step) end
  if is_call({ 'poll' }) then watch_poll() end
end

return watch
