-- Count the failed jobs, once those that are too old or beyond a cap have gone.
-- In:  after the first page, the `next` of the one before
-- Out: `counts` by task and reason, and `next`. On the last page also the `last` id, the time `now`, and by task
--      how many were `dropped` and how long ago the latest was.
local call = require('base.call')
local failed = require('queue.failed')
local failed_list = require('queue.failed_list')
local hashes = require('base.hashes')
local MOST_TASKS = 100

local found, cursor = { counts = {} }, call.input.next or '0'
if failed.trim() then
  found.next = cursor
  return found
end
local tasks
tasks, found.next = failed_list.tasks(cursor, MOST_TASKS)
for _, task in ipairs(tasks) do
  found.counts[task] = failed_list.counts_of(task)
end
if found.next then return found end
found.last, found.now, found.dropped = call.integer(select(3, failed_list.totals())), call.integer(call.now), {}
for task, dropped in pairs(hashes.unpack_all(failed.dropped_key)) do
  found.dropped[task] = { dropped.count, call.now - dropped.at }
end
return found
