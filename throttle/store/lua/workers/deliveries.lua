-- Counts a job's returns, and says when it has come back too often or for too long. In its `extra`:
--
-- returns         how many have counted as deliveries
-- first_return    when it first came back
-- most_returns    the `max_deliveries` of its latest RetryAfter
-- give_up_after   that of the latest RetryAfter that had one. It replaces `throttle_max_deliveries`.
local call = require('base.call')
local hiding = require('limits.hiding')
local deliveries = {}

-- Return the setting that a job has gone past, and its value.
local function exceeded(extra, is_delivery, default)
  local most = extra.most_returns or not extra.give_up_after and default
  if is_delivery and most and extra.returns > most then
    return extra.most_returns and 'max_deliveries' or 'throttle_max_deliveries', most
  end
  if extra.give_up_after and call.now - extra.first_return >= extra.give_up_after then
    return 'give_up_after', extra.give_up_after
  end
end

-- Return the {rule, key} of the charges that a RetryAfter names, or of all, as a message may have them.
local function limiters_of(charges, names)
  local is_named, found = {}, {}
  for _, name in ipairs(names or {}) do
    is_named[name] = true
  end
  for _, charge in ipairs(charges) do
    if not next(is_named) or is_named[charge.rule] then
      found[#found + 1] = { charge.rule, hiding.shown(charge.rule, charge.key) }
    end
  end
  return found
end

-- A job comes back after a RetryAfter, which is its `pause`, or from a lost worker. Return its discard if it
-- must be given up.
function deliveries.note_return(job, lease, pause, is_delivery)
  local extra = job.extra
  extra.first_return = extra.first_return or call.now
  if is_delivery then extra.returns = (extra.returns or 0) + 1 end
  if pause then
    extra.most_returns = pause.most_returns
    extra.give_up_after = pause.give_up_after or extra.give_up_after
  end
  local setting, most = exceeded(extra, is_delivery, lease.most_returns or call.input.most_returns)
  if not setting then return nil end
  return {
    reason = 'exhausted',
    setting = setting,
    most = most,
    returns = math.max(extra.returns or 0, 1),
    limiters = limiters_of(lease.grant and lease.grant.charges or job.demands, pause and pause.rules),
    cause = pause and (pause.cause or 'RetryAfter'),
  }
end

return deliveries
