-- Looks for damage that no call would run into, such as an index that was evicted. Every few seconds
-- it checks a small random sample, in a call that has changed nothing yet.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local invariants = require('dispatch.invariants')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local leases = require('workers.leases')
local owners = require('workers.owners')
local set_aside = require('dispatch.set_aside')
local wakes = require('queue.wakes')
local audit = {}
local run, prefix = redis.call, call.prefix
local EVERY = 2 * call.SECOND
local SAMPLE, MOST_OWNERS, LARGEST_BATCH = 4, 100, 1000

-- Another try would take another sample, so this gives its own verdict, see blame.lua.
local function require_that(fault, lane_id)
  if not fault then return end
  local kind = lane_id and not invariants.concerns_all[fault] and 'lane' or 'partition'
  error({ refusal = 'REPAIRING ', damage = fault, verdict = { kind = kind, lane = lane_id } })
end

local function check_backlog()
  local ids = run('SRANDMEMBER', prefix .. 'lanes', SAMPLE)
  for _, id in ipairs(ids) do
    require_that(invariants.of_lane(id), id)
    local lane = lanes.get(id)
    require_that(invariants.of_line(lane, run('ZRANDMEMBER', lane.heads)), id)
    if not invariants.is_scheduled(lane) then wakes.lane(lane, true) end
  end
  for _, id in ipairs(run('HRANDFIELD', jobs.key, SAMPLE)) do
    require_that(not ids[1] and 'no lane is listed')
    local packed = run('HGET', jobs.key, id)
    local _, lane_id = cmsgpack.unpack_one(packed)
    if type(lane_id) ~= 'string' then error('a job is unreadable') end
    require_that(invariants.of_job(id, packed), lane_id)
  end
  return ids[1]
end

-- A rule cannot have more jobs running than the leases can have, nor more permits out than that.
local function check_rules(has_lanes)
  local fields = math.huge
  if run('ZCARD', owners.key) <= MOST_OWNERS then
    fields = run('HLEN', set_aside.key) -- Each of these may be a lease.
    for _, owner in ipairs(run('ZRANGE', owners.key, '0', '-1')) do
      fields = fields + run('HLEN', leases.key(owner))
    end
  end
  for _, name in ipairs(run('SRANDMEMBER', prefix .. 'rules', SAMPLE)) do
    local running, held = counters.read(name, 'running'), counters.read(name, 'held')
    local state = run('GET', prefix .. 'limiter:' .. name .. '|' .. call.ALL)
    local most = counters.read(name, 'batches') > 0 and fields * LARGEST_BATCH or fields
    require_that(
      (running < 0 or running > most or state and (cmsgpack.unpack(state).leases or 0) > running)
        and 'a permit has no owner'
    )
    require_that((held < 0 or held > 0 and not has_lanes) and 'held jobs are missing')
  end
end

function audit.run()
  local last = run('HGET', KEYS[1], 'audited_at')
  if call.meta.rebuild or (last or 0) + EVERY > call.now then return end
  db.hset(KEYS[1], 'audited_at', call.integer(call.now), last)
  check_rules(check_backlog())
end

return audit
