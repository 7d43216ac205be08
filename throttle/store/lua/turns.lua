-- Lines that take turns: `fair_by` groups by ticket, then each group's lines by ticket.
-- Turns are {key, grouped}. If they are not grouped, they need no sorted set of groups.
-- A line's name is its group and then its keys, each followed by a bar.
local turns = {}

local function group_of(line)
  return string.sub(line, 1, string.find(line, '|', 1, true) - 1)
end

local function lowest(key)
  local found = run('ZRANGE', key, '0', '0', 'WITHSCORES')
  return found[1], tonumber(found[2])
end

-- Return the first group's ticket, or nil if there are no lines.
function turns.rank(self)
  if self.group == nil then
    local group, ticket = lowest(self.key)
    self.group, self.ticket = group or false, ticket
  end
  return self.ticket
end

-- Return the first line and its ticket, or nil.
function turns.first(self)
  if not self.grouped then return lowest(self.key .. '|') end
  if turns.rank(self) then return lowest(self.key .. '|' .. self.group) end
end

-- Add a line, or move it forward. `lent` is an early ticket for its group.
function turns.add(self, line, ticket, lent)
  local group = group_of(line)
  run('ZADD', self.key .. '|' .. group, 'LT', integer(ticket), line)
  if self.grouped then run('ZADD', self.key, 'LT', integer(lent or new_ticket()), group) end
  self.group = nil
end

function turns.remove(self, line, end_turn)
  local group = group_of(line)
  local lines = self.key .. '|' .. group
  if run('ZREM', lines, line) == 0 or not self.grouped then return end
  if run('EXISTS', lines) == 0 then
    run('ZREM', self.key, group)
  elseif end_turn then
    run('ZADD', self.key, integer(new_ticket()), group)
  end
  self.group = nil
end

-- Send a line and its group to the back.
function turns.rotate(self, line)
  local group, ticket = group_of(line), integer(new_ticket())
  run('ZADD', self.key .. '|' .. group, ticket, line)
  run('ZADD', self.key, ticket, group)
  self.group = nil
end

return turns
