-- Keeps two jobs of a singleton from running at once, whatever their lines. A lock is named by the part of a
-- job's `singleton` before the dot.
--
-- `lock:<name>` lists the holders, as singletons.lua writes them: first the leases, then the held jobs that
-- have begun, which are retries and those that have come back.
--
-- A job that must wait is `locked_out`, and stands behind its line so that other values go on.
-- `locked_out:<name>` has the ids of such jobs in turn, and a timer brings back the first.
local call = require('base.call')
local db = require('base.db')
local timers = require('base.timers')
local locks = { LEASED = '0', HELD = '1' }
local run = redis.call

function locks.name_of(singleton)
  return string.match(singleton, '[^.]*')
end

function locks.key(name)
  return call.prefix .. 'lock:' .. name
end

local function waiting_key(name)
  return call.prefix .. 'locked_out:' .. name
end

function locks.has_begun(job)
  return job.extra.has_run or job.extra.redelivered
end

-- Have the first job that is locked out, if there is one, looked at within this `delay`.
function locks.wake(name, delay)
  if run('EXISTS', waiting_key(name)) == 0 then return end
  local due = tonumber(run('ZSCORE', timers.key, 'lock ' .. name)) or call.FOREVER
  if call.now + delay < due then timers.set('lock', name, call.now + delay) end
end

-- List a holder as LEASED or HELD, or with false, take it off.
function locks.index_holder(singleton, holder, kind)
  local name = locks.name_of(singleton)
  db.zset(locks.key(name), holder, kind)
  if not kind then locks.wake(name, 0) end
end

function locks.forget_waiting(name, id)
  db.zset(waiting_key(name), id, false)
  if run('EXISTS', waiting_key(name)) == 0 then timers.clear('lock', name) end
end

-- List a job that is locked out if `sign` is 1, and take it off if it is -1.
function locks.index_waiting(job, sign)
  local name = locks.name_of(job.extra.singleton)
  if sign < 0 then return locks.forget_waiting(name, job.id) end
  db.zset(waiting_key(name), job.id, locks.has_begun(job) and '0' or call.integer(job.position))
  locks.wake(name, call.SECOND)
end

function locks.is_waiting(job)
  local name = locks.name_of(job.extra.singleton)
  return run('ZSCORE', waiting_key(name), job.id) and run('ZSCORE', timers.key, 'lock ' .. name)
end

-- Return the id of the first job that is locked out, and its position.
function locks.first_waiting(name)
  local first = run('ZRANGE', waiting_key(name), '0', '0', 'WITHSCORES')
  return first[1], tonumber(first[2])
end

return locks
