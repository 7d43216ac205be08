-- Put what movable.lua has listed in transit. What has gone meanwhile is passed over.
-- In:  the sealed `rules` (name to generation), and one of
--      jobs     each {id, target, its lane there}; with the lane that they are `from`, the new `lanes`, and
--               perhaps the task's options for `unique`
--      places   each {id, target}
--      keys     each {key, targets}; with rule and tasks
-- Out: how many jobs or keys are `done`, since the rest must be sent again; and the targets of parcels `in_transit`
local backlog = require('queue.backlog')
local call = require('base.call')
local gates = require('limits.gates')
local jobs = require('queue.jobs')
local max_waiting = require('queue.max_waiting')
local rules = require('limits.rules')
local task_specs = require('workers.task_specs')
local timers = require('base.timers')
local transfer = require('limits.transfer')
local transit = require('queue.transit')
local input, done = call.input, 0

local function send_job(job, target, lane)
  local extra, options = job.extra, input.unique
  local placement = { lane = lane, line = job.line, costs = job.costs, sizes = extra.sizes, weight = extra.weight }
  placement.singleton = extra.singleton
  if extra.unique and options and extra.origin and extra.origin[1] == options.selector then
    placement.unique, options.value = options, extra.unique
  end
  backlog.remove(job)
  transit.send_job(target, job, { kind = 'moved', placement = placement })
end

local function send_place(id, target)
  local demands = cmsgpack.unpack(redis.call('HGET', max_waiting.places_key, id))
  for i, each in ipairs(demands) do
    demands[i] = { rule = each[1], key = each[2], cost = each[3] }
  end
  local ends = tonumber(redis.call('ZSCORE', timers.key, 'place ' .. id))
  max_waiting.free_place(id)
  transit.send(target, { kind = 'place', id = id, demands = demands, ends = ends })
end

for name, generation in pairs(input.rules) do
  gates.require_sealed(rules.get(name), generation)
end
for _, each in ipairs(input.jobs or {}) do
  local job = jobs.get(each[1])
  if job and job.lane.id == input.from then send_job(job, each[2], each[3]) end
  done = done + 1
  if call.is_full() then break end
end
for _, each in ipairs(input.places or {}) do
  if max_waiting.has_place(each[1]) then send_place(each[1], each[2]) end
end
for _, each in ipairs(input.keys or {}) do
  local record, has_more = transfer.take(rules.get(input.rule), input.tasks, each[1])
  local contents = { kind = 'state', rule = input.rule, key = each[1], record = record, specs = {} }
  contents.generation = input.rules[input.rule]
  for _, task in ipairs(each[1] == call.ALL and input.tasks or {}) do
    contents.specs[task] = task_specs.export(task) or nil
  end
  for _, target in ipairs(each[2]) do
    transit.send(target, contents)
  end
  if has_more then break end
  done = done + 1
end
return { done = done, in_transit = redis.call('SMEMBERS', transit.targets_key) }
