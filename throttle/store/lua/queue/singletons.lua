-- Who has each value of a `Unique(until="finished")`. unique.lua skips the repeats that come meanwhile,
-- and locks.lua has the other jobs wait.
--
-- A job's `singleton` names its value. The sorted set `singleton:<value>` lists its holders, by the time
-- from which they count: `<task id> <job id>` for a held job, and `<task id> <owner> <token>` for a lease.
--
-- Between a job's end and the arrival of its Celery retry, the store has neither. So the job announces the
-- retry before it sends it. The hash `awaited_retries` then has its task id under `value|<value>` and
-- `lock|<name>`, and the value under `task|<task id>`, until it arrives or its timer ends the wait.
local call = require('base.call')
local db = require('base.db')
local jobs = require('queue.jobs')
local locks = require('queue.locks')
local timers = require('base.timers')
local singletons = {}
local run, retries_key = redis.call, call.prefix .. 'awaited_retries'
local MOST, RETRY_PATIENCE = 8, 300 * call.SECOND

local function key_of(value)
  return call.prefix .. 'singleton:' .. value
end

local function holder_of(job)
  return job.task_id .. ' ' .. job.id
end

-- List a held job if `sign` is 1, and take it off if it is -1.
function singletons.index(job, sign)
  local extra = job.extra
  db.zset(key_of(extra.singleton), holder_of(job), sign > 0 and call.integer(extra.singleton_from or 0))
  if extra.locked_out then locks.index_waiting(job, sign) end
  if locks.has_begun(job) then locks.index_holder(extra.singleton, holder_of(job), sign > 0 and locks.HELD) end
end

function singletons.is_listed(job)
  local extra = job.extra
  return run('ZSCORE', key_of(extra.singleton), holder_of(job)) and (not extra.locked_out or locks.is_waiting(job))
end

-- The same for a lease's `singleton`, which is {value, holder}.
function singletons.index_lease(singleton, sign)
  db.zset(key_of(singleton[1]), singleton[2], sign > 0 and '0')
  locks.index_holder(singleton[1], singleton[2], sign > 0 and locks.LEASED)
end

local function fields_of(value)
  return { 'value|' .. value, 'lock|' .. locks.name_of(value) }
end

function singletons.forget_retry(task_id)
  local value = run('HGET', retries_key, 'task|' .. task_id)
  if not value then return end
  db.hset(retries_key, 'task|' .. task_id, false, value)
  for _, field in ipairs(fields_of(value)) do
    if run('HGET', retries_key, field) == task_id then db.hset(retries_key, field, false) end
  end
  timers.clear('retry', task_id)
  locks.wake(locks.name_of(value), 0)
end

function singletons.await_retry(value, task_id, delay)
  singletons.forget_retry(task_id)
  db.hset(retries_key, 'task|' .. task_id, value)
  for _, field in ipairs(fields_of(value)) do
    db.hset(retries_key, field, task_id)
  end
  timers.set('retry', task_id, call.now + delay + RETRY_PATIENCE)
end

-- Return the task id of the retry that is awaited under a field, or nil.
local function awaited(field)
  local task_id = run('HGET', retries_key, field)
  if not task_id then return nil end
  if (tonumber(run('ZSCORE', timers.key, 'retry ' .. task_id)) or 0) > call.now then return task_id end
  singletons.forget_retry(task_id)
end

-- Return the first few holders in a set that count by now, each as its `task_id`, and its `job_id` if it is held.
-- One whose job or lease has been lost is struck off, or it would keep the value for ever.
local function holders_in(key)
  local found = {}
  for _, holder in ipairs(run('ZRANGE', key, '0', call.integer(call.now), 'BYSCORE', 'LIMIT', '0', MOST)) do
    local task_id, id, token = string.match(holder, '(%S*) (%S+) ?(.*)')
    local is_held = token == ''
    if run('HEXISTS', is_held and jobs.key or call.prefix .. 'leases:' .. id, is_held and id or token) == 1 then
      found[#found + 1] = { task_id = task_id, job_id = is_held and id or nil }
    else
      db.zset(key, holder, false)
    end
  end
  return found
end

function singletons.holders(value)
  return holders_in(key_of(value))
end

-- Return the task id of a job that has this value, or nil.
function singletons.taken_by(value)
  local holder = singletons.holders(value)[1]
  return holder and holder.task_id or awaited('value|' .. value)
end

-- Whether a job must wait for another with its lock. One that has begun waits only for those that run, or two
-- such would wait for each other. A retry does not wait for the try that sent it.
function singletons.must_wait(job)
  local name = locks.name_of(job.extra.singleton)
  local holders = holders_in(locks.key(name))
  if locks.has_begun(job) then
    for _, holder in ipairs(holders) do
      if not holder.job_id and not (job.extra.has_run and holder.task_id == job.task_id) then return true end
    end
    return false
  end
  if holders[1] or awaited('lock|' .. name) then return true end
  local id, position = locks.first_waiting(name)
  return id ~= nil and (position < job.position or position == job.position and id < job.id)
end

return singletons
