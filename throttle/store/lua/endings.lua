-- Jobs that will never run wait in `ended:<queue>|<task>` until a worker tells Celery: the result,
-- the chord, errbacks and events. `ended:<queue>` names the tasks that have any.
--
-- A verdict has a `reason` (revoked, expired, refused, invalid or exhausted) and its details.
local stats = use('stats')
local endings = {}

function endings.tasks(queue)
  return run('SMEMBERS', prefix .. 'ended:' .. queue)
end

function endings.push(ending)
  run('RPUSH', prefix .. 'ended:' .. ending.queue .. '|' .. ending.task, cmsgpack.pack(ending))
  run('SADD', prefix .. 'ended:' .. ending.queue, ending.task)
  use('alarms').set(ending.queue, now)
end

-- End a job that is in no line.
function endings.add(job, verdict)
  stats.count(job.demands, verdict.reason)
  endings.push({
    queue = job.lane.queue, task = job.lane.task, task_id = job.task_id,
    verdict = verdict, message = job.message,
  })
end

function endings.end_held(job, verdict)
  use('backlog').remove(job)
  endings.add(job, verdict)
end

function endings.too_costly(need)
  local limiter = need.limiter
  local size = limiter.algorithm.size(limiter.rule.declared)
  return {reason = 'invalid', rule = limiter.rule.name, cost = need.cost, most = size}
end

function endings.pop(queue, task, count)
  local key = prefix .. 'ended:' .. queue .. '|' .. task
  local found = run('LPOP', key, count) or {}
  if run('EXISTS', key) == 0 then run('SREM', prefix .. 'ended:' .. queue, task) end
  for i, packed in ipairs(found) do found[i] = cmsgpack.unpack(packed) end
  return found
end

return endings
