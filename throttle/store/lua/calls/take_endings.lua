-- Lease endings that no worker will come for.
-- In:  holder, term, queue, task
-- Out: jobs
local taken = {}
use('holders').renew(input.holder, input.term)
for _, ending in ipairs(use('endings').pop(input.queue, input.task, 50)) do
  local token = use('jobs').new_id()
  use('leases').grant(input.holder, token, {ending = ending})
  taken[#taken + 1] = {
    token = token, task = ending.task, task_id = ending.task_id, queue = ending.queue,
    verdict = ending.verdict, message = attach(ending.message),
  }
end
return {jobs = taken}
