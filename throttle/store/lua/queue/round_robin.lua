-- Lines that take turns: `fair_by` groups by ticket, then each group's lines by ticket.
--
-- `turns` is {key, lane, grouped}. The sorted set `<key>` has the groups, if it is `grouped`, and
-- `<key>|<group>` has each one's lines.
local call = require('base.call')
local db = require('base.db')
local weights = require('queue.weights')
local round_robin = {}
local run, integer = redis.call, call.integer

function round_robin.group_of(line)
  return string.sub(line, 1, string.find(line, '|', 1, true) - 1)
end

local function lowest(key)
  local found = run('ZRANGE', key, '0', '0', 'WITHSCORES')
  return found[1], found[2]
end

local function move_forward(key, member, ticket)
  local old = run('ZSCORE', key, member)
  if not old or ticket < tonumber(old) then db.zset(key, member, integer(ticket), old) end
end

-- Return the first group's ticket, or nil if there are no lines.
function round_robin.first_ticket(turns)
  if turns.group == nil then
    local group, ticket = lowest(turns.key)
    if group and turns.lane.weighted then
      group, ticket = weights.first(turns, group)
    end
    turns.group, turns.score = group or false, ticket
  end
  return turns.score and tonumber(turns.score)
end

-- Return the first line and its ticket, or nil.
function round_robin.first(turns)
  local ticket, lane = turns.grouped and round_robin.first_ticket(turns), turns.lane
  if turns.grouped and not ticket then return nil end
  if not (lane.keyed or lane.fair) then return '|', ticket end -- It has only this one.
  local line, line_ticket = lowest(turns.key .. '|' .. (ticket and turns.group or ''))
  if ticket and not line then call.damaged('a group has lost its lines') end
  return line, tonumber(line_ticket)
end

-- Return a line's ticket, or nil if it is not here, and its group's if that has no other line.
function round_robin.tickets(turns, line)
  local group = round_robin.group_of(line)
  local ticket = run('ZSCORE', turns.key .. '|' .. group, line)
  local is_alone = ticket and turns.grouped and run('ZCARD', turns.key .. '|' .. group) == 1
  return tonumber(ticket), is_alone and tonumber(run('ZSCORE', turns.key, group)) or nil
end

-- Add a line, or move it forward. `lent` is an early ticket for its group.
function round_robin.add(turns, line, ticket, lent)
  local group = round_robin.group_of(line)
  move_forward(turns.key .. '|' .. group, line, ticket)
  if turns.grouped then move_forward(turns.key, group, lent or call.new_ticket()) end
  if turns.lane.weighted then weights.place(turns, group, true) end
  turns.group = nil
end

-- With `ends_turn`, the line's group goes to the back.
function round_robin.remove(turns, line, ends_turn)
  local group = round_robin.group_of(line)
  local lines = turns.key .. '|' .. group
  local old = run('ZSCORE', lines, line)
  if not old then return end
  db.zset(lines, line, false, old)
  if not turns.grouped then return end
  if run('EXISTS', lines) == 0 then
    db.zset(turns.key, group, false)
    if turns.lane.weighted then weights.remove(turns, group) end
  elseif ends_turn then
    db.zset(turns.key, group, integer(call.new_ticket()))
    if turns.lane.weighted then weights.place(turns, group) end
  end
  turns.group = nil
end

-- Send the first line and its group to the back.
function round_robin.rotate(turns, line)
  local lane, group, ticket = turns.lane, turns.group, integer(call.new_ticket())
  if lane.keyed then db.zset(turns.key .. '|' .. group, line, ticket) end
  db.zset(turns.key, group, ticket, turns.score)
  if lane.weighted then weights.place(turns, group) end
  if lane.fair then
    turns.group = nil
  else
    turns.score = ticket
  end
end

return round_robin
