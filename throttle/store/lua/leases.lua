-- A lease is what a holder has taken from the store: a job with its permits, an ending, or the
-- Concurrency permits of a caller. `leases:<holder>` has each under a token that is never reused,
-- so a stale holder can release nothing. The field `!<token>` marks a job that has started.
--
-- A lease has a `receipt` if it has permits. With a job, it has how long that `waited`, and the
-- `job` with its `id`, `lane` and `most_returns`. Or it has just an `ending`.
local receipts, stats = use('receipts'), use('stats')
local leases = {}

-- What follows from each way in which a lease can end. Any other outcome is only counted.
local PLAIN = {}
local OUTCOMES = {
  unused = {unstarted = true, back = true},
  revoked = {unstarted = true},
  expired = {unstarted = true},
  invalid = {unstarted = true},
  requeued = {unstarted = true},
  rejected = {back = true},
  deferred = {back = true, counted = true},
  returned = {back = true, counted = true},
}

function leases.key(holder)
  return prefix .. 'leases:' .. holder
end

function leases.write(holder, token, lease)
  run('HSET', leases.key(holder), token, cmsgpack.pack(lease.receipt or false, lease.waited or false,
    lease.job, lease.id, lease.lane, lease.most_returns, lease.ending))
end

function leases.grant(holder, token, lease)
  if lease.receipt then stats.count(lease.receipt[2], 'running') end
  leases.write(holder, token, lease)
end

function leases.for_job(job, receipt)
  return {
    receipt = receipt, id = job.id, job = job.packed or use('jobs').pack(job), lane = job.lane.text,
    waited = now - job.since, most_returns = input.most_returns,
  }
end

-- Return a lease or nil, and its mark: 'final' if its job must not run again, else 'late'.
-- A `brief` one has only `receipt` and `waited`, which is all that most releases need.
function leases.read(holder, token, brief)
  local found = run('HMGET', leases.key(holder), token, '!' .. token)
  if not found[1] then return end
  local _, receipt, waited, job, id, lane, most_returns, ending = cmsgpack.unpack_limit(found[1], brief and 2 or 7)
  if brief then return {receipt = receipt, waited = waited}, found[2] end
  return {
    receipt = receipt, waited = waited, job = job, id = id, lane = lane, most_returns = most_returns, ending = ending,
  }, found[2]
end

function leases.tokens(holder)
  local tokens = {}
  for _, field in ipairs(run('HKEYS', leases.key(holder))) do
    if string.sub(field, 1, 1) ~= '!' then tokens[#tokens + 1] = field end
  end
  return tokens
end

-- Return false if the lease has been lost.
function leases.start(holder, token, mark)
  local lease, marked = leases.read(holder, token, true)
  if not lease then return false end
  if not marked then stats.started(lease.receipt[2], lease.waited) end
  run('HSET', leases.key(holder), '!' .. token, mark)
  return true
end

local function bring_back(lease, effect, wait)
  local job = use('jobs').unpack(lease.id, lease.job, lease.lane)
  local extra = job.extra
  extra.refusable = nil
  if effect.unstarted then extra.misses = (extra.misses or 0) + 1 else extra.redelivered = true end
  if effect.counted then extra.returns = (extra.returns or 0) + 1 end
  if effect.counted and extra.returns > lease.most_returns then
    use('endings').add(job, {reason = 'exhausted', most = lease.most_returns})
  else
    job.since = wait and now + wait or job.since
    use('backlog').insert(job, true)
  end
end

local function close(holder, token, lease, outcome, pause)
  local effect, receipt, wait = OUTCOMES[outcome] or PLAIN, lease.receipt, nil
  run('HDEL', leases.key(holder), token, '!' .. token)
  if receipt then
    stats.count(receipt[2], 'running', -1)
    if lease.waited then stats.count(receipt[2], outcome) end
    if effect.unstarted then receipts.refund(receipt) end
    receipts.finish(receipt)
    -- With no limiter to pause, the job itself waits.
    if pause and not receipts.pause(receipt, pause.rules, pause.duration) then wait = pause.duration end
  elseif lease.job and not effect.back then
    stats.count(use('jobs').unpack(lease.id, lease.job, lease.lane).demands, outcome)
  end
  if effect.back and lease.job then bring_back(lease, effect, wait) end
  if effect.back and lease.ending then use('endings').push(lease.ending) end
end

-- End a lease. `pause` is {duration, rules}, from a RetryAfter. Return false if it had been lost.
function leases.release(holder, token, outcome, pause)
  local effect = OUTCOMES[outcome] or PLAIN
  local lease, marked = leases.read(holder, token, effect == PLAIN)
  if not lease then return false end
  if lease.waited and lease.receipt and not marked and not effect.unstarted then
    stats.started(lease.receipt[2], lease.waited)
  end
  close(holder, token, lease, outcome, pause)
  return true
end

-- End a lease whose holder no longer has it. The job may have started, so nothing is refunded.
function leases.lose(holder, token)
  local lease, mark = leases.read(holder, token)
  close(holder, token, lease, mark == 'final' and 'lost' or 'returned')
end

return leases
