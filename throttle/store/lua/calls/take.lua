-- Take jobs from the front of lines: to end them, or with a holder, to lease them uncharged.
-- In:  lane, lines ({line, how many}), and perhaps holder, term and most_returns
-- Out: jobs
local backlog = use('backlog')
local lane, taken = use('lanes').find(input.lane), {}
if input.holder then use('holders').renew(input.holder, input.term) end
for _, line in ipairs(lane and input.lines or {}) do
  for _, job in ipairs(backlog.read(lane, line[1], line[2])) do
    backlog.remove(job)
    if input.holder then
      use('leases').grant(input.holder, job.id, use('leases').for_job(job))
    else
      use('endings').add(job, {reason = 'revoked'})
    end
    taken[#taken + 1] = {token = job.id, task = lane.task, task_id = job.task_id, queue = lane.queue, message = attach(job.message)}
  end
end
return {jobs = taken}
