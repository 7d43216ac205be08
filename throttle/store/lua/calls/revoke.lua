-- End the held jobs that have one of these task ids or tags.
-- In:  task_ids, tags
-- Out: jobs, and `more` if the call should be repeated
local lookup = use('lookup')
local MOST = 50
local revoked = {}
for finder, subjects in pairs({by_task_id = input.task_ids, by_tag = input.tags}) do
  for _, subject in ipairs(subjects) do
    for id in function() return lookup[finder](subject) end do
      if #revoked == MOST then return {jobs = revoked, more = true} end
      local job = use('jobs').get(id)
      use('endings').end_held(job, {reason = 'revoked'})
      revoked[#revoked + 1] = {task = job.lane.task, task_id = job.task_id, queue = job.lane.queue, message = attach(job.message)}
    end
  end
end
return {jobs = revoked}
