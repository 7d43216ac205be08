-- A lease is what an owner has taken from the store: a job, a discarded job, or a caller's permits.
-- `leases:<owner>` has each under a token that is never reused, so a stale owner can release nothing.
-- The field `!<token>` marks a job that has started: `final` if it must not run again, else `late`.
--
-- grant          its permits, if it has any
-- waited, id     for a job
-- job, lane      that job's record and its lane's text
-- most_returns   how often the job may come back
-- discarded      a discarded job, in place of all the above
--
-- A script copies every byte that it reads. So the token of a lease with a large job ends in `L`, and
-- its `grant`, `waited` and `id` are read from, and changed in, the field `!!<token>`.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local feedback = require('limits.feedback')
local grants = require('limits.grants')
local rules = require('limits.rules')
local leases = {}
local LARGE = 2 ^ 16

function leases.key(owner)
  return call.prefix .. 'leases:' .. owner
end

local function is_large(token)
  return string.sub(token, -1) == 'L'
end

local function write_whole(owner, token, lease)
  local packed = cmsgpack.pack(
    lease.grant and grants.to_stored(lease.grant) or false,
    lease.waited or false,
    lease.job,
    lease.id,
    lease.lane,
    lease.most_returns,
    lease.discarded
  )
  db.hset(leases.key(owner), token, packed, lease.packed or false)
  lease.packed = packed
end

-- Store a change to the `grant` or `waited` of a lease that `read_grant` gave.
function leases.write(owner, token, lease)
  if not is_large(token) then return write_whole(owner, token, lease) end
  db.hset(leases.key(owner), '!!' .. token, cmsgpack.pack(grants.to_stored(lease.grant), lease.waited, lease.id))
end

-- Return the lease's token, which begins with `stem`.
function leases.open(owner, stem, lease)
  local token = lease.grant and lease.job and #lease.job > LARGE and stem .. 'L' or stem
  if lease.grant then counters.count(lease.grant.charges, 'running') end
  write_whole(owner, token, lease)
  if token ~= stem then leases.write(owner, token, lease) end
  return token
end

local function read_beside(owner, token)
  local found = redis.call('HMGET', leases.key(owner), '!!' .. token, '!' .. token)
  if not found[1] then return nil end
  local grant, waited, id = cmsgpack.unpack(found[1])
  return { grant = grants.from_stored(grant), waited = waited, id = id, mark = found[2] }
end

-- Return a lease with its `mark`, or nil. A `brief` one need have only `grant` and `waited`, which is
-- all that most releases need.
function leases.read(owner, token, brief)
  local beside = is_large(token) and read_beside(owner, token)
  if beside and brief then return redis.call('HEXISTS', leases.key(owner), token) == 1 and beside or nil end
  local found = redis.call('HMGET', leases.key(owner), token, '!' .. token)
  if not found[1] then return nil end
  local _, grant, waited, job, id, lane, most_returns, discarded = cmsgpack.unpack_limit(found[1], brief and 2 or 7)
  local lease = beside
    or { grant = grant and grants.from_stored(grant), waited = waited, packed = found[1], mark = found[2] }
  if not brief then
    lease.job, lease.id, lease.lane, lease.most_returns, lease.discarded = job, id, lane, most_returns, discarded
  end
  return lease
end

-- Return a lease whose grant may be changed.
function leases.read_grant(owner, token)
  return leases.read(owner, token, is_large(token))
end

function leases.tokens(owner)
  local tokens = {}
  for _, field in ipairs(redis.call('HKEYS', leases.key(owner))) do
    if string.sub(field, 1, 1) ~= '!' then tokens[#tokens + 1] = field end
  end
  return tokens
end

-- Note that a job has started. Return false if its lease has been lost.
function leases.start(owner, token, mark)
  local lease = leases.read(owner, token, true)
  if not lease then return false end
  if not lease.mark then counters.started(lease.grant.charges, lease.waited, 1) end
  db.hset(leases.key(owner), '!' .. token, mark, lease.mark)
  return true
end

-- Delete a lease, and give back its Concurrency permits.
function leases.close(owner, token, lease)
  db.hset(leases.key(owner), token, false, lease.packed)
  if lease.mark then db.hset(leases.key(owner), '!' .. token, false, lease.mark) end
  if is_large(token) then db.hset(leases.key(owner), '!!' .. token, false) end
  if lease.grant then
    counters.count(lease.grant.charges, 'running', -1)
    grants.finish(lease.grant)
  end
end

-- End the lease of a job that has run, and will not come back. returns.lua has the other ways.
-- Return false if it had been lost.
function leases.finish(owner, token, outcome, strained)
  local lease = leases.read(owner, token, true)
  if not lease then return false end
  if lease.grant and lease.waited then
    local charges, ran = lease.grant.charges, math.floor((call.now - lease.grant.time) / 1000)
    if not lease.mark then counters.started(charges, lease.waited, 1) end
    counters.count(charges, outcome)
    if ran > 0 then counters.count(charges, 'ran_ms', ran) end
    for i = 1, #charges do
      local declared = rules.get(charges[i].rule).declared
      if declared and declared.floor then
        feedback.ended(lease.grant, outcome == 'succeeded', strained)
        break
      end
    end
  end
  leases.close(owner, token, lease)
  return true
end

return leases
