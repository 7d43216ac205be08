-- Where one held job stands.
-- In:  task_id
-- Out: nothing if it is not held; else see store/reports.py
local admission, backlog, jobs = use('admission'), use('backlog'), use('jobs')
local id = use('lookup').by_task_id(input.task_id)
if not id then return end
local job = jobs.weigh(jobs.get(id))
local lane = job.lane
job.ticket = 0 -- What is saved for others of its priority is no reason of its own.

local found = {
  task = lane.task, queue = lane.queue, age = now - job.since, needs = {},
  place = run('ZRANK', backlog.line_key(lane, job.line), id) + 1,
  workers = use('manifests').count_workers(lane.queue),
}
local blocker, costly = admission.blocker(job), admission.too_costly(job)
if costly then blocker = {limiter = costly.limiter, why = 'too costly', due = FOREVER} end
found.blocker = blocker and {
  why = blocker.why, wait = delay(blocker.due), rule = blocker.limiter and blocker.limiter.rule.name,
  key = blocker.limiter and blocker.limiter.key,
}

for i, need in ipairs(job.needs) do
  local limiter = need.limiter
  local lines, line_place = 1, 0 -- How many lines take turns on this limiter, and where its own stands.
  if limiter.key == ALL then
    lines, line_place = 0, run('ZRANK', lane.heads, job.line)
    for _, other in ipairs(use('lanes').of_rule(limiter.rule.name)) do
      lines = lines + (other.priority <= lane.priority and run('ZCARD', other.heads) or 0)
    end
  end
  found.needs[i] = {
    rule = limiter.rule.name, key = limiter.key, cost = need.cost, wait = need.wait,
    limit = limiter.limit.text or limiter.rule.text,
    ahead = math.min((found.place - 1) * lines + line_place, math.max(0, use('depth').read('waiting', limiter) - 1)),
  }
end
return found
