-- A count that resets on the clock. The state is what was `used` in the window that holds `at`.
--
-- While another limit has another period, the state names that `calendar`, and `others` goes on
-- counting under those that it replaced. So a spent day is still spent when an override ends.
local calendars = require('limits.calendars')
local window = {}

local function current(limiter, count, calendar)
  local start, finish = calendars.window(calendar, limiter.now)
  return count.at and count.at >= start and count.used or 0, start, finish
end

local function each_count(limiter, visit)
  visit(limiter.state, limiter.limit.calendar)
  if limiter.state.others then
    for calendar, count in pairs(limiter.state.others) do
      visit(count, calendar)
    end
  end
end

function window.size(limit)
  return limit.count
end

function window.resize(limiter)
  local state, declared, calendar = limiter.state, limiter.rule.declared.calendar, limiter.limit.calendar
  local before = state.calendar or declared
  if before == calendar then return false end
  local others = state.others or {}
  others[before] = { used = state.used, at = state.at }
  local count = others[calendar] or others[before]
  state.used, state.at, others[calendar] = count.used, count.at, nil
  for name, other in pairs(others) do
    if name ~= declared and current(limiter, other, name) == 0 then others[name] = nil end
  end
  state.calendar, state.others = calendar ~= declared and calendar or nil, next(others) and others
  return state.at ~= nil
end

function window.wait(limiter, cost, saved)
  local used, _, finish = current(limiter, limiter.state, limiter.limit.calendar)
  local fits = used + saved + cost <= limiter.limit.count + 1e-9
  return fits and limiter.now < finish - limiter.limit.margin and 0 or finish - limiter.now
end

function window.can_defer(limiter, _, wait, delay)
  local _, _, finish = current(limiter, limiter.state, limiter.limit.calendar)
  return wait == 0 and limiter.now + delay < finish - limiter.limit.margin
end

function window.adjust(limiter, change, time)
  each_count(limiter, function(count, calendar)
    local used, start = current(limiter, count, calendar)
    if change > 0 or time >= start then
      count.used, count.at = math.max(0, used + change), limiter.now
    end
  end)
end

function window.charge(limiter, cost)
  window.adjust(limiter, cost, limiter.now)
  return 0
end

function window.spends(limiter)
  return { limiter.state.at and { time = limiter.state.at, cost = limiter.state.used } or nil }
end

function window.inherit(limiter, spends)
  local start = calendars.window(limiter.limit.calendar, limiter.now)
  for _, spend in ipairs(spends) do
    if spend.time >= start then window.charge(limiter, spend.cost) end
  end
end

function window.idle_at(limiter)
  local latest = limiter.now
  each_count(limiter, function(count, calendar)
    local used, _, finish = current(limiter, count, calendar)
    if used > 0 then latest = math.max(latest, finish) end
  end)
  return latest
end

return window
