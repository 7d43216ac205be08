-- A line that is blocked on one key waits in that limiter's blocked set, out of the others' way.
-- Only the first line of a set is woken. When that has started, it wakes the next.
--
-- `blocked_lines:<lane>|<limiter>` is a blocked set, and `wakes:<lane>` says when to wake each one.
-- `blocks:<lane>` has, for a blocked line, its set (`blocked_on`), since when its first job has been
-- blocked (`blocked_at`), the `first_ticket` that it took on becoming the first there, and the `ticket`
-- that it keeps once another job has beaten it. Under a space and a set's name, it has the other
-- limiters that all of that set's lines share.
local call = require('base.call')
local db = require('base.db')
local lanes = require('queue.lanes')
local round_robin = require('queue.round_robin')
local blocked_lines = {}
local run, now, prefix = redis.call, call.now, call.prefix

local MOST_WOKEN = 50
local SOON = 20000

local function set_of(lane, name)
  return { key = prefix .. 'blocked_lines:' .. lane.id .. '|' .. name, lane = lane, grouped = lane.fair }
end

local function timers_of(lane)
  return prefix .. 'wakes:' .. lane.id
end

local function blocks_of(lane)
  return prefix .. 'blocks:' .. lane.id
end

local function read(lane, field)
  local packed = run('HGET', blocks_of(lane), field)
  return packed and cmsgpack.unpack(packed), packed
end

local function wake_by(lane, name, time)
  local old = run('ZSCORE', timers_of(lane), name)
  if not old or time < tonumber(old) then db.zset(timers_of(lane), name, call.integer(time), old) end
end

-- Return the limiter that a line is blocked on, or false.
function blocked_lines.blocked_on(lane, line)
  local block = read(lane, line)
  return block and block.blocked_on
end

-- As `round_robin.tickets`, for a line that is blocked.
function blocked_lines.tickets(lane, line)
  local name = blocked_lines.blocked_on(lane, line)
  if name then return round_robin.tickets(set_of(lane, name), line) end
end

-- Return whether a lane has a blocked set that waits for this limiter.
function blocked_lines.waits_for(lane_id, name)
  return run('ZSCORE', prefix .. 'wakes:' .. lane_id, name) and true
end

-- Make a set's first line ready. It keeps its place in the set.
function blocked_lines.wake(lane, name)
  db.zset(timers_of(lane), name, false)
  local line, ticket = round_robin.first(set_of(lane, name))
  if line then
    local block = read(lane, line) or call.damaged('a blocked line has lost its place')
    round_robin.add(lane.turns, line, ticket, block.ticket)
  end
  return line
end

-- Wake the sets that are due by `time`, and while `lane.sweep` is a cursor, some of the others.
function blocked_lines.wake_due(lane, time)
  local due = run('ZRANGE', timers_of(lane), '-inf', call.integer(time), 'BYSCORE', 'LIMIT', '0', MOST_WOKEN)
  for _, name in ipairs(due) do
    if not blocked_lines.wake(lane, name) then call.damaged('a blocked set is missing') end
  end
  if lane.sweep and #due < MOST_WOKEN then
    local page = run('ZSCAN', timers_of(lane), lane.sweep, 'COUNT', MOST_WOKEN)
    for i = 1, #page[2], 2 do
      blocked_lines.wake(lane, page[2][i])
    end
    lanes.set(lane, 'sweep', page[1] ~= '0' and page[1])
  end
end

-- Return when the next set is due, leaving out the one named `but`.
function blocked_lines.next_wake(lane, but)
  if lane.sweep then return now end
  local first = run('ZRANGE', timers_of(lane), '0', but and '1' or '0', 'WITHSCORES')
  return tonumber(first[first[1] == but and 4 or 2])
end

-- Take a line out of a set. Return the limiters that the lines left there share, or nil.
local function leave(lane, line, name)
  local left = set_of(lane, name)
  round_robin.remove(left, line, true)
  if round_robin.first(left) then return read(lane, ' ' .. name) or {} end
  db.hset(blocks_of(lane), ' ' .. name, false)
  db.zset(timers_of(lane), name, false)
end

-- The line is no longer blocked, or has nothing due. The next one in its set may go too.
function blocked_lines.unblock(lane, line)
  local block, packed = read(lane, line)
  if not block then return end
  db.hset(blocks_of(lane), line, false, packed)
  if leave(lane, line, block.blocked_on) then blocked_lines.wake(lane, block.blocked_on) end
end

local function move(lane, job, ticket, block, blocker)
  local name = blocker.limiter.id
  local shared = block.blocked_on and leave(lane, job.line, block.blocked_on)
  if shared and shared[name] then
    -- The same key blocks those behind it. Waking them now would shuttle every line between two
    -- sets. The wait is bounded because a release or a refund wakes only the new set.
    local wait = blocker.limiter.algorithm.holds_permits and SOON or math.min(blocker.wake - now, call.SECOND)
    wake_by(lane, block.blocked_on, now + wait)
  elseif shared then
    blocked_lines.wake(lane, block.blocked_on)
  end
  block.blocked_on, block.first_ticket = name, nil
  round_robin.add(set_of(lane, name), job.line, ticket, block.ticket or job.turn and job.turn.group)
  local before, packed = read(lane, ' ' .. name)
  local after = {}
  for _, need in ipairs(job.needs) do
    local id = need.limiter.id
    if id ~= name and need.limiter.key ~= call.ALL and (not before or before[id]) then after[id] = true end
  end
  db.hset(blocks_of(lane), ' ' .. name, cmsgpack.pack(after), packed)
end

-- Move a job's line to a blocked set. Return whether it is the first there, its ticket if another
-- job has beaten it to the limiter, and whether it has only now been given that.
function blocked_lines.block(lane, job, ticket, blocker)
  local name = blocker.limiter.id
  local block, packed = read(lane, job.line)
  block = block or { blocked_at = now }
  -- A beaten job takes its early ticket away, or its group would spend it.
  round_robin.remove(lane.turns, job.line, block.ticket)
  if block.blocked_on ~= name then move(lane, job, ticket, block, blocker) end
  wake_by(lane, name, blocker.wake)
  local set = set_of(lane, name)
  local is_first, had_ticket = round_robin.first(set) == job.line, block.ticket
  if is_first then block.first_ticket = block.first_ticket or call.new_ticket() end
  -- Without a ticket to keep, it would lose every race. A `fair_by` value keeps the one with which
  -- it has waited in the set, and so has a turn of its own against other tasks.
  if is_first and (blocker.limiter.state.charged_at or 0) > block.blocked_at then
    block.ticket = block.ticket or lane.fair and round_robin.first_ticket(set) or block.first_ticket
  end
  db.hset(blocks_of(lane), job.line, cmsgpack.pack(block), packed)
  return is_first, is_first and block.ticket, block.ticket ~= had_ticket
end

return blocked_lines
