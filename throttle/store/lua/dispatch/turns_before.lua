-- Gives a line the turn that it had before a rebuild, from the keys that rebuild.lua has kept under `before:`.
-- A line that was blocked becomes ready, and the scheduler blocks it again in that order.
local call = require('base.call')
local db = require('base.db')
local round_robin = require('queue.round_robin')
local turns_before = {}
local run, before = redis.call, call.prefix .. 'before:'

-- Return the tickets of a line and of its group, as far as they are known.
local function tickets(lane, line)
  local group, ready = round_robin.group_of(line), before .. 'turns:' .. lane.id
  local ticket, group_ticket = run('ZSCORE', ready .. '|' .. group, line), run('ZSCORE', ready, group)
  local packed = run('HGET', before .. 'blocks:' .. lane.id, line)
  if packed then
    local block = cmsgpack.unpack(packed)
    local blocked = before .. 'blocked_lines:' .. lane.id .. '|' .. block.blocked_on
    ticket = ticket or run('ZSCORE', blocked .. '|' .. group, line)
    group_ticket = group_ticket or block.ticket or run('ZSCORE', blocked, group) or block.first_ticket
  end
  return tonumber(ticket), tonumber(group_ticket)
end

-- Call this once the job is held again. If its line's turn is lost, the oldest job's line goes first.
function turns_before.restore_turn(job)
  if job.extra.delayed then return end
  local ticket, group_ticket = tickets(job.lane, job.line)
  ticket = ticket or tonumber(job.id, 16)
  group_ticket = group_ticket or ticket
  call.meta.ticket = math.max(call.meta.ticket, ticket, group_ticket)
  round_robin.add(job.lane.turns, job.line, ticket, group_ticket)
end

-- Call this before the job is held again. It brings back the virtual times of queue/weights.lua.
function turns_before.restore_share(job)
  local lane, field = job.lane, 'weight|' .. round_robin.group_of(job.line)
  if not lane.weighted or run('HEXISTS', lane.key, field) == 1 then return end
  local virtual, packed = unpack(run('HMGET', before .. 'lane:' .. lane.id, 'virtual', field))
  if virtual then db.hset(lane.key, 'virtual', virtual) end
  if packed then
    local share = cmsgpack.unpack(packed)
    share.jobs = 0
    db.hset(lane.key, field, cmsgpack.pack(share), false)
  end
end

return turns_before
