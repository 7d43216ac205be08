-- Celery's own `rate_limit`, which each worker counts for itself.
--
-- A poll has the worker's `allowances`: how many jobs it may take, for each task with such a limit.
-- Beyond that the task's lanes are passed over, and stay ready for other workers. The worker comes
-- back by itself when its limit allows, so `passed_over` in its record lists the tasks of which it
-- need not be told.
local call = require('base.call')
local db = require('base.db')
local notifier = require('queue.notifier')
local owners = require('workers.owners')
local wakes = require('queue.wakes')
local rate_limits = {}
local MOST_ASKED = 64
local allowances, passed_over = call.input.allowances or {}, {}

function rate_limits.allows(task)
  return allowances[task] ~= 0
end

function rate_limits.take(task)
  if allowances[task] then allowances[task] = allowances[task] - 1 end
end

-- In a blocked set, the lane would hold up those behind it. So it leaves that first.
function rate_limits.pass_over(lane, entry)
  if lane.waits_on then return wakes.lane(lane, true) end
  entry.is_skipped, passed_over[lane.task] = true, true
end

local function may_take_any(worker)
  local packed = redis.call('HGET', owners.record(worker), 'passed_over')
  local theirs = packed and cmsgpack.unpack(packed) or {}
  for task in pairs(passed_over) do
    if not theirs[task] then return true end
  end
  return false
end

-- Return the tasks that this poll has passed over, or nil.
function rate_limits.passed_over()
  local tasks = {}
  for task in pairs(passed_over) do
    tasks[#tasks + 1] = task
  end
  return tasks[1] and tasks
end

-- Record them in place of what was `stored`, and call the first idle worker that may take one.
-- That one calls the next in the same way, if jobs are left.
function rate_limits.after_poll(manifest, worker, stored)
  local packed = next(passed_over) ~= nil and cmsgpack.pack(passed_over)
  if packed ~= stored then db.hset(owners.record(worker), 'passed_over', packed, stored) end
  if not packed then return end
  for _, other in ipairs(redis.call('ZRANGE', notifier.idle_key(manifest), 0, MOST_ASKED - 1)) do
    if may_take_any(other) and notifier.call_now(other) then return end
  end
end

return rate_limits
