-- Each queue's held jobs and workers.
-- In:  queues, to add to those that the store knows
-- Out: queues: name to {held, workers, idle, ready, ended (tasks that have endings)}
local admission, backlog, holders = use('admission'), use('backlog'), use('holders')
local jobs, manifests, turns = use('jobs'), use('manifests'), use('turns')
local LOOKS = 20
holders.reap()
use('timers').run()

-- Whether a worker that came now would find something to do. Nothing is moved.
local function is_ready(lane)
  if use('sidings').next_recall(lane) <= now and use('pauses').ends(lane.scope, ALL) <= now then
    local paused = false
    for _, rule in ipairs(lane.rules) do paused = paused or use('pauses').ends('rule|' .. rule[1], ALL) > now end
    if not paused then return true end
  end
  if not turns.rank(lane.turns) then return false end
  for _, line in ipairs(run('ZRANGE', lane.turns.key .. '|' .. lane.turns.group, '0', LOOKS - 1)) do
    local job = jobs.weigh(backlog.read(lane, line, 1)[1])
    job.ticket = lane.turns.ticket
    local blocker = admission.blocker(job)
    if not blocker or not blocker.keyed then return not blocker end
  end
  return false
end

local found = {}
local function queue(name)
  found[name] = found[name] or {held = 0, ready = false}
  return found[name]
end

for _, name in ipairs(input.queues) do queue(name) end
for _, plan in pairs(manifests.plans()) do queue(plan.queue) end
for _, lane in ipairs(use('lanes').all()) do
  local entry = queue(lane.queue)
  entry.held, entry.ready = entry.held + lane.held, entry.ready or is_ready(lane)
end
for name, entry in pairs(found) do
  entry.ended = use('endings').tasks(name)
  entry.workers, entry.idle = manifests.count_workers(name)
end
return {queues = found}
