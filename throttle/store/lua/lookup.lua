-- Finds held jobs by task id, and by tag: a stamped header's value, or a task id that was taken.
local lookup = {}
local ids = prefix .. 'ids'

local function tagged(tag)
  return prefix .. 'tag:' .. tag
end

function lookup.add(job)
  if run('HSETNX', ids, job.task_id, job.id) == 0 then
    job.extra.twin = true
    run('SADD', tagged('id|' .. job.task_id), job.id)
  end
  for _, tag in ipairs(job.extra.tags or {}) do run('SADD', tagged(tag), job.id) end
end

function lookup.remove(job)
  if job.extra.twin then
    job.extra.twin, job.packed = nil, nil
    run('SREM', tagged('id|' .. job.task_id), job.id)
  else
    run('HDEL', ids, job.task_id)
  end
  for _, tag in ipairs(job.extra.tags or {}) do run('SREM', tagged(tag), job.id) end
end

-- Return the id of one held job with this tag, or nil.
function lookup.by_tag(tag)
  return run('SRANDMEMBER', tagged(tag)) or nil
end

function lookup.by_task_id(task_id)
  return run('HGET', ids, task_id) or lookup.by_tag('id|' .. task_id)
end

return lookup
