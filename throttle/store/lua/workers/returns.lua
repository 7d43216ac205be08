-- Ends a lease whose job did not start, or must run again.
local backlog = require('queue.backlog')
local batch_leases = require('workers.batch_leases')
local call = require('base.call')
local checkpoints = require('workers.checkpoints')
local choosing = require('limits.choosing')
local counters = require('base.counters')
local deliveries = require('workers.deliveries')
local discards = require('queue.discards')
local failed = require('queue.failed')
local feedback = require('limits.feedback')
local jobs = require('queue.jobs')
local leases = require('workers.leases')
local messages = require('queue.messages')
local refunds = require('limits.refunds')
local returns = {}

-- What follows from each outcome: its permits are refunded, its job goes back, that counts as a delivery.
local EFFECTS = {
  unused = { is_unstarted = true, goes_back = true },
  revoked = { is_unstarted = true },
  expired = { is_unstarted = true },
  invalid = { is_unstarted = true },
  requeued = { is_unstarted = true },
  moved = { is_unstarted = true },
  rejected = { goes_back = true },
  deferred = { goes_back = true, is_delivery = true },
  returned = { goes_back = true, is_delivery = true },
  lost = {},
  ended = {},
}

-- A job goes back for what it could not spend in time: `costs`, by rule. It waits in its line for that much,
-- or it would start again at once, and in vain. Those of a batch are the whole's, see dispatch/batches.lua.
local function set_costs(job, costs, batch_size)
  if job.lane.batch then job.extra.asked = { costs = costs, jobs = batch_size } end
  if batch_size > 1 then return end
  for i, demand in ipairs(job.demands) do
    job.costs[i] = costs[demand.rule] or job.costs[i]
  end
  jobs.place(job, job.lane, job.line, job.costs)
end

-- `how` is an outcome's effects, and perhaps how long the job must `wait`.
local function bring_back(job, how, lease, pause)
  local extra = job.extra
  extra.refusable, extra.unique, extra.first_at, extra.origin = nil, nil, nil, nil
  if how.is_unstarted then
    extra.misses = (extra.misses or 0) + 1
  else
    extra.redelivered = true
  end
  -- A worker may die once for reasons of its own. If that repeats, one job of the batch may be to blame.
  if lease.batch_size and how.is_delivery and not pause and extra.returns then
    extra.batch_size = math.max(1, math.floor(lease.batch_size / 2))
  end
  if pause and pause.costs then set_costs(job, pause.costs, lease.batch_size or 1) end
  local has_advanced = not lease.is_rider and checkpoints.resume(job, pause)
  local is_counted = not has_advanced and (how.is_delivery or pause)
  local discard = is_counted and deliveries.note_return(job, lease, pause, how.is_delivery)
  if discard then return discards.add(job, discard) end
  if how.wait then
    job.since = call.now + how.wait
    job.position = job.since
  end
  -- A job that has had its turn lets other lines have theirs.
  backlog.insert(job, not (how.wait or has_advanced or lease.is_rider))
end

local function count(lease, job, outcome, how)
  if not lease.grant then
    if job and not how.goes_back then counters.count(job.demands, outcome) end
  elseif lease.waited then
    local charges = lease.grant.charges
    counters.count(charges, outcome)
    if lease.mark and how.is_unstarted then counters.started(charges, lease.waited, -1) end
  end
end

local function end_job(job, lease, outcome, how, pause)
  if not messages.survive(job) then
    if how.goes_back then counters.count(job.demands, 'lost') end
  elseif how.goes_back then
    return bring_back(job, how, lease, pause)
  elseif (outcome == 'revoked' or outcome == 'expired') and backlog.insert_standby(job, outcome) then
    return
  elseif outcome == 'lost' then
    failed.keep(job, { reason = outcome })
  end
  if lease.has_messages then messages.delete(job.id) end
end

-- Return the effects of a RetryAfter on a job. `refusal` is what feedback.refused has said of it.
local function effects_of(refusal, job, pause)
  local must_wait, is_delivery, pool_key = unpack(refusal, 1, 3)
  if pool_key then is_delivery = choosing.refused(job, pool_key, call.now + pause.duration, is_delivery) end
  local wait = must_wait and pause.duration > 0 and pause.duration or nil
  return { goes_back = true, is_delivery = is_delivery, wait = wait }
end

-- The rules hear of a batch's RetryAfter only once. So this returns the `refusal`, for its next job.
local function close(owner, token, lease, outcome, pause, refusal)
  local how, grant = EFFECTS[outcome], lease.grant
  local job = lease.job and jobs.unpack(lease.id, lease.job, lease.lane)
  count(lease, job, outcome, how)
  if grant and how.is_unstarted and not lease.is_rider then refunds.refund(grant) end
  leases.close(owner, token, lease)
  if how.goes_back and lease.discarded then discards.push(lease.discarded) end
  refusal = refusal or grant and pause and { feedback.refused(grant, pause) }
  if job and refusal and how.goes_back then how = effects_of(refusal, job, pause) end
  if job then end_job(job, lease, outcome, how, pause) end
  return refusal
end

-- The jobs of a batch go back in one call, or a claim in between would change their order.
local function close_all(owner, token, lease, outcome, pause)
  if not lease.others then return close(owner, token, lease, outcome, pause) end
  local refusal
  for _, part in ipairs(batch_leases.parts(lease, 1)) do
    refusal = close(owner, token, part, outcome, pause, refusal)
  end
end

-- `pause` is a RetryAfter, see feedback.refused. Return false if the lease had been lost.
function returns.release(owner, token, outcome, pause, strained)
  local lease, how = leases.read(owner, token), EFFECTS[outcome]
  if not lease then return false end
  if lease.waited and lease.grant and not lease.mark and not how.is_unstarted then leases.count_start(lease) end
  if strained and lease.grant and not pause then feedback.ended(lease.grant, false, strained) end
  close_all(owner, token, lease, outcome, pause)
  return true
end

-- A worker has given up a job, whose lease it is about to end.
function returns.keep_failed(owner, token, discard)
  local lease = leases.read(owner, token)
  if lease and lease.job then failed.keep(jobs.unpack(lease.id, lease.job, lease.lane), discard) end
end

-- End a lease whose owner no longer has it. The job may have started, so nothing is refunded.
function returns.lose(owner, token)
  local lease = leases.read(owner, token)
  close_all(owner, token, lease, lease.mark == 'final' and 'lost' or 'returned')
end

-- End the leases of an owner that are not among the `tokens` which it knows of.
function returns.lose_unknown(owner, tokens)
  local is_known = {}
  for _, token in ipairs(tokens) do
    is_known[token] = true
  end
  for _, token in ipairs(leases.tokens(owner)) do
    if not is_known[token] then returns.lose(owner, token) end
  end
end

-- A caller in `acquire` will not use what it was granted, if anything. Return whether it had a lease.
function returns.take_back(caller)
  if caller and returns.release(caller, leases.CALLERS_TOKEN, 'unused') then return true end
  if call.input.grant then refunds.refund((leases.find_grant())) end
  return false
end

return returns
