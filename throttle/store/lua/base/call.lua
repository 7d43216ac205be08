-- This call: its input, its time, its reply, and the store's `meta` hash.
--
-- Times are microseconds. `..`, `tostring` and `cjson.encode` keep only 14 digits, so a point in
-- time leaves Lua only through `call.integer`, `redis.call` or `cmsgpack`.
local constants = require('base.constants')
local db = require('base.db')

local FOREVER = 9e15
local MOST_BYTES = 2 ^ 20
local format = string.format

-- Format 1 writes `2` while it repairs itself, so the mark is not that.
local MARK = constants.FORMAT .. '.0'
local run = redis.call
local stored =
  run('HMGET', KEYS[1], 'format', 'clock', 'ticket', 'heard', 'timers_at', 'epoch', 'sweep', 'rebuild', 'trim_at')
local mark = stored[1]
if mark ~= MARK and mark and (tonumber(mark) or math.huge) > constants.FORMAT then
  error({ refusal = 'FORMAT ' .. mark })
end

local input = cjson.decode(ARGV[2])
local prefix = string.sub(KEYS[1], 1, -5)

-- Redis would format a number as a float, which takes it several times as long.
local function integer(number)
  return number == 1 and '1' or number == -1 and '-1' or number == 0 and '0' or format('%d', number)
end

local clock = input.now
if not clock then
  local time = run('TIME')
  clock = time[1] * 1e6 + time[2]
end
-- A clock that steps back grants nothing: time stands still until it has caught up.
local now = math.max(clock, tonumber(stored[2]) or 0)

local heard = tonumber(stored[4])
local meta = {
  ticket = tonumber(stored[3]) or 0,
  heard = heard or now, -- When owners of leases were last checked.
  timers_at = tonumber(stored[5]) or 0, -- No timer is due before this.
  epoch = stored[6] or '', -- It changes whenever a task spec in force may have.
  sweep = stored[7] or '', -- See queue/sweeps.lua.
  rebuild = stored[8], -- See dispatch/rebuild.lua.
  trim_at = tonumber(stored[9]) or false, -- See queue/failed.lua.
}
local timers_at = meta.timers_at

local call = {
  SECOND = 1e6,
  FOREVER = FOREVER,
  MARK = MARK,
  ALL = '*', -- Stands for every key of a rule, and for the one limiter of a rule without keys.
  input = input,
  prefix = prefix,
  is_shard = string.sub(prefix, -8) == '}:shard:', -- If not, this is the main partition.
  is_old_format = mark and mark ~= MARK,
  is_read_only = false, -- If so, not even its time is stored.
  now = now,
  clock = clock,
  meta = meta,
  integer = integer,
  bytes = 0, -- Of messages handled so far.
}

-- Undo this call, and answer with an error that script.py knows.
function call.refuse(text, damage)
  error({ refusal = text, damage = damage })
end

-- The store is not as its invariants say, as after an eviction. Undo this call, and begin a repair.
function call.damaged(what)
  call.refuse('REPAIRING ', what)
end

-- Tickets order everything that takes turns: the lowest goes first.
function call.new_ticket()
  meta.ticket = meta.ticket + 1
  return meta.ticket
end

-- How long from now until `time`, for a reply. Nil stands for never.
function call.delay(time)
  return time < FOREVER and (time > now and time - clock or 0) or nil
end

-- Whether this call has handled as many bytes as one should.
function call.is_full()
  return call.bytes >= MOST_BYTES
end

-- Return a pattern for SCAN that matches all of the store's keys.
function call.pattern()
  return string.gsub(prefix, '[%*%?%[%]\\]', '\\%0') .. '*'
end

local blobs
function call.attach(blob)
  blobs = blobs or { false }
  blobs[#blobs + 1] = blob
  return #blobs - 1
end

function call.reply(json)
  if not blobs then return json end
  blobs[1] = json
  return blobs
end

-- Modules keep changes in memory, and write each key once when the call ends.
local exits = { following = false }
local last = exits
function call.at_exit(action, subject)
  last.following = { action = action, subject = subject, following = false }
  last = last.following
end

function call.finish()
  if call.is_read_only then return end
  while exits.following do
    exits = exits.following
    exits.action(exits.subject)
  end
  local changes, olds = { 'clock', integer(now), 'ticket', integer(meta.ticket) }, { stored[2], stored[3] }
  if
    mark ~= MARK
    or meta.heard ~= heard
    or meta.timers_at ~= timers_at
    or meta.epoch ~= stored[6]
    or meta.sweep ~= stored[7]
  then
    changes = {
      'format',
      MARK,
      'clock',
      changes[2],
      'ticket',
      changes[4],
      'heard',
      integer(meta.heard),
      'timers_at',
      integer(meta.timers_at),
      'epoch',
      meta.epoch,
      'sweep',
      meta.sweep,
    }
    olds = stored
  end
  db.hset_all(KEYS[1], changes, olds)
  db.commit()
end

if not mark or not tonumber(stored[3]) and not call.is_old_format then
  if run('EXISTS', prefix .. 'jobs', prefix .. 'owners', prefix .. 'lanes') > 0 then
    meta.rebuild = cmsgpack.pack({ cause = 'the meta key was missing or unreadable' })
  end
  meta.epoch, meta.sweep = integer(call.new_ticket()), '+'
end

return call
