-- What can happen to permits after they are granted. A receipt is {time, charges}, and a charge
-- is {rule name, key, cost, the algorithm's mark}.
local limiters, rules = use('limiters'), use('rules')
local receipts = {}

-- Visit the charges to the named rules, or all. `current` is false if the limiter has started
-- afresh since.
local function each(receipt, names, visit)
  local wanted = {}
  for _, name in ipairs(names or {}) do wanted[name] = true end
  for _, charge in ipairs(receipt[2]) do
    if (not names or wanted[charge[1]]) and rules.get(charge[1]).declared then
      local limiter = limiters.get(charge[1], charge[2])
      visit(limiter, charge, limiter.state.born <= receipt[1])
    end
  end
end

local function adjust(limiter, charge, current, at, cost)
  local change = cost - charge[3]
  charge[3] = cost
  if change == 0 or (not current and (change < 0 or limiter.algorithm.finish)) then return end
  limiter.algorithm.adjust(limiter, change, at, charge[4] or 0)
  limiters.touch(limiter)
  if change < 0 then limiters.wake(limiter) end
end

-- Replace the cost charged to one rule. Return whether the receipt has that rule.
function receipts.settle(receipt, name, cost)
  local found = false
  each(receipt, {name}, function(limiter, charge, current)
    found = true
    adjust(limiter, charge, current, receipt[1], cost)
  end)
  return found
end

-- The job did not start after all.
function receipts.refund(receipt)
  each(receipt, nil, function(limiter, charge, current)
    local most = current and limiter.algorithm.refundable
    adjust(limiter, charge, current, receipt[1], most and math.max(0, charge[3] - most(limiter, charge[4])) or 0)
  end)
end

-- The job has ended: give back what it held of rules that have no period.
function receipts.finish(receipt)
  for _, charge in ipairs(receipt[2]) do
    local declared = rules.get(charge[1]).declared
    if declared and declared.period == 0 then
      local limiter = limiters.get(charge[1], charge[2])
      if limiter.state.born <= receipt[1] then
        limiter.algorithm.finish(limiter, charge[3])
        limiters.touch(limiter)
        limiters.wake(limiter)
      end
    end
  end
end

-- The downstream said stop. Return whether any limiter was paused.
function receipts.pause(receipt, names, duration)
  local found = false
  each(receipt, names, function(limiter, charge)
    found = true
    use('pauses').extend(limiter.scope, limiter.key, now + duration)
    if limiter.algorithm.drain then
      limiter.algorithm.drain(limiter, charge[3], now + duration)
      limiters.touch(limiter)
    end
  end)
  return found
end

return receipts
