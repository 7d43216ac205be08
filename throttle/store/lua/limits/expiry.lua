-- Deletes limiters that have been idle for long enough. They have no TTL, since under a `volatile-*`
-- policy Redis evicts such keys, and an evicted limiter would grant its whole limit again.
--
-- A state has when it `expires_at`. The sorted set `expiries` says when to look at each limiter, which
-- is no later than that. So a limiter that stays in use costs a look now and then, not a write each time.
local call = require('base.call')
local constants = require('base.constants')
local db = require('base.db')
local rules = require('limits.rules')

local expiry = { key = call.prefix .. 'expiries' }
local run, now, prefix = redis.call, call.now, call.prefix
local LOOK_AGAIN = 60 * call.SECOND
local WITHOUT_PERMITS = 86400 * call.SECOND
local LONGEST_RUN = 86400 * call.SECOND
local MOST = 64
local created = 0

function expiry.list(id, time)
  db.zset(expiry.key, id, call.integer(time))
end

-- List a state that is stored without its permits, as after a move or a rebuild.
function expiry.list_idle(id, state)
  if state.expires_at >= call.FOREVER then state.expires_at = now + WITHOUT_PERMITS end
  expiry.list(id, state.expires_at)
end

local function has_waiting_jobs(name, key)
  local counts = run('ZMSCORE', prefix .. 'waiting:' .. name, key, call.ALL) -- A machine's are under ALL.
  return counts[1] or counts[2]
end

-- Return until when a limiter that was due for a look must be kept.
local function kept_until(id, state)
  local name, key = string.match(id, '([^|]*)|(.*)')
  local declared = rules.get(name).declared
  -- The count of running jobs stays too high if a deploy has renamed their rule, so it is trusted for a day.
  local has_running_jobs = state.size and state.size.running and now < state.expires_at + LONGEST_RUN
  local is_for_jobs = state.expires_at <= now and (state.size or state.is_reached)
  if is_for_jobs and (has_running_jobs or has_waiting_jobs(name, key)) then return now + LOOK_AGAIN end
  -- What it spent still counts if a deploy has given it a longer period meanwhile.
  local is_reshaped = declared and declared.shape ~= state.shape and state.charged_at
  return math.max(state.expires_at, is_reshaped and state.charged_at + declared.period + constants.LINGER or 0)
end

local function look_at(id, listed)
  local key = prefix .. 'limiter:' .. id
  local packed = run('GET', key)
  local state = packed and cmsgpack.unpack(packed)
  local time = state and kept_until(id, state) or 0
  db.zset(expiry.key, id, time > now and call.integer(time), listed)
  if time > now then return end
  if packed then
    run('DEL', key)
    db.undo_with('SET', key, packed)
  end
  if not state or state.last then db.delete(prefix .. 'log:' .. id) end
end

-- Look at some of the limiters that are due. Return whether there may be more.
function expiry.sweep(most)
  most = most or MOST
  local due = run('ZRANGE', expiry.key, '-inf', call.integer(now), 'BYSCORE', 'LIMIT', '0', most, 'WITHSCORES')
  for i = 1, #due, 2 do
    look_at(due[i], due[i + 1])
  end
  return #due == 2 * most
end

local function make_way()
  expiry.sweep(2 * created)
  created = 0
end

-- List a limiter that is about to be stored for the first time.
function expiry.list_new(id, time)
  db.zset(expiry.key, id, call.integer(time), false)
  created = created + 1
  if created == 1 then call.at_exit(make_way) end -- So idle ones go as fast as new ones come.
end

return expiry
