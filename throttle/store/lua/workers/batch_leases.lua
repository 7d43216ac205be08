-- A batch has one lease and one grant. The lease is its first job's, and has the `others`.
--
-- A batch whose jobs have all succeeded ends as one. Otherwise its lease is split into one for each job,
-- and those end as any lease does. One of them keeps the token and the grant. The rest are riders: their
-- grant charges nothing, and says nothing of the downstream. Each remembers its `batch_size`.
local call = require('base.call')
local counters = require('base.counters')
local messages = require('queue.messages')
local batch_leases = {}
local ID, JOB, WAITED, HAS_MESSAGES, SINGLETON = 1, 2, 3, 4, 5
local BYTES_A_JOB = 2 ^ 12

-- Count the work for a batch's other jobs as bytes, so that some hundreds fill a call however small they are.
function batch_leases.count_work(others)
  call.bytes = call.bytes + #others * BYTES_A_JOB
end

-- Return what a batch keeps of the lease that one of its other jobs would have had alone.
function batch_leases.to_stored(lease)
  return { lease.id, lease.job, lease.waited, lease.has_messages or false, lease.singleton }
end

local function riders_grant(grant)
  local charges = {}
  for i, charge in ipairs(grant.charges) do
    charges[i] = { rule = charge.rule, key = charge.key, cost = 0 }
  end
  return { time = grant.time, charges = charges, pooled = grant.pooled }
end

-- Return how many jobs a lease of any kind has.
function batch_leases.size(lease)
  return lease.others and 1 + #lease.others or 1
end

-- Return the `singleton` of each of a lease's jobs that has one.
function batch_leases.singletons(lease)
  local found = { lease.singleton }
  for _, other in ipairs(lease.others or {}) do
    found[#found + 1] = other[SINGLETON]
  end
  return found
end

-- Count the starts of the other jobs.
function batch_leases.count_starts(lease)
  local charges = riders_grant(lease.grant).charges
  for _, other in ipairs(lease.others) do
    counters.started(charges, other[WAITED], 1)
  end
end

function batch_leases.delete_messages(lease)
  for _, other in ipairs(lease.others) do
    if other[HAS_MESSAGES] then messages.delete(other[ID]) end
  end
end

-- Return a lease for each of a batch's jobs, in order. The job at the place `keeper` gets the grant, and
-- stands for what is stored.
function batch_leases.parts(lease, keeper)
  local parts, grant, size = {}, riders_grant(lease.grant), batch_leases.size(lease)
  batch_leases.count_work(lease.others)
  for place = 1, size do
    local job = place == 1 and batch_leases.to_stored(lease) or lease.others[place - 1]
    parts[place] = {
      grant = place == keeper and lease.grant or grant,
      waited = job[WAITED],
      has_messages = job[HAS_MESSAGES],
      id = job[ID],
      job = job[JOB],
      lane = lease.lane,
      most_returns = lease.most_returns,
      singleton = job[SINGLETON],
      batch_size = size,
      is_rider = place ~= keeper,
      packed = place == keeper and lease.packed,
      mark = lease.mark,
    }
  end
  return parts
end

return batch_leases
