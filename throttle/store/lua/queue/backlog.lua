-- Puts held jobs in and takes them out, keeping every index and count of them in step.
--
-- While a line's first job is due, the line is ready (in its lane's round robin), blocked or filling.
local blocked_lines = require('queue.blocked_lines')
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local depth = require('queue.depth')
local discards = require('queue.discards')
local filling = require('queue.filling')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local lookup = require('queue.lookup')
local notifier = require('queue.notifier')
local repeats = require('queue.repeats')
local reservations = require('limits.reservations')
local round_robin = require('queue.round_robin')
local signals = require('queue.signals')
local singletons = require('queue.singletons')
local sizes = require('limits.sizes')
local standbys = require('queue.standbys')
local timers = require('base.timers')
local upcoming = require('queue.upcoming')
local wakes = require('queue.wakes')
local weights = require('queue.weights')
local backlog = { oversized_key = call.prefix .. 'oversized' }
local now = call.now

-- What a job adds to the counts, timers and indexes, apart from its line.
local function index(job, sign)
  local lane, extra, is_added = job.lane, job.extra, sign > 0
  lanes.count(lane, sign)
  counters.count(job.demands, 'held', sign)
  if is_added then
    lookup.add(job)
  else
    lookup.remove(job)
  end
  if not extra.delayed then depth.count('waiting:', job.demands, lane.bounded, sign) end
  if lane.weighted then weights.count(job, round_robin.group_of(job.line), sign) end
  if not next(extra) then return end
  local set_timer = is_added and timers.set or timers.clear
  if extra.expires then set_timer('expiry', job.id, extra.expires) end
  if extra.delayed then
    set_timer('delay', job.id, job.since)
    upcoming.index(job, sign)
  end
  if extra.oversized then db.zset(backlog.oversized_key, job.id, is_added and call.integer(now)) end
  if extra.unique then repeats.index(job, sign) end
  if extra.singleton then singletons.index(job, sign) end
  if extra.sizes and is_added then sizes.apply(job) end
end

-- Have a line that has a due job looked at. If it is blocked, wake its set only if it `has_new_front`.
local function make_ready(lane, line, ticket, has_new_front, group_ticket)
  if lane.batch then filling.stop(lane, line) end
  local blocked_on = lane.keyed and blocked_lines.blocked_on(lane, line)
  if not blocked_on then
    round_robin.add(lane.turns, line, ticket, group_ticket)
  elseif has_new_front then
    blocked_lines.wake(lane, blocked_on)
  end
  wakes.lane(lane, has_new_front)
end

-- Hold a job. One that comes back `early` puts its line where it stood when the job first came.
function backlog.insert(job, early)
  local lane, extra = job.lane, job.extra
  extra.delayed = job.since > now or nil
  -- A job that waits for quiet keeps its position. Any other takes its own when it is due.
  if extra.delayed and not extra.unique then job.position = job.since end
  local due = (extra.oversized or extra.locked_out) and call.FOREVER or extra.delayed and job.since or job.position
  local head, is_new_lane = lines.head(lane, job.line), lane.held == 0
  local is_due = head and head <= now
  -- What was saved for the line's first job would block this one, which may go ahead of it.
  local goes_ahead = is_due and (due < head or early)
  if goes_ahead then reservations.cancel(jobs.weigh(lines.first(lane, job.line))) end
  index(job, 1)
  jobs.save(job, job.is_stored and job.packed or false)
  lines.add(job, due, head)
  if due <= now and (goes_ahead or not is_due or lane.batch and filling.add(job)) then
    make_ready(lane, job.line, early and tonumber(job.id, 16) or call.new_ticket(), goes_ahead or early)
  elseif is_new_lane then
    wakes.lane(lane) -- Its task spec may be out of date.
  end
  if extra.delayed or extra.expires then notifier.notify(lane.queue, math.min(due, extra.expires or due)) end
end

-- Take a job out of all but its line.
local function forget(job)
  jobs.delete(job)
  index(job, -1)
  local extra = job.extra
  if extra.oversized or extra.locked_out or job.turn then
    extra.oversized, extra.locked_out, job.turn, job.is_changed = nil, nil, nil, true
  end
end

-- Take a job out. Return whether its line still has one that is due.
local function take(job)
  forget(job)
  local head = lines.remove(job)
  if head and head <= now then return true end
  signals.after_last(jobs.weigh(job))
end

-- Take the first job of the lane's first line to start it, and send the line and its group to the back.
function backlog.pop(job)
  local lane = job.lane
  if lane.weighted then weights.charge(lane, round_robin.group_of(job.line)) end
  if take(job) then
    round_robin.rotate(lane.turns, job.line)
  else
    round_robin.remove(lane.turns, job.line, true)
  end
  if lane.keyed then blocked_lines.unblock(lane, job.line) end
end

-- Take out the jobs that start in a batch with their line's first, before `pop` takes that.
function backlog.take_behind(others)
  for i = 1, #others do
    forget(others[i])
  end
  if others[1] then lines.remove_behind(others) end
