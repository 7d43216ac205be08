-- Format 1: who still uses such a store, and how it differs from today's.
--
-- Its mark is `1` or `1.0`. While it repairs itself, the mark is `2` and `meta` has a field `repair`.
-- Only real contents need converting, since rebuild.lua then makes every index and count anew.
local call = require('base.call')
local db = require('base.db')
local known_queues = require('workers.known_queues')
local task_specs = require('workers.task_specs')
local format1 = {}
local run, prefix, now = redis.call, call.prefix, call.now
local MOST_OWNERS, FIELDS_A_STEP = 1000, 200
local DAY = 86400 * call.SECOND

-- A key's family is its name up to the first colon. Every table below goes by the old name. A key is
-- converted, then its fields are renamed, and then it is.

-- Old family to new, or to false for one that is deleted. No new name may be an old one.
local RENAMED_KEYS = {
  holders = 'owners',
  holder = 'owner',
  ended = 'discarded',
  siding = 'blocked_lines',
  places = 'blocks',
  reservations = 'producer_places',
  recalls = false,
  reserved = false,
  shelf = false,
  watches = false,
  plans = false,
  manifests = false,
  members = false,
  tasks = false,
  consumers = false,
}

-- For families of hashes: old field to new, or to false for one that is deleted.
local RENAMED_FIELDS = { holder = { term = 'ttl' }, rule = { sides = false }, meta = { calendars_until = false } }

local RENAMED_TIMERS = { reservation = 'place', shelf = 'oversized' }

-- Each gets the key, the rest of its name, and a cursor. For a large key, it does one page and returns
-- the cursor of the next. A scan may come to a key twice, so each must be safe to repeat.
local conversions = {}

local values_done = 0 -- In this step, over all keys.

local function has_done_enough()
  return values_done >= FIELDS_A_STEP or call.is_full()
end

