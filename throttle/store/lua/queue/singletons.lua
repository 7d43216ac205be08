-- Who has each value of a `Unique(until="finished")`. unique.lua skips the repeats that come meanwhile.
--
-- A job's `singleton` names its value. The sorted set `singleton:<value>` lists its holders, by the time
-- from which they count: `<task id> <job id>` for a held job, and `<task id> <owner> <token>` for a lease.
--
-- Between a job's end and the arrival of its Celery retry, the store has neither. So the job announces the
-- retry before it sends it. The hash `awaited_retries` then has its task id under `value|<value>`, and the
-- reverse under `task|<task id>`, until it arrives or its timer ends the wait.
local call = require('base.call')
local db = require('base.db')
local jobs = require('queue.jobs')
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
  db.zset(key_of(job.extra.singleton), holder_of(job), sign > 0 and call.integer(job.extra.singleton_from or 0))
end

function singletons.is_listed(job)
  return run('ZSCORE', key_of(job.extra.singleton), holder_of(job))
end

-- The same for a lease's `singleton`, which is {value, holder}.
function singletons.index_lease(singleton, sign)
  db.zset(key_of(singleton[1]), singleton[2], sign > 0 and '0')
end

function singletons.forget_retry(task_id)
  local value = run('HGET', retries_key, 'task|' .. task_id)
  if not value then return end
  db.hset(retries_key, 'task|' .. task_id, false, value)
  if run('HGET', retries_key, 'value|' .. value) == task_id then db.hset(retries_key, 'value|' .. value, false) end
  timers.clear('retry', task_id)
end

function singletons.await_retry(value, task_id, delay)
  singletons.forget_retry(task_id)
  db.hset(retries_key, 'task|' .. task_id, value)
  db.hset(retries_key, 'value|' .. value, task_id)
  timers.set('retry', task_id, call.now + delay + RETRY_PATIENCE)
end

-- Return the first few holders that count by now, each as its `task_id`, and its `job_id` if it is held.
-- One whose job or lease has been lost is struck off, or it would keep the value for ever.
function singletons.holders(value)
  local key, found = key_of(value), {}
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

-- Return the task id of a job that has this value, or nil.
function singletons.taken_by(value)
  local holder = singletons.holders(value)[1]
  if holder then return holder.task_id end
  local task_id = run('HGET', retries_key, 'value|' .. value)
  if not task_id then return nil end
  if (tonumber(run('ZSCORE', timers.key, 'retry ' .. task_id)) or 0) > call.now then return task_id end
  singletons.forget_retry(task_id)
end

return singletons
