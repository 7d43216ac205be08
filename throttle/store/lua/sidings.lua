-- A line that is blocked on one key waits in that limiter's siding, out of the others' way.
--
-- `recalls:<lane>` says when to look at each siding again. `places:<lane>` has, for a parked line,
-- its `siding`, when its first job was `parked_at` and the `ticket` that it drew on being beaten;
-- and, under a space and a siding's name, the limiters that all of that siding's lines share.
local turns = use('turns')
local sidings = {}

local MOST_RECALLS = 50
local SOON = 20000

local function siding(lane, name)
  return {key = prefix .. 'siding:' .. lane.id .. '|' .. name, grouped = lane.fair}
end

local function recalls(lane)
  return prefix .. 'recalls:' .. lane.id
end

local function read(lane, field)
  local packed = lane.keyed and run('HGET', lane.places, field)
  return packed and cmsgpack.unpack(packed)
end

function sidings.is_parked(lane, line)
  return lane.keyed and run('HEXISTS', lane.places, line) == 1
end

-- Put a siding's first line in the turns. It keeps its place in the siding.
function sidings.recall(lane, name)
  run('ZREM', recalls(lane), name)
  local line, ticket = turns.first(siding(lane, name))
  if line then turns.add(lane.turns, line, ticket, read(lane, line).ticket) end
end

-- Have all of a lane's sidings recalled, a few in each claim.
function sidings.sweep(lane)
  if lane.keyed then
    lane.sweep = '0'
    run('HSET', lane.key, 'sweep', lane.sweep)
  end
end

function sidings.recall_due(lane)
  if not lane.keyed then return end
  local due = run('ZRANGE', recalls(lane), '-inf', now, 'BYSCORE', 'LIMIT', '0', MOST_RECALLS)
  for _, name in ipairs(due) do sidings.recall(lane, name) end
  if lane.sweep and #due < MOST_RECALLS then
    local page = run('ZSCAN', recalls(lane), lane.sweep, 'COUNT', MOST_RECALLS)
    for i = 1, #page[2], 2 do sidings.recall(lane, page[2][i]) end
    lane.sweep = page[1] ~= '0' and page[1]
    if lane.sweep then run('HSET', lane.key, 'sweep', lane.sweep) else run('HDEL', lane.key, 'sweep') end
  end
end

function sidings.next_recall(lane)
  if lane.sweep then return now end
  return lane.keyed and tonumber(run('ZRANGE', recalls(lane), '0', '0', 'WITHSCORES')[2]) or FOREVER
end

-- Take a line out of a siding. Return the limiters that the lines left there share, or nil.
local function leave(lane, line, name)
  local left = siding(lane, name)
  turns.remove(left, line, true)
  if turns.first(left) then return read(lane, ' ' .. name) end
  run('HDEL', lane.places, ' ' .. name)
  run('ZREM', recalls(lane), name)
end

-- The line is no longer blocked, or has nothing due. The next one in its siding may go too.
function sidings.unpark(lane, line)
  local place = read(lane, line)
  if not place then return end
  run('HDEL', lane.places, line)
  if leave(lane, line, place.siding) then sidings.recall(lane, place.siding) end
end

-- The line has a new first job, which may not be blocked. Return whether the line is parked.
function sidings.recheck(lane, line)
  local place = read(lane, line)
  if place then sidings.recall(lane, place.siding) end
  return place
end

local function move(lane, job, ticket, place, blocker)
  local name = blocker.limiter.id
  local shared = place.siding and leave(lane, job.line, place.siding)
  if shared and shared[name] then
    -- The same key blocks those behind it. Recalling them now would shuttle every line between two
    -- sidings. The wait is bounded because a release or a refund wakes only the new siding.
    local wait = blocker.limiter.algorithm.finish and SOON or math.min(blocker.due - now, SECOND)
    run('ZADD', recalls(lane), 'LT', now + wait, place.siding)
  elseif shared then
    sidings.recall(lane, place.siding)
  end
  place.siding = name
  turns.add(siding(lane, name), job.line, ticket, place.ticket)
  local before, after = read(lane, ' ' .. name), {}
  for _, need in ipairs(job.needs) do
    local id = need.limiter.id
    if id ~= name and need.limiter.key ~= ALL and (not before or before[id]) then after[id] = true end
  end
  run('HSET', lane.places, ' ' .. name, cmsgpack.pack(after))
end

-- Move a blocked job's line aside. Return whether it is the first in its siding.
function sidings.park(lane, job, ticket, blocker)
  local name = blocker.limiter.id
  local place = read(lane, job.line) or {parked_at = now}
  -- A beaten job takes its early ticket away, or its group would spend it.
  turns.remove(lane.turns, job.line, place.ticket)
  if place.siding ~= name then move(lane, job, ticket, place, blocker) end
  run('ZADD', recalls(lane), 'LT', blocker.due, name)
  local is_first = turns.first(siding(lane, name)) == job.line
  -- Another job has beaten it to the limiter. Without a ticket to keep, it loses every race.
  if is_first and (blocker.limiter.state.charged_at or 0) > place.parked_at then
    place.ticket = place.ticket or new_ticket()
  end
  run('HSET', lane.places, job.line, cmsgpack.pack(place))
  return is_first
end

return sidings