-- Replace some of a hash's values with what `convert` returns for them. Return the next cursor.
local function convert_values(key, cursor, convert)
  repeat
    local page = run('HSCAN', key, cursor, 'COUNT', 4)
    for i = 1, #page[2], 2 do
      local field, value = page[2][i], page[2][i + 1]
      call.bytes = call.bytes + #value
      db.hset(key, field, convert(value, field), value)
    end
    cursor, values_done = page[1], values_done + math.max(1, #page[2] / 2)
  until cursor == '0' or has_done_enough()
  return cursor
end

-- A job's record ended with its message, and did not say when it was sent. One with a countdown
-- counts as the oldest. A large message moves out of the record when the job is held again.
local function convert_job(packed)
  local lane, line, costs, task_id, since, extra, message, is_converted = cmsgpack.unpack(packed)
  if is_converted then return packed end
  local sent, position = extra.first_at or extra.delayed and 0 or since, extra.first_at or since
  extra.oversized, extra.shelved = extra.shelved, nil
  return cmsgpack.pack(lane, line, costs, task_id, since, extra, message, since - sent, position - sent)
end

function conversions.jobs(key, _, cursor)
  return convert_values(key, cursor, convert_job)
end

local function convert_discarded(discarded)
  discarded.discard, discarded.verdict = discarded.discard or discarded.verdict, nil
  return discarded
end

function conversions.ended(key, subject, cursor)
  local index = tonumber(cursor)
  if not string.find(subject, '|', 1, true) then return nil end -- It is the set of a queue's tasks.
  repeat
    local packed = run('LINDEX', key, index)
    if not packed then return nil end
    run('LSET', key, index, cmsgpack.pack(convert_discarded(cmsgpack.unpack(packed))))
    db.undo_with('LSET', key, index, packed)
    index, values_done, call.bytes = index + 1, values_done + 1, call.bytes + #packed
  until has_done_enough()
  return call.integer(index)
end

function conversions.places(key, _, cursor)
  return convert_values(key, cursor, function(packed, line)
    local block = cmsgpack.unpack(packed)
    if string.sub(line, 1, 1) == ' ' or not block.siding then return packed end
    block.blocked_on, block.blocked_at, block.siding, block.parked_at = block.siding, block.parked_at, nil, nil
    return cmsgpack.pack(block)
  end)
end

function conversions.timers(key, _, cursor)
  local page = run('ZSCAN', key, cursor, 'COUNT', FIELDS_A_STEP)
  for i = 1, #page[2], 2 do
    local kind, rest = string.match(page[2][i], '^(%S*)(.*)')
    if RENAMED_TIMERS[kind] then
      db.zset(key, RENAMED_TIMERS[kind] .. rest, page[2][i + 1])
      db.zset(key, page[2][i], false)
    end
  end
  return page[1]
end

-- Under the mark `1`, nothing showed that a charge holds a Concurrency permit.
local function mark_permits(charges)
  for _, charge in ipairs(charges) do
    local limit = not charge[4] and run('HGET', prefix .. 'rule:' .. charge[1], 'limit')
    if limit and cjson.decode(limit).period == 0 then charge[4] = -1 end
  end
end

-- The token of a large job's lease ended in `L`, and the field `!!<token>` had its latest grant.
local function convert_lease(key, packed, token)
  if string.sub(token, 1, 1) == '!' then return packed end
  local grant, waited, job, id, lane, most_returns, discarded = cmsgpack.unpack(packed)
  if type(job) == 'boolean' then return packed end -- It has been converted.
  local latest = run('HGET', key, '!!' .. token)
  if latest then
    grant, waited = cmsgpack.unpack(latest)
    db.hset(key, '!!' .. token, false, latest)
  end
  if grant then mark_permits(grant[2]) end
  if discarded then convert_discarded(discarded) end
  return cmsgpack.pack(grant, waited, false, id, job and convert_job(job), lane, most_returns, discarded)
end

function conversions.leases(key, _, cursor)
  return convert_values(key, cursor, function(packed, token)
    return convert_lease(key, packed, token)
  end)
end

-- `followed` was the last reply that was followed, and `quota` the one quota that was kept.
local function convert_quota(state)
  local reply, quota = state.followed, state.quota or { left = 0, ends = 0 }
  quota.name, quota.time, quota.spent = 'requests', reply.time, reply.spent
  quota.has_lowered, quota.has_lowered_bucket = reply.has_lowered, reply.has_lowered
  state.followed, state.quota = { quota }, nil
end

-- A limiter and its log had a TTL. While jobs waited that was a year, which says nothing of its need.
function conversions.limiter(key, id)
  local packed = run('GET', key)
  local state, ttl = cmsgpack.unpack(packed), run('PTTL', key)
  if state.expires_at then return end
  local is_known = ttl >= 0 and not (state.has_jobs or state.is_reached)
  state.expires_at, state.has_jobs = is_known and now + ttl * 1000 or call.FOREVER, nil
  if state.size then
    state.size.sent, state.size.kept_until = now, now + DAY
    state.expires_at = math.max(state.expires_at, now + DAY)
  end
  state.reservation, state.earmark = state.earmark, nil
  if state.followed then convert_quota(state) end
  db.set(key, cmsgpack.pack(state), nil, packed)
  db.expire(key, false)
  db.expire(prefix .. 'log:' .. id, false)
end

-- `plans` had a task spec for each queue and task. The first election needs them, to see what a deploy replaces.
local function convert_plan(packed)
  local old = cmsgpack.unpack(packed)
  local specs, twin = task_specs.get(old.task), nil
  for _, spec in ipairs(specs) do
    if spec.id == old.id then twin = spec end
  end
  if not twin then
    twin = { id = old.id, rules = old.rules, keys = old.keys, app = old.app, queue = old.queue }
    twin.queues = specs[1] and {}
    specs[#specs + 1] = twin
  end
  if twin.queues then twin.queues[old.queue] = true end
  task_specs.set(old.task, specs)
  known_queues.add(old.queue, old.app)
  return packed
end

function conversions.plans(key, _, cursor)
  return convert_values(key, cursor, convert_plan)
end

local function rename_fields(key, names)
  for old, new in pairs(names) do
    local value = run('HGET', key, old)
    if value and new then db.hset(key, new, value) end
    db.hset(key, old, false, value)
  end
end

-- Bring one key to today's format. Return a cursor if there is more to do.
function format1.convert(key, family, subject, cursor)
  cursor = conversions[family] and conversions[family](key, subject, cursor or '0')
  if cursor and cursor ~= '0' then return cursor end
  rename_fields(key, RENAMED_FIELDS[family] or {})
  local renamed = RENAMED_KEYS[family]
  if renamed == false then
    db.delete(key)
  elseif renamed and run('EXISTS', key) == 1 then
    db.rename(key, prefix .. renamed .. string.sub(key, #prefix + #family + 1))
  end
end

-- Old code ignores the mark while `meta` has this field. Return the cause of the repair, if there was one.
function format1.end_repair()
  local packed = run('HGET', KEYS[1], 'repair')
  db.hset(KEYS[1], 'repair', false, packed)
  return packed and cmsgpack.unpack(packed).cause or nil
end

-- Return when Redis started, or 0 if that is unknown or says nothing about a passed-in clock.
local function started_at()
  local info = not call.input.now and redis.pcall('INFO', 'server')
  local uptime = type(info) == 'string' and string.match(info, 'uptime_in_seconds:(%d+)')
  return uptime and now - uptime * call.SECOND or 0
end

-- Return how many `workers` and `callers` are live, and how long it is until the last of them would be
-- presumed dead. Nobody could renew a lease while Redis was down or the store was being repaired.
function format1.live_owners()
  local repair, last_call = unpack(run('HMGET', KEYS[1], 'repair', 'clock'))
  local silent_until = math.max(started_at(), repair and tonumber(last_call) or 0)
  local live = { workers = 0, callers = 0, wait = 0 }
  local owners = run('ZRANGE', prefix .. 'holders', '0', MOST_OWNERS - 1, 'REV', 'WITHSCORES')
  for i = 1, #owners, 2 do
    local ttl, graced, manifest = unpack(run('HMGET', prefix .. 'holder:' .. owners[i], 'term', 'graced', 'manifest'))
    local ends = math.max(tonumber(owners[i + 1]), ttl and graced == '' and silent_until + ttl or 0)
    if ends > now then
      local kind = manifest and 'workers' or 'callers'
      live[kind], live.wait = live[kind] + 1, math.max(live.wait, ends - now)
    end
  end
  return live
end

function format1.count_jobs()
  return run('HLEN', prefix .. 'jobs')
end

return format1
