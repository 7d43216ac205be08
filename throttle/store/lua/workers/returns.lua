-- Ends a lease whose job did not start, or must run again.
local backlog = require('queue.backlog')
local call = require('base.call')
local checkpoints = require('workers.checkpoints')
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

-- `how` is an outcome's effects, and perhaps how long the job must `wait`.
local function bring_back(job, how, lease, pause)
  local extra = job.extra
  extra.refusable, extra.unique, extra.first_at, extra.origin = nil, nil, nil, nil
  if how.is_unstarted then
    extra.misses = (extra.misses or 0) + 1
  else
    extra.redelivered = true
  end
  local has_advanced = checkpoints.resume(job, pause)
  local is_counted = not has_advanced and (how.is_delivery or pause)
  local discard = is_counted and deliveries.note_return(job, lease, pause, how.is_delivery)
  if discard then return discards.add(job, discard) end
  if how.wait then
    job.since = call.now + how.wait
    job.position = job.since
  end
  backlog.insert(job, not (how.wait or has_advanced)) -- A job that has had its turn lets other lines have theirs.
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

local function close(owner, token, lease, outcome, pause)
  local how, grant = EFFECTS[outcome], lease.grant
  local job = lease.job and jobs.unpack(lease.id, lease.job, lease.lane)
  count(lease, job, outcome, how)
  if grant and how.is_unstarted then refunds.refund(grant) end
  leases.close(owner, token, lease)
  if how.goes_back and lease.discarded then discards.push(lease.discarded) end
  if grant and pause then
    local must_wait, is_delivery = feedback.refused(grant, pause)
    local wait = must_wait and pause.duration > 0 and pause.duration or nil
    how = { goes_back = how.goes_back, is_delivery = is_delivery, wait = wait }
  end
  if not job then return end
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

-- `pause` is a RetryAfter, see feedback.refused. Return false if the lease had been lost.
function returns.release(owner, token, outcome, pause, strained)
  local lease, how = leases.read(owner, token), EFFECTS[outcome]
  if not lease then return false end
  if lease.waited and lease.grant and not lease.mark and not how.is_unstarted then
    counters.started(lease.grant.charges, lease.waited, 1)
  end
  if strained and lease.grant and not pause then feedback.ended(lease.grant, false, strained) end
  close(owner, token, lease, outcome, pause)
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
  close(owner, token, lease, lease.mark == 'final' and 'lost' or 'returned')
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
