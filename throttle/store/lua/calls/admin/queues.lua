-- What the status of queues is made from. There are two forms.
-- In:  `next`, which the page before gave, or nothing
-- Out: a page of `lanes` (id to {queue, held, ready}) and of the `names` of known queues, and `next`
-- In:  a few `queues`
-- Out: `queues`: name to {workers, idle, ended (tasks that have discarded jobs)}
local admission = require('limits.admission')
local blocked_lines = require('queue.blocked_lines')
local call = require('base.call')
local discards = require('queue.discards')
local jobs = require('queue.jobs')
local known_queues = require('workers.known_queues')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local owners = require('workers.owners')
local pages = require('base.pages')
local pauses = require('limits.pauses')
local round_robin = require('queue.round_robin')
local task_specs = require('workers.task_specs')
local upkeep = require('dispatch.upkeep')

local LOOKS, MOST = 20, 40
local input, now, ALL = call.input, call.now, call.ALL

-- Whether a worker that came now would find something to do. Nothing is moved.
local function is_ready(lane)
  if lane.keyed and (blocked_lines.next_wake(lane) or call.FOREVER) <= now and pauses.ends(lane.scope, ALL) <= now then
    local is_paused = false
    for _, rule in ipairs(lane.rules) do
      is_paused = is_paused or pauses.ends('rule|' .. rule[1], ALL) > now
    end
    if not is_paused then return true end
  end
  local rank = round_robin.first_ticket(lane.turns)
  if not rank then return false end
  for _, line in ipairs(redis.call('ZRANGE', lane.turns.key .. '|' .. lane.turns.group, '0', LOOKS - 1)) do
    local job = lines.first(lane, line)
    job.ticket = rank
    local blocker = admission.blocker(jobs.weigh(job))
    if not blocker or not blocker.keyed or blocker.chosen then return not blocker end
  end
  return false
end

local found = { lanes = {}, names = {}, queues = {} }

local function add_lane(id)
  local lane = lanes.get(id) or call.damaged('a lane is missing')
  found.lanes[id] = { queue = lane.queue, held = lane.held, ready = is_ready(lane) }
end

local function add_name(name)
  table.insert(found.names, name)
end

for _, name in ipairs(input.queues or {}) do
  local workers, idle = owners.count_workers(name)
  found.queues[name] = { workers = workers, idle = idle, ended = discards.tasks(name) }
end
if input.queues then return found end
if not input.next then
  owners.reap()
  upkeep.run_timers()
end
found.next = pages.visit(input.next, MOST, {
  { 'SSCAN', call.prefix .. 'lanes', add_lane },
  redis.call('EXISTS', task_specs.key) == 1 and { 'HSCAN', known_queues.key, add_name } or nil,
})
return found
