-- Starts are summed in parts of a fortieth of the period, and a part counts until its last start
-- has left the window. That is never over the limit, and at most 2.5% under it.
-- The state's `parts` are {first start, last start, cost}, the oldest first.
local window = {}
local PARTS = 40
local FIRST, LAST, COST = 1, 2, 3

local function length(limiter)
  return limiter.limit.period + limiter.limit.margin
end

-- How long a start is remembered: for any longer period that may come back into force. The state's
-- `longest` is the longest `period` that a start was charged under, until that start's window `ends`.
function window.memory(limiter)
  local longest = limiter.state.longest
  local earlier = longest and longest.ends > limiter.now and longest.period or 0
  local period = math.max(limiter.limit.period, limiter.standing.period, limiter.rule.declared.period, earlier)
  return period + limiter.limit.margin
end

-- Call this for each start.
function window.note_period(limiter, time)
  local period = limiter.limit.period
  if period > limiter.rule.declared.period and length(limiter) >= window.memory(limiter) then
    limiter.state.longest = { period = period, ends = time + length(limiter) }
  end
end

local function live_parts(limiter)
  local parts, oldest = limiter.state.parts or {}, limiter.now - window.memory(limiter)
  while parts[1] and parts[1][LAST] <= oldest do
    table.remove(parts, 1)
  end
  return parts
end

-- Parts that only the longer period still needs are merged to its width.
local function merge_old(limiter, parts)
  local width, oldest = window.memory(limiter) / PARTS, limiter.now - length(limiter)
  for i = #parts, 2, -1 do
    local earlier, later = parts[i - 1], parts[i]
    if later[LAST] <= oldest and later[LAST] - earlier[FIRST] < width then
      earlier[LAST], earlier[COST] = later[LAST], earlier[COST] + later[COST]
      table.remove(parts, i)
    end
  end
end

function window.size(limit)
  return limit.count
end

function window.wait(limiter, cost, saved)
  local parts, room = live_parts(limiter), limiter.limit.count + 1e-9 - cost - saved
  if room < 0 then return length(limiter) end
  for i = #parts, 1, -1 do
    room = room - parts[i][COST]
    if room < 0 then return math.max(0, parts[i][LAST] + length(limiter) - limiter.now) end
  end
  return 0
end

function window.can_defer(_, _, wait)
  return wait == 0
end

function window.charge(limiter, cost, _, time)
  local parts = live_parts(limiter)
  if window.memory(limiter) > length(limiter) then merge_old(limiter, parts) end
  local last = parts[#parts]
  if last and time - last[FIRST] < limiter.limit.period / (limiter.parts or PARTS) then
    last[LAST], last[COST] = math.max(time, last[LAST]), last[COST] + cost
  else
    parts[#parts + 1] = { time, time, cost }
  end
  limiter.state.parts = parts
  window.note_period(limiter, time)
  return 0
end

function window.adjust(limiter, change, time)
  for _, part in ipairs(live_parts(limiter)) do
    if part[FIRST] <= time and time <= part[LAST] and (change < 0 or part[LAST] + length(limiter) > limiter.now) then
      part[COST] = math.max(0, part[COST] + change)
      return
    end
  end
  if change > 0 then window.charge(limiter, change, nil, limiter.now) end
end

function window.spends(limiter)
  local spends = {}
  for i, part in ipairs(limiter.state.parts or {}) do
    spends[i] = { time = part[LAST], cost = part[COST] }
  end
  return spends
end

function window.inherit(limiter, spends)
  for _, spend in ipairs(spends) do
    limiter.algorithm.charge(limiter, spend.cost, nil, spend.time)
  end
end

function window.idle_at(limiter)
  local parts = live_parts(limiter)
  return parts[1] and parts[#parts][LAST] + window.memory(limiter) or limiter.now
end

return window
