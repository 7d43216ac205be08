-- Read the oldest jobs of a lane that must be filed again, see dispatch/refiling.lua. They stay where they are,
-- so a crash loses nothing, and two workers cannot change their order.
-- In:  worker, queues, `closed` (rules that a poll found closed here), and these sets:
--      away      the tasks whose rules live in another partition
--      skipped   the tasks, and the ids of lanes, to leave for now
--      down      the partitions that take no jobs now
-- Out: the `lane` and its `jobs`, if there is one; the targets that have parcels `in_transit`; and the
--      partitions that parked jobs are `awaited` in
local call = require('base.call')
local lanes = require('queue.lanes')
local messages = require('queue.messages')
local owners = require('workers.owners')
local refiling = require('dispatch.refiling')
local task_specs = require('workers.task_specs')
local transit = require('queue.transit')
local input, run = call.input, redis.call
local MOST_LANES = 20

local manifest = run('HGET', owners.record(input.worker), 'manifest') or ''
local found = { jobs = {}, awaited = {}, in_transit = run('SMEMBERS', transit.targets_key) }

local function is_wanted(lane)
  if input.skipped[lane.task] or input.skipped[lane.id] then return false end
  local target = lane.is_parked and string.match(lane.plan, '>(.*)')
  if target then found.awaited[target] = true end
  return not (target and input.down[target])
end

local function find_misplaced()
  for _, name in ipairs(input.closed) do
    for _, id in ipairs(run('SRANDMEMBER', call.prefix .. 'lanes:' .. name, MOST_LANES)) do
      local lane = lanes.get(id)
      local is_away = lane and input.away[lane.task] and is_wanted(lane)
      if is_away and task_specs.own(manifest, lane.task) == task_specs.in_force(lane) then return lane end
    end
  end
end

local lane = select(2, refiling.find(manifest, input.queues, is_wanted)) or find_misplaced()
if not lane then return found end
found.lane = { id = lane.id, queue = lane.queue, task = lane.task, priority = lane.priority }
found.lane.is_parked = lane.is_parked
for i, job in ipairs(refiling.oldest(lane)) do
  found.jobs[i] = { id = job.id, task_id = job.task_id, message = call.attach(messages.read(job)) }
  if call.is_full() then break end
end
return found
