-- A worker's one round trip: report on its jobs, bring new ones, and claim for its free slots.
--
-- In:  worker, ttl, most_returns, queues, slots, and perhaps host, in_order, ahead and may_discard
--      number    grows with each new poll. A repeat gets the first answer as `repeated`, and does nothing.
--      last_answered   the number of the last poll whose answer the worker has had
--      started   {token, mark}
--      splits    {token, keeper}, for batches whose jobs end one by one, see leases.split
--      failures  {token, discard}, for those of the next two that may be kept, see queue/failed.lua
--      finished  {token, outcome, strained}, for jobs that have run and are done
--      returned  {token, outcome, pause, strained}, for all others, see workers/returns.lua
--      arrivals, lanes, limits, dropped   see dispatch/intake.lua. An arrival with a `failure` has already ended.
--      allowances   see dispatch/rate_limits.lua
--      has       now and then, the tokens of all leases that the worker knows of
-- Out: see `Answer` in store/poll.py. With `unknown`, nothing was done, and the worker must join first.
--
-- Every arrival brings its message. Unless it ends at once, the store keeps that from now on: in a lease if
-- the job starts, and otherwise with the held jobs.
local audit = require('dispatch.audit')
local call = require('base.call')
local db = require('base.db')
local declarations = require('workers.declarations')
local discards = require('queue.discards')
local expiry = require('limits.expiry')
local failed = require('queue.failed')
local intake = require('dispatch.intake')
local leases = require('workers.leases')
local limiters = require('limits.limiters')
local lists = require('base.lists')
local manifests = require('workers.manifests')
local messages = require('queue.messages')
local notifier = require('queue.notifier')
local owners = require('workers.owners')
local rate_limits = require('dispatch.rate_limits')
local refiling = require('dispatch.refiling')
local returns = require('workers.returns')
local scheduler = require('dispatch.scheduler')
local signals = require('queue.signals')
local sweeps = require('queue.sweeps')
local task_specs = require('workers.task_specs')
local upkeep = require('dispatch.upkeep')

local input, now, meta, prefix = call.input, call.now, call.meta, call.prefix
local worker, queues, none = input.worker, input.queues, {}
local REAP_EVERY, RENEW_EVERY, VERIFY_EVERY = 100000, 80000, 2000000
local MOST_SIGNALS = 100

local record = prefix .. 'owner:' .. worker
local stored =
  redis.call('HMGET', record, 'number', 'answer', 'manifest', 'renewed_at', 'verified_at', 'must_join', 'passed_over')
local last_known, manifest = tonumber(stored[1]) or 0, stored[3]
if manifest and input.number <= last_known then
  owners.renew(worker, input.ttl) -- It may repeat this for longer than its lease, while a replica is silent.
  return '{"repeated":' .. stored[2] .. '}'
end
if not manifest or stored[6] then return { unknown = true } end
if now - stored[5] >= VERIFY_EVERY then -- If the store has less of what it declared, it must join again.
  db.hset(record, 'verified_at', call.integer(now), stored[5])
  if manifests.registration(manifest, worker, queues) < tonumber(redis.call('HGET', record, 'registration')) then
    db.hset(record, 'must_join', '1')
    return { unknown = true }
  end
end
if now - stored[4] >= math.max(RENEW_EVERY, math.min(input.ttl / 60, 500000)) then owners.renew(worker, input.ttl) end

