-- Whether `max_waiting` lets another job wait, and the places that producers hold under it.
--
-- kept       a retry, which is never refused or dropped
-- accepted   its producer was told that it is in. It is never refused, but it may be dropped.
-- refusable  it is delayed, and has yet to be judged as a job that is due
local admission = require('limits.admission')
local backlog = require('queue.backlog')
local call = require('base.call')
local choosing = require('limits.choosing')
local db = require('base.db')
local depth = require('queue.depth')
local hiding = require('limits.hiding')
local jobs = require('queue.jobs')
local lanes = require('queue.lanes')
local lines = require('queue.lines')
local timers = require('base.timers')
local upcoming = require('queue.upcoming')
local max_waiting = { places_key = call.prefix .. 'producer_places' }
local LONGEST_PLACE = 3600 * call.SECOND
local NEAR_WITHOUT_RATE = 60 * call.SECOND
local MOST_LINES, MOST_READ = 100, 100

-- A job whose key is chosen as it starts waits for none in particular.
local function key_of(need)
  return need.chosen and call.ALL or need.limiter.key
end

-- How many delayed jobs would wait together with one that is not yet due: those that are due within
-- the time that the rule takes to start a full backlog of such jobs.
local function count_upcoming(job, need)
  local limit, rule = need.limiter.ceiling, need.limiter.rule
  if job.since <= call.now or not rule.declared.max_waiting or rule.declared.overflow then return 0 end
  local units = math.max(rule.declared.max_waiting, 1) * need.cost
  local within = limit.period > 0 and limit.period * units / limit.count or NEAR_WITHOUT_RATE
  return upcoming.near(rule.name, key_of(need), job.since, math.min(within, job.since))
end

