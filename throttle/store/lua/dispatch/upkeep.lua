-- Carries out the timers of base/timers.lua, a bounded number in each call.
local backlog = require('queue.backlog')
local call = require('base.call')
local db = require('base.db')
local jobs = require('queue.jobs')
local locks = require('queue.locks')
local max_waiting = require('queue.max_waiting')
local overrides = require('limits.overrides')
local past_limits = require('limits.past_limits')
local pauses = require('limits.pauses')
local rules = require('limits.rules')
local signals = require('queue.signals')
local singletons = require('queue.singletons')
local sweeps = require('queue.sweeps')
local timers = require('base.timers')
local upkeep = {}
local now, meta = call.now, call.meta
local MOST = 32

-- An action returns true if the rest should wait for the next call.
local actions = {}
local has_promoted = false

-- A job's timer may outlast it, if the job was set aside, or the timer had to wait for a repair.
function actions.delay(id)
  local job = jobs.get(id)
  if not (job and job.extra.delayed and job.since <= now) then return end
  local refusal = job.extra.refusable and max_waiting.refusal(jobs.weigh(job))
  if refusal and has_promoted then -- Those ahead of it may not have to wait: let them start first.
    timers.set('delay', id, job.since)
    return true
  elseif refusal and not max_waiting.make_room(job) and not job.extra.accepted then
    backlog.discard(job, refusal)
  else
    has_promoted = true
    backlog.promote(job)
  end
end

function actions.expiry(id)
  local job = jobs.get(id)
  if job and (job.extra.expires or call.FOREVER) <= now then backlog.discard(job, { reason = 'expired' }) end
end

function actions.batch(subject)
  backlog.end_filling(string.match(subject, '(%S+) (.*)'))
end

function actions.hosts(subject)
  signals.clear_chosen(string.match(subject, '(%S+) (.*)'))
  return true
end

function actions.place(id)
  max_waiting.free_place(id)
end

function actions.retry(task_id)
  singletons.forget_retry(task_id)
end

-- Bring back the first job that is locked out. It may not start, as when its line is paused, so the next follows
-- in a second. A holder that leaves sets this timer, but one that is lost does not.
function actions.lock(name)
  local id = locks.first_waiting(name)
  if not id then return end
  local job = jobs.get(id)
  if not (job and job.extra.locked_out) then
    locks.forget_waiting(name, id)
    locks.wake(name, 0)
  elseif singletons.must_wait(job) then
    locks.wake(name, 30 * call.SECOND)
  else
    backlog.remove(job)
    backlog.insert(job)
    locks.wake(name, call.SECOND)
  end
end

function actions.pause(subject)
  pauses.expire(string.match(subject, '%S+'))
end

function actions.override(subject)
  local name, key = string.match(subject, '(%S+) (.*)')
  if redis.call('HEXISTS', overrides.key(name), key) == 0 then return end
  if key == call.ALL then past_limits.override_changes(name) end
  db.hset(overrides.key(name), key, false)
  sweeps.rule_changed(rules.get(name))
end

-- A limit changed at this time, so the jobs that were oversized until then get another look.
function actions.oversized(time)
  local ids, done = redis.call('ZRANGE', backlog.oversized_key, '-inf', time, 'BYSCORE', 'LIMIT', '0', MOST), 0
  while ids[done + 1] and (done == 0 or not call.is_full()) do
    done = done + 1
    local job = jobs.need(ids[done])
    backlog.remove(job)
    backlog.insert(job)
  end
  if done == MOST or done < #ids then timers.set('oversized', time, now) end
  return done > 0
end

function upkeep.knows(member)
  return actions[string.match(member, '(%S+) ')] ~= nil
end

-- Carry out a timer that has been taken off. Return true if the rest should wait for the next call.
function upkeep.carry_out(member)
  local kind, subject = string.match(member, '(%S+) (.*)')
  return (actions[kind] or error('there is no such kind of timer'))(subject)
end

-- Carry out some of the timers that are due, and note when the next is.
function upkeep.run_timers()
  local must_stop = false
  for done = 0, MOST do
    local first = redis.call('ZRANGE', timers.key, '0', '0', 'WITHSCORES')
    meta.timers_at = tonumber(first[2]) or call.FOREVER
    if meta.timers_at > now or done == MOST or must_stop or done > 0 and call.is_full() then return end
    db.zset(timers.key, first[1], false, first[2])
    must_stop = upkeep.carry_out(first[1])
  end
end

return upkeep