local answer, tokens, again = { seen = input.arrivals and #input.arrivals }, 0, call.FOREVER
if last_known < input.last_answered then answer.forgotten = { last_known + 1, input.number } end

local function note(list, item)
  local items = answer[list]
  if items then
    items[#items + 1] = item
  else
    answer[list] = { item }
  end
end

local function lease(granted)
  tokens = tokens + 1
  return leases.open(worker, string.format('%d.%d', input.number, tokens - 1), granted)
end

local function describe_others(others)
  local found = {}
  for i, job in ipairs(others) do
    found[i] = { job.task_id, call.attach(messages.read(job)), job.extra.redelivered or false }
  end
  return found
end

local function start(job, grant)
  local lane, extra, margin, keys, has_permit = job.lane, job.extra, nil, nil, nil
  for i = 1, #job.needs do
    local limiter = job.needs[i].limiter
    if limiter.limit.period > 0 then margin = math.min(margin or call.FOREVER, limiter.limit.margin) end
    has_permit = has_permit or limiter.algorithm.holds_permits or nil
    if limiter.key ~= call.ALL then
      keys = keys or {}
      keys[limiter.rule.name] = keys[limiter.rule.name] or limiter.key
    end
  end
  local waited = grant.time - job.since
  note('claims', {
    token = lease(leases.of_job(job, grant, waited)),
    task = lane.task,
    task_id = job.task_id,
    queue = lane.queue,
    margin = margin,
    waited = waited,
    keys = keys,
    has_permit = has_permit,
    delay = grant.time > now and grant.time - now or nil,
    returns = extra.returns,
    refusals = extra.refusals and job.choice and extra.refusals.counts[job.choice.key],
    misses = extra.misses,
    redelivered = extra.redelivered,
    arrival = job.arrival,
    message = not job.arrival and call.attach(messages.read(job)) or nil,
    others = job.others and describe_others(job.others),
  })
end

-- Lease some of a queue's discarded jobs, for the worker to tell Celery of.
local function take_discarded(queue)
  for _, task in ipairs(discards.tasks(queue)) do
    local room = input.may_discard - #(answer.discarded or none)
    if room <= 0 or answer.discarded and call.is_full() then return end
    for _, job in ipairs(task_specs.own(manifest, task) and discards.pop(queue, task, room) or none) do
      note('discarded', {
        token = lease({ discarded = job }),
        task = task,
        task_id = job.task_id,
        queue = queue,
        discard = job.discard,
        message = call.attach(job.message),
      })
    end
  end
end

local function exists_for_queues(...)
  local keys = { prefix .. 'notices', prefix .. 'transit' }
  for i = 1, #queues do
    for family = 1, select('#', ...) do
      keys[#keys + 1] = prefix .. select(family, ...) .. queues[i]
    end
  end
  return redis.call('EXISTS', unpack(keys)) > 0
end

local function take_arrivals(round)
  round.is_behind = exists_for_queues('outdated:') and refiling.find(manifest, queues)
  for index, arrival in ipairs(input.arrivals) do
    if limiters.woken[1] then scheduler.run(round) end
    local job = intake.new_job(arrival)
    job.arrival = index - 1
    local timers_at = meta.timers_at
    local discard = not arrival.failure and intake.take(job, arrival, round)
    if job.id and (discard or arrival.failure) then failed.keep(job, discard or arrival.failure) end
    -- A larger size brings back the oversized jobs, which go before later ones.
    if timers_at > now and meta.timers_at <= now then upkeep.run_timers() end
    if discard then note('discards', { index - 1, discard }) end
  end
  if limiters.woken[1] or not round.is_finished then scheduler.run(round) end
end

if now - meta.heard >= REAP_EVERY then
  audit.run()
  local has_reaped = owners.reap()
  if expiry.sweep() or has_reaped then
    meta.heard, again = now - REAP_EVERY, now
  end
end
if input.limits then declarations.introduce(input.limits) end
for _, each in ipairs(input.started or none) do
  if not leases.start(worker, each[1], each[2]) then note('lost', each[1]) end
end
for _, each in ipairs(input.splits or none) do
  leases.split(worker, each[1], each[2])
end
for _, each in ipairs(input.failures or none) do
  returns.keep_failed(worker, each[1], each[2])
end
for _, each in ipairs(input.finished or none) do
  if not leases.finish(worker, each[1], each[2], each[3]) then note('lost', each[1]) end
end
for _, each in ipairs(input.returned or none) do
  if not returns.release(worker, each.token, each.outcome, each.pause, each.strained) then note('lost', each.token) end
end
if input.has then returns.lose_unknown(worker, input.has) end
if meta.timers_at <= now then upkeep.run_timers() end
if meta.trim_at and meta.trim_at <= now and failed.trim() then again = now end
if meta.sweep ~= '' then again = math.min(again, sweeps.step()) end
for _, dropped in ipairs(input.dropped or none) do
  intake.count_dropped(dropped)
end

local round = scheduler.round({
  manifest = manifest,
  queues = queues,
  in_order = input.in_order,
  slots = input.slots,
  ahead = input.ahead or 0,
  start = start,
})
scheduler.run(round)
if input.arrivals then take_arrivals(round) end

-- Besides claims, a worker is given signals, discarded jobs and notices, and told of jobs to file again.
if queues[1] and exists_for_queues('discarded:', 'outdated:', 'signals:') then
  local found = {}
  for _, queue in ipairs(queues) do
    if not signals.take(queue, found, MOST_SIGNALS) then again = now end
    take_discarded(queue)
  end
  local notice = lists.pop(prefix .. 'notices')
  answer.signals, answer.notices = found[1] and found, notice and { cjson.decode(notice) } or nil
  local _, outdated = refiling.find(manifest, queues)
  answer.leaving = outdated ~= nil or redis.call('EXISTS', prefix .. 'transit') == 1 or nil
end

answer.closed = call.closed
if input.has and not call.is_shard then answer.has_shards = redis.call('EXISTS', prefix .. 'shards') == 1 or nil end

local due = scheduler.due(round)
local wake = math.min(due, again, meta.timers_at)
answer.due, answer.wake = call.delay(due), call.delay(wake)
if manifest ~= '' then answer.place = notifier.after_poll(manifest, worker, wake, round.slots > 0, answer.claims) end
if input.allowances or stored[7] then
  rate_limits.after_poll(manifest, worker, stored[7])
  answer.passed_over = rate_limits.passed_over()
end
local json = cjson.encode(answer)
db.hset_all(record, { 'number', call.integer(input.number), 'answer', json }, stored)
return json
