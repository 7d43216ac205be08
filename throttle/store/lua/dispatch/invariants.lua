-- What must be true of each lane, line and job. Each function returns what is wrong, or nil.
local blocked_lanes = require('queue.blocked_lanes')
local blocked_lines = require('queue.blocked_lines')
local call = require('base.call')
local filling = require('queue.filling')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local lookup = require('queue.lookup')
local messages = require('queue.messages')
local round_robin = require('queue.round_robin')
local rules = require('limits.rules')
local schedule = require('queue.schedule')
local singletons = require('queue.singletons')
local task_specs = require('workers.task_specs')
local timers = require('base.timers')
local invariants = { concerns_all = {} }
local run, prefix, now = redis.call, call.prefix, call.now

local function is_in(set, member)
  return run('SISMEMBER', prefix .. set, member) == 1
end

-- Mark a fault as one in a key that all lanes share.
local function of_all(fault)
  invariants.concerns_all[fault] = true
  return fault
end

function invariants.of_lane(id)
  local lane = lanes.get(id)
  if not lane then return 'a lane has no description' end
  if lane.held <= 0 or run('EXISTS', lane.heads) == 0 then return 'a lane has no lines' end
  if not is_in('lanes', id) then return of_all('a lane is not listed') end
  if not is_in('queue:' .. lane.queue, id) then return 'a lane is not listed under its queue' end
  for _, rule in ipairs(lane.rules) do
    if not is_in('lanes:' .. rule[1], id) then return 'a lane is not listed under its rule' end
    if rules.get(rule[1]).declared and not is_in('rules', rule[1]) then return of_all('a rule is not listed') end
  end
end

-- Whether the scheduler will come to a lane that has ready or blocked lines.
function invariants.is_scheduled(lane)
  local key = schedule.key(lane.queue)
  if
    call.meta.sweep ~= '' or not (round_robin.first_ticket(lane.turns) or lane.keyed and blocked_lines.next_wake(lane))
  then
    return true
  end
  if lane.waits_on then
    return run('ZSCORE', key, lane.waits_on)
      and run('ZSCORE', blocked_lanes.key(lane.queue, lane.waits_on), lane.id)
      and run('SISMEMBER', blocked_lanes.queues_key(lane.waits_on), lane.queue) == 1
  end
  return run('ZSCORE', key, lane.id)
    or not task_specs.any_worker_knows(lane.queue, lane.task)
    or lane.plan ~= task_specs.in_force(lane) and run('SISMEMBER', task_specs.outdated_key(lane.queue), lane.id) == 1
end

local function is_ready(lane, line)
  local group = round_robin.group_of(line)
  return run('ZSCORE', lane.turns.key, group) and run('ZSCORE', lane.turns.key .. '|' .. group, line)
end

local function is_blocked(lane, line)
  local name = lane.keyed and blocked_lines.blocked_on(lane, line)
  if not name then return false end
  local key, group = prefix .. 'blocked_lines:' .. lane.id .. '|' .. name, round_robin.group_of(line)
  return run('ZSCORE', key .. '|' .. group, line)
    and (not lane.fair or run('ZSCORE', key, group))
    and (blocked_lines.waits_for(lane.id, name) or round_robin.first_ticket(lane.turns))
end

function invariants.of_line(lane, line)
  local first = lines.entries(lane, line, 0, 1)
  if not first[1] then return 'a line is listed but has no jobs' end
  if not lines.is_listed(lane, line) then return 'a line is not listed by name' end
  if tonumber(first[2]) ~= lines.head(lane, line) then return 'a line is listed under the wrong time' end
  if run('HEXISTS', jobs.key, first[1]) == 0 then return 'a line has a job that is missing' end
  if
    tonumber(first[2]) <= now
    and not (is_ready(lane, line) or is_blocked(lane, line) or run('ZSCORE', timers.key, 'delay ' .. first[1]))
    and not (lane.batch and filling.ends(lane, line))
  then
    return 'a due line is neither ready nor blocked'
  end
end

-- Also return the job, if it can be read.
function invariants.of_job(id, packed)
  local lane = lanes.get((select(2, cmsgpack.unpack_one(packed))))
  if not lane then return 'a job has no lane' end
  local job = jobs.unpack(id, packed)
  local extra = job.extra
  if not messages.survive(job) then return 'a job has lost its message', job end
  if not lines.rank(lane, job.line, id) then return 'a job is in no line', job end
  if not (extra.twin and is_in('tag:id|' .. job.task_id, id) or run('HGET', lookup.ids_key, job.task_id) == id) then
    return of_all('a job cannot be found by its task id'), job
  end
  if extra.delayed and not run('ZSCORE', timers.key, 'delay ' .. id) then
    return of_all('a delayed job has no timer'), job
  end
  if extra.singleton and not singletons.is_listed(job) then return of_all('a singleton is not listed'), job end
  if extra.oversized and not run('ZSCORE', prefix .. 'oversized', id) then
    return of_all('a job that is too costly for now is not listed'), job
  end
  for _, demand in ipairs(extra.delayed and {} or job.demands) do
    if not run('ZSCORE', prefix .. 'waiting:' .. demand.rule, demand.key) then
      return of_all('a job is not counted as waiting'), job
    end
  end
  return invariants.of_line(lane, job.line) or invariants.of_lane(lane.id), job
end

return invariants
