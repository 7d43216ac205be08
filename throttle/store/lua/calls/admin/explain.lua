-- Where one held job stands, and what blocks it now.
-- In:  task_id
-- Out: nothing if it is not held; else see client/explain.py
local admission = require('limits.admission')
local batches = require('dispatch.batches')
local call = require('base.call')
local filling = require('queue.filling')
local jobs = require('queue.jobs')
local lines = require('queue.lines')
local lookup = require('queue.lookup')
local owners = require('workers.owners')
local pause_reports = require('limits.pause_reports')
local round_robin = require('queue.round_robin')
local singletons = require('queue.singletons')
local run = redis.call

local id = lookup.by_task_id(call.input.task_id)
if not id then return end
local job = jobs.need(id)
job.ticket = 0 -- What is reserved for others of its priority is no reason of its own.
local lane = jobs.weigh(job).lane

-- How far into a round of the lane's ready lines its own comes, from 0 to 1.
local function turn()
  local group = round_robin.group_of(job.line)
  local group_key = lane.turns.key .. '|' .. group
  local line_rank, group_rank = run('ZRANK', group_key, job.line), run('ZRANK', lane.turns.key, group)
  if not (line_rank and group_rank) then return 1 end
  return (line_rank + (group_rank + 1) / run('ZCARD', lane.turns.key)) / run('ZCARD', group_key)
end

-- What holds the batch at the front of its line, if `spend` has sent that back.
local function blocker_of_asked()
  local first = lane.batch and lines.first(lane, job.line)
  if not (first and first.extra.asked and first.since <= call.now) then return nil end
  first.ticket = 0
  return admission.blocker(batches.gather(first, 0, call.now))
end

local blocker, costly, asked = admission.blocker(job), admission.too_costly(job), blocker_of_asked()
blocker = blocker or asked
local is_paused = blocker and blocker.why == 'paused'
if lane.batch and filling.ends(lane, job.line) and job.since <= call.now and not is_paused then
  blocker = { why = 'batch' }
end
if job.extra.singleton and job.since <= call.now and not is_paused and singletons.must_wait(job) then
  blocker = { why = 'singleton' }
end
if costly then blocker = { limiter = costly.limiter, why = 'too costly' } end
local limiter = blocker and blocker.limiter
return {
  id = id,
  task = lane.task,
  queue = lane.queue,
  lane = lane.id,
  line = job.line,
  age = call.now - job.since,
  turn = turn(),
  least_wait = asked and asked.due < call.FOREVER and asked.due - call.now or nil,
  place = (lines.rank(lane, job.line, id) or call.damaged('a held job is in no line')) + 1,
  workers = owners.count_workers(lane.queue),
  pause = pause_reports.of_job(job),
  blocker = blocker
    and { why = blocker.why, rule = limiter and limiter.rule.name or nil, key = limiter and limiter.key or nil },
}
