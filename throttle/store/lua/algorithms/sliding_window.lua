-- Starts are summed in parts of a fortieth of the period, and a part counts until its last start
-- has left the window. That is never over the limit, and at most 2.5% under it.
-- The state's `parts` are {first start, last start, cost}, the oldest first.
local window = {}
local PARTS = 40

local function length(limiter)
  return limiter.limit.period + limiter.limit.margin
end

local function live_parts(limiter)
  local parts = limiter.state.parts or {}
  while parts[1] and parts[1][2] + length(limiter) <= now do table.remove(parts, 1) end
  return parts
end

function window.size(limit)
  return limit.count
end

function window.wait(limiter, cost, saved)
  local parts, room = live_parts(limiter), limiter.limit.count + 1e-9 - cost - saved
  if room < 0 then return length(limiter) end
  for i = #parts, 1, -1 do
    room = room - parts[i][3]
    if room < 0 then return parts[i][2] + length(limiter) - now end
  end
  return 0
end

function window.charge(limiter, cost)
  local parts = live_parts(limiter)
  local last = parts[#parts]
  if last and now - last[1] < limiter.limit.period / PARTS then
    last[2], last[3] = now, last[3] + cost
  else
    parts[#parts + 1] = {now, now, cost}
  end
  limiter.state.parts = parts
end

function window.adjust(limiter, change, at)
  for _, part in ipairs(live_parts(limiter)) do
    if part[1] <= at and at <= part[2] then
      part[3] = math.max(0, part[3] + change)
      return
    end
  end
  if change > 0 then window.charge(limiter, change) end
end

function window.idle_at(limiter)
  local parts = live_parts(limiter)
  return parts[1] and parts[#parts][2] + length(limiter) or now
end

return window
