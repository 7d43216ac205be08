-- Hold jobs from take_outdated.lua, uncharged and at their original age.
-- In: lanes, limits, the lane that they come `from`, and jobs: a placement (see dispatch/intake.lua) with
--     the job's `id` there, and the blobs `message` and `rest`
--
-- A job is brought again if its mover dies, or misses this reply, before it has released the job. It is
-- then the oldest in its lane, so the list `adopted:<that lane>` need remember only the last few.
local call = require('base.call')
local counters = require('base.counters')
local db = require('base.db')
local declarations = require('workers.declarations')
local jobs = require('queue.jobs')
local lists = require('base.lists')
local migration = require('dispatch.migration')
local input = call.input
local REMEMBERED, FOR_MS = 256, 86400000

local key, is_adopted = call.prefix .. 'adopted:' .. input.from, {}
for _, mark in ipairs(redis.call('LRANGE', key, '0', '-1')) do
  is_adopted[mark] = true
end
declarations.introduce(input.limits)
for _, each in ipairs(input.jobs) do
  local task_id, since, sent, position, extra, before, was_parked = cmsgpack.unpack(ARGV[each.rest + 2])
  local mark = each.id .. ' ' .. call.integer(since)
  if not is_adopted[mark] then
    local job = jobs.new(jobs.new_id(), task_id, since, extra, ARGV[each.message + 2], sent, position)
    migration.file(job, each, before)
    if was_parked then counters.count(job.demands, 'arrived', 1, 'extra_units_arrived') end
    lists.push(key, mark, REMEMBERED)
  end
end
db.expire(key, FOR_MS)
