-- Takes in new jobs, and files held ones again after a deploy.
--
-- A filing is {lane, line, costs}, with the lanes' descriptions in `input.lanes`. A new job also has
-- `task_id`, `message` (a blob), and perhaps `eta`, `expires`, `tags`, `reservation` and `refusable`.
local admission, backlog, depth, jobs = use('admission'), use('backlog'), use('depth'), use('jobs')
local lanes, scheduler, stats = use('lanes'), use('scheduler'), use('stats')
local intake = {}

local function file(job, filing)
  return jobs.file(job, lanes.get(filing.lane, input.lanes[filing.lane]), filing.line, filing.costs)
end

-- Start or hold a new job, or return the verdict that ends it. `in_force` is false if the job was
-- filed under a declaration that is not the current one.
function intake.hold(round, new, in_force)
  local extra = {expires = new.expires, tags = new.tags}
  local job = file({
    id = jobs.new_id(), task_id = new.task_id, since = math.max(now, new.eta or 0),
    extra = extra, message = blob(new.message),
  }, new)
  if new.reservation then depth.unreserve(new.reservation) end
  stats.count(job.demands, 'arrived')

  local verdict
  if in_force(job.lane) then
    local need, overridden = admission.too_costly(jobs.weigh(job))
    verdict = need and not overridden and use('endings').too_costly(need)
    if not verdict and not round.behind and scheduler.pass_through(round, job) then return end
    scheduler.include(round, job.lane)
  end
  if not verdict and new.refusable and job.lane.bounded then
    if job.since > now then
      extra.refusable = true -- It is judged when it is due.
    elseif depth.refusal(jobs.weigh(job)) then
      scheduler.run(round) -- Jobs that came in this same batch may not have to wait.
      verdict = depth.refusal(job)
    end
  end
  if verdict then
    stats.count(job.demands, verdict.reason)
    return verdict
  end
  backlog.insert(job)
  round.unfinished = true
end

-- Count a job that its worker has ended, because it could not be filed or was revoked.
function intake.drop(dropped)
  if dropped.reservation then depth.unreserve(dropped.reservation) end
  for _, name in ipairs(dropped.rules) do
    stats.count({{name}}, 'arrived')
    stats.count({{name}}, dropped.reason)
  end
end

-- Return the oldest jobs of a lane whose declaration is out of date. They stay where they are
-- until `refile`, so a crash loses nothing and two workers cannot change their order.
function intake.outdated(lane, count)
  local found = {}
  for _, line in ipairs(run('ZRANGE', lane.heads, '0', count - 1)) do
    for _, job in ipairs(backlog.read(lane, line, count - #found)) do
      found[#found + 1] = {
        id = job.id, lane = lane.id, queue = lane.queue, task = lane.task, priority = lane.priority,
        message = attach(job.message),
      }
    end
    if #found == count then break end
  end
  return found
end

-- Move a job, uncharged and at its original age, or end it if it has an `error`.
function intake.refile(change)
  local job = jobs.get(change.id)
  if not job or job.lane.id ~= change.from then return end
  if change.error then return use('endings').end_held(job, {reason = 'invalid', error = change.error}) end
  backlog.remove(job)
  backlog.insert(file(job, change))
end

return intake
