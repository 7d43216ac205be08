-- A job's record. It lives in one place at a time: `jobs` while held, then a lease or an ending.
--
-- id        a ticket, in hex of a fixed width, so that jobs of one age keep their order
-- since     when it was due
-- message   the Celery message, which only Python reads
-- extra     what few jobs have: `expires`, `tags`, `returns`, `misses` (permits that went stale),
--           `redelivered`, `delayed`, `shelved`, `refusable`, `twin` (see lookup.lua)
local lanes = use('lanes')
local jobs = {key = prefix .. 'jobs'}

-- Place a job in a lane and line. Its demands are {rule name, key, cost}.
function jobs.file(job, lane, line, costs)
  job.lane, job.line, job.costs, job.needs = lane, line, costs, nil
  job.priority, job.scope = lane.priority, lane.scope
  local demands, position = {}, string.find(line, '|', 1, true)
  for i, rule in ipairs(lane.rules) do
    local key = ALL
    if rule[2] then
      local from = position + 1
      position = string.find(line, '|', from, true)
      key = string.sub(line, from, position - 1)
    end
    demands[i] = {rule[1], key, costs[i]}
  end
  job.demands = demands
  return job
end

-- Load the job's limiters. Unless the scheduler says otherwise, it ranks as a newcomer.
function jobs.weigh(job)
  job.needs = job.needs or use('limiters').needs(job.demands)
  job.ticket = job.ticket or meta.ticket + 1
  return job
end

function jobs.new_id()
  return string.format('%012x', new_ticket())
end

function jobs.pack(job)
  return cmsgpack.pack(job.lane.id, job.line, job.costs, job.task_id, job.since, job.extra, job.message)
end

-- `lane_text` is needed for a job that has left its lane, which may have gone since.
function jobs.unpack(id, packed, lane_text)
  local lane, line, costs, task_id, since, extra, message = cmsgpack.unpack(packed)
  local job = {id = id, task_id = task_id, since = since, extra = extra, message = message, packed = packed}
  return jobs.file(job, lanes.get(lane, lane_text), line, costs)
end

-- Return a held job, or nil.
function jobs.get(id)
  local packed = run('HGET', jobs.key, id)
  return packed and jobs.unpack(id, packed) or nil
end

return jobs
