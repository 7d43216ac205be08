-- Keeps the jobs that were given up, within their caps, until someone replays or forgets them.
--
-- They are all in the main partition's queue/failed_list.lua, so the caps hold over all shards, and a move
-- leaves them alone. A shard sends its own there through transit.
--
-- `meta.keeping` has the settings of the worker that joined last: `is_off`, `ttl`, `most` and `most_bytes`.
-- Until one has joined, there is no cap. `meta.trim_at` is when a poll must next call `trim`.
-- The hash `failed_dropped` has, by task, the `count` of jobs that the caps have cost, and `at` when they last did.
local call = require('base.call')
local db = require('base.db')
local failed_list = require('queue.failed_list')
local hiding = require('limits.hiding')
local messages = require('queue.messages')
local transit = require('queue.transit')
local failed = { dropped_key = call.prefix .. 'failed_dropped' }
local run, now, meta, integer = redis.call, call.now, call.meta, call.integer
local MAIN, MOST_TRIMMED, SHARE_OF_MEMORY = '', 32, 0.1

local settings
local function read_settings()
  if settings then return settings end
  local packed = run('HGET', KEYS[1], 'keeping')
  settings = packed and cmsgpack.unpack(packed) or { ttl = call.FOREVER, most = math.huge, most_bytes = math.huge }
  local info = redis.pcall('INFO', 'memory')
  local maxmemory = type(info) == 'string' and tonumber(string.match(info, '\nmaxmemory:(%d+)')) or 0
  if maxmemory > 0 then settings.most_bytes = math.min(settings.most_bytes, maxmemory * SHARE_OF_MEMORY) end
  return settings
end

-- With false, no trimming is needed.
function failed.trim_at(time)
  if time == meta.trim_at then return end
  meta.trim_at = time
  db.hset(KEYS[1], 'trim_at', time and integer(time))
end

function failed.configure(keeping)
  db.hset(KEYS[1], 'keeping', cmsgpack.pack(keeping))
  if meta.trim_at then failed.trim_at(now) end
end

function failed.count_dropped(task)
  local packed = run('HGET', failed.dropped_key, task)
  local count = packed and cmsgpack.unpack(packed).count or 0
  db.hset(failed.dropped_key, task, cmsgpack.pack({ count = count + 1, at = now }), packed)
  db.expire(failed.dropped_key, integer(math.ceil(read_settings().ttl / 1000)))
end

-- Delete one job that is too old or beyond a cap. If there is none, return when to look again, or false for never.
local function trim_one()
  local count, bytes = failed_list.totals()
  if count == 0 then return false end
  local caps, task, earliest = read_settings(), failed_list.earliest()
  if earliest + caps.ttl <= now then
    local oldest = failed_list.oldest_of(task)
    failed_list.note_oldest(oldest)
    if oldest.id + caps.ttl <= now then failed_list.remove(oldest) end
  elseif count > caps.most or bytes > caps.most_bytes then
    task = failed_list.largest_task(bytes > caps.most_bytes)
    failed_list.remove(failed_list.oldest_of(task))
    failed.count_dropped(task)
  else
    return math.min(earliest + caps.ttl, call.FOREVER)
  end
end

local allowance = MOST_TRIMMED -- For this call. Each job that it keeps adds one.

-- Do some trimming. Return whether there may be more to do now.
function failed.trim()
  local next_at
  while next_at == nil do
    if allowance == 0 then
      next_at = now
    else
      next_at = trim_one()
      if next_at == nil then allowance = allowance - 1 end
    end
  end
  failed.trim_at(next_at)
  return next_at == now
end

-- While the main partition is down, what waits for it has the same cap on bytes. Beyond that, the newest go.
local function send(record)
  local message, is_waiting = record.message, run('EXISTS', transit.key(MAIN)) == 1
  record.message = nil
  local bytes = #message + #cmsgpack.pack(record) + (is_waiting and run('HGET', KEYS[1], 'failed_bytes') or 0)
  if bytes > read_settings().most_bytes then return failed.count_dropped(record.task) end
  db.hset(KEYS[1], 'failed_bytes', integer(bytes))
  transit.send(MAIN, { kind = 'failed', record = record }, message)
end

-- Keep a record that has its message.
function failed.add(record)
  if call.is_shard then return send(record) end
  if #record.message > read_settings().most_bytes then return failed.count_dropped(record.task) end
  failed_list.add(record)
  allowance = allowance + 1
  failed.trim()
end

local function is_kept(reason)
  for _, each in ipairs(failed_list.REASONS) do
    if each == reason then return not read_settings().is_off end
  end
end

-- A job that is in no line has ended with this discard. Keep it, if that is one of a job that was given up.
function failed.keep(job, discard)
  if not (is_kept(discard.reason) and messages.survive(job)) then return end
  messages.take(job)
  local demands, extra = {}, job.extra
  for i, demand in ipairs(job.demands) do
    demands[i] = { demand.rule, demand.key, hiding.shown(demand.rule, demand.key) ~= demand.key or nil }
  end
  failed.add({
    task = job.lane.task,
    reason = discard.reason,
    task_id = job.task_id,
    queue = job.lane.queue,
    priority = job.lane.priority,
    demands = demands,
    discard = discard,
    extra = { deliveries = discard.returns or (extra.returns or 0) + 1, sent = job.sent, tags = extra.tags },
    message = job.message,
  })
end

return failed
