-- The jobs at the front of a lane: each line's first, then each line's second, and so on.
-- In:  lane, limit, and perhaps a rule and key
-- Out: jobs
local backlog = use('backlog')
local lane, found = use('lanes').find(input.lane), {}
if not lane then return {jobs = found} end

local lines = input.key and backlog.lines_of_key(lane, input.rule, input.key, input.limit)
  or run('ZRANGE', lane.heads, '0', input.limit - 1)
local place = 0
while lines[1] and #found < input.limit do
  local longer = {}
  for _, line in ipairs(lines) do
    local job = #found < input.limit and backlog.read(lane, line, 1, place)[1]
    if job then
      table.insert(longer, line)
      table.insert(found, {
        id = job.id, task = lane.task, task_id = job.task_id, queue = lane.queue, priority = lane.priority,
        place = place + 1, age = now - job.since, demands = job.demands, message = attach(job.message),
      })
    end
  end
  lines, place = longer, place + 1
end
return {jobs = found}
