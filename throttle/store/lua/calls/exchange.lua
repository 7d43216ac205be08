-- A worker's one round trip: report on its jobs, hold new ones, and claim for its free slots.
--
-- In:  worker, term, most_returns, queues, slots, may_end (how many endings it will take)
--      number    counts the worker's exchanges. A repeat gets the first answer, and does nothing.
--      started   {token, mark}
--      released  {token, outcome, pause}
--      holds, dropped, refiled, lanes   see intake.lua
--      has       now and then, the tokens of all leases that the worker knows of
-- Out: unknown   the worker must join first; nothing was done
--      held      how many of `holds` were taken, and `verdicts` for those that end at once
--      claims, endings, outdated
--      lost      tokens that were no longer the worker's
--      due       how long until a job may start; `wake`, until anything is due; `place`, see alarms.lua
local holders, timers = use('holders'), use('timers')
local worker, none = input.worker, {}
local MOST_OUTDATED = 50

local record = run('HMGET', holders.record(worker), 'manifest', 'number', 'answer')
local manifest = record[1]
if not manifest then return {unknown = true} end
if input.number <= (tonumber(record[2]) or 0) then return cjson.decode(record[3]) end
holders.renew(worker, input.term)

-- Only `answer` is kept for a repeat. By then its claims are stale, so it has just their `tokens`.
local answer, claims, endings = {held = #(input.holds or none)}, {}, {}

local function note(list, item)
  answer[list] = answer[list] or {}
  table.insert(answer[list], item)
end

local function take_reports()
  local leases = use('leases')
  for _, start in ipairs(input.started or none) do
    if not leases.start(worker, start[1], start[2]) then note('lost', start[1]) end
  end
  for _, release in ipairs(input.released or none) do
    if not leases.release(worker, release[1], release[2], release[3]) then note('lost', release[1]) end
  end
  if input.has then
    local has = {}
    for _, token in ipairs(input.has) do has[token] = true end
    for _, token in ipairs(leases.tokens(worker)) do
      if not has[token] then leases.lose(worker, token) end
    end
  end
end

local function lease(granted)
  local token = string.format('%d.%d', input.number, #(answer.tokens or none))
  use('leases').grant(worker, token, granted)
  note('tokens', token)
  return token
end

local function start(job, receipt)
  local margin
  for _, need in ipairs(job.needs) do
    local limit = need.limiter.limit
    if limit.period > 0 then margin = math.min(margin or FOREVER, limit.margin) end
  end
  claims[#claims + 1] = {
    token = lease(use('leases').for_job(job, receipt)), task = job.lane.task, task_id = job.task_id,
    queue = job.lane.queue, margin = margin, returns = job.extra.returns, misses = job.extra.misses,
    redelivered = job.extra.redelivered, message = attach(job.message),
  }
end

-- The plan that this worker has for a task, or nil if it does not know the task.
local function own_plan(task)
  return run('HGET', prefix .. 'tasks:' .. manifest, task) or nil
end

local function plan_in_force(lane)
  if not lane.plan_in_force then
    local packed = run('HGET', prefix .. 'plans', lane.queue .. '|' .. lane.task)
    lane.plan_in_force = packed and cmsgpack.unpack(packed).id or ''
  end
  return lane.plan_in_force
end

local function in_force(lane)
  return lane.plan == plan_in_force(lane)
end

-- Return the lanes to claim from, whether any has an old plan, and one that this worker can refile.
local function find_lanes()
  local found, behind, outdated = {}, false, nil
  for _, queue in ipairs(input.queues) do
    for _, lane in ipairs(use('lanes').of_queue(queue)) do
      local plan = lane.held > 0 and own_plan(lane.task)
      if plan and in_force(lane) then
        found[#found + 1] = lane
      elseif plan then
        behind = true
        if plan == plan_in_force(lane) then outdated = lane end
      end
    end
  end
  return found, behind, outdated
end

local function take_endings()
  local room = input.may_end
  for _, queue in ipairs(input.queues) do
    for _, task in ipairs(use('endings').tasks(queue)) do
      if #endings < room and own_plan(task) then
        for _, ending in ipairs(use('endings').pop(queue, task, room - #endings)) do
          endings[#endings + 1] = {
            token = lease({ending = ending}), task = task, task_id = ending.task_id, queue = queue,
            verdict = ending.verdict, message = attach(ending.message),
          }
        end
      end
    end
  end
end

local more_to_reap = holders.reap()
if input.started or input.released or input.has then take_reports() end
timers.run()
for _, change in ipairs(input.refiled or none) do use('intake').refile(change) end
for _, dropped in ipairs(input.dropped or none) do use('intake').drop(dropped) end

local scheduler = use('scheduler')
local lanes, behind, outdated = find_lanes()
local round = scheduler.round(lanes, input.slots, start)
round.behind = behind
scheduler.run(round)
if input.holds then
  for index, new in ipairs(input.holds) do
    local verdict = use('intake').hold(round, new, in_force)
    if verdict then note('verdicts', {index - 1, verdict}) end
  end
  if round.unfinished then scheduler.run(round) end
end
take_endings()

run('HSET', holders.record(worker), 'number', integer(input.number), 'answer', cjson.encode(answer))
local due = scheduler.due(round)
local wake = more_to_reap and now or math.min(due, timers.soonest)
answer.tokens, answer.claims, answer.endings = nil, claims, endings
answer.outdated = outdated and use('intake').outdated(outdated, MOST_OUTDATED)
answer.due, answer.wake = delay(due), delay(wake)
if manifest ~= '' then
  answer.place = use('alarms').take_watch(manifest, worker, wake, round.slots > 0, #claims > 0)
end
return answer
