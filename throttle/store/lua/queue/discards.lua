-- Jobs that will never run wait in `discarded:<queue>|<task>` until a worker tells Celery: the result,
-- the chord, errbacks and events. `discarded:<queue>` names the tasks that have any.
--
-- A discard has a `reason` (revoked, expired, merged, refused, invalid or exhausted) and its details.
-- It is stored as the `discard` of {queue, task, task_id, message}.
local call = require('base.call')
local counters = require('base.counters')
local failed = require('queue.failed')
local lists = require('base.lists')
local messages = require('queue.messages')
local notifier = require('queue.notifier')
local sets = require('base.sets')
local discards = {}

function discards.key(queue, task)
  return call.prefix .. 'discarded:' .. queue .. (task and '|' .. task or '')
end

function discards.tasks(queue)
  return redis.call('SMEMBERS', discards.key(queue))
end

function discards.push(discarded)
  lists.push(discards.key(discarded.queue, discarded.task), cmsgpack.pack(discarded))
  sets.add(discards.key(discarded.queue), discarded.task)
  notifier.notify(discarded.queue, call.now)
end

-- Discard a job that is in no line.
function discards.add(job, discard)
  counters.count(job.demands, discard.reason)
  messages.take(job)
  failed.keep(job, discard)
  discards.push({
    queue = job.lane.queue,
    task = job.lane.task,
    task_id = job.task_id,
    discard = discard,
    message = job.message,
  })
end

-- The discard of a job that `admission.too_costly` found can never fit.
function discards.too_costly(need)
  return { reason = 'invalid', rule = need.limiter.rule.name, cost = need.cost, most = math.max(need.most, 0) }
end

-- Take up to `count` of a task's discarded jobs, and at least one if it has any.
function discards.pop(queue, task, count)
  local key, found = discards.key(queue, task), {}
  repeat
    local packed = lists.pop(key)
    if packed then
      found[#found + 1], call.bytes = cmsgpack.unpack(packed), call.bytes + #packed
    end
  until not packed or #found >= count or call.is_full()
  if redis.call('EXISTS', key) == 0 then sets.remove(discards.key(queue), task) end
  return found
end

return discards