end

-- The line of this first job leaves the turns, to wait for more jobs until `ends`.
function backlog.begin_filling(job, room, ends)
  local lane = job.lane
  round_robin.remove(lane.turns, job.line)
  if lane.keyed then blocked_lines.unblock(lane, job.line) end
  reservations.cancel(job)
  filling.begin(lane, job.line, room, ends)
end

-- A line has waited for more jobs as long as it may. The timer may have outlasted its lane.
function backlog.end_filling(lane_id, line)
  local lane = lanes.get(lane_id)
  if lane and filling.stop(lane, line) then make_ready(lane, line, call.new_ticket()) end
end

-- Take out a job that will not start now, wherever it stands. Its line keeps its turn.
function backlog.remove(job)
  local lane = job.lane
  if take(job) then
    make_ready(lane, job.line, call.new_ticket(), true)
  else
    if lane.batch then filling.stop(lane, job.line) end
    round_robin.remove(lane.turns, job.line)
    if lane.keyed then blocked_lines.unblock(lane, job.line) end
    wakes.lane(lane, true)
  end
  reservations.cancel(jobs.weigh(job))
end

-- Move a due job forward to its position. Return whether it is its line's first.
local function move_up(job)
  local head = lines.head(job.lane, job.line) or call.damaged('a line is missing')
  if head <= now and job.position < head then reservations.cancel(jobs.weigh(lines.first(job.lane, job.line))) end
  lines.add(job, job.position, head, true)
  return job.position <= head
end

-- Return the tickets with which a job's line waits.
local function turn_of(job)
  local line, group
  if job.lane.keyed then
    line, group = blocked_lines.tickets(job.lane, job.line)
  end
  if not line then
    line, group = round_robin.tickets(job.lane.turns, job.line)
  end
  return line and { line = line, group = group }
end

-- If this leaves the line with nothing due, the new job keeps its turn for it. Otherwise a record that
-- changes more often than its turn comes would never run.
local function hold_instead(old, new)
  local turn = old.extra.delayed and old.turn or turn_of(old)
  backlog.remove(old)
  new.turn = (lines.head(old.lane, old.line) or call.FOREVER) > now and turn or nil
  backlog.insert(new)
end

local function overwrite(old, new)
  new.extra.delayed, new.turn = old.extra.delayed, old.turn
  index(old, -1)
  index(new, 1)
  jobs.save(new, old.packed)
  if new.extra.expires then notifier.notify(new.lane.queue, new.extra.expires) end
  if new.extra.delayed then return end
  local is_new_front = new.position < old.position and move_up(new)
  if is_new_front or cmsgpack.pack(new.costs) ~= cmsgpack.pack(old.costs) then
    make_ready(new.lane, new.line, call.new_ticket(), true)
  end
end

-- Let `new` stand for a held job of its line, with that one's id. It may be due later, and its position
-- may be earlier.
function backlog.replace(old, new)
  local group = old.lane.weighted and round_robin.group_of(old.line)
  if group then weights.count(new, group, 1) end -- A value with no job left would lose its share.
  new.id, new.extra.oversized, new.extra.locked_out = old.id, nil, nil
  if new.since ~= old.since or old.extra.oversized or old.extra.locked_out then
    hold_instead(old, new)
  else
    overwrite(old, new)
  end
  if group then weights.count(new, group, -1) end
end

local function successor_of(job, reason)
  local successor = standbys.successor(job, reason)
  if successor then counters.count(successor.demands, 'arrived', 1, 'extra_units_arrived') end
  return successor
end

function backlog.discard(job, discard)
  local successor = successor_of(job, discard.reason)
  if successor then
    backlog.replace(job, successor)
  else
    backlog.remove(job)
  end
  discards.add(job, discard)
end

-- A job that was claimed has ended for this reason, without starting. Hold and return its standby, if any.
function backlog.insert_standby(job, reason)
  local successor = successor_of(job, reason)
  if successor then backlog.insert(successor, true) end
  return successor
end

-- A delayed job is due. Its line may have had nothing else that was.
function backlog.promote(job)
  local turn = job.turn or {}
  upcoming.index(job, -1)
  job.extra.delayed, job.extra.refusable = nil, nil
  jobs.save(job, job.packed)
  depth.count('waiting:', job.demands, job.lane.bounded, 1)
  if job.extra.sizes then sizes.apply(job) end
  if job.extra.oversized then return end
  local is_first = move_up(job)
  make_ready(job.lane, job.line, turn.line or call.new_ticket(), is_first, turn.group)
end

-- An oversized job is too costly for now. Hold it behind its line until a limit changes, or until `time`.
function backlog.hold_oversized(job, time)
  backlog.remove(job)
  job.extra.oversized = true
  backlog.insert(job)
  if time < call.FOREVER then timers.set('oversized', call.integer(time), time) end
end

-- Hold a singleton behind its line while another job has its lock.
function backlog.lock_out(job)
  backlog.remove(job)
  job.extra.locked_out = true
  backlog.insert(job)
end

return backlog