local function full_needs(job)
  local full = {}
  for _, need in ipairs(job.needs) do
    local most = need.limiter.is_enforced and need.limiter.rule.declared.max_waiting
    if most and depth.read('waiting', need) + depth.read('places_held', need) + count_upcoming(job, need) >= most then
      full[#full + 1] = need
    end
  end
  return full
end

local function refused_by(need)
  local rule = need.limiter.rule
  return {
    reason = 'refused',
    rule = rule.name,
    key = need.chosen and call.ALL or hiding.shown(rule.name, need.limiter.key),
    most = rule.declared.max_waiting,
  }
end

local function cost_ahead(job, need)
  return depth.read('owed', need) + count_upcoming(job, need) * need.cost
end

-- Those ahead of a job share its pool's keys. Choose its own again, and return how many of them are ahead there.
local function ahead_in_pool(job)
  local ahead = 0
  for _, need in ipairs(job.needs) do
    if need.chosen == 'pool' then ahead = math.max(ahead, math.ceil(cost_ahead(job, need) / need.cost - 1e-6)) end
  end
  return choosing.choose_behind(job, ahead)
end

-- Return nil if a new job may wait. Otherwise return its discard, with when a place may be free.
function max_waiting.refusal(job)
  local full = full_needs(job)[1]
  if not full then return nil end

  -- It does not count as waiting if its rules have room now, for it and for all that are ahead.
  local in_pool = job.pool and ahead_in_pool(job)
  for _, need in ipairs(job.needs) do
    need.ahead = need.chosen == 'pool' and in_pool * need.cost or cost_ahead(job, need)
  end
  local blocker = admission.blocker(job)
  for _, need in ipairs(job.needs) do
    need.ahead = nil
  end
  if not blocker then return nil end
  local discard = refused_by(full)
  blocker = discard.most > 0 and admission.blocker(job) or blocker
  local is_unknown = blocker.why == 'limit' and blocker.limiter.algorithm.holds_permits
  discard.retry_after = not is_unknown and call.delay(blocker.due) or nil
  return discard
end

local function is_older(one, other)
  return one.position < other.position or one.position == other.position and one.id < other.id
end

local function oldest_in_line(lane, line, job, search)
  while search.reads < MOST_READ do
    local held = lines.read(lane, line, 1, search.place)[1]
    search.reads, search.place = search.reads + 1, search.place + 1
    if not held or held.extra.delayed then return nil end
    if held.id ~= job.id and not (held.extra.kept or held.extra.redelivered or held.extra.misses) then return held end
  end
end

-- Return the oldest job of the lowest priority that waits for this need and may be dropped for `job`.
local function oldest_waiting(job, need)
  local rule, key = need.limiter.rule.name, key_of(need)
  local candidates, search, oldest = lanes.members('lanes:' .. rule), { reads = 0 }, nil
  table.sort(candidates, function(one, other)
    return one.priority > other.priority
  end)
  for _, lane in ipairs(candidates) do
    if lane.priority < (oldest and oldest.priority or job.priority) then break end
    local names = key == call.ALL and redis.call('ZRANGE', lane.heads, '0', MOST_LINES - 1)
      or lines.of_key(lane, rule, key, MOST_LINES)
    for _, line in ipairs(names) do
      search.place = 0
      local held = (not oldest or lines.head(lane, line) <= oldest.position) and oldest_in_line(lane, line, job, search)
      if held and (not oldest or is_older(held, oldest)) then oldest = held end
    end
  end
  return oldest
end

-- Make room for a job that `refusal` refuses, if all the rules that are full drop their oldest.
-- Return whether it may wait now.
function max_waiting.make_room(job)
  local full, bytes = full_needs(job), call.bytes
  local can_drop = true
  for _, need in ipairs(full) do
    call.bytes = 0 -- One large job must not hide those that may be dropped.
    can_drop = can_drop and need.limiter.rule.declared.overflow and oldest_waiting(job, need)
  end
  for i, need in ipairs(can_drop and full or {}) do
    local is_still_full = i == 1
    for _, each in ipairs(i > 1 and full_needs(job) or {}) do
      is_still_full = is_still_full or each == need
    end
    call.bytes = 0
    local oldest = is_still_full and oldest_waiting(job, need)
    if oldest then
      local discard = refused_by(need)
      discard.is_dropped = true
      backlog.discard(oldest, discard)
    end
  end
  call.bytes = call.bytes + bytes
  return can_drop and true or false
end

-- Return the discard of a producer's job that will wait only later, if there is no room for it. A rule
-- that drops its oldest makes room when the job comes to wait, and not before.
function max_waiting.refusal_ahead(job)
  local discard = max_waiting.refusal(job)
  for _, need in ipairs(discard and full_needs(job) or {}) do
    local declared = need.limiter.rule.declared
    local has_droppable = declared.overflow
      and declared.max_waiting > 0
      and (depth.read('waiting', need) == 0 or oldest_waiting(job, need))
    if not has_droppable then return discard end
  end
end

-- Several workers bring jobs in out of order, so the oldest may be the one that comes last.
local function is_oldest(job)
  for _, need in ipairs(full_needs(job)) do
    local oldest = need.limiter.rule.declared.overflow and oldest_waiting(job, need)
    if oldest and oldest.priority == job.priority and is_older(job, oldest) then return true end
  end
end

-- Judge a new job that repeats no held one. Return its discard, or nil if it may be held.
-- `start_others`, if given, starts the jobs that came with it, since those may not have to wait.
function max_waiting.admit(job, is_refusable, start_others)
  local extra = job.extra
  if not job.lane.bounded then return nil end
  if not is_refusable then
    extra.kept = true
    return nil
  end
  if job.since > call.now then
    extra.refusable = true
    return extra.accepted and not job.had_place and max_waiting.refusal_ahead(jobs.weigh(job)) or nil
  end
  local discard = max_waiting.refusal(jobs.weigh(job))
  if discard and start_others then
    start_others()
    discard = max_waiting.refusal(job)
  end
  if discard and not extra.accepted and is_oldest(job) then
    discard.is_dropped = true
  elseif not discard or max_waiting.make_room(job) or job.had_place then
    return nil
  end
  return discard
end

-- Only a job that could be refused needs the mark.
function max_waiting.mark_accepted(job)
  job.extra.accepted = job.lane.bounded or nil
end

function max_waiting.has_place(id)
  return redis.call('HEXISTS', max_waiting.places_key, id) == 1
end

function max_waiting.hold_place(id, demands)
  local stored = {}
  for i, demand in ipairs(demands) do
    stored[i] = { demand.rule, demand.key, demand.cost }
  end
  db.hset(max_waiting.places_key, id, cmsgpack.pack(stored))
  depth.count('places_held:', demands, true, 1)
  timers.set('place', id, call.now + LONGEST_PLACE)
end

function max_waiting.free_place(id)
  local packed = redis.call('HGET', max_waiting.places_key, id)
  if not packed then return end
  local demands = cmsgpack.unpack(packed)
  for i, each in ipairs(demands) do
    demands[i] = { rule = each[1], key = each[2], cost = each[3] }
  end
  db.hset(max_waiting.places_key, id, false, packed)
  depth.count('places_held:', demands, true, -1)
  timers.clear('place', id)
end

-- A job has come for the place that its producer reserved. It is accepted even if that has lapsed.
function max_waiting.take_place(job, id)
  max_waiting.free_place(id)
  max_waiting.mark_accepted(job)
  job.had_place = true
end

return max_waiting
