-- A lease is what an owner has taken from the store: a job, a discarded job, or a caller's permits.
-- `leases:<owner>` has each under a token that is never reused, so a stale owner can release nothing.
-- The field `!<token>` marks a job that has started: `final` if it must not run again, else `late`.
--
-- grant          its permits, if it has any
-- waited, id     for a job
-- has_messages   whether that has any which are stored apart, see queue/messages.lua
-- job, lane      its record and its lane's text
-- most_returns   how often the job may come back
-- singleton      for a granted job that is one, see queue/singletons.lua
-- others, batch_size, is_rider   for a batch, see batch_leases.lua
-- discarded      a discarded job, in place of all the above
local batch_leases = require('workers.batch_leases')
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local feedback = require('limits.feedback')
local grants = require('limits.grants')
local jobs = require('queue.jobs')
local messages = require('queue.messages')
local rules = require('limits.rules')
local singletons = require('queue.singletons')
local sizes = require('limits.sizes')
local leases = { CALLERS_TOKEN = '0' } -- A caller with a Concurrency permit is an owner with one lease.

function leases.key(owner)
  return call.prefix .. 'leases:' .. owner
end

-- Return a lease of a job that is in no line, to be opened.
function leases.of_job(job, grant, waited)
  local record, others = not job.is_changed and job.packed or jobs.pack(job), job.others and {}
  for i = 1, others and #job.others or 0 do
    others[i] = batch_leases.to_stored(leases.of_job(job.others[i], grant, grant.time - job.others[i].since))
  end
  return {
    grant = grant,
    waited = waited,
    has_messages = messages.are_apart(job),
    id = job.id,
    job = record,
    lane = job.lane.text,
    most_returns = call.input.most_returns,
    singleton = grant and job.extra.singleton and { job.extra.singleton, job.task_id },
    others = others,
  }
end

-- Store a lease that is new, or was read.
function leases.write(owner, token, lease)
  local packed = cmsgpack.pack(
    lease.grant and grants.to_stored(lease.grant) or false,
    lease.waited or false,
    lease.has_messages or false,
    lease.id,
    lease.job,
    lease.lane,
    lease.most_returns,
    lease.discarded,
    lease.singleton,
    lease.others,
    lease.batch_size,
    lease.is_rider
  )
  db.hset(leases.key(owner), token, packed, lease.packed or false)
end

local function hold_singletons(owner, token, lease)
  for _, singleton in ipairs(batch_leases.singletons(lease)) do
    singleton[2] = table.concat({ string.match(singleton[2], '%S*'), owner, token }, ' ')
    singletons.index_lease(singleton, 1)
  end
end

local function free_singletons(lease)
  for _, singleton in ipairs(batch_leases.singletons(lease)) do
    singletons.index_lease(singleton, -1)
  end
end

function leases.open(owner, token, lease)
  local size = batch_leases.size(lease)
  if lease.grant then counters.count(lease.grant.charges, 'running', size) end
  if lease.grant and lease.id then sizes.count_running(lease.grant, size) end
  if lease.others then
    counters.count(lease.grant.charges, 'batches')
    counters.count(lease.grant.charges, 'batched', size)
  end
  if lease.singleton or lease.others then hold_singletons(owner, token, lease) end
  leases.write(owner, token, lease)
  return token
end

-- Return a lease with its `mark`, or nil.
function leases.read(owner, token)
  local found = redis.call('HMGET', leases.key(owner), token, '!' .. token)
  if not found[1] then return nil end
  local grant, waited, has_messages, id, job, lane, most_returns, discarded, singleton, others, batch_size, is_rider =
    cmsgpack.unpack(found[1])
  return {
    grant = grant and grants.from_stored(grant),
    waited = waited,
    has_messages = has_messages,
    id = id,
    job = job,
    lane = lane,
    most_returns = most_returns,
    discarded = discarded,
    singleton = singleton,
    others = others,
    batch_size = batch_size,
    is_rider = is_rider,
    packed = found[1],
    mark = found[2],
  }
end

-- Return the grant that a call is about, and its lease if it has one: by `owner` and `token`, or as a blob.
function leases.find_grant()
  local input = call.input
  local lease = input.owner and leases.read(input.owner, input.token)
  return lease and lease.grant or input.grant and grants.from_stored(cmsgpack.unpack(ARGV[input.grant + 2])), lease
end

function leases.tokens(owner)
  local tokens = {}
  for _, field in ipairs(redis.call('HKEYS', leases.key(owner))) do
    if string.sub(field, 1, 1) ~= '!' then tokens[#tokens + 1] = field end
  end
  return tokens
end

-- Give each job of a batch a lease of its own. The one at the place `keeper` keeps the token, and the others
-- add their places to it.
function leases.split(owner, token, keeper)
  local lease = leases.read(owner, token)
  if not (lease and lease.others) then return end
  free_singletons(lease)
  for place, part in ipairs(batch_leases.parts(lease, keeper)) do
    local own = part.is_rider and token .. '.' .. place or token
    if part.singleton then hold_singletons(owner, own, part) end
    leases.write(owner, own, part)
    if part.mark and part.is_rider then db.hset(leases.key(owner), '!' .. own, part.mark, false) end
  end
end

function leases.count_start(lease)
  counters.started(lease.grant.charges, lease.waited, 1)
  if lease.others then batch_leases.count_starts(lease) end
end

-- Note that a job has started. Return false if its lease has been lost.
function leases.start(owner, token, mark)
  local lease = leases.read(owner, token)
  if not lease then return false end
  if not lease.mark then leases.count_start(lease) end
  db.hset(leases.key(owner), '!' .. token, mark, lease.mark)
  return true
end

-- Delete a lease, and give back its Concurrency permits.
function leases.close(owner, token, lease, is_retried)
  if lease.packed then -- If not, it is a part of a batch's, and was never stored.
    db.hset(leases.key(owner), token, false, lease.packed)
    if lease.mark then db.hset(leases.key(owner), '!' .. token, false, lease.mark) end
  end
  if lease.singleton or lease.others then free_singletons(lease) end
  if lease.grant then
    local size = batch_leases.size(lease)
    counters.count(lease.grant.charges, 'running', -size)
    grants.finish(lease.grant)
    if lease.id then sizes.count_running(lease.grant, -size, is_retried) end
  end
end

-- Note how long a call took, and tell its adaptive rules how it went.
local function observe(lease, has_succeeded, strained)
  local charges, ran = lease.grant.charges, math.floor((call.now - lease.grant.time) / 1000)
  counters.ran(charges, string.match(lease.lane, '"task":"([^"]*)"'), ran)
  for i = 1, #charges do
    local declared = rules.get(charges[i].rule).declared
    local is_wanted = charges[i].is_failing or declared and declared.floor
    if is_wanted then return feedback.ended(lease.grant, has_succeeded, strained) end
  end
end

-- End the lease of a job that has run, and will not come back. returns.lua has the other ways.
-- Return false if it had been lost.
function leases.finish(owner, token, outcome, strained)
  local lease = leases.read(owner, token)
  if not lease then return false end
  if lease.grant and lease.waited then
    if not lease.mark then leases.count_start(lease) end
    counters.count(lease.grant.charges, outcome, batch_leases.size(lease))
    if not lease.is_rider then observe(lease, outcome == 'succeeded', strained) end
  end
  leases.close(owner, token, lease, outcome == 'retried')
  if lease.has_messages then messages.delete(lease.id) end
  if lease.others then batch_leases.delete_messages(lease) end
  return true
end

return leases
