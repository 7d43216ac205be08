-- A count that resets on the clock. The state is what was `used` in the window that holds `at`.
local calendars = use('calendars')
local window = {}

local function current(limiter)
  local start, finish = calendars.window(limiter.limit.calendar)
  local state = limiter.state
  return state.at and state.at >= start and state.used or 0, start, finish
end

function window.size(limit)
  return limit.count
end

function window.wait(limiter, cost, saved)
  local used, _, finish = current(limiter)
  local fits = used + saved + cost <= limiter.limit.count + 1e-9
  return fits and now < finish - limiter.limit.margin and 0 or finish - now
end

function window.charge(limiter, cost)
  limiter.state.used, limiter.state.at = current(limiter) + cost, now
end

function window.adjust(limiter, change, at)
  local used, start = current(limiter)
  if change > 0 or at >= start then window.charge(limiter, math.max(change, -used)) end
end

function window.idle_at(limiter)
  local used, _, finish = current(limiter)
  return used > 0 and finish or now
end

return window
